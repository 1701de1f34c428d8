//! Both stores against a naive model, which keeps every event and counts in whole numbers.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::{Budget, START, Script};
use crate::config::Algorithm;
use crate::engine::{Micros, Quota, SECOND};

struct Model {
    quota: Quota,
    /// When, how many tokens (below zero for a refund), and when they were charged.
    events: Vec<(Micros, i64, Micros)>,
}

impl Model {
    /// The tokens in use, times the period.
    fn used(&self, now: Micros) -> i64 {
        let (count, period) = (i64::from(self.quota.count), self.quota.period);
        let sum = |counts: &dyn Fn(Micros) -> bool| -> i64 {
            self.events.iter().filter(|(_, _, charged)| counts(*charged)).map(|(_, tokens, _)| tokens).sum()
        };
        let window = |at: Micros| (START + at) / period;
        let this_window = sum(&|at| window(at) == window(now)) * period as i64;
        match self.quota.algorithm {
            Algorithm::FixedWindow => this_window,
            Algorithm::SlidingWindow => {
                this_window + sum(&|at| window(at) + 1 == window(now)) * (period - (START + now) % period) as i64
            }
            Algorithm::SlidingLog => sum(&|at| at + period > now) * period as i64,
            Algorithm::TokenBucket | Algorithm::LeakyBucket => {
                let (mut level, mut last) = (0, 0);
                for (at, tokens, _) in self.events.iter().chain([&(now, 0, now)]) {
                    level = ((level - (at - last) as i64 * count).max(0) + tokens * period as i64).max(0);
                    last = *at;
                }
                level
            }
        }
    }

    fn free(&self, now: Micros) -> u32 {
        self.quota.capacity.saturating_sub((self.used(now) as u64).div_ceil(self.quota.period) as u32)
    }
}

/// A pause, a cost, and perhaps which earlier charge to take back first.
type Move = (Micros, u32, Option<usize>);

fn compare(mut budget: Budget<'_>, moves: &[Move]) -> Result<(), TestCaseError> {
    let quota = budget.ask.size.quota;
    let (mut model, mut charges, mut now) = (Model { quota, events: Vec::new() }, Vec::new(), 0);
    for (pause, cost, refund) in moves {
        now += pause;
        if let Some(which) = refund.filter(|_| !charges.is_empty()) {
            let (tokens, charged_at) = charges.remove(which % charges.len());
            budget.refund(tokens, charged_at, now);
            model.events.push((now, -i64::from(tokens), charged_at));
        }
        let cost = (*cost).min(quota.capacity);
        let reading = budget.charge(cost, now);

        prop_assert_eq!(reading.allowed, model.free(now) >= cost, "{} at {}", budget, now);
        if reading.allowed {
            let paced = quota.algorithm == Algorithm::LeakyBucket;
            let hold = if paced { model.used(now) as u64 / u64::from(quota.count) } else { 0 };
            prop_assert!(reading.hold.abs_diff(hold) <= 1, "{} holds for {}, not {}", budget, reading.hold, hold);
            model.events.push((now, cost.into(), now));
            charges.push((cost, now));
        }
        prop_assert_eq!(reading.remaining, model.free(now), "{} at {}", budget, now);
        let awaited = if reading.allowed { reading.remaining + 1 } else { cost };
        prop_assert!(model.free(now + reading.wait) >= awaited, "{} at {}: the wait is too short", budget, now);
        let earlier = now + reading.wait.saturating_sub(2);
        prop_assert!(model.free(earlier) < awaited, "{} at {}: the wait is too long", budget, now);
    }
    Ok(())
}

fn agrees_with_the_model(algorithm: &str) {
    let script = Script::start();
    // Whole and half seconds land on the very edges of windows and tokens.
    let pause = prop_oneof![4 => Just(0), 4 => (0..4u64).prop_map(|halves| halves * SECOND / 2), 1 => 0..15 * SECOND];
    let moves = prop::collection::vec((pause, 1..4u32, prop::option::weighted(0.15, 0..64usize)), 1..60);
    let config = Config { cases: 96, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() };
    let result =
        TestRunner::new(config).run(&(1..12u32, 1..11u32, 1..12u32, moves), |(count, period, burst, moves)| {
            let burst = if algorithm.ends_with("bucket") { format!(", burst: {burst}") } else { String::new() };
            let limit = format!("{{rate: {count}/{period}s, algorithm: {algorithm}{burst}}}");
            script.both(&limit).into_iter().try_for_each(|budget| compare(budget, &moves))
        });
    result.unwrap();
}

#[test]
fn the_token_bucket_agrees_with_the_model() {
    agrees_with_the_model("token_bucket");
}

#[test]
fn the_leaky_bucket_agrees_with_the_model() {
    agrees_with_the_model("leaky_bucket");
}

#[test]
fn the_fixed_window_agrees_with_the_model() {
    agrees_with_the_model("fixed_window");
}

#[test]
fn the_sliding_window_agrees_with_the_model() {
    agrees_with_the_model("sliding_window");
}

#[test]
fn the_sliding_log_agrees_with_the_model() {
    agrees_with_the_model("sliding_log");
}
