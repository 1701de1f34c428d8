//! Worked examples, each in both stores.

use super::{ALGORITHMS, Script};
use crate::engine::{SECOND, seconds_up};

#[test]
fn a_token_bucket_refuses_only_while_it_is_empty() {
    for mut budget in Script::start().both("{rate: 0.5/s, burst: 4}") {
        budget.charge(3, 0);

        let readings = budget.at([0, 1, 2, 4, 5, 6, 10]);

        assert_eq!(readings.map(|reading| reading.allowed), [true, false, true, true, false, true, true], "{budget}");
        assert_eq!(readings[6].remaining, 1, "{budget}");
    }
}

#[test]
fn a_full_bucket_lasts_for_its_burst_over_the_excess_rate() {
    for mut budget in Script::start().both("{rate: 5/s, burst: 30}") {
        let twenty_a_second = (0..100).map(|request| request * SECOND / 20);

        let first_refusal = twenty_a_second.into_iter().find(|at| !budget.charge(1, *at).allowed).unwrap();

        assert!(first_refusal.abs_diff(30 * SECOND / (20 - 5)) <= SECOND / 20, "{budget}: {first_refusal}");
    }
}

#[test]
fn a_token_that_is_due_at_thirty_seconds_is_there_at_thirty_seconds() {
    for mut budget in Script::start().both("{rate: 2/m, burst: 1}") {
        let readings = budget.at([0, 29, 30]);

        assert_eq!(readings.map(|reading| reading.allowed), [true, false, true], "{budget}");
        assert_eq!(readings[1].wait, SECOND, "{budget}");
    }
}

#[test]
fn a_leaky_bucket_releases_evenly_and_refuses_what_it_cannot_hold() {
    for mut budget in Script::start().both("{rate: 2/s, burst: 3, algorithm: leaky_bucket}") {
        let readings = budget.at([0, 0, 0, 0, 1]);

        let holds = readings.map(|reading| reading.allowed.then_some(reading.hold / 1000));
        assert_eq!(holds, [Some(0), Some(500), Some(1000), None, Some(500)], "{budget}");
    }
}

#[test]
fn a_fixed_window_aligns_to_the_epoch_and_is_each_clients_own() {
    let (script, limit) = (Script::start(), "{rate: 3/m, algorithm: fixed_window}");
    for (mut a, mut b) in script.both(limit).into_iter().zip(script.both(limit)) {
        let readings = a.at([1005, 1012, 1018, 1019, 1025]);

        let seen = readings.map(|reading| (reading.allowed, reading.remaining, reading.wait / SECOND));
        assert_eq!(seen, [(true, 2, 15), (true, 1, 8), (true, 0, 2), (false, 0, 1), (true, 2, 55)], "{a}");
        assert!(b.at([1012])[0].allowed, "{b}");
    }
}

#[test]
fn a_sliding_window_weighs_the_window_before_by_its_overlap() {
    for mut budget in Script::start().both("{rate: 10/m, algorithm: sliding_window}") {
        budget.charge(8, 50 * SECOND);

        // A quarter into the next window, 6 of the 8 still count, and a fifth one goes 7.5 s later.
        let readings = budget.at([75; 5]);

        assert_eq!(readings.map(|reading| reading.allowed), [true, true, true, true, false], "{budget}");
        assert_eq!(seconds_up(readings[4].wait), 8, "{budget}");
    }
}

#[test]
fn a_sliding_log_counts_the_hits_within_its_window() {
    let script = Script::start();
    for (window, counted) in [("30s", 1), ("60s", 4)] {
        for mut budget in script.both(&format!("{{rate: 10/{window}, algorithm: sliding_log}}")) {
            budget.at([40, 55, 61, 70, 95]);

            assert_eq!(budget.at([100])[0].remaining, 10 - counted - 1, "{budget}");
        }
    }
}

#[test]
fn a_sliding_log_of_the_greatest_size_holds_every_hit() {
    for mut budget in Script::start().both("{rate: 1000/h, algorithm: sliding_log}") {
        assert_eq!((0..1100).filter(|at| budget.charge(1, *at).allowed).count(), 1000, "{budget}");
    }
}

#[test]
fn a_refund_frees_what_was_charged_and_no_more() {
    let script = Script::start();
    for algorithm in ALGORITHMS {
        for mut budget in script.both(&format!("{{rate: 3/h, algorithm: {algorithm}}}")) {
            budget.charge(1, 0);
            budget.charge(2, SECOND);

            budget.refund(2, SECOND, 2 * SECOND);

            assert_eq!(budget.at([3, 3, 3]).map(|reading| reading.allowed), [true, true, false], "{budget}");
        }
    }
}

#[test]
fn a_refund_from_a_window_that_has_passed_frees_nothing() {
    let script = Script::start();
    for algorithm in ["fixed_window", "sliding_window", "sliding_log"] {
        for mut budget in script.both(&format!("{{rate: 1/m, algorithm: {algorithm}}}")) {
            budget.at([0, 120]);

            budget.refund(1, 0, 121 * SECOND);

            assert!(!budget.at([122])[0].allowed, "{budget}");
        }
    }
}

#[test]
fn a_fixed_window_of_months_follows_the_calendar() {
    let script = Script::start();
    let at = |time: &str| time.parse::<jiff::Timestamp>().unwrap().as_microsecond() as u64 - super::START;
    for (rate, spent, returns) in [
        ("1/month", "2027-01-16T00:00:00Z", "2027-02-01T00:00:00Z"),
        ("1/month", "2027-02-01T00:00:00Z", "2027-03-01T00:00:00Z"),
        ("1 per month", "2027-12-31T23:59:59Z", "2028-01-01T00:00:00Z"),
        ("1/month", "2028-02-29T12:00:00Z", "2028-03-01T00:00:00Z"),
        ("1/month", "2100-02-10T00:00:00Z", "2100-03-01T00:00:00Z"),
        ("1/3months", "2027-05-05T00:00:00Z", "2027-07-01T00:00:00Z"),
        ("1/year", "2028-03-01T00:00:00Z", "2029-01-01T00:00:00Z"),
    ] {
        for mut budget in script.both(&format!("{{rate: {rate}, algorithm: fixed_window}}")) {
            assert_eq!(budget.charge(1, at(spent)).wait, at(returns) - at(spent), "{spent}: {budget}");
            let (before, after) = (budget.charge(1, at(returns) - 1), budget.charge(1, at(returns)));
            assert_eq!((before.allowed, before.wait, after.allowed), (false, 1, true), "{returns}: {budget}");
        }
    }
}

#[test]
fn a_months_count_that_is_stored_in_a_window_from_the_epoch_carries_over() {
    let script = Script::start();
    let monthly = script.ask("{rate: 10/month, algorithm: fixed_window}");
    // A sliding window has the same length, alignment and layout.
    let quota = crate::engine::Quota { algorithm: crate::config::Algorithm::SlidingWindow, ..monthly.size.quota };
    let size = crate::engine::TierQuota { quota, tier: None, identity: monthly.size.identity.clone(), ..*monthly.size };
    let from_epoch = crate::engine::RedisCharge { size: size.into(), tokens: 7, ..monthly.clone() };
    let (february, day) = (16 * 86_400 * SECOND, 86_400 * SECOND);
    script.one(february - day, &from_epoch);

    assert_eq!(script.one(february + 1, &monthly).remaining, 2);
    assert_eq!(script.one(february + 28 * day, &monthly).remaining, 9);
}
