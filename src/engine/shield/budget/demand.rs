//! Whether a route is asked for more than it usually is. Distress at usual demand is not a flood's doing.

use serde::{Deserialize, Serialize};

use crate::engine::shield::tick::{TICK_SECONDS, USUAL_MEMORY, learn_usual};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Demand {
    /// Requests a second: now, and in calm.
    present: f64,
    usual: f64,
    calm_for: f64,
    /// The seconds since the last surge.
    quiet_for: f64,
    #[serde(skip)]
    in_this_tick: u32,
}

impl Demand {
    /// Of a route that nobody has asked for in calm.
    pub fn none() -> Self {
        Demand { calm_for: USUAL_MEMORY, ..Demand::default() }
    }

    pub fn note(&mut self) {
        self.in_this_tick = self.in_this_tick.saturating_add(1);
    }

    pub fn has_surged_within(&self, seconds: f64) -> bool {
        self.quiet_for < seconds
    }

    /// `pace` is the route's usual time.
    pub fn tick(&mut self, pace: f64, is_calm: bool) {
        let (demand, span) = (f64::from(std::mem::take(&mut self.in_this_tick)) / TICK_SECONDS, pace.max(0.3));
        self.present += (demand - self.present) * TICK_SECONDS / span;
        let is_surging = self.present > 1.5 * self.usual + 2.0 / span;
        self.quiet_for = if is_surging { 0.0 } else { self.quiet_for + TICK_SECONDS };
        if is_calm {
            learn_usual(&mut self.usual, &mut self.calm_for, demand);
        }
    }
}
