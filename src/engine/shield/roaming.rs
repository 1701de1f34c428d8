//! Tells a phone that moves between networks from a pool of addresses that shares one cookie.

use ipnet::IpNet;

use crate::engine::table::{Entry, Table};
use crate::engine::time::{Micros, SECOND};

const MAX_COOKIES: usize = 262_144;
/// A cookie may show up at this many addresses at once, and at one more in each such time.
const ADDRESSES: usize = 6;
const MOVE_EVERY: Micros = 300 * SECOND;

pub struct Roaming {
    trails: Table<Trail>,
    hasher: ahash::RandomState,
}

#[derive(Default)]
struct Trail {
    /// The newest first.
    addresses: [u32; ADDRESSES],
    /// When its moves so far will have been earned.
    settled_at: Micros,
}

impl Entry for Trail {
    fn worth(&self, now: Micros) -> f32 {
        self.settled_at.saturating_sub(now) as f32
    }
}

impl Roaming {
    pub fn new() -> Self {
        Roaming { trails: Table::new(MAX_COOKIES), hasher: ahash::RandomState::new() }
    }

    /// Whether the cookie with this id counts at this address.
    pub fn allows(&self, cookie: u64, client: IpNet, now: Micros) -> bool {
        let address = self.hasher.hash_one(client) as u32 | 1;
        let allowed = self.trails.upsert(self.hasher.hash_one(cookie), now, Trail::default, |trail| {
            let settled_at = trail.settled_at.max(now) + MOVE_EVERY;
            if !trail.addresses.contains(&address) && settled_at <= now + ADDRESSES as u64 * MOVE_EVERY {
                trail.addresses.rotate_right(1);
                (trail.addresses[0], trail.settled_at) = (address, settled_at);
            }
            trail.addresses.contains(&address)
        });
        allowed.unwrap_or(true)
    }
}
