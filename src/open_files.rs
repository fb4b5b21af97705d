//! The process's limit on open files, and who may use how much of it.

use std::os::fd::{AsRawFd, RawFd};

use nix::sys::resource::{Resource, getrlimit, setrlimit};

const FOR_COLLECTORS: u64 = 256;
const MOST_AGENTS: u64 = 1024;
/// Enough for 16 events on each of PAPI's threads. The limit also bounds the descriptors that have
/// been sent to agents and not yet read.
const WANTED: u64 = (1 << 16) + 2 * MOST_AGENTS;

/// Which of the two that open files by the thousand are switched on.
#[derive(Clone, Copy)]
pub struct Users {
    pub agents: bool,
    pub counters: bool,
}

/// What is left once HTTP and the collectors have theirs.
#[derive(Clone, Copy)]
pub struct Budget {
    spare: u64,
    agents: u64,
}

impl Budget {
    /// Raises the limit as far as is needed and allowed.
    pub fn claim(users: Users, http_connections: u16) -> Self {
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).expect("Linux has this limit");
        let wanted = if users.agents || users.counters { WANTED.clamp(soft, hard) } else { soft };
        let limit = setrlimit(Resource::RLIMIT_NOFILE, wanted, hard).map_or(soft, |()| wanted);
        Self::within(limit, users, http_connections)
    }

    fn within(limit: u64, users: Users, http_connections: u16) -> Self {
        let spare = limit.saturating_sub(FOR_COLLECTORS + u64::from(http_connections));
        let share = if users.counters { spare / 2 } else { spare };
        Self { spare, agents: if users.agents { share.min(MOST_AGENTS) } else { 0 } }
    }

    pub fn for_counters(self) -> usize {
        (self.spare - self.agents) as usize
    }

    /// A new descriptor gets the lowest free number, which so tells how many the process has open.
    pub fn has_room_for_agent(self, newest: &impl AsRawFd, connections: usize) -> bool {
        (connections as u64) < self.agents
            && newest.as_raw_fd() < self.spare.try_into().unwrap_or(RawFd::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agents_and_counters_never_claim_the_same_descriptors() {
        let shares = |limit, agents, counters| {
            let budget = Budget::within(limit, Users { agents, counters }, 512);
            (budget.agents, budget.for_counters())
        };
        assert_eq!(shares(4096, true, true), (1024, 2304));
        assert_eq!(shares(1024, true, true), (128, 128));
        assert_eq!(shares(1024, true, false), (256, 0));
        assert_eq!(shares(1024, false, true), (0, 256));
        assert_eq!(shares(700, true, true), (0, 0));
    }
}
