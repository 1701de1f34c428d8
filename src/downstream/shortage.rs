//! Picks the stalled transfers that give way. Each shortage is taken from the clients that hold most, and among
//! those from the transfers that move least. While nothing is short, a slow client is left alone.

use std::collections::HashMap;

use ipnet::IpNet;

use super::connection::{Dispensability, STALLED_AFTER};
use crate::config::Config;
use crate::engine::{Micros, SECOND};

/// The memory that a waiting transfer is taken to hold: alone, and with the full buffers of an origin's connection.
const MEMORY: (u64, u64) = (96 << 10, 640 << 10);
/// Beyond so many responses that find the spool full, those give way whose client holds many, or has not moved for
/// this long.
const OVERFLOWS: (usize, Micros) = (256, 4 * SECOND);
/// How many may wait for the disk.
const MAX_AWAITING_DISK: usize = 512;
/// The bound for one client counts the transfers that have been stalled this long.
const GREEDY_AFTER: Micros = SECOND;

/// What a transfer holds while it waits for its client.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Holds {
    /// The file of a spool: its response's, and its upload's.
    pub spool: bool,
    pub upload: bool,
    /// The origin has lately begun to fill that spool, and still does.
    pub is_new_spool: bool,
    /// The upstream that waits with it, unless that is the purpose of its route.
    pub origin: Option<usize>,
    /// The buffers of its connection to the origin are full: until a write is done, or since the spool can take no more.
    pub awaits_disk: bool,
    pub overflows: bool,
}

#[derive(Clone, Copy)]
pub struct Stalled {
    /// `None` if the bounds for one client don't fall on it.
    pub client: Option<IpNet>,
    pub rank: Dispensability,
    pub holds: Holds,
    /// Its client reads fast, so it may only be waiting its turn among that client's other transfers.
    pub flows: bool,
}

pub struct Shortage {
    /// How many transfers are still to be cut off for each upstream.
    origins: HashMap<usize, usize>,
    per_client: usize,
    max_memory: u64,
    memory: u64,
    overflows: usize,
    awaiting_disk: usize,
    /// How many are to be freed.
    descriptors: usize,
}

impl Stalled {
    /// The upstream that it has held up.
    pub fn keeps_waiting(self) -> Option<usize> {
        self.holds.origin.filter(|_| self.rank.waited >= STALLED_AFTER && !self.waits_its_turn())
    }

    /// The client against whose bound it counts.
    fn counts_against(self) -> Option<IpNet> {
        self.client
            .filter(|_| self.holds.has_descriptor() && self.rank.waited >= GREEDY_AFTER && !self.waits_its_turn())
    }

    fn waits_its_turn(self) -> bool {
        self.flows && self.rank.waited < OVERFLOWS.1
    }
}

impl Holds {
    fn memory(self) -> u64 {
        if self.origin.is_some() || self.overflows || self.awaits_disk { MEMORY.1 } else { MEMORY.0 }
    }

    fn has_descriptor(self) -> bool {
        self.spool || self.upload || self.origin.is_some()
    }
}

impl Shortage {
    pub fn new(config: &Config, system_memory: u64, descriptors: usize) -> Self {
        let limits = &config.connections;
        let (per_client, max_memory) =
            (limits.per_client.get(), limits.memory.as_ref().map_or(system_memory / 4, |max| max.0));
        Shortage {
            origins: HashMap::new(),
            per_client,
            max_memory,
            memory: 0,
            overflows: 0,
            awaiting_disk: 0,
            descriptors,
        }
    }

    /// Counts a transfer that waits for its client, whether or not it has stalled.
    pub fn count(&mut self, holds: Holds) {
        self.memory += holds.memory();
        self.overflows += usize::from(holds.overflows);
        self.awaiting_disk += usize::from(holds.awaits_disk);
    }

    pub fn relieve(&mut self, upstream: usize, transfers: usize) {
        self.origins.insert(upstream, transfers);
    }

    /// Those that stay, with the first to give way last, and those that are cut off.
    pub fn choose<T>(mut self, mut stalled: Vec<(Stalled, T)>) -> (Vec<(Dispensability, T)>, Vec<T>) {
        let mut by_client = HashMap::<_, usize, ahash::RandomState>::default();
        for client in stalled.iter().filter_map(|(transfer, _)| transfer.counts_against()) {
            *by_client.entry(client).or_default() += 1;
        }
        stalled.sort_unstable_by_key(|(transfer, _)| transfer.rank);
        let (mut kept, mut cut) = (Vec::new(), Vec::new());
        for (transfer, handle) in stalled.into_iter().rev() {
            let held = transfer.counts_against().and_then(|client| by_client.get_mut(&client));
            if held.as_ref().is_some_and(|held| **held > self.per_client) || self.is_eased_by(transfer) {
                if let Some(held) = held {
                    *held -= 1;
                }
                self.release(transfer.holds);
                cut.push(handle);
            } else {
                kept.push((transfer.rank, handle));
            }
        }
        kept.reverse();
        (kept, cut)
    }

    fn is_eased_by(&self, transfer: Stalled) -> bool {
        let is_worst = transfer.rank.holds_more_than(0) || transfer.rank.waited >= OVERFLOWS.1;
        self.memory > self.max_memory
            || (transfer.holds.has_descriptor() && self.descriptors > 0)
            || (transfer.holds.overflows && self.overflows > OVERFLOWS.0 && is_worst && !transfer.waits_its_turn())
            || (transfer.holds.awaits_disk && self.awaiting_disk > MAX_AWAITING_DISK)
            || transfer.keeps_waiting().and_then(|upstream| self.origins.get(&upstream)).is_some_and(|left| *left > 0)
    }

    fn release(&mut self, holds: Holds) {
        self.memory = self.memory.saturating_sub(holds.memory());
        self.overflows = self.overflows.saturating_sub(holds.overflows.into());
        self.awaiting_disk = self.awaiting_disk.saturating_sub(holds.awaits_disk.into());
        self.descriptors = self.descriptors.saturating_sub(holds.has_descriptor().into());
        if let Some(left) = holds.origin.and_then(|upstream| self.origins.get_mut(&upstream)) {
            *left = left.saturating_sub(1);
        }
    }
}
