//! Whether a stranger's network, and its kind of client, have more or less than their usual share of the traffic.
//!
//! Count-min sketches hold the counts, in a fixed size however many networks there are. A sketch only overcounts,
//! which can reorder a queue but never shuts anybody out.

use std::net::IpAddr;
use std::sync::atomic::{AtomicIsize, AtomicUsize, Ordering::Relaxed};

use pingora_limits::estimator::Estimator;
use serde::{Deserialize, Serialize};

use super::traits::Looks;
use crate::networks::Geo;

const HASHES: usize = 3;
const SLOTS: usize = 1 << 15;
/// Ever narrower prefixes, for IPv4 and for IPv6.
const PREFIXES: [(u32, u32); 3] = [(8, 20), (16, 32), (24, 48)];
/// How many requests a group needs at each level before its own counts say more than those of the level above.
const EVIDENCE: [f32; 3] = [1.0, 2.0, 8.0];
/// A small sample misses many groups. So it is joined by this many made-up samples at each level, which are spread
/// as the present traffic is, except that no group gets more than these shares of the wider one around it.
const ASSUMED_SAMPLES: f32 = 10.0;
const MOST_OF_A_NETWORK: [f32; 3] = [1.0 / 32.0, 1.0 / 4.0, 1.0 / 16.0];
const MOST_OF_A_PLACE: [f32; 3] = [1.0 / 32.0, 1.0 / 8.0, 1.0 / 16.0];
const MOST_OF_A_LOOK: [f32; 3] = [1.0 / 4.0, 1.0 / 2.0, 1.0];
/// A client's looks cost nothing to change, so they can gain it only this factor.
const MOST_FROM_LOOKS: f32 = 16.0;

/// The least that the sample of everyone counts in the usual shares. It counts more, up to a half, the more of it is
/// returning readers, since scouts have then not filled it.
const LEAST_TRUST: f32 = 0.03;

/// Whose calm traffic a sample stands for.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cohort {
    Everyone,
    Returning,
}

/// A request's groups: its networks and its looks, and where there are databases its country and its ASN.
#[derive(Clone, Copy)]
pub struct Groups([[u64; 3]; 2], Option<[u64; 2]>);

impl Groups {
    pub fn new(address: IpAddr, looks: Looks, geo: Option<Geo>) -> Self {
        let networks = PREFIXES.map(|(v4, v6)| match address {
            IpAddr::V4(address) => u64::from(address.to_bits() >> (32 - v4)) << 8 | u64::from(v4),
            IpAddr::V6(address) => ((address.to_bits() >> (128 - v6)) as u64) << 8 | u64::from(v6),
        });
        // The last byte of a network's number is its prefix length, which is never 1 or 2.
        let places = geo.map(|Geo { country, asn }| {
            let country = country.map_or(0, |code| code.as_str().bytes().fold(0, |sum, b| sum << 8 | u64::from(b)));
            [country << 8 | 1, (u64::from(asn.unwrap_or(0)) << 16 | country) << 8 | 2]
        });
        Groups([networks, looks], places)
    }
}

/// How a stranger's groups compare with calm traffic.
#[derive(Clone, Copy)]
pub struct Comparison {
    /// Their usual share over their present share.
    pub lift: f32,
    /// The recent requests of the network that is furthest above its usual share, beyond that share.
    pub excess: f32,
}

struct Counts {
    sketch: Estimator,
    total: AtomicIsize,
}

pub struct Shares {
    /// By `Cohort`.
    usual: [Counts; 2],
    /// How many in the sample of everyone are returning readers.
    returning: AtomicIsize,
    /// How many more samples have a country and an ASN than lack them.
    located: AtomicIsize,
    /// Strangers' requests in this period, and in the one before.
    present: [Counts; 2],
    period: AtomicUsize,
}

impl Shares {
    pub fn new() -> Self {
        let counts = || Counts { sketch: Estimator::new(HASHES, SLOTS), total: AtomicIsize::new(0) };
        Shares {
            usual: [counts(), counts()],
            returning: AtomicIsize::new(0),
            located: AtomicIsize::new(0),
            present: [counts(), counts()],
            period: AtomicUsize::new(0),
        }
    }

    /// A negative weight takes a sample out again.
    pub fn add_usual(&self, cohort: Cohort, groups: Groups, is_returning: bool, weight: isize) {
        self.returning.fetch_add(weight * isize::from(is_returning && cohort == Cohort::Everyone), Relaxed);
        let usual = &self.usual[cohort as usize];
        usual.total.fetch_add(weight, Relaxed);
        self.located.fetch_add(if groups.1.is_some() { weight } else { -weight }, Relaxed);
        for group in groups.0.as_flattened().iter().chain(groups.1.iter().flatten()) {
            usual.sketch.incr(group, weight);
        }
    }

    /// Counts a stranger's request.
    pub fn compare(&self, groups: Groups) -> Comparison {
        let period = self.period.load(Relaxed);
        let (current, previous) = (&self.present[period % 2], &self.present[(period + 1) % 2]);
        let total = current.total.fetch_add(1, Relaxed) + 1 + previous.total.load(Relaxed);
        let [everyone, returning] = self.usual.each_ref().map(|usual| usual.total.load(Relaxed) as f32);
        let trust = if returning > 0.0 {
            (self.returning.load(Relaxed) as f32 / everyone.max(1.0) / 2.0).max(LEAST_TRUST)
        } else {
            1.0
        };
        let samples = if returning > 0.0 { returning } else { everyone };
        let weights = [trust / everyone.max(1.0), (1.0 - trust) / returning.max(1.0)];
        let count = |group| {
            let share: f32 =
                self.usual.iter().zip(weights).map(|(usual, weight)| usual.sketch.get(group) as f32 * weight).sum();
            (share * samples, (current.sketch.incr(group, 1) + previous.sketch.get(group)) as f32)
        };
        let [networks, looks] = groups.0.map(|levels| levels.map(count));
        let all = (samples, total as f32);
        // Samples from before the databases were added would make every country look unusual.
        let places = groups.1.filter(|_| self.located.load(Relaxed) > 0).map(|places| places.map(count));
        let places = places.map(|[country, asn]| expect(all, [country, asn, networks[2]], MOST_OF_A_PLACE));
        let (networks, looks) = (expect(all, networks, MOST_OF_A_NETWORK), expect(all, looks, MOST_OF_A_LOOK));
        // The widest network holds many that have nothing to do with each other.
        let excess = networks[1..].iter().map(|(expected, present)| present - expected).fold(0.0, f32::max);
        // Prefixes and places say much the same, so each counts half.
        let by_address = places.map_or(lift(networks), |places| (lift(networks) * lift(places)).sqrt());
        Comparison { lift: by_address * lift(looks).min(MOST_FROM_LOOKS), excess }
    }

    /// Forgets the period before the present one.
    pub fn start_period(&self) {
        let next = &self.present[(self.period.load(Relaxed) + 1) % 2];
        if next.total.swap(0, Relaxed) > 0 {
            next.sketch.reset();
        }
        self.period.fetch_add(1, Relaxed);
    }
}

/// Turns each level's samples and present requests into its expected and present requests.
fn expect(all: (f32, f32), levels: [(f32, f32); 3], most: [f32; 3]) -> [(f32, f32); 3] {
    let (mut wider, mut expected) = (all, all.1);
    std::array::from_fn(|level| {
        let (samples, present) = levels[level];
        let assumed = ASSUMED_SAMPLES * (present / wider.1.max(1.0)).min(most[level]);
        expected *= (samples + assumed) / (wider.0 + ASSUMED_SAMPLES);
        wider = levels[level];
        (expected, present)
    })
}

/// Expected over present requests. A group with few of either is taken to be like the wider one around it.
fn lift(levels: [(f32, f32); 3]) -> f32 {
    let narrow =
        |wider: f32, level: usize| (levels[level].0 + EVIDENCE[level] * wider) / (levels[level].1 + EVIDENCE[level]);
    let middle = narrow(narrow(1.0, 0), 1);
    // Calm samples are too few to show the usual share of the narrowest groups, so those can only lose.
    narrow(middle, 2).min(middle)
}
