//! How many stalled transfers may keep an origin waiting. Nobody says how many workers it has, so there is no bound
//! until other requests have had to wait. Then it is halved until they no longer do.

use std::collections::HashMap;

use crate::engine::{Micros, SECOND};

/// One or two requests that wait for an origin may just be slow, so they leave it this many stalled transfers.
const FEW: usize = 3;
const KEPT_FOR: Micros = 60 * SECOND;

/// An upstream, and how many requests wait for its workers or its places.
#[derive(Clone, Copy)]
pub struct OriginState {
    pub upstream: usize,
    pub starved: usize,
}

/// Each upstream's bound, and until when it holds.
#[derive(Default)]
pub struct Tolerance(HashMap<usize, (usize, Micros)>);

impl Tolerance {
    /// How many of the origin's `stalled` transfers are too many.
    pub fn excess(&mut self, origin: OriginState, stalled: usize, now: Micros) -> usize {
        self.0.retain(|_, (_, until)| now < *until);
        let spared = if origin.starved < FEW { FEW } else { 0 };
        if origin.starved > 0 && stalled > spared {
            let (bound, until) = self.0.entry(origin.upstream).or_insert((stalled, 0));
            (*bound, *until) = ((stalled / 2).max(spared).min(*bound), now + KEPT_FOR);
        }
        self.0.get(&origin.upstream).map_or(0, |(bound, _)| stalled.saturating_sub(*bound))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bound_halves_while_requests_starve_and_holds_for_a_minute() {
        let mut tolerance = Tolerance::default();
        let steps = [(0, 16, 0), (1, 3, 0), (5, 16, 0), (5, 8, 0), (0, 9, 59), (0, 9, 60), (1, 4, 60)];

        let cut = steps
            .map(|(starved, stalled, at)| tolerance.excess(OriginState { upstream: 1, starved }, stalled, at * SECOND));

        assert_eq!(cut, [0, 0, 8, 4, 5, 0, 1]);
    }
}
