//! How many requests one route may have in flight, found from how the origin answers.
//!
//! The limit is the rate of answers that the origin has shown, times the route's usual time plus an allowed
//! wait (Little's law). An origin that keeps its pace answers faster with each round, so its limit multiplies.
//! One that is saturated does not, so its queue stays at the allowed wait. That wait is generous until
//! answers come late, and short from then on.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::engine::shield::tick::{TICK_SECONDS, USUAL_MEMORY, learn_usual};

/// In seconds, as all times here are. A route remembers this long that its origin was saturated.
const SATURATED_FOR: f64 = 600.0;
/// A rate that was shown in calm fades over this time, unless it is only that of the first few answers.
const RATE_MEMORY: f64 = 3600.0;
const MAX_WINDOW: usize = 100;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Capacity {
    /// Answers a second.
    rate: f64,
    /// How many requests the origin works on at once in calm.
    usual_work: f64,
    calm_for: f64,
    saturated_for: f64,
    /// How much longer than usual the last answers took.
    lateness: f64,
    on_pace_for: f64,
    /// The answers in each tick, newest first.
    #[serde(skip)]
    answers: VecDeque<f64>,
}

impl Capacity {
    /// Of a route that has only carried its usual work, at this pace.
    pub fn of(usual_work: f64, usual: f64) -> Self {
        Capacity { rate: usual_work / usual, usual_work, calm_for: USUAL_MEMORY, ..Capacity::default() }
    }

    pub fn rate(&self) -> f64 {
        self.rate
    }

    pub fn usual_work(&self) -> f64 {
        self.usual_work
    }

    pub fn lateness(&self) -> f64 {
        self.lateness
    }

    pub fn is_saturated(&self) -> bool {
        self.saturated_for > 0.0
    }

    pub fn is_late(&self, usual: f64) -> bool {
        self.lateness > (usual / 2.0).max(0.25)
    }

    /// The wait at the origin that a route with this usual time is allowed.
    pub fn allowed_wait(usual: f64, is_saturated: bool) -> f64 {
        if is_saturated { (usual / 2.0).max(0.1) } else { (usual * 2.5).clamp(0.3, usual.max(1.0)) }
    }

    pub fn note_lateness(&mut self, lateness: f64, weight: f64) {
        self.lateness += (lateness - self.lateness) * weight / (self.rate * 0.2).clamp(3.0, 32.0);
    }

    /// What looked like a queue was the origin's new pace.
    pub fn forget_lateness(&mut self) {
        (self.lateness, self.saturated_for) = (0.0, 0.0);
    }

    /// `was_full` says that the limit held a request back, so that `answers` shows what it lets through. While
    /// it `is_braked`, an origin that keeps its pace has not shown that it could take more.
    pub fn tick(&mut self, answers: f64, usual: f64, was_full: bool, is_stalled: bool, is_braked: bool) {
        self.answers.push_front(answers);
        let round = usual + self.lateness.clamp(0.0, usual);
        self.answers.resize(((round / TICK_SECONDS).ceil() as usize).clamp(1, MAX_WINDOW), 0.0);
        let shown = self.answers.iter().sum::<f64>() / (self.answers.len() as f64 * TICK_SECONDS);
        let is_late = is_stalled || self.is_late(usual);
        let is_on_pace = !is_stalled && self.lateness < Self::allowed_wait(usual, self.is_saturated()) / 3.0;

        self.on_pace_for = if is_on_pace && was_full && !is_braked { self.on_pace_for + TICK_SECONDS } else { 0.0 };
        self.saturated_for = match () {
            () if is_late => SATURATED_FOR,
            () if self.on_pace_for > 1.0 + 4.0 * usual => 0.0,
            () => (self.saturated_for - TICK_SECONDS).max(0.0),
        };
        if !is_on_pace {
            // Over a round, and over enough answers that chance evens out.
            self.rate += (shown - self.rate) * TICK_SECONDS / (0.2 + round + 4.0 / self.rate.max(shown).max(0.1));
        } else if was_full {
            self.rate = self.rate.max(shown);
        } else {
            learn_usual(&mut self.usual_work, &mut self.calm_for, shown * usual);
            let memory = if self.calm_for < USUAL_MEMORY && !self.is_saturated() { self.calm_for } else { RATE_MEMORY };
            self.rate = (self.rate * (1.0 - TICK_SECONDS / memory)).max(self.usual_work / usual);
        }
    }
}
