//! Two fixed-size samples of calm traffic: of everyone, and of returning readers.
//!
//! Bots that scout can fill the first, but not the second.

use std::collections::VecDeque;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::readers::Familiarity;
use super::shares::{Cohort, Groups, Shares};
use super::traits::{Looks, Traits, looks};
use super::visitor::Visitor;
use crate::engine::identity::subnet;
use crate::engine::time::{Micros, SECOND};
use crate::networks::Geo;

const MAX_SAMPLES: usize = 4096;
/// Fewer than this say nothing of what is usual.
pub const MIN_SAMPLES: usize = 30;
/// A flood's first requests can pass for calm ones for this long before it shows.
const UNSURE_FOR: Micros = 3 * SECOND;

#[derive(Clone, Serialize, Deserialize)]
pub struct Usual {
    traits: Traits,
    looks: Looks,
    subnet: IpNet,
    #[serde(skip_serializing_if = "Option::is_none")]
    geo: Option<Geo>,
    familiarity: Familiarity,
    pub cohort: Cohort,
}

impl Usual {
    pub fn of(visitor: &Visitor<'_>, familiarity: Familiarity, cohort: Cohort) -> Self {
        Usual {
            traits: Traits::of(visitor),
            looks: looks(visitor),
            subnet: subnet(visitor.who.address),
            geo: visitor.geo(),
            familiarity,
            cohort,
        }
    }

    fn count_in(&self, shares: &Shares, sign: isize) {
        shares.add_usual(
            self.cohort,
            Groups::new(self.subnet.addr(), self.looks, self.geo),
            self.familiarity == Familiarity::Returning,
            sign,
        );
    }
}

#[derive(Default)]
pub struct Baseline {
    /// By `Cohort`, oldest first.
    samples: [VecDeque<Usual>; 2],
    /// Too recent to be sure that no flood had begun.
    pending: VecDeque<(Micros, Usual)>,
    /// The samples of everyone, by `Familiarity`.
    counts: [usize; 3],
}

impl Baseline {
    pub fn note(&mut self, sample: Usual, now: Micros) {
        self.pending.push_back((now, sample));
    }

    /// Keeps a sample, in place of the oldest if need be.
    pub fn keep(&mut self, sample: Usual, shares: &Shares) {
        let (samples, counted) =
            (&mut self.samples[sample.cohort as usize], usize::from(sample.cohort == Cohort::Everyone));
        if samples.len() >= MAX_SAMPLES
            && let Some(oldest) = samples.pop_front()
        {
            oldest.count_in(shares, -1);
            self.counts[oldest.familiarity as usize] -= counted;
        }
        sample.count_in(shares, 1);
        self.counts[sample.familiarity as usize] += counted;
        samples.push_back(sample);
    }

    /// Keeps the samples that no flood has followed, and returns them.
    pub fn settle(&mut self, shares: &Shares, now: Micros) -> Vec<Usual> {
        self.keep_until(now.saturating_sub(UNSURE_FOR), shares)
    }

    /// Forgets what may have been the flood, unless that leaves too little.
    pub fn flood_began(&mut self, onset: Micros, shares: &Shares) {
        if self.samples.iter().any(|samples| samples.len() < 4 * MIN_SAMPLES) {
            self.keep_until(onset, shares);
        }
        self.pending.clear();
    }

    pub fn is_full(&self, cohort: Cohort) -> bool {
        self.samples[cohort as usize].len() >= MAX_SAMPLES
    }

    pub fn samples(&self) -> impl Iterator<Item = &Usual> {
        self.samples.iter().flatten()
    }

    /// `None` while there are too few samples to tell.
    pub fn share_of(&self, familiarity: Familiarity) -> Option<f64> {
        let all = self.samples[Cohort::Everyone as usize].len();
        (all >= MIN_SAMPLES).then(|| self.counts[familiarity as usize] as f64 / all as f64)
    }

    /// Those of returning readers, if there are enough.
    pub fn trusted_traits(&self) -> Vec<Traits> {
        let [everyone, returning] = &self.samples;
        (if returning.len() >= MIN_SAMPLES { returning } else { everyone }).iter().map(|sample| sample.traits).collect()
    }

    fn keep_until(&mut self, time: Micros, shares: &Shares) -> Vec<Usual> {
        let mut kept = Vec::new();
        while let Some((_, sample)) = self.pending.pop_front_if(|(at, _)| *at < time) {
            self.keep(sample.clone(), shares);
            kept.push(sample);
        }
        kept
    }
}
