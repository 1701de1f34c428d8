//! Holds back newcomers whose requests cost far more than readers' do.
//!
//! A route's limit lets it keep every worker busy. With a flood of slow requests, a reader's quick page then waits
//! for one of them to end. All meet the same queue, so newcomers that take much longer than readers cost much more.
//! They are then kept to so few that workers stay free.

use serde::{Deserialize, Serialize};

use crate::engine::shield::rank::{Rank, Tier};
use crate::engine::shield::tick::after;
use crate::engine::time::Micros;

/// In seconds. A request that takes longer is taken for a long poll.
pub const LONGEST_WORK: f64 = 10.0;
/// In seconds, or the time that answers take in calm if that is more: how late readers may be, and how much longer
/// than they newcomers may take.
const LATE: f64 = 0.15;
const DEARER: f64 = 0.25;
/// The part of the workers that they had which newcomers keep, and what they gain in each round without harm.
const KEPT: f64 = 0.75;
const GAIN: f64 = 0.04;

/// The seconds that the last answers took.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Mean {
    seconds: f64,
    answers: f64,
}

/// How the whole upstream answers.
#[derive(Clone, Copy, Default)]
pub struct Fares {
    pub in_calm: Mean,
    pub readers: Mean,
}

/// One route's.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Brake {
    /// Newcomers' requests that the origin has not answered, and the most that there may be.
    #[serde(skip)]
    pub unanswered: usize,
    most: Option<f64>,
    pub newcomers: Mean,
    /// The seconds of work that one of them was at the last cut.
    round: f64,
    #[serde(skip)]
    next_cut: Micros,
    #[serde(skip)]
    next_gain: Micros,
}

impl Mean {
    pub fn note(&mut self, seconds: f64, memory: f64) {
        if seconds < LONGEST_WORK {
            self.answers = (self.answers + 1.0).min(memory);
            self.seconds += (seconds - self.seconds) / self.answers;
        }
    }

    pub fn seconds(self) -> Option<f64> {
        (self.answers >= 4.0).then_some(self.seconds)
    }
}

impl Brake {
    pub fn allows(&self, rank: Rank) -> bool {
        let margin = f64::from(rank.is_likely_a_reader());
        rank.tier != Tier::Newcomer || self.most.is_none_or(|most| (self.unanswered + 1) as f64 <= most + margin)
    }

    pub fn release(&mut self) {
        (self.most, self.newcomers) = (None, Mean::default());
    }

    /// `usual` and `readers` are the seconds that the upstream's answers take in calm, and that readers' do now.
    pub fn tick(&mut self, usual: f64, readers: f64, is_surging: bool, now: Micros) {
        let Some(theirs) = self.newcomers.seconds() else { return };
        let (lateness, is_dear) = (readers - usual, theirs - readers > usual.max(DEARER));
        if is_surging && is_dear && lateness > usual.max(LATE) && now >= self.next_cut {
            // Little's law: of their time, all but the wait is spent with a worker.
            let at_work = self.unanswered as f64 * (1.0 - lateness / theirs);
            self.most = Some((KEPT * at_work.min(self.most.unwrap_or(at_work))).max(1.0));
            (self.round, self.next_cut) = (theirs - lateness, after(now, theirs + lateness));
            self.next_gain = self.next_cut;
        }
        if let Some(most) = self.most.as_mut().filter(|most| **most < self.unanswered as f64 + 1.0)
            && lateness < usual.max(LATE) / 2.0
            && now >= self.next_gain
        {
            *most += GAIN * *most + 0.25;
            self.next_gain = after(now, self.round);
        }
    }
}
