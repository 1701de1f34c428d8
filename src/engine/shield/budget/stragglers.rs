//! Requests that were overtaken, and may still be answered as pages are.
//!
//! Being overtaken shows that a request has left the queue only if the quick answers come from the same workers.
//! Static files and an origin's own page cache need none. So when stragglers pile up in a surge and are answered
//! in a page's time, the route is judged by their pace until the surge is over, or the quick answers stop.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::pace::Pace;
use crate::engine::shield::tick::{TICK_SECONDS, after, learn_usual, since};
use crate::engine::time::Micros;

/// In seconds. A request that takes longer is a long poll.
const SLOWEST_PAGE: f64 = 5.0;
/// In seconds: how long what a surge has shown holds after it.
pub const COUNT_FOR: f64 = 60.0;
/// They are a pile at twice their usual number and so many more.
const PILE: f64 = 8.0;
/// So many answers in a surge show that a pile is no long polls.
const TELLING_ANSWERS: u32 = 3;
/// Until then, strangers may not make it larger than this.
const LARGEST_PILE: f64 = 256.0;
/// The quick answers have stopped when so many readers' requests, and seconds, have gone by without one.
const NO_QUICK_ANSWER: (u32, f64) = (32, 0.2);

/// What stragglers are like in calm.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Usual {
    pace: Pace,
    /// How many the origin works on at once.
    pub work: f64,
    calm_for: f64,
}

pub struct Stragglers<R> {
    /// By number, with when each was overtaken.
    open: BTreeMap<u64, (Micros, R)>,
    /// The seconds of those answered in this tick.
    work: f64,
    in_surge: Pace,
    last_quick: Micros,
    readers_since_quick: u32,
    sharing_until: Micros,
}

impl<R> Default for Stragglers<R> {
    fn default() -> Self {
        Stragglers {
            open: BTreeMap::new(),
            work: 0.0,
            in_surge: Pace::default(),
            last_quick: 0,
            readers_since_quick: 0,
            sharing_until: 0,
        }
    }
}

impl<R> Stragglers<R> {
    pub fn add(&mut self, number: u64, request: R, now: Micros) {
        self.open.insert(number, (now, request));
    }

    pub fn has(&self, number: u64) -> bool {
        self.open.contains_key(&number)
    }

    pub fn remove(&mut self, number: u64) -> bool {
        self.open.remove(&number).is_some()
    }

    pub fn answered(&mut self, number: u64, seconds: f64, usual: &mut Usual, is_calm: bool) {
        match self.remove(number) {
            true if is_calm => {
                usual.pace.learn(seconds);
                self.work += seconds;
            }
            true if self.in_surge.samples() < TELLING_ANSWERS => self.in_surge.learn(seconds),
            _ => {}
        }
    }

    pub fn note_reader(&mut self) {
        self.readers_since_quick = self.readers_since_quick.saturating_add(1);
    }

    pub fn note_quick_answer(&mut self, now: Micros) {
        (self.last_quick, self.readers_since_quick) = (now, 0);
    }

    /// Whether the quick answers have had to queue behind them lately.
    pub fn share_the_workers(&mut self, now: Micros) -> bool {
        if self.readers_since_quick >= NO_QUICK_ANSWER.0 && since(self.last_quick, now) > NO_QUICK_ANSWER.1 {
            self.sharing_until = after(now, COUNT_FOR);
        }
        now < self.sharing_until
    }

    pub fn are_too_many(&self, usual: &Usual) -> bool {
        self.open.len() as f64 >= 2.0 * usual.work + LARGEST_PILE
    }

    /// Their pace, if the route is to be judged by it.
    pub fn tick(&mut self, usual: &mut Usual, is_calm: bool, now: Micros) -> Option<f64> {
        self.open.retain(|_, (overtaken, _)| since(*overtaken, now) < SLOWEST_PAGE);
        let work = std::mem::take(&mut self.work) / TICK_SECONDS;
        if is_calm {
            learn_usual(&mut usual.work, &mut usual.calm_for, work);
            self.in_surge = Pace::default();
        }
        let pace = match () {
            () if is_calm || (self.open.len() as f64) < 2.0 * usual.work + PILE => return None,
            () if usual.work >= 1.0 => usual.pace,
            () if self.in_surge.samples() >= TELLING_ANSWERS => self.in_surge,
            () => return None,
        };
        let seconds = pace.seconds()?;
        // Had they had a worker when they were overtaken, they would be done.
        if self.open.values().filter(|(overtaken, _)| since(*overtaken, now) > 2.0 * seconds).count() as f64 >= PILE {
            self.sharing_until = 0;
        }
        Some(seconds)
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = (u64, R)> + use<R> {
        self.in_surge = Pace::default();
        std::mem::take(&mut self.open).into_iter().map(|(number, (_, request))| (number, request))
    }
}
