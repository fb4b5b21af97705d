//! Who is let in, who has to wait, and who has to make room.

use std::io::ErrorKind;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::epoll;

use super::{Server, prod};
use crate::agents::connection::Connection;
use crate::agents::limits::{CONNECTIONS_PER_WORKLOAD, Refusal, greediest, price};
use crate::workloads::peer::Peer;

const ACCEPTS_PER_TURN: usize = 16;
/// The kubelet links a container's log, which names its pod, just after it has started it.
const NAMING_PATIENCE: Duration = Duration::from_secs(5);
const GREETING_PATIENCE: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_millis(100);

pub fn is_overdue(connection: &Connection, now: Instant) -> bool {
    now - connection.since > GREETING_PATIENCE
}

impl Server {
    pub(super) fn accept(&mut self) {
        self.peers.refresh();
        for _ in 0..ACCEPTS_PER_TURN {
            match self.socket.0.accept() {
                Ok((stream, _)) => match self.judge(&stream, Instant::now()) {
                    Ok(peer) => self.admit(stream, peer, Instant::now()),
                    Err(refusal) => {
                        self.refuse(refusal);
                        prod::during(|| drop(stream));
                    }
                },
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                // Out of descriptors or memory, for which there is nothing to wait on.
                Err(_) => return std::thread::sleep(RETRY),
            }
        }
    }

    /// The peer is identified at once, since it may be about to end.
    fn judge(&mut self, stream: &UnixStream, now: Instant) -> Result<Peer, Refusal> {
        let peer = self.peers.of_stream(stream, now).map_err(|_| Refusal::Connections)?;
        let fellows = self.connections.values().filter(|it| it.peer.workload == peer.workload);
        if fellows.count() >= CONNECTIONS_PER_WORKLOAD {
            return Err(Refusal::Connections);
        }
        if !self.shared.descriptors.has_room_for_agent(stream, self.connections.len()) {
            let loser = self.who_gives_way(&peer).ok_or(Refusal::Connections)?;
            self.close(loser, Some(Refusal::Connections));
        }
        self.last_number += 1;
        self.watch(stream, self.last_number).map_err(|_| Refusal::Connections)?;
        Ok(peer)
    }

    fn admit(&mut self, stream: UnixStream, peer: Peer, now: Instant) {
        let number = self.last_number;
        self.connections.insert(number, Connection::new(stream, peer, now));
        self.census = None;
        if self.is_early(number, now) {
            self.park(number, now + RETRY);
        } else {
            self.charge(number, price::CONNECTION, now);
        }
    }

    /// The newest connection of the tenant who has most, if that leaves it no fewer than the newcomer's.
    fn who_gives_way(&self, to: &Peer) -> Option<u64> {
        let tenants = || self.connections.values().map(|it| &it.peer.tenant);
        let own = tenants().filter(|tenant| **tenant == to.tenant).count();
        let (tenant, held) = greediest(tenants().map(|tenant| (tenant, 1)))?;
        let (number, _) = self.connections.iter().rfind(|(_, it)| it.peer.tenant == *tenant)?;
        (held > own + 1).then_some(*number)
    }

    /// Whether its figures would get other labels a moment later.
    fn is_early(&mut self, number: u64, now: Instant) -> bool {
        let Some(connection) = self.connections.get_mut(&number) else { return false };
        now - connection.since < NAMING_PATIENCE
            && (self.peers.awaits_name(&mut connection.peer) || !self.shared.store.fleet().ready)
    }

    /// Parks the connection if its workload or tenant is over its rate. True if it did.
    pub(super) fn charge(&mut self, number: u64, bytes: usize, now: Instant) -> bool {
        let connection = self.connections.get(&number);
        let Some(until) = connection.and_then(|it| self.rates.spend(&it.peer, bytes, now)) else {
            return false;
        };
        self.refuse(Refusal::Rate);
        self.park(number, until);
        true
    }

    fn park(&mut self, number: u64, until: Instant) {
        let Some(connection) = self.connections.get_mut(&number) else { return };
        if connection.parked_until.replace(until).is_none() {
            let _ = epoll::delete(&self.epoll, &connection.stream);
        }
        self.next_look.no_later_than(until);
    }

    pub(super) fn unpark_if_due(&mut self, number: u64, now: Instant) {
        let Some(until) = self.connections.get(&number).and_then(|it| it.parked_until) else {
            return;
        };
        if now < until {
            return self.next_look.no_later_than(until);
        }
        if self.is_early(number, now) {
            return self.park(number, now + RETRY);
        }
        self.connections.entry(number).and_modify(|it| it.parked_until = None);
        if self.watch(&self.connections[&number].stream, number).is_err() {
            self.close(number, Some(Refusal::Connections));
        }
    }
}
