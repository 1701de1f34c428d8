//! What only the script does: several limits at once, batches, debt, and foreign values.

use super::{ALGORITHMS, Keys, Script};
use crate::engine::{Mode, RedisCharge, SECOND};

#[test]
fn a_batch_charges_each_request_from_all_of_its_limits_or_from_none() {
    let script = Script::start();
    let request = [script.ask("100/h"), script.ask("5/m")];

    let readings = script.call(0, &[&request[..]; 50]);

    assert_eq!(readings.chunks(2).filter(|pair| pair.iter().all(|reading| reading.allowed)).count(), 5);
    assert_eq!(script.one(0, &request[0]).remaining, 95 - 1);
}

#[test]
fn a_dry_run_that_would_refuse_stops_no_other_limit() {
    let script = Script::start();
    let request = [RedisCharge { mode: Mode::DryRun, ..script.ask("1/h") }, script.ask("10/h")];

    let readings = script.call(0, &[&request, &request]);

    assert!(!readings[2].allowed);
    assert_eq!((readings[3].allowed, readings[3].remaining), (true, 8));
}

#[test]
fn reported_tokens_become_a_debt_that_must_drain() {
    let script = Script::start();
    let ask = script.ask("{rate: 1/s, burst: 10}");

    let report = script.one(0, &RedisCharge { mode: Mode::Force, tokens: 30, ..ask.clone() });

    assert_eq!((report.remaining, report.wait), (0, 21 * SECOND));
    assert!(!script.one(20 * SECOND, &ask).allowed);
    assert!(script.one(21 * SECOND, &ask).allowed);
}

#[test]
fn a_smaller_burst_makes_no_debt() {
    let script = Script::start();
    let large = RedisCharge { tokens: 1000, ..script.ask("{rate: 1/s, burst: 1000}") };
    script.one(0, &large);

    let small = RedisCharge { digest: large.digest, ..script.ask("{rate: 1/s, burst: 10}") };

    assert_eq!(script.one(0, &small).wait, SECOND);
}

#[test]
fn a_new_primary_with_a_slower_clock_gives_no_extra_tokens_and_locks_nobody_out() {
    let script = Script::start();
    for algorithm in ALGORITHMS {
        let ask = script.ask(&format!("{{rate: 1/m, algorithm: {algorithm}}}"));
        script.one(3600 * SECOND, &ask);

        let refusal = script.one(0, &ask);

        assert!(!refusal.allowed && refusal.wait <= 120 * SECOND, "{algorithm}: {refusal:?}");
        assert!(script.one(refusal.wait, &ask).allowed, "{algorithm}");
    }
}

#[test]
fn a_foreign_value_under_a_budgets_name_counts_as_unspent() {
    let script = Script::start();
    for (algorithm, command) in ALGORITHMS.iter().flat_map(|algorithm| [(algorithm, "SET"), (algorithm, "LPUSH")]) {
        let ask = script.ask(&format!("{{rate: 1/m, algorithm: {algorithm}}}"));
        script.server.run::<()>(&format!("{command} {} rubbish", Keys::new("test").budget(&ask)));

        assert_eq!([0, 0].map(|at| script.one(at, &ask).allowed), [true, false], "{algorithm} after {command}");
    }
}
