//! Floods of many shapes. In each, 200 readers ask 100 times a second of an origin that carries 320.

use super::START;
use super::crowds::{Cookies, Crowd, Look, ONSET, Shape};
use super::origin::{Origin, Overload};
use super::scenario::{Fate, Outcome, Scenario, assert_all};
use crate::engine::shield::pressure::Pressure;
use crate::engine::shield::{Strain, TICK};

const FIRST_TIMERS: usize = 2;
const BOTS: usize = 3;

/// Half of the readers are known by their cookie alone, and half by their address alone.
fn flood(bots: Crowd, seconds: f64) -> Scenario {
    let (with, without) = (Crowd::readers(50.0, Cookies::Roaming), Crowd::readers(50.0, Cookies::Ignored));
    let crowds = vec![with, without, Crowd::first_timers(10.0), bots];
    Scenario::new(Origin::USUAL, crowds, ONSET + seconds)
}

fn serves_readers_from(run: &Outcome, time: f64) -> bool {
    (0..2).all(|readers| run.share(readers, time, &[Fate::Served]) >= 0.99)
}

fn serves_readers(run: &Outcome) -> bool {
    serves_readers_from(run, ONSET + 5.0)
}

fn lets_first_timers_in(run: &Outcome) -> bool {
    run.share(FIRST_TIMERS, ONSET + 5.0, &[Fate::Served, Fate::ServedAfterChallenge]) >= 0.99
}

fn rose_once_by(run: &Outcome, time: f64) -> bool {
    matches!(run.rises[..], [at] if at > ONSET && at <= time)
}

#[test]
fn bots_with_headers_of_their_own_go_last_and_first_timers_need_no_challenge() {
    assert_all(flood(Crowd::bots(2000.0, Look::Own), 10.0).capped_and_not(4), |run| {
        let [signature] = &run.signatures[..] else { return false };
        serves_readers(run)
            && run.served(FIRST_TIMERS) >= 0.95
            && rose_once_by(run, ONSET + 3.0)
            && signature.description == r#"headers="User-Agent,Accept,Pragma""#
            && (signature.share_of_excess > 0.9 && signature.share_of_usual < 0.01)
    });
}

#[test]
fn bots_that_copy_readers_and_keep_cookies_stay_strangers_and_first_timers_solve_their_way_in() {
    assert_all(flood(Crowd::bots(2000.0, Look::Browser), 10.0).capped_and_not(4), |run| {
        serves_readers(run) && lets_first_timers_in(run) && rose_once_by(run, ONSET + 3.0) && run.signatures.is_empty()
    });
}

#[test]
fn a_ramping_flood_is_met_within_four_seconds_of_outgrowing_the_origin() {
    for (look, length) in [(Look::Own, 8.0), (Look::Browser, 8.0), (Look::Browser, 20.0)] {
        let bots = Crowd { shape: Shape::Ramp(length), ..Crowd::bots(800.0, look) };
        let outgrown = length * (320.0 - 110.0) / 800.0;

        assert_all(flood(bots, outgrown + 9.0).capped_and_not(4), |run| {
            rose_once_by(run, ONSET + outgrown + 4.0) && serves_readers_from(run, ONSET)
        });
    }
}

#[test]
fn a_pulsing_flood_keeps_the_shield_up_between_its_pulses() {
    for shape in [Shape::Pulse(2.0, 3.0), Shape::Pulse(1.0, 6.0)] {
        let bots = Crowd { shape, ..Crowd::bots(1000.0, Look::Browser) };

        assert_all(flood(bots, 16.0).capped_and_not(4), |run| {
            serves_readers(run) && rose_once_by(run, ONSET + 3.0) && run.falls.is_empty()
        });
    }
}

#[test]
fn pulses_timed_to_come_just_after_it_stands_down_work_only_once() {
    let bots = Crowd { shape: Shape::Pulse(1.5, 15.0), ..Crowd::bots(1000.0, Look::Browser) };

    assert_all(flood(bots, 52.0).capped_and_not(2), |run| {
        (run.rises.len(), run.falls.len()) == (2, 1) && serves_readers(run)
    });
}

#[test]
fn a_flood_that_shifts_its_headers_gets_a_signature_for_each_set() {
    assert_all(flood(Crowd::bots(800.0, Look::Shifting(4.0)), 13.0).capped_and_not(4), |run| {
        serves_readers(run) && lets_first_timers_in(run) && run.served(FIRST_TIMERS) > 0.8 && run.signatures.len() == 4
    });
}

#[test]
fn it_stands_down_by_itself_ten_seconds_after_the_flood() {
    let bots = Crowd { during: ONSET..ONSET + 4.0, ..Crowd::bots(800.0, Look::Own) };

    assert_all(flood(bots, 20.0).capped_and_not(4), |run| {
        run.rises.len() == 1 && matches!(run.falls[..], [at] if (ONSET + 14.0..ONSET + 17.0).contains(&at))
    });
}

#[test]
fn a_long_flood_teaches_it_nothing_so_the_same_bots_fare_no_better_when_they_return() {
    let bots = Crowd { shape: Shape::Pulse(25.0, 15.0), ..Crowd::bots(500.0, Look::Browser) };

    assert_all(flood(bots, 50.0).runs(2), |run| {
        run.rises.len() == 2 && serves_readers(run) && run.limits[12..].iter().all(|limit| *limit <= run.limits[12] + 4)
    });
}

#[test]
fn an_origin_that_answers_503_when_full_is_sent_no_more_than_it_holds() {
    let origin = Origin { overload: Overload::Fails, ..Origin::USUAL };

    assert_all(Scenario { origin, ..flood(Crowd::bots(800.0, Look::Own), 14.0) }.runs(4), |run| {
        serves_readers(run) && run.served(FIRST_TIMERS) >= 0.95 && rose_once_by(run, ONSET + 3.0)
    });
}

#[test]
fn an_origin_with_uneven_latencies_is_shielded_too() {
    let origin = Origin { spread: 0.8, ..Origin::USUAL };

    assert_all(Scenario { origin, ..flood(Crowd::bots(800.0, Look::Browser), 10.0) }.capped_and_not(4), |run| {
        serves_readers(run) && lets_first_timers_in(run) && rose_once_by(run, ONSET + 3.0)
    });
}

#[test]
fn a_max_concurrent_that_is_far_too_high_is_tightened() {
    let scenario = flood(Crowd::bots(800.0, Look::Browser), 9.0).capped(Some(1000));

    assert_all(scenario.runs(2), serves_readers);
}

#[test]
fn bots_that_hang_up_at_once_do_not_slip_past_the_budget() {
    let bots = Crowd { leaves_after: Some(0.0), ..Crowd::bots(800.0, Look::Browser) };

    assert_all(flood(bots, 10.0).capped_and_not(4), |run| serves_readers(run) && rose_once_by(run, ONSET + 3.0));
}

#[test]
fn one_cookie_does_not_serve_a_botnet() {
    let bots = Crowd { cookies: Cookies::Harvested(1), ..Crowd::bots(800.0, Look::Browser) };

    assert_all(flood(bots, 9.0).capped_and_not(2), |run| serves_readers(run) && lets_first_timers_in(run));
}

#[test]
fn a_harvest_of_cookies_gets_only_what_the_readers_leave() {
    let bots = Crowd { cookies: Cookies::Harvested(300), ..Crowd::bots(800.0, Look::Browser) };

    assert_all(flood(bots, 11.0).capped_and_not(2), |run| serves_readers(run) && run.served(BOTS) < 0.3);
}

#[test]
fn known_readers_who_overload_a_slow_route_do_not_starve_the_other() {
    let mut scenario = flood(Crowd { path: "/search", ..Crowd::readers(2.0, Cookies::Kept) }, 15.0);
    scenario.crowds.push(Crowd {
        path: "/search",
        cookies: Cookies::Harvested(500),
        ..Crowd::bots(100.0, Look::Browser)
    });

    assert_all(scenario.capped_and_not(6), serves_readers);
}

#[test]
fn a_node_that_starts_in_a_flood_still_finds_a_budget_and_serves_cookie_holders() {
    let readers = Crowd { cookies: Cookies::Harvested(200), ..Crowd::readers(100.0, Cookies::Kept) };
    let bots = Crowd { during: 0.0..f64::MAX, ..Crowd::bots(800.0, Look::Own) };
    let scenario = Scenario::new(Origin::USUAL, [readers, bots], 16.0);

    assert_all(scenario.capped_and_not(2), |run| run.share(0, 13.0, &[Fate::Served]) >= 0.99);
}

#[test]
fn a_flood_that_delays_the_ticks_is_still_dated_before_its_first_request() {
    let (mut pressure, mut now) = (Pressure::default(), START);
    let mut tick = |after, demand, strained| {
        now += after;
        pressure.tick(Strain { demand, was_full: strained, is_strained: strained }, now)
    };
    assert!((0..100).all(|_| tick(TICK, 10, false).is_none()));

    let onset = (0..10).find_map(|_| tick(3 * TICK, 600, true));

    assert_eq!(onset, Some(START + 99 * TICK));
}
