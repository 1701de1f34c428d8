//! What a budget is told, and what it answers.

use serde::{Deserialize, Serialize};

use super::brake::Brake;
use super::learned::Learned;
use crate::engine::shield::rank::Rank;
use crate::engine::time::Micros;

/// How a budget is to be run. It may change at any time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rules {
    pub max_concurrent: Option<usize>,
    pub max_wait: Option<Micros>,
    /// Whether the limit that was found is enforced.
    pub adaptive: bool,
    pub has_several_routes: bool,
}

/// What a request is for and who asks, as hashes: of its route's name, of its path, and of its client.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Target {
    pub route: u64,
    pub path: u64,
    pub client: u64,
    /// Its method only reads, so nothing is lost if it is cut short.
    pub is_safe: bool,
}

/// A place in flight.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slot(pub(super) usize, pub(super) u64, pub(super) Target);

pub(super) type Ticket = (Rank, u64);

/// A place in the queue.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Turn(pub(super) u64, pub(super) Ticket);

#[derive(Debug, PartialEq)]
pub enum Admission {
    Now(Slot),
    Wait(Turn),
    Refused,
}

/// What a tick says about an upstream, or about all of them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Strain {
    pub demand: u32,
    /// Some request had to wait.
    pub was_full: bool,
    /// There is more demand than the origin can carry.
    pub is_strained: bool,
}

impl Strain {
    pub fn and(self, other: Strain) -> Strain {
        Strain {
            demand: self.demand.saturating_add(other.demand),
            was_full: self.was_full || other.was_full,
            is_strained: self.is_strained || other.is_strained,
        }
    }
}

/// What one process hands to the next of a route.
#[derive(Serialize, Deserialize)]
pub struct SavedRoute {
    pub(super) route: u64,
    /// Its requests that the origin still had.
    pub(super) load: usize,
    pub(super) learned: Learned,
    #[serde(default)]
    pub(super) brake: Brake,
}

/// What the node tells a budget at each tick.
#[derive(Clone, Copy, Debug)]
pub struct Outlook {
    /// The nodes that share the origin, this one included.
    pub nodes: usize,
    /// What the others have in flight.
    pub load_elsewhere: usize,
    /// The shield is raised and acts.
    pub is_raised: bool,
}
