//! Traffic that looks alarming and must change nothing.

use super::crowds::{Cookies, Crowd, Look, ONSET, Shape};
use super::origin::Origin;
use super::scenario::{Fate, Outcome, Scenario, assert_all};

/// An origin that nothing here can fill.
const ROOMY: Origin = Origin { workers: 5000, ..Origin::USUAL };

fn readers_and(others: &[Crowd], origin: Origin, seconds: f64) -> Scenario {
    let crowds = [&[Crowd::readers(100.0, Cookies::Kept)], others].concat();
    Scenario::new(origin, crowds, seconds)
}

fn nothing_changed(run: &Outcome) -> bool {
    run.rises.is_empty() && run.turned_away() == 0
}

#[test]
fn a_surge_of_real_readers_within_the_origins_capacity_changes_nothing() {
    assert_all(readers_and(&[Crowd::first_timers(170.0)], Origin::USUAL, 22.0).capped_and_not(6), |run| {
        nothing_changed(run) && run.served(0) == 1.0 && run.served(1) == 1.0
    });
}

#[test]
fn ten_times_the_usual_volume_changes_nothing_if_the_origin_carries_it() {
    assert_all(readers_and(&[Crowd::first_timers(900.0)], ROOMY, 14.0).runs(2), nothing_changed);
}

#[test]
fn an_origin_that_merely_gets_slower_turns_nobody_away() {
    for times in [3.0, 10.0, 30.0] {
        assert_all(readers_and(&[], Origin { slows: (ONSET, times), ..ROOMY }, 30.0).runs(3), nothing_changed);
    }
}

#[test]
fn a_limit_that_a_past_flood_left_does_not_hold_back_an_origin_that_gets_slower() {
    let bots = Crowd { during: ONSET..ONSET + 2.0, ..Crowd::bots(800.0, Look::Own) };
    let origin = Origin { slows: (30.0, 2.5), ..Origin::USUAL };

    assert_all(readers_and(&[bots], origin, 40.0).runs(2), |run| {
        run.rises.len() == 1 && run.share(0, 28.0, &[Fate::Served]) == 1.0
    });
}

#[test]
fn heavy_tailed_latencies_turn_nobody_away_even_in_a_surge() {
    let surge = Crowd { shape: Shape::Pulse(6.0, 3.0), ..Crowd::first_timers(300.0) };

    assert_all(readers_and(&[surge], Origin { spread: 1.5, ..ROOMY }, 22.0).runs(6), nothing_changed);
}

#[test]
fn a_node_that_starts_under_heavy_ordinary_traffic_turns_nobody_away() {
    let origin = Origin { latency: 0.2, spread: 1.2, ..ROOMY };

    assert_all(readers_and(&[Crowd::readers(200.0, Cookies::Kept)], origin, 8.0).runs(6), nothing_changed);
}

#[test]
fn a_cold_start_under_load_does_not_take_the_quickest_answers_for_the_pace() {
    let origin = Origin { latency: 0.6, spread: 0.3, ..ROOMY };

    assert_all(readers_and(&[Crowd::readers(100.0, Cookies::Kept)], origin, 8.0).runs(8), nothing_changed);
}

#[test]
fn an_origin_that_slows_until_it_cannot_carry_its_usual_traffic_is_kept_working() {
    let origin = Origin { slows: (ONSET, 8.0), ..Origin::USUAL };

    // It now carries 40 requests a second. With no budget its queue would grow for ever, and all would be late.
    assert_all(readers_and(&[], origin, 40.0).runs(4), |run| {
        run.rises.len() == 1 && run.share(0, 30.0, &[Fate::Served, Fate::Late]) > 0.3 && run.backlog <= 120
    });
}
