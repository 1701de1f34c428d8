//! Sites and attacks of particular kinds. The first crowd is always the regular readers.

use super::crowds::{Challenged, Cookies, Crowd, Look, NATIVELY, Networks, ONSET};
use super::origin::Origin;
use super::scenario::{Fate, Outcome, Restart, Scenario, assert_all};
use crate::config::ShieldMode;
use crate::engine::SECOND;
use crate::engine::shield::Rules;

/// Readers take a third of the origin, first-timers a twentieth, and bots ask for `times` all of it.
fn flood(origin: Origin, times: f64, look: Look, seconds: f64) -> Scenario {
    let capacity = origin.capacity();
    let first_timers = Crowd { during: 0.0..f64::MAX, ..Crowd::first_timers(capacity / 20.0) };
    let crowds = [Crowd::readers(capacity / 3.0, Cookies::Kept), first_timers, Crowd::bots(capacity * times, look)];
    Scenario::new(origin, crowds, ONSET + seconds)
}

const SLOW: Origin = Origin { latency: 0.4, ..Origin::USUAL };

fn serves_readers(run: &Outcome) -> bool {
    run.served(0) >= 0.99
}

#[test]
fn slow_origins_are_not_buried_in_either_mode() {
    for (origin, times) in [(SLOW, 25.0), (Origin { workers: 4, latency: 0.75, ..SLOW }, 4.0)] {
        for mode in [ShieldMode::Auto, ShieldMode::Always] {
            let mut scenario = Scenario { mode, ..flood(origin, times, Look::Browser, 20.0) };
            if mode == ShieldMode::Always {
                scenario.crowds[0].cookies = Cookies::Harvested(scenario.crowds[0].clients);
            }

            assert_all(scenario.runs(3), |run| serves_readers(run) && run.backlog as f64 <= 3.0 * origin.capacity());
        }
    }
}

#[test]
fn bots_that_each_ask_once_in_the_calm_gain_almost_nothing() {
    let mut scenario = flood(SLOW, 20.0, Look::Browser, 15.0);
    let bots = scenario.crowds.pop().unwrap();
    scenario.crowds.extend(bots.with_scouts(1.0));

    assert_all(scenario.runs(3), serves_readers);
}

#[test]
fn an_upgrade_in_mid_flood_makes_no_dip() {
    let scenario = Scenario { restart: Some((17.0, Restart::Upgrade)), ..flood(SLOW, 20.0, Look::Browser, 15.0) };

    assert_all(scenario.runs(3), |run| run.served(0) == 1.0);
}

#[test]
fn three_nodes_know_readers_who_have_no_cookies() {
    let mut scenario = Scenario { nodes: 3, ..flood(SLOW, 20.0, Look::Browser, 15.0) };
    scenario.crowds[0].cookies = Cookies::Ignored;

    assert_all(scenario.runs(3), serves_readers);
}

#[test]
fn a_site_that_has_seen_a_hundred_requests_finds_a_signature() {
    let scenario = flood(Origin { workers: 10, ..SLOW }, 20.0, Look::Own, 30.0);

    assert_all(scenario.runs(3), |run| run.signatures.len() == 1 && run.served(1) >= 0.9);
}

#[test]
fn first_timers_from_the_sites_region_get_in_past_copies_from_everywhere() {
    for challenged in [Challenged::Leaves, NATIVELY] {
        let mut scenario = flood(SLOW, 20.0, Look::Browser, 20.0);
        (scenario.crowds[2].networks, scenario.crowds[2].challenged) = (Networks::Everywhere, challenged);

        assert_all(
            scenario.runs(3),
            |run| if challenged == NATIVELY { run.let_in(1) >= 0.9 } else { run.served(1) >= 0.9 },
        );
    }
}

#[test]
fn a_browser_with_no_javascript_gets_in_by_waiting_past_bots_that_do_not_wait() {
    let mut scenario = flood(SLOW, 20.0, Look::Browser, 20.0);
    (scenario.crowds[1].challenged, scenario.crowds[2].cookies) = (Challenged::Waits, Cookies::Ignored);

    assert_all(scenario.runs(3), |run| run.let_in(1) >= 0.9);
}

#[test]
fn files_that_need_no_worker_do_not_hide_how_slow_the_pages_are() {
    // In the second, the origin's own cache has every page that readers ask for, so the first slow ones are a surprise.
    for (path, backlog) in [("/article", 120), ("/quick", 340)] {
        let mut scenario = flood(SLOW, 20.0, Look::Browser, 15.0);
        (scenario.crowds[0].path, scenario.crowds[1].path) = (path, path);
        scenario.crowds.push(Crowd { path: "/quick", ..Crowd::readers(150.0, Cookies::Kept) });

        assert_all(scenario.runs(20), |run| {
            run.served(0).min(run.served(3)) >= 0.85 && run.rises[0] > ONSET && run.backlog <= backlog
        });
    }
}

#[test]
fn a_route_with_quick_and_slow_pages_is_calm_until_it_is_flooded_with_the_slow() {
    let mut scenario = flood(Origin::USUAL, 3.0, Look::Own, 15.0);
    scenario.crowds[2].path = "/heavy";
    scenario.crowds.push(Crowd { path: "/heavy", ..Crowd::readers(4.0, Cookies::Kept) });

    assert_all(scenario.runs(20), |run| run.served(0) >= 0.95 && run.rises[0] > ONSET);
}

#[test]
fn a_flood_of_slow_pages_leaves_workers_free_for_the_readers_quick_ones() {
    for path in ["/search", "/heavy"] {
        let mut scenario = flood(Origin { workers: 8, heavy: 30.0, ..Origin::USUAL }, 0.4, Look::Browser, 25.0);
        scenario.crowds[2].path = path;

        assert_all(scenario.runs(4), |run| run.share(0, ONSET + 12.0, &[Fate::Served]) >= 0.95);
    }
}

#[test]
fn slow_pages_that_meet_by_chance_cost_hardly_anyone() {
    let crowds = [Crowd::readers(31.5, Cookies::Kept), Crowd { path: "/heavy", ..Crowd::readers(3.5, Cookies::Kept) }];
    let scenario = Scenario::new(Origin { workers: 8, latency: 0.02, heavy: 60.0, ..Origin::USUAL }, crowds, 120.0);

    assert!(scenario.runs(12).map(|run| run.turned_away()).sum::<usize>() <= 50, "of 50,000");
}

#[test]
fn a_slow_route_that_comes_into_use_beside_a_quick_one_is_served() {
    for (workers, latency) in [(100, 0.34), (250, 0.2), (150, 0.1)] {
        let origin = Origin { workers, latency, ..Origin::USUAL };
        let searches = Crowd { path: "/search", ..Crowd::first_timers(0.016 * origin.capacity()) };
        let crowds = [Crowd::readers(0.1 * origin.capacity(), Cookies::Kept), searches];

        assert_all(Scenario::new(origin, crowds, 35.0).runs(3), |run| run.turned_away() == 0);
    }
}

#[test]
fn sixty_long_polls_shed_nobody() {
    for origin in [Origin::USUAL, SLOW] {
        let polls = Crowd { path: "/poll", during: ONSET..ONSET + 1.0, ..Crowd::first_timers(60.0) };
        let scenario = Scenario::new(origin, [Crowd::readers(10.0, Cookies::Kept), polls], 32.0);

        assert_all(scenario.runs(3), |run| run.turned_away() == 0 && run.share(0, 0.0, &[Fate::Served]) == 1.0);
    }
}

#[test]
fn a_server_that_hangs_costs_only_the_requests_that_it_has() {
    let readers = Crowd { leaves_after: Some(2.0), ..Crowd::readers(100.0, Cookies::Kept) };
    let scenario = Scenario::new(Origin { hangs: (ONSET, 0.5), ..Origin::USUAL }, [readers], 25.0);

    assert_all(scenario.runs(3), |run| run.turned_away() == 0 && run.served(0) > 0.45);
}

#[test]
fn no_mix_of_settings_serves_fewer_in_time_than_a_plain_cap() {
    let known = Crowd::readers(1000.0, Cookies::Harvested(2000));
    let plain = Scenario { mode: ShieldMode::Disabled, ..Scenario::new(Origin::USUAL, [known], 20.0) };
    let with = |mode, max_concurrent, max_wait| Scenario {
        mode,
        rules: Rules { max_concurrent, max_wait, ..Rules::default() },
        ..plain.clone()
    };
    let least = with(ShieldMode::Disabled, Some(16), Some(0)).runs(1).map(|run| run.served(0)).sum::<f64>();

    for mode in [ShieldMode::Disabled, ShieldMode::Observe, ShieldMode::Auto, ShieldMode::Always] {
        for (max_concurrent, max_wait) in [(Some(16), None), (Some(64), Some(30 * SECOND)), (None, Some(30 * SECOND))] {
            if mode.acts() || max_concurrent.is_some() {
                assert_all(with(mode, max_concurrent, max_wait).runs(1), |run| run.served(0) >= least);
            }
        }
    }
}
