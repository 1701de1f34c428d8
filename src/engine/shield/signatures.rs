//! Finds what a flood has in common that ordinary traffic has not.
//!
//! It keeps two fixed samples, of calm traffic and of the present, and counts every combination of
//! traits in them exactly. A sketch would overcount the rare combinations, and those are the ones
//! that matter here.

use std::collections::{HashMap, VecDeque};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::pressure::LOOK_BACK;
use crate::engine::identity::subnet;
use crate::engine::policy::{Identity, Policy};
use crate::engine::request::Request;
use crate::engine::time::{Micros, SECOND};

const TRAIT_NAMES: [&str; 5] = ["headers", "user_agent", "ja4", "subnet", "route"];
/// Headers that come and go between one client's requests, or that proxies add.
const INCIDENTAL: [&str; 9] = [
    "cookie",
    "referer",
    "if-none-match",
    "if-modified-since",
    "content-length",
    "x-request-id",
    "x-real-ip",
    "forwarded",
    "via",
];
const MAX_BASELINE: usize = 8192;
/// With fewer samples than this, a share of 1% cannot be told from none.
const MIN_BASELINE: usize = 200;
/// A flood's first requests can hide among ordinary ones for this long before its onset shows.
const UNSURE_BEFORE_ONSET: Micros = 3 * SECOND;
const MIN_PRESENT: usize = 50;
const MAX_USUAL_SHARE: f64 = 0.01;
/// One signature must cover this much of the excess, and all of them together most of it.
const MIN_COVERAGE: f64 = 0.15;
pub const MAX_SIGNATURES: usize = 32;
pub const SIGNATURE_LIFETIME: Micros = 60 * SECOND;

/// Hashes that are the same on every node, in the order of `TRAIT_NAMES`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Traits([u64; 5]);

/// A sampled request with its traits in words.
pub struct Sample {
    traits: Traits,
    words: [String; 5],
}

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

impl Traits {
    pub fn of(policy: &Policy, request: &Request<'_>, who: &Identity, ja4: Option<&str>) -> Self {
        let mut names = Xxh3::new();
        for name in header_names(request) {
            names.update(name.as_bytes());
            names.update(b",");
        }
        let rest = [
            request.header("user-agent").unwrap_or_default(),
            ja4.unwrap_or_default().as_bytes(),
            subnet(who.address).to_string().as_bytes(),
            route_name(policy, who).as_bytes(),
        ]
        .map(xxh3_64);
        Traits([names.digest(), rest[0], rest[1], rest[2], rest[3]])
    }

    fn masked(mut self, mask: u8) -> Self {
        for (_, value) in self.0.iter_mut().enumerate().filter(|(bit, _)| mask & (1 << bit) == 0) {
            *value = 0;
        }
        self
    }
}

impl Sample {
    pub fn of(policy: &Policy, request: &Request<'_>, who: &Identity, ja4: Option<&str>) -> Self {
        let agent = String::from_utf8_lossy(request.header("user-agent").unwrap_or_default()).into_owned();
        let words = [
            header_names(request).collect::<Vec<_>>().join(","),
            agent,
            ja4.unwrap_or_default().to_owned(),
            subnet(who.address).to_string(),
            route_name(policy, who).to_owned(),
        ];
        Sample {
            traits: Traits::of(policy, request, who, ja4),
            words: words.map(|word| word.chars().take(200).collect()),
        }
    }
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

fn header_names<'a>(request: &Request<'a>) -> impl Iterator<Item = &'a str> {
    request
        .headers
        .iter()
        .map(|header| header.name)
        .filter(|name| !INCIDENTAL.iter().any(|incidental| name.eq_ignore_ascii_case(incidental)))
}

fn route_name<'p>(policy: &'p Policy, who: &Identity) -> &'p str {
    who.route().map_or("", |route| policy.routes[route].name.as_str())
}

impl Signature {
    pub fn matches(&self, traits: Traits) -> bool {
        traits.masked(self.mask) == self.traits
    }

    pub fn is_same_as(&self, other: &Signature) -> bool {
        (self.mask, self.traits) == (other.mask, other.traits)
    }
}

/// What ordinary traffic looks like.
#[derive(Default)]
pub struct Baseline {
    samples: Vec<Traits>,
    /// Samples too recent to be sure that no flood had begun, oldest first.
    pending: VecDeque<(Micros, Traits)>,
    next: usize,
}

impl Baseline {
    pub fn note(&mut self, traits: Traits, now: Micros) {
        self.pending.push_back((now, traits));
        self.keep_until(now.saturating_sub(LOOK_BACK + UNSURE_BEFORE_ONSET));
    }

    pub fn is_full(&self) -> bool {
        self.samples.len() == MAX_BASELINE
    }

    /// Keeps what came before a flood, and forgets the rest.
    pub fn flood_began(&mut self, onset: Micros) {
        self.keep_until(onset.saturating_sub(UNSURE_BEFORE_ONSET));
        if self.samples.len() < MIN_BASELINE {
            self.keep_until(onset);
        }
        self.pending.clear();
    }

    /// The signatures that account for most of `present`, of which the share `excess` is more than
    /// usual. Those in `known` are returned again while they still account for some.
    pub fn explain(&self, present: &[Sample], excess: f64, known: &[Signature], now: Micros) -> Vec<Signature> {
        if self.samples.len() < MIN_BASELINE || present.len() < MIN_PRESENT || excess < 0.25 {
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
        while let Some(signature) = self.best(&left, share, now) {
            left.retain(|sample| !signature.matches(sample.traits));
            found.push(signature);
        }
        if share(present.len() - left.len()) > 0.5 { found } else { Vec::new() }
    }

    /// Of the combinations that cover about as much as any, the one that is rarest in calm traffic,
    /// and then the simplest.
    fn best(&self, present: &[&Sample], share: impl Fn(usize) -> f64, now: Micros) -> Option<Signature> {
        let too_usual = (self.samples.len() as f64 * MAX_USUAL_SHARE).ceil() as usize;
        let common = |count| share(count) >= MIN_COVERAGE;
        let candidates = combinations(present, common).into_iter().filter(|(_, (count, _))| common(*count)).filter_map(
            |((mask, traits), (count, sample))| {
                let usual = self.samples.iter().filter(|usual| usual.masked(mask) == traits).take(too_usual).count();
                (usual < too_usual).then_some((mask, traits, count, usual, sample))
            },
        );
        let candidates: Vec<_> = candidates.collect();
        let most = candidates.iter().map(|(_, _, count, ..)| *count).max()?;
        let near_best = candidates.into_iter().filter(|(_, _, count, ..)| count * 20 >= most * 19);
        let (mask, traits, count, usual, sample) =
            near_best.min_by_key(|(mask, traits, _, usual, _)| (*usual, mask.count_ones(), *mask, traits.0))?;
        let parts = TRAIT_NAMES.iter().zip(&sample.words).enumerate().filter(|(bit, _)| mask & (1 << bit) != 0);
        let description = parts.map(|(_, (name, word))| format!("{name}={word:?}")).collect::<Vec<_>>().join(" ");
        let share_of_usual = usual as f64 / self.samples.len() as f64;
        Some(Signature {
            mask,
            traits,
            description,
            share_of_excess: share(count),
            share_of_usual,
            until: now + SIGNATURE_LIFETIME,
        })
    }

    fn keep_until(&mut self, time: Micros) {
        while let Some((_, traits)) = self.pending.pop_front_if(|(at, _)| *at < time) {
            match self.samples.get_mut(self.next) {
                Some(oldest) => *oldest = traits,
                None => self.samples.push(traits),
            }
            self.next = (self.next + 1) % MAX_BASELINE;
        }
    }
}
