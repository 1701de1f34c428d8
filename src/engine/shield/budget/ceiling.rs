//! A second limit, for an origin that meets overload with errors and not with a queue.
//!
//! Failures count only in a surge. At usual demand the origin is broken, and a limit would mend nothing.

use serde::{Deserialize, Serialize};

use super::demand::Demand;
use crate::engine::shield::tick::since;
use crate::engine::time::Micros;

/// A failure adds 1 to the evidence, and an answer takes this much away.
const FORGIVEN: f64 = 0.25;
/// The evidence for a first cut. After that, each failure counts.
const TELLING: f64 = 4.0;
/// One failure takes the ceiling down to no less than this share of it.
const DEEPEST_CUT: f64 = 0.7;
/// In seconds. The ceiling is kept this long after a surge, ready for its next wave.
const KEPT_FOR: f64 = 60.0;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Ceiling {
    /// The most that readers, and that strangers, may bring the route's requests in flight to. Only the second
    /// is raised by trial, so that a trial which fails is a stranger's.
    places: Option<(f64, f64)>,
    #[serde(skip)]
    cut_at: Micros,
    evidence: f64,
    answers_since_cut: f64,
}

impl Ceiling {
    pub fn places(&self, is_reader: bool) -> Option<f64> {
        self.places.map(|(readers, strangers)| if is_reader { readers } else { strangers })
    }

    /// `others` were in flight when the request was sent. The ceiling rises slowly near the last failure, and
    /// ever faster away from it.
    pub fn answered(&mut self, others: usize, was_full: bool) {
        self.evidence = (self.evidence - FORGIVEN).max(0.0);
        if let Some((readers, strangers)) = self.places.as_mut().filter(|_| was_full) {
            self.answers_since_cut += 1.0;
            *strangers += 0.002 * (1.0 + (self.answers_since_cut / 300.0).powi(2));
            *readers = readers.max((others as f64 + 1.0).min(strangers.ceil()));
        }
    }

    /// A cut takes a round of the route's `usual` time to show, so there is at most one in each.
    pub fn failed(&mut self, others: usize, usual: f64, demand: &Demand, least: f64, now: Micros) {
        self.evidence = (self.evidence + 1.0).min(2.0 * TELLING);
        if (self.places.is_some() || self.is_failing())
            && demand.has_surged_within(KEPT_FOR)
            && since(self.cut_at, now) > usual
        {
            let held = (others as f64).max(self.places.map_or(0.0, |(readers, _)| readers * DEEPEST_CUT)).max(1.0);
            let below = self.places.map_or(held, |(_, strangers)| held.min(strangers));
            self.places = Some((held, (below - below.sqrt() * 0.5).max(least)));
            (self.answers_since_cut, self.cut_at) = (0.0, now);
        }
    }

    pub fn hold_until(&mut self, time: Micros) {
        self.cut_at = time;
    }

    pub fn is_failing(&self) -> bool {
        self.evidence >= TELLING
    }

    pub fn tick(&mut self, demand: &Demand) {
        self.places = self.places.filter(|_| demand.has_surged_within(KEPT_FOR));
    }
}
