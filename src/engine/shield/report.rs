//! What a node tells the fleet twice a second, so that all know the same readers and rise together.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::baseline::Usual;
use super::budget::Learned;
use super::readers::{Familiarity, Reader};
use crate::engine::time::{Micros, SECOND};

pub const REPORT_EVERY: Micros = SECOND / 2;
/// The most visits in a report: of fresh clients, and as many again of the others.
const MAX_VISITS: usize = 400;
/// The most samples of each cohort.
const MAX_SAMPLES: usize = 5;
/// A node's word that it is under pressure, or that it shares the origin, holds this long.
const PRESSURE_HOLDS: Micros = 3 * SECOND;
const PRESENCE_HOLDS: Micros = 10 * SECOND;
const MAX_NODES: usize = 256;

/// Who, when it was first seen, and when it came.
type Visit = (Reader, Micros, Micros);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Report {
    /// On the sender's clock, as the times of its visits are.
    sent: Micros,
    /// When its flood began, while it is under pressure.
    flooded_since: Option<Micros>,
    /// What it has in flight to its origins.
    pub load: usize,
    visits: Vec<Visit>,
    samples: Vec<Usual>,
    /// An upstream's name, a route's hash, and what has been measured of it.
    pub routes: Vec<(String, u64, Learned)>,
}

/// What the next report will hold. It stays empty on a node that has no fleet.
#[derive(Default)]
pub struct Outbox {
    is_open: AtomicBool,
    /// Apart, so that a harvest of fresh addresses cannot crowd out word of readers.
    visits: [Mutex<Vec<Visit>>; 2],
    samples: Mutex<Vec<Usual>>,
}

impl Outbox {
    pub fn take(&self, flooded_since: Option<Micros>, now: Micros) -> Report {
        self.is_open.store(true, Relaxed);
        let visits = self.visits.iter().flat_map(|visits| std::mem::take(&mut *visits.lock())).collect();
        Report {
            sent: now,
            flooded_since,
            load: 0,
            visits,
            samples: std::mem::take(&mut self.samples.lock()),
            routes: Vec::new(),
        }
    }

    pub fn note_visit(&self, visit: Visit, familiarity: Familiarity) {
        if self.is_open.load(Relaxed) {
            let mut visits = self.visits[usize::from(familiarity == Familiarity::Fresh)].lock();
            if visits.len() < MAX_VISITS {
                visits.push(visit);
            }
        }
    }

    pub fn note_samples(&self, new: Vec<Usual>) {
        let mut samples = self.samples.lock();
        for sample in new {
            if samples.iter().filter(|other| other.cohort == sample.cohort).count() < MAX_SAMPLES {
                samples.push(sample);
            }
        }
    }
}

/// What the other nodes have said.
#[derive(Default)]
pub struct Peers {
    /// Each one's id, when it last reported, and its load.
    heard: Vec<(u64, Micros, usize)>,
    pressed_until: Micros,
    flooded_since: Micros,
}

impl Peers {
    pub fn hear(&mut self, node: u64, report: &Report, sent: Micros, now: Micros) {
        self.heard.retain(|(other, at, _)| *other != node && now < at + PRESENCE_HOLDS);
        if self.heard.len() < MAX_NODES {
            self.heard.push((node, sent, report.load));
        }
        if let Some(since) = report.flooded_since {
            self.flooded_since = sent.saturating_sub(report.sent.saturating_sub(since));
            self.pressed_until = self.pressed_until.max(sent + PRESSURE_HOLDS);
        }
    }

    /// How many there are, and their load in all.
    pub fn count(&self, now: Micros) -> (usize, usize) {
        let present = self.heard.iter().filter(|(_, at, _)| now < at + PRESENCE_HOLDS);
        present.fold((0, 0), |(count, sum), (.., load)| (count + 1, load.saturating_add(sum)))
    }

    /// When the flood began, if one of them is under pressure.
    pub fn flooded_since(&self, now: Micros) -> Option<Micros> {
        (now < self.pressed_until).then_some(self.flooded_since)
    }
}

impl Report {
    /// Its visits, with their times as if it had been sent at `sent`.
    pub(super) fn visits(&self, sent: Micros) -> impl Iterator<Item = Visit> {
        let moved = move |time: Micros| sent.saturating_sub(self.sent.saturating_sub(time));
        self.visits.iter().take(2 * MAX_VISITS).map(move |(reader, first, at)| (*reader, moved(*first), moved(*at)))
    }

    pub(super) fn samples(&self) -> impl Iterator<Item = &Usual> {
        self.samples.iter().take(2 * MAX_SAMPLES)
    }

    pub fn is_empty(&self) -> bool {
        self.flooded_since.is_none() && self.visits.is_empty() && self.routes.is_empty()
    }
}
