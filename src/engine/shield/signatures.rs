//! Finds what a flood has in common that ordinary traffic has not.
//!
//! It keeps two fixed samples, of calm traffic and of the present, and counts every combination of
//! traits in them exactly. A sketch would overcount the rare combinations, and those are the ones
//! that matter here.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::baseline::{Baseline, MIN_SAMPLES};
use super::tick::TICK_SECONDS;
use super::traits::{Sample, TRAIT_NAMES, Traits};
use crate::engine::rules::Fingerprint;
use crate::engine::time::{Micros, SECOND};

/// Signatures are looked for as soon as there are the first number of samples, or the second after so many ticks.
const ENOUGH_SAMPLES: (usize, usize) = (200, 30);
const ENOUGH_TICKS: u32 = 20;
const MAX_USUAL_SHARE: f64 = 0.01;
/// One signature must cover this much of the excess, and all of them together most of it.
const MIN_COVERAGE: f64 = 0.15;
pub const MAX_SIGNATURES: usize = 32;
pub const SIGNATURE_LIFETIME: Micros = 60 * SECOND;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    /// A bit for each trait that must match.
    mask: u8,
    traits: Traits,
    /// Holds clients' text.
    pub description: String,
    pub share_of_excess: f64,
    pub share_of_usual: f64,
    pub until: Micros,
}

impl Signature {
    pub fn matches(&self, traits: Traits) -> bool {
        traits.masked(self.mask) == self.traits
    }

    pub fn is_same_as(&self, other: &Signature) -> bool {
        self.fingerprint() == other.fingerprint()
    }

    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint { mask: self.mask, traits: self.traits.0 }
    }

    /// What an operator calls it. It is the same on every node.
    pub fn id(&self) -> String {
        let hash =
            xxhash_rust::xxh3::xxh3_64_with_seed(self.traits.0.map(u64::to_le_bytes).as_flattened(), self.mask.into());
        format!("{:08x}", hash as u32)
    }
}

/// The sample of the present that is being gathered.
#[derive(Default)]
pub struct Search {
    present: Vec<Sample>,
    ticks: u32,
    demand: u32,
}

impl Search {
    pub fn note(&mut self, sample: Sample) {
        self.present.push(sample);
    }

    /// `usual_demand` is in requests a second, and `None` where the origin is under no pressure.
    pub fn tick(
        &mut self,
        demand: u32,
        usual_demand: Option<f64>,
        baseline: &Baseline,
        known: &[Signature],
        now: Micros,
    ) -> Vec<Signature> {
        (self.ticks, self.demand) = (self.ticks.saturating_add(1), self.demand.saturating_add(demand));
        if self.present.len() < if self.ticks < ENOUGH_TICKS { ENOUGH_SAMPLES.0 } else { ENOUGH_SAMPLES.1 } {
            return Vec::new();
        }
        let Search { present, ticks, demand } = std::mem::take(self);
        let Some(usual_demand) = usual_demand else { return Vec::new() };
        let excess = 1.0 - usual_demand * f64::from(ticks) * TICK_SECONDS / f64::from(demand.max(1));
        explain(&baseline.trusted_traits(), &present, excess, known, now)
    }
}

/// The signatures that account for most of `present`, of which the share `excess` is more than
/// usual. Those in `known` are returned again while they still account for some.
pub fn explain(usual: &[Traits], present: &[Sample], excess: f64, known: &[Signature], now: Micros) -> Vec<Signature> {
    if usual.len() < MIN_SAMPLES || excess < 0.25 {
        return Vec::new();
    }
    let share = |count: usize| (count as f64 / (present.len() as f64 * excess)).min(1.0);
    let mut left: Vec<&Sample> = present.iter().collect();
    let mut found = Vec::new();
    for signature in known {
        let before = left.len();
        left.retain(|sample| !signature.matches(sample.traits));
        let share_of_excess = share(before - left.len());
        found.extend((share_of_excess >= MIN_COVERAGE / 2.0).then(|| Signature {
            share_of_excess,
            until: now + SIGNATURE_LIFETIME,
            ..signature.clone()
        }));
    }
    while let Some(signature) = best(usual, &left, share, now) {
        left.retain(|sample| !signature.matches(sample.traits));
        found.push(signature);
    }
    if share(present.len() - left.len()) > 0.5 { found } else { Vec::new() }
}

/// Of the combinations that cover about as much as any, the one that is rarest in calm traffic,
/// and then the simplest.
fn best(usual: &[Traits], present: &[&Sample], share: impl Fn(usize) -> f64, now: Micros) -> Option<Signature> {
    let too_usual = (usual.len() as f64 * MAX_USUAL_SHARE).ceil() as usize;
    let common = |count| share(count) >= MIN_COVERAGE;
    let candidates = combinations(present, common).into_iter().filter(|(_, (count, _))| common(*count)).filter_map(
        |((mask, traits), (count, sample))| {
            let in_calm = usual.iter().filter(|one| one.masked(mask) == traits).take(too_usual).count();
            (in_calm < too_usual).then_some((mask, traits, count, in_calm, sample))
        },
    );
    let candidates: Vec<_> = candidates.collect();
    let most = candidates.iter().map(|(_, _, count, ..)| *count).max()?;
    let near_best = candidates.into_iter().filter(|(_, _, count, ..)| count * 20 >= most * 19);
    let (mask, traits, count, in_calm, sample) =
        near_best.min_by_key(|(mask, traits, _, in_calm, _)| (*in_calm, mask.count_ones(), *mask, traits.0))?;
    let parts = TRAIT_NAMES.iter().zip(&sample.words).enumerate().filter(|(bit, _)| mask & (1 << bit) != 0);
    let description = parts.map(|(_, (name, word))| format!("{name}={word:?}")).collect::<Vec<_>>().join(" ");
    let share_of_usual = in_calm as f64 / usual.len() as f64;
    Some(Signature {
        mask,
        traits,
        description,
        share_of_excess: share(count),
        share_of_usual,
        until: now + SIGNATURE_LIFETIME,
    })
}

/// How many samples have each combination of traits, and one of them.
type Counts<'s> = HashMap<(u8, Traits), (usize, &'s Sample), ahash::RandomState>;

/// Counts the combinations of traits that are each `common` alone. No other combination can be.
fn combinations<'s>(samples: &[&'s Sample], common: impl Fn(usize) -> bool) -> Counts<'s> {
    let mut values: [Vec<u64>; 5] = std::array::from_fn(|bit| samples.iter().map(|one| one.traits.0[bit]).collect());
    for values in &mut values {
        values.sort_unstable();
        *values = values.chunk_by(u64::eq).filter(|run| common(run.len())).map(|run| run[0]).collect();
    }
    let (mut alike, mut counts) = (Counts::default(), Counts::default());
    for sample in samples {
        let bits = (0..values.len()).filter(|bit| values[*bit].contains(&sample.traits.0[*bit]));
        let mask = bits.map(|bit| 1 << bit).sum();
        alike.entry((mask, sample.traits.masked(mask))).or_insert((0, sample)).0 += 1;
    }
    for ((widest, traits), (count, sample)) in alike {
        for mask in (1..=widest).filter(|mask| mask & !widest == 0) {
            counts.entry((mask, traits.masked(mask))).or_insert((0, sample)).0 += count;
        }
    }
    counts
}
