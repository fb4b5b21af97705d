//! Reads a connection, and acts on what it says.

use std::time::Instant;

use warpgauge_wire::daemon::{Bulletin, Denial, ProfileRequest};

use super::{Server, prod};
use crate::agents::connection::{BUFFER_BYTES, Connection, Message, Received};
use crate::agents::limits::{Refusal, UNFINISHED_BYTES_PER_NODE, greediest, price};
use crate::agents::profiles::{self, Errand};

/// Enough to empty a socket, so that the start of a message seldom has to be kept.
const READS_PER_TURN: usize = 3;

/// Why a connection ends.
type Ending = Option<Refusal>;

impl Server {
    pub(super) fn read(&mut self, number: u64, now: Instant) {
        // Or each of a flood's connections could add to its debt.
        if self.charge(number, 0, now) {
            return;
        }
        let mut buffer = std::mem::take(&mut self.buffer);
        buffer.resize(BUFFER_BYTES, 0);
        for _ in 0..READS_PER_TURN {
            // Out of the table while it is read, so that the table can be searched meanwhile.
            let Some(mut connection) = self.connections.remove(&number) else { break };
            self.unfinished_bytes -= connection.decoder.unfinished.len();
            let mut cost = price::READ;
            let outcome = self.read_once(&mut connection, &mut buffer, &mut cost, now);
            let unfinished = connection.decoder.unfinished.len();
            self.unfinished_bytes += unfinished;
            self.connections.insert(number, connection);
            let is_parked = self.charge(number, cost, now);
            outcome.map_err(|ending| self.close(number, ending)).ok();
            if is_parked || unfinished == 0 || outcome != Ok(true) {
                break;
            }
        }
        self.buffer = buffer;
        self.advance_errand(number, now);
        while self.unfinished_bytes > UNFINISHED_BYTES_PER_NODE {
            self.close(self.greediest_for_memory(), Some(Refusal::Memory));
        }
    }

    /// False if there was nothing to read.
    fn read_once(
        &mut self,
        connection: &mut Connection,
        buffer: &mut [u8],
        cost: &mut usize,
        now: Instant,
    ) -> Result<bool, Ending> {
        let mut bytes = match prod::during(|| connection.receive(buffer)) {
            Received::Bytes(length) => &buffer[..length],
            Received::Nothing => return Ok(false),
            Received::End => return Err(None),
        };
        *cost += bytes.len();
        while let Some(message) = connection.decoder.next(&mut bytes).map_err(Some)? {
            *cost += price::MESSAGE;
            match message {
                Message::Bulletin(bulletin) => {
                    if let Err(refusal) = self.enter(connection, &bulletin, now) {
                        *cost += price::REFUSAL;
                        self.refuse(refusal);
                    }
                }
                Message::Request(request) => {
                    *cost += price::PROFILE;
                    self.request(connection, &request, now)?;
                }
            }
            // No agent comes near this, and the rest would keep everyone else waiting.
            if *cost > price::MOST_AT_ONCE {
                return Err(Some(Refusal::Rate));
            }
        }
        Ok(true)
    }

    fn enter(
        &mut self,
        connection: &mut Connection,
        bulletin: &Bulletin,
        now: Instant,
    ) -> Result<(), Refusal> {
        let gpu = match bulletin {
            &Bulletin::Status { mode, obstacle } => {
                (connection.status, self.census) = (Some((mode, obstacle)), None);
                return Ok(());
            }
            Bulletin::Activity(activity) => Some(activity.gpu),
            Bulletin::Kernels { gpu, .. }
            | Bulletin::Stalls { gpu, .. }
            | Bulletin::Event { gpu, .. } => Some(*gpu),
            Bulletin::Lost { .. } | Bulletin::Codelet(_) | Bulletin::Worker(_) => None,
        };
        let find = |gpu| self.places.find(gpu, &self.shared.store, now).cloned();
        let place = gpu.map(find).map(|place| place.ok_or(Refusal::UnknownGpu)).transpose()?;
        let named_series = self.book.named_series();
        let entered = self.book.enter(&connection.peer, place, bulletin, now);
        self.census.take_if(|_| self.book.named_series() != named_series);
        entered
    }

    fn request(
        &mut self,
        client: &mut Connection,
        request: &ProfileRequest,
        now: Instant,
    ) -> Result<(), Ending> {
        let known = (&self.connections, &mut self.peers);
        let errand = Errand::permit(&client.peer, request, known, &self.shared, now);
        client.errand = Some(errand.map_err(|denial| {
            profiles::deny(&client.stream, denial);
            (denial == Denial::NotPermitted).then_some(Refusal::NotPermitted)
        })?);
        Ok(())
    }

    pub(super) fn advance_errand(&mut self, number: u64, now: Instant) {
        let errand = self.connections.get_mut(&number).and_then(|client| client.errand.take());
        let Some(mut errand) = errand else { return };
        match errand.step(&self.connections[&number].stream, &self.connections, now) {
            Some(next) => {
                self.next_look.no_later_than(next);
                self.connections.entry(number).and_modify(|client| client.errand = Some(errand));
            }
            None => self.close(number, None),
        }
    }

    /// The connection that keeps most, of the tenant who keeps most.
    fn greediest_for_memory(&self) -> u64 {
        let kept = |connection: &Connection| connection.decoder.unfinished.len();
        let holdings = self.connections.values().map(|it| (&it.peer.tenant, kept(it)));
        let (tenant, _) = greediest(holdings).expect("some connection keeps bytes");
        let theirs = self.connections.iter().filter(|(_, it)| it.peer.tenant == *tenant);
        *theirs.max_by_key(|(_, it)| kept(it)).expect("the tenant has a connection").0
    }
}
