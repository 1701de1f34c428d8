//! The last hour's traffic, second by second.

use std::collections::VecDeque;

use parking_lot::Mutex;

use crate::engine::{Micros, SECOND};

/// The decisions in their order, and then the classes of status.
pub const SERIES: [&str; 10] =
    ["allowed", "limited", "banned", "denied", "challenged", "shed", "2xx", "3xx", "4xx", "5xx"];
const KEPT_FOR: Micros = 3600 * SECOND;

/// A value for each of `SERIES`.
pub type Traffic<T> = [T; SERIES.len()];

#[derive(Default)]
pub struct History(Mutex<VecDeque<(Micros, Traffic<f32>)>>);

impl History {
    pub fn push(&self, now: Micros, rates: Traffic<f32>) {
        let mut samples = self.0.lock();
        while samples.pop_front_if(|(at, _)| *at + KEPT_FOR < now).is_some() {}
        samples.push_back((now, rates));
    }

    /// The oldest first.
    pub fn since(&self, since: Micros) -> Vec<(Micros, Traffic<f32>)> {
        self.0.lock().iter().filter(|(at, _)| *at > since).copied().collect()
    }
}
