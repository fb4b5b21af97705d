//! Tells a lost NVLink from one that was never connected.

use crate::reading::Reading;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LinkState {
    Down,
    Up,
    /// Connected, and so not lost, but not to be used.
    TrafficDisabled,
}

/// One bit per link.
#[derive(Clone, Copy, Default)]
pub struct Links {
    ever_up: u64,
    down: u64,
}

impl Links {
    /// Takes each link's state. With no links to judge, it forgets what it has seen.
    pub fn observe(&mut self, states: &[Reading<LinkState>]) {
        if states.is_empty() {
            *self = Self::default();
        }
        for (link, state) in states.iter().enumerate() {
            match state {
                Ok(LinkState::Up | LinkState::TrafficDisabled) => {
                    (self.ever_up, self.down) = (self.ever_up | 1 << link, self.down & !(1 << link))
                }
                Ok(LinkState::Down) => self.down |= 1 << link,
                Err(_) => {}
            }
        }
    }

    pub fn up_count(self) -> u32 {
        (self.ever_up & !self.down).count_ones()
    }

    /// True if a link that was up is down, or if a connected GPU has fewer than others of its
    /// model. A card with no bridge has none, and that is no fault.
    pub fn has_lost_one(self, most_among_peers: u32) -> bool {
        self.ever_up & self.down != 0
            || (self.down != 0 && (1..most_among_peers).contains(&self.up_count()))
    }
}
