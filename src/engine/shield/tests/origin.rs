//! A simulated origin. It finishes what it was sent even when the client has left. Times are in seconds.

use std::collections::{BTreeMap, VecDeque};

/// What it does with a request when every worker is busy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Overload {
    Queues,
    /// It answers 503 at once.
    Fails,
    /// It works on all at once, each the more slowly.
    Slows,
}

#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub workers: usize,
    /// The mean for a page.
    pub latency: f64,
    /// A search, or a heavy page, takes this many times as long.
    pub heavy: f64,
    /// The sigma of its log-normal spread.
    pub spread: f64,
    pub overload: Overload,
    /// From this time on it is this many times slower.
    pub slows: (f64, f64),
    /// From this time on it never answers this share of its requests.
    pub hangs: (f64, f64),
}

impl Origin {
    /// Carries 320 requests a second.
    pub const USUAL: Origin = Origin {
        workers: 16,
        latency: 0.05,
        heavy: 10.0,
        spread: 0.1,
        overload: Overload::Queues,
        slows: (0.0, 1.0),
        hangs: (0.0, 0.0),
    };

    pub fn capacity(&self) -> f64 {
        self.workers as f64 / self.latency
    }

    pub fn usual_time(&self, path: &str) -> f64 {
        self.latency * if path.starts_with("/search") || path == "/heavy" { self.heavy } else { 1.0 }
    }

    pub fn time_for(&self, path: &str, time: f64, random: &mut fastrand::Rng) -> f64 {
        let normal = (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos();
        let spread = (self.spread * normal - self.spread * self.spread / 2.0).exp();
        self.usual_time(path) * spread * if time >= self.slows.0 { self.slows.1 } else { 1.0 }
    }
}

/// The requests that an origin has. Those being worked on all progress alike, so one clock serves them all.
pub struct Workers {
    origin: Origin,
    /// By the nanoseconds of progress at which each is done.
    working: BTreeMap<(u64, usize), ()>,
    queue: VecDeque<(usize, f64)>,
    progress: f64,
    at: f64,
    /// The most requests that it has had beyond its workers.
    pub backlog: usize,
}

impl Workers {
    pub fn new(origin: Origin) -> Self {
        Workers { origin, working: BTreeMap::new(), queue: VecDeque::new(), progress: 0.0, at: 0.0, backlog: 0 }
    }

    /// False if it is refused.
    pub fn take(&mut self, id: usize, work: f64, time: f64) -> bool {
        self.advance(time);
        match self.origin.overload {
            Overload::Fails if self.working.len() >= self.origin.workers => return false,
            Overload::Queues if self.working.len() >= self.origin.workers => self.queue.push_back((id, work)),
            _ => self.begin(id, work),
        }
        self.backlog = self.backlog.max(self.len().saturating_sub(self.origin.workers));
        true
    }

    pub fn len(&self) -> usize {
        self.working.len() + self.queue.len()
    }

    /// When the next request is done.
    pub fn next_done(&self) -> Option<f64> {
        Some(self.at + (self.working.first_key_value()?.0.0 as f64 / 1e9 - self.progress).max(0.0) / self.speed())
    }

    pub fn finish(&mut self, time: f64) -> usize {
        self.advance(time);
        let ((_, id), ()) = self.working.pop_first().unwrap();
        if let Some((next, work)) = self.queue.pop_front() {
            self.begin(next, work);
        }
        id
    }

    fn begin(&mut self, id: usize, work: f64) {
        self.working.insert((((self.progress + work) * 1e9) as u64, id), ());
    }

    fn speed(&self) -> f64 {
        (self.origin.workers as f64 / self.working.len() as f64).min(1.0)
    }

    fn advance(&mut self, time: f64) {
        (self.progress, self.at) = (self.progress + (time - self.at) * self.speed(), time);
    }
}
