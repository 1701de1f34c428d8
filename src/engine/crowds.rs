//! How many browsers are at each address, so that the bounds meant for one client can grow with them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ipnet::IpNet;

use super::identity::NetHasher;
use super::table::{Entry, Table};
use super::time::{Micros, SECOND};
use super::who::{Browser, Proof};

const MAX_ADDRESSES: usize = 262_144;
const MAX_BROWSERS: usize = 524_288;
/// A browser counts in the period in which it is seen, and in the next.
const PERIOD: Micros = 300 * SECOND;
/// The most that count at one address: with free cookies, and with proof.
const MOST: [u16; 2] = [8, 4096];
/// So many browsers add one client's bound.
const IN_A_BOUND: u64 = 8;
const SHORT_FOR: Micros = 10 * SECOND;

pub struct Crowds {
    addresses: Table<Counts>,
    browsers: Table<Seen>,
    hasher: NetHasher,
    /// No address is short beyond this.
    last_short: AtomicU64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Crowd {
    pub present: u32,
    /// Those that had proved themselves before the present period.
    pub settled: u32,
}

#[derive(Default)]
struct Counts {
    period: u64,
    current: [u16; 2],
    previous: [u16; 2],
    short_until: Micros,
}

/// The last period in which a browser was counted at an address.
struct Seen(u64);

impl Entry for Counts {
    fn worth(&self, now: Micros) -> f32 {
        let size = self.current.iter().chain(&self.previous).map(|count| f32::from(*count)).sum::<f32>();
        if now / PERIOD <= self.period + 1 { 1.0 + size } else { 0.0 }
    }
}

impl Entry for Seen {
    fn worth(&self, now: Micros) -> f32 {
        f32::from(now / PERIOD <= self.0)
    }
}

impl Counts {
    fn advance(&mut self, now: Micros) {
        let period = now / PERIOD;
        if period > self.period {
            self.previous = if period == self.period + 1 { self.current } else { [0; 2] };
            (self.period, self.current) = (period, [0; 2]);
        }
    }
}

impl Crowd {
    /// One client's bound, for all who are here.
    pub fn grow(self, bound: u32) -> u32 {
        u32::try_from(u64::from(bound) * (IN_A_BOUND + u64::from(self.present)) / IN_A_BOUND).unwrap_or(u32::MAX)
    }
}

impl Default for Crowds {
    fn default() -> Self {
        let (hasher, last_short) = Default::default();
        Crowds { addresses: Table::new(MAX_ADDRESSES), browsers: Table::new(MAX_BROWSERS), hasher, last_short }
    }
}

impl Crowds {
    pub fn note(&self, client: IpNet, browser: Browser, now: Micros) {
        let (slot, period) = (self.hasher.slot(client), now / PERIOD);
        // The node chose the id at random, so it needs no hashing.
        let is_news = |seen: &mut Seen| std::mem::replace(&mut seen.0, period) != period;
        if self.browsers.upsert(slot ^ browser.id, now, || Seen(0), is_news) == Some(true) {
            let kind = usize::from(browser.proof != Proof::FreeCookie);
            self.change(client, now, |counts| counts.current[kind] = (counts.current[kind] + 1).min(MOST[kind]));
        }
    }

    pub fn at(&self, client: IpNet, now: Micros) -> Crowd {
        let crowd = self.addresses.with(self.hasher.slot(client), |counts| {
            counts.advance(now);
            let present =
                counts.current.iter().zip(counts.previous).map(|(now, before)| u32::from(before.max(*now))).sum();
            Crowd { present, settled: counts.previous[1].into() }
        });
        crowd.unwrap_or_default()
    }

    /// A budget that the browsers here share has refused a part of a page, which cannot be challenged.
    pub(super) fn note_shortage(&self, client: IpNet, now: Micros) {
        self.change(client, now, |counts| counts.short_until = now + SHORT_FOR);
        self.last_short.fetch_max(now + SHORT_FOR, Relaxed);
    }

    pub(super) fn is_short(&self, client: IpNet, now: Micros) -> bool {
        now < self.last_short.load(Relaxed)
            && self.addresses.with(self.hasher.slot(client), |counts| now < counts.short_until) == Some(true)
    }

    fn change(&self, client: IpNet, now: Micros, change: impl FnOnce(&mut Counts)) {
        self.addresses.upsert(self.hasher.slot(client), now, Counts::default, |counts| {
            counts.advance(now);
            change(counts);
        });
    }
}
