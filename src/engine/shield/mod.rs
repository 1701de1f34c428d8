//! The shield: an origin is never sent more than it can carry, and readers get that before strangers.
//!
//! `budget` decides how many requests an origin has. `Shield` decides whose, from what it learned in calm.

mod allowances;
mod baseline;
mod browsers;
mod budget;
mod challenge;
mod credits;
mod floods;
mod ja4;
mod learning;
mod line;
mod memory;
mod pressure;
mod rank;
mod ranking;
mod readers;
mod redeemed;
mod report;
mod roaming;
mod shares;
mod signatures;
#[cfg(test)]
mod tests;
mod tick;
mod tokens;
mod traits;
mod usage;
mod visitor;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use self::allowances::Allowances;
use self::baseline::Baseline;
pub use self::browsers::{claims_to_be_a_browser, is_page_request};
pub use self::budget::{
    Admission, ConcurrencyLimiter, Learned, Outlook, Rules, SavedRoute, Slot, Strain, Target, Turn,
};
pub use self::challenge::SOLUTION_PATH;
use self::credits::Credits;
pub use self::ja4::ja4;
use self::line::Line;
pub use self::line::RETURN_AFTER;
pub use self::memory::Memory;
use self::pressure::Pressure;
pub use self::rank::{Class, Rank, Tier};
pub use self::ranking::Standing;
use self::readers::{Familiarity, Readers};
use self::redeemed::Redeemed;
use self::report::{Outbox, Peers};
pub use self::report::{REPORT_EVERY, Report};
use self::roaming::Roaming;
use self::shares::{Cohort, Shares};
pub use self::signatures::Signature;
use self::signatures::{MAX_SIGNATURES, SIGNATURE_LIFETIME, Search};
pub use self::tick::TICK;
use self::tick::TICKS_IN_A_SECOND;
pub use self::tokens::{Keys, Kind, PUZZLES, Token};
pub use self::traits::has_fingerprint;
use self::usage::Usages;
pub use self::visitor::{Visitor, from_challenge_page};
use super::time::Micros;
use crate::config::ShieldMode;

/// Samples taken in a tick: of calm traffic until the baseline is full, and of a flood. A full baseline
/// takes one a second, and so reaches back an hour.
const CALM_SAMPLES: u32 = 20;
const FLOOD_SAMPLES: u32 = 100;
/// The ticks in a period of `Shares`.
const SHARES_PERIOD: usize = 5 * TICKS_IN_A_SECOND;
/// Each group of clients is taken to have had at least this share of the traffic, and this many requests a second.
const LEAST_SHARE: f64 = 0.1;
const LEAST_DEMAND: f64 = 1.0;

pub struct Shield {
    pub keys: ArcSwap<Keys>,
    raised: AtomicBool,
    /// It is raised by pressure, and not only by its mode.
    is_flooded: AtomicBool,
    /// Requests had to wait in the last tick, which may be the start of a flood.
    is_contended: AtomicBool,
    readers: Readers,
    usage: Usages,
    allowances: Allowances,
    /// Requests for the origin in a second of calm, by `Familiarity`.
    usual_rates: ArcSwap<[Option<f64>; 3]>,
    shares: Shares,
    credits: Credits,
    redeemed: Redeemed,
    roaming: Roaming,
    line: Mutex<Line>,
    signatures: ArcSwap<Vec<Signature>>,
    /// By `Cohort`.
    samples_wanted: [AtomicU32; 2],
    outbox: Outbox,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    ticks: usize,
    pressure: Pressure,
    baseline: Baseline,
    search: Search,
    peers: Peers,
}

/// What a tick has to tell.
#[derive(Debug, PartialEq)]
pub enum Event {
    Raised,
    StoodDown,
    /// Newly found, or found again half way through its life. The fleet should hear of both.
    Signature {
        signature: Signature,
        is_new: bool,
    },
}

impl Shield {
    pub fn new(keys: Keys) -> Self {
        Shield {
            keys: ArcSwap::from_pointee(keys),
            raised: AtomicBool::new(false),
            is_flooded: AtomicBool::new(false),
            is_contended: AtomicBool::new(false),
            readers: Readers::new(),
            usage: Usages::new(),
            allowances: Allowances::new(),
            usual_rates: ArcSwap::default(),
            shares: Shares::new(),
            credits: Credits::new(),
            redeemed: Redeemed::new(),
            roaming: Roaming::new(),
            line: Mutex::default(),
            signatures: ArcSwap::default(),
            samples_wanted: [CALM_SAMPLES; 2].map(AtomicU32::new),
            outbox: Outbox::default(),
            state: Mutex::default(),
        }
    }

    pub fn is_raised(&self) -> bool {
        self.raised.load(Relaxed)
    }

    pub fn is_flooded(&self) -> bool {
        self.is_flooded.load(Relaxed)
    }

    pub fn signatures(&self) -> Arc<Vec<Signature>> {
        self.signatures.load_full()
    }

    pub fn outlook(&self, mode: ShieldMode, now: Micros) -> Outlook {
        let (others, load_elsewhere) = self.state.lock().peers.count(now);
        Outlook { nodes: 1 + others, load_elsewhere, is_raised: mode.acts() && self.is_raised() }
    }

    /// `strain` is the sum over every upstream.
    pub fn tick(&self, strain: Strain, mode: ShieldMode, now: Micros) -> Vec<Event> {
        let (mut state, mut events) = (self.state.lock(), Vec::new());
        let onset = state.pressure.tick(strain, now);
        let (is_pressed, fleets_onset) = (state.pressure.is_raised(), state.peers.flooded_since(now));
        let is_flooded = is_pressed || fleets_onset.is_some();
        let raised = mode == ShieldMode::Always || (mode != ShieldMode::Disabled && is_flooded);
        self.is_flooded.store(is_flooded, Relaxed);
        self.is_contended.store(strain.was_full, Relaxed);
        match (self.raised.swap(raised, Relaxed), raised) {
            (false, true) => {
                let onset = onset.or(fleets_onset).unwrap_or(now);
                self.readers.floods.add((onset, Micros::MAX));
                state.baseline.flood_began(onset, &self.shares);
                state.search = Search::default();
                events.push(Event::Raised);
            }
            (true, false) => {
                self.readers.floods.end(now);
                events.push(Event::StoodDown);
            }
            (true, true) => events.extend(self.look_for_signatures(&mut state, strain.demand, now)),
            (false, false) if strain.was_full => {}
            (false, false) => self.outbox.note_samples(state.baseline.settle(&self.shares, now)),
        }
        if self.signatures.load().iter().any(|signature| now >= signature.until) {
            self.signatures
                .rcu(|all| all.iter().filter(|signature| now < signature.until).cloned().collect::<Vec<_>>());
        }

        state.ticks += 1;
        let is_new_second = state.ticks.is_multiple_of(TICKS_IN_A_SECOND);
        if is_new_second {
            self.note_usual_rates(&state);
        }
        if state.ticks.is_multiple_of(SHARES_PERIOD) {
            self.shares.start_period();
        }
        for cohort in [Cohort::Everyone, Cohort::Returning] {
            let wanted = match (raised, state.baseline.is_full(cohort)) {
                (true, _) => FLOOD_SAMPLES,
                (false, false) => CALM_SAMPLES,
                (false, true) if is_new_second => 1,
                (false, true) => continue,
            };
            self.samples_wanted[cohort as usize].store(wanted, Relaxed);
        }
        events
    }

    /// Takes in a signature, this node's or another's. When there are too many, the oldest goes.
    pub fn adopt(&self, signature: &Signature, now: Micros) {
        let mut signature = signature.clone();
        signature.until = signature.until.min(now + SIGNATURE_LIFETIME);
        self.signatures.rcu(|all| {
            let others = all.iter().filter(|other| !other.is_same_as(&signature));
            std::iter::once(&signature).chain(others).take(MAX_SIGNATURES).cloned().collect::<Vec<_>>()
        });
    }

    fn note_usual_rates(&self, State { pressure, baseline, .. }: &State) {
        let rate = |kind| {
            // Returning readers climb through the low standings, so any of them may hold all of the traffic.
            let share = baseline.share_of(kind)?.max(if kind == Familiarity::Returning { 1.0 } else { LEAST_SHARE });
            Some(share * pressure.usual_demand().max(LEAST_DEMAND)).filter(|_| pressure.usual_demand() > 0.0)
        };
        self.usual_rates.store(Arc::new([Familiarity::Fresh, Familiarity::Aged, Familiarity::Returning].map(rate)));
    }

    fn look_for_signatures(&self, state: &mut State, demand: u32, now: Micros) -> Vec<Event> {
        let usual_demand = state.pressure.is_raised().then(|| state.pressure.usual_demand());
        let known = self.signatures();
        let event = |signature: Signature| {
            let before = known.iter().find(|other| other.is_same_as(&signature));
            before.is_none_or(|before| before.until < now + SIGNATURE_LIFETIME / 2).then(|| {
                self.adopt(&signature, now);
                Event::Signature { is_new: before.is_none(), signature }
            })
        };
        state.search.tick(demand, usual_demand, &state.baseline, &known, now).into_iter().filter_map(event).collect()
    }

    /// The first requests of each tick are the sample, which costs the others one read.
    fn wants_sample(&self, cohort: Cohort) -> bool {
        self.samples_wanted[cohort as usize].fetch_update(Relaxed, Relaxed, |wanted| wanted.checked_sub(1)).is_ok()
    }
}
