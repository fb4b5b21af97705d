//! Brings `warpgauge profile` and an agent together. The report passes between them, not through here.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use warpgauge_wire::daemon::{
    Denial, MAX_PROFILE_LENGTH, ProfileAnswer, ProfileOrder, ProfileRequest,
};

use super::connection::Connection;
use super::passing::send;
use crate::cupti::Claim;
use crate::engine::Shared;
use crate::workloads::peer::{Peer, Peers};

/// How often a profile looks whether the cupti collector has let go.
const POLL: Duration = Duration::from_millis(20);
/// For the agent to notice the order, start sampling and stop it.
const GRACE: Duration = Duration::from_secs(15);

/// A profile that has been permitted. It ends with its client's connection.
pub struct Errand {
    /// The agent's connection, until it has been sent the order.
    pending: Option<(u64, ProfileOrder)>,
    claim: Option<Claim>,
    deadline: Instant,
}

impl Errand {
    pub fn permit(
        client: &Peer,
        &ProfileRequest { ref process, order }: &ProfileRequest,
        (connections, peers): (&BTreeMap<u64, Connection>, &mut Peers),
        shared: &Arc<Shared>,
        now: Instant,
    ) -> Result<Self, Denial> {
        (order.length <= MAX_PROFILE_LENGTH).then_some(()).ok_or(Denial::TooLong)?;
        let asker = client.process.as_ref().map_err(|_| Denial::Unseen)?;
        // Two containers may each have a process of one number and age.
        let mut verdict = Err(Denial::NoAgent);
        for (number, agent) in connections.iter().rev().filter(|(_, it)| it.status.is_some()) {
            match peers.reread_if(&agent.peer, process, now) {
                Some(job) if peers.may_inspect(client.uid, asker, &job) => {
                    verdict = verdict.or(Ok(*number))
                }
                Some(_) => verdict = verdict.or(Err(Denial::NotPermitted)),
                None => {}
            }
        }
        Ok(Self {
            pending: Some((verdict?, order)),
            claim: order.sampling.map(|_| Claim::new(shared)),
            deadline: now + shared.options.call_timeout,
        })
    }

    /// Does what is due. Gives the time of the next step, or `None` if it is over.
    pub fn step(
        &mut self,
        client: &UnixStream,
        connections: &BTreeMap<u64, Connection>,
        now: Instant,
    ) -> Option<Instant> {
        let Some((agent, order)) = self.pending else {
            return (now < self.deadline).then_some(self.deadline);
        };
        let joined = match connections.get(&agent) {
            None => Err(Denial::NoAgent),
            Some(agent) if self.claim.as_ref().is_none_or(Claim::is_granted) => {
                join(client, &agent.stream, order).map_err(|_| Denial::NotDelivered)
            }
            Some(_) if now < self.deadline => return Some(now + POLL),
            Some(_) => Err(Denial::MonitorHeld),
        };
        joined.map_err(|denial| deny(client, denial)).ok()?;
        (self.pending, self.deadline) = (None, now + order.length + GRACE);
        Some(self.deadline)
    }
}

fn join(client: &UnixStream, agent: &UnixStream, order: ProfileOrder) -> io::Result<()> {
    let (clients_end, agents_end) = UnixStream::pair()?;
    send(agent, Vec::new(), &order, Some(&agents_end.into()))?;
    send(client, Vec::new(), &ProfileAnswer::Ok(()), Some(&clients_end.into()))
}

pub fn deny(client: &UnixStream, denial: Denial) {
    // It may have gone.
    let _ = send(client, Vec::new(), &ProfileAnswer::Err(denial), None);
}
