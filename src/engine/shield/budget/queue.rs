//! The requests that wait for a place on one route, best rank first.
//!
//! A full first-in, first-out queue serves everyone just too late. So once requests are being lost, the queue
//! keeps only as many as will soon be served, and the rest are told at once.

use std::collections::BTreeMap;

use super::terms::{Target, Ticket};
use crate::engine::shield::rank::{Rank, Tier};
use crate::engine::shield::tick::{after, since};
use crate::engine::time::Micros;

/// Losses fade by this factor in each tick, and this many show an overload.
const LOSSES_FADE: f64 = 0.9;
const TELLING_LOSSES: f64 = 3.0;
/// In seconds: the wait that a short queue is sized for, unless the route's usual time is longer.
const SHORT_WAIT: f64 = 0.3;
/// Room for a burst of readers, however slowly places come free.
pub const LEAST_READERS: f64 = 8.0;

pub struct Waiter<W> {
    pub since: Micros,
    pub target: Target,
    pub waker: W,
}

pub struct Queue<W> {
    pub waiters: BTreeMap<Ticket, Waiter<W>>,
    losses: f64,
    overloaded_until: Micros,
}

impl<W> Default for Queue<W> {
    fn default() -> Self {
        Queue { waiters: BTreeMap::new(), losses: 0.0, overloaded_until: 0 }
    }
}

impl<W> Queue<W> {
    pub fn is_overloaded(&self, now: Micros) -> bool {
        now < self.overloaded_until
    }

    pub fn note_overload(&mut self, usual: f64, now: Micros) {
        self.overloaded_until = after(now, 2.0 * usual.max(1.0));
    }

    /// Notes a request that wanted a place and got none.
    pub fn note_loss(&mut self, usual: f64, now: Micros) {
        self.losses += 1.0;
        if self.losses >= TELLING_LOSSES || self.is_overloaded(now) {
            self.note_overload(usual, now);
        }
    }

    /// Whether one of this rank, behind `ahead` others, would wait too long. `rate` is places a second.
    pub fn is_too_far_back(&self, rank: Rank, ahead: usize, rate: f64, usual: f64, now: Micros) -> bool {
        let short = rate * usual.max(SHORT_WAIT);
        let length = match rank.tier {
            Tier::Newcomer if rank.is_likely_a_reader() => short.max(LEAST_READERS / 2.0),
            Tier::Newcomer => short.max(1.0),
            _ => (1.5 * short).max(LEAST_READERS),
        };
        self.is_overloaded(now) && ahead as f64 >= length
    }

    /// Those who have waited longer than their rank's `patience`, in seconds.
    pub fn tick(&mut self, patience: impl Fn(Rank) -> f64, now: Micros) -> Vec<Ticket> {
        self.losses *= LOSSES_FADE;
        let expired = self.waiters.iter().filter(|((rank, _), waiter)| since(waiter.since, now) >= patience(*rank));
        expired.map(|(ticket, _)| *ticket).collect()
    }

    pub fn longest_wait(&self, now: Micros) -> f64 {
        self.waiters.values().map(|waiter| since(waiter.since, now)).fold(0.0, f64::max)
    }
}
