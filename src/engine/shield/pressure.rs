//! When the shield rises and stands down, and when the flood behind it began.

use std::collections::VecDeque;

use super::budget::Strain;
use super::tick::{TICK, TICKS_IN_A_SECOND};
use crate::engine::time::{Micros, SECOND};

/// It rises when this many of the last second's ticks were strained.
const STRAINED_TO_RISE: u32 = 7;
/// Soon after a flood it takes fewer, since the next wave is expected.
const STRAINED_TO_RISE_AGAIN: u32 = 3;
/// It stands down after this long without strain, and twice as long each time that it has had to
/// rise again soon after.
const FIRST_QUIET: Micros = 10 * SECOND;
const LONGEST_QUIET: Micros = 160 * SECOND;
const SOON: Micros = 120 * SECOND;
const HISTORY: usize = 60 * TICKS_IN_A_SECOND;
/// How far back the start of a flood is looked for.
const LOOK_BACK: Micros = 15 * SECOND;

#[derive(Default)]
pub struct Pressure {
    /// Each tick while the shield was down, newest first.
    history: VecDeque<Tick>,
    last_tick: Option<Micros>,
    /// A bit for each of the last ticks, set if it was strained.
    strain: u32,
    raised: bool,
    last_strained: Micros,
    quiet_needed: Micros,
    stood_down_at: Micros,
    /// Requests for the origin in a tick of calm.
    usual_demand: f64,
}

struct Tick {
    demand: u32,
    was_full: bool,
    /// How much longer than `TICK` it took. A flood can keep the node from ticking on time.
    delay: Micros,
}

impl Pressure {
    /// As another process left it. `usual_demand` is for a second.
    pub fn resumed(raised: bool, usual_demand: f64, now: Micros) -> Self {
        let usual_demand = usual_demand / TICKS_IN_A_SECOND as f64;
        Pressure { raised, usual_demand, last_strained: now, quiet_needed: FIRST_QUIET, ..Pressure::default() }
    }

    /// Requests for the origin in a second of calm.
    pub fn usual_demand(&self) -> f64 {
        self.usual_demand * TICKS_IN_A_SECOND as f64
    }

    pub fn is_raised(&self) -> bool {
        self.raised
    }

    /// Returns when the flood began, if this tick shows that there is one.
    pub fn tick(&mut self, Strain { demand, was_full, is_strained }: Strain, now: Micros) -> Option<Micros> {
        let delay = self.last_tick.replace(now).map_or(0, |last| now.saturating_sub(last + TICK));
        self.strain = (self.strain << 1 | u32::from(is_strained)) & ((1 << TICKS_IN_A_SECOND) - 1);
        // A lone strained tick is a burst, which ordinary traffic has too.
        if self.strain.count_ones() > 2 {
            self.last_strained = now;
        }
        if self.raised {
            self.raised = now < self.last_strained + self.quiet_needed;
            self.stood_down_at = now;
            return None;
        }
        self.history.push_front(Tick { demand, was_full, delay });
        self.history.truncate(HISTORY);
        if !was_full {
            self.learn_usual_demand();
        }
        let again = self.stood_down_at > 0 && now < self.stood_down_at + SOON;
        if self.strain.count_ones() < if again { STRAINED_TO_RISE_AGAIN } else { STRAINED_TO_RISE } {
            return None;
        }
        self.raised = true;
        self.quiet_needed = if again { (self.quiet_needed * 2).min(LONGEST_QUIET) } else { FIRST_QUIET };
        let ticks = self.ticks_of_flood();
        let delays: Micros = self.history.drain(..ticks.min(self.history.len())).map(|tick| tick.delay).sum();
        Some(now.saturating_sub((ticks as u64 * TICK + delays).min(LOOK_BACK) + TICK))
    }

    /// The median over pairs of seconds. The newest second is left out, since it may be a flood's first.
    fn learn_usual_demand(&mut self) {
        let ticks = self.history.make_contiguous().get(TICKS_IN_A_SECOND..).unwrap_or_default();
        let pairs = ticks.as_chunks::<{ 2 * TICKS_IN_A_SECOND }>().0.iter();
        let mut sums: Vec<f64> = pairs.map(|pair| pair.iter().map(|tick| f64::from(tick.demand)).sum()).collect();
        sums.sort_by(f64::total_cmp);
        if let Some(median) = sums.get(sums.len() / 2) {
            self.usual_demand = median.max(0.5) / (2 * TICKS_IN_A_SECOND) as f64;
        }
    }

    /// Walks back for as long as requests waited or demand was clearly above what is usual, and at least to
    /// the first strain.
    fn ticks_of_flood(&self) -> usize {
        let high = self.usual_demand * 1.25 + 2.0 * self.usual_demand.sqrt() + 1.0;
        let mut ticks = (u32::BITS - self.strain.leading_zeros()) as usize;
        for (back, tick) in self.history.iter().enumerate().take((LOOK_BACK / TICK) as usize) {
            if back > ticks + 3 {
                break;
            }
            if tick.was_full || f64::from(tick.demand) > high {
                ticks = ticks.max(back + 1);
            }
        }
        ticks
    }
}
