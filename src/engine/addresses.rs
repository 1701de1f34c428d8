//! Who has lately been at an address, for what must be decided about a connection before it makes a request.

use ipnet::IpNet;

use super::identity::NetHasher;
use super::table::{Entry, Table};
use super::time::{Micros, SECOND};

const MAX_ADDRESSES: usize = 262_144;

#[derive(Clone, Copy)]
pub enum Sighting {
    /// A request passed the limits.
    Served,
    /// A request, passed or not, showed a reader's cookie or a listed key, or came from a verified crawler.
    Reader,
}

pub struct Addresses {
    seen: Table<Seen>,
    hasher: NetHasher,
}

/// Until when each kind of sighting counts.
#[derive(Default)]
struct Seen([Micros; 2]);

impl Entry for Seen {
    fn worth(&self, now: Micros) -> f32 {
        let [served, reader] = self.0.map(|until| until.saturating_sub(now) as f32);
        if reader > 0.0 { f32::MAX } else { served }
    }
}

impl Default for Addresses {
    fn default() -> Self {
        Addresses { seen: Table::new(MAX_ADDRESSES), hasher: NetHasher::default() }
    }
}

impl Addresses {
    pub fn note(&self, client: IpNet, sighting: Sighting, now: Micros) {
        let counts_for = match sighting {
            Sighting::Served => 3600 * SECOND,
            Sighting::Reader => 600 * SECOND,
        };
        self.seen
            .upsert(self.hasher.slot(client), now, Seen::default, |seen| seen.0[sighting as usize] = now + counts_for);
    }

    pub fn has_seen(&self, client: IpNet, sighting: Sighting, now: Micros) -> bool {
        self.seen.with(self.hasher.slot(client), |seen| now < seen.0[sighting as usize]) == Some(true)
    }
}
