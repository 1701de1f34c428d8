//! Nobody can tell the relay from Pingora, nor an answer over HTTP/1 from the same over HTTP/2.
//!
//! Generated sequences of requests go to two nodes, of which one says `relay: false`. What the origin, the
//! client and the access log get must be the same, but for ids and times.

mod cases;
mod rig;
mod transcript;

use std::cell::RefCell;
use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use cases::{Case, Client};
use rig::Rig;

fn check(seed: u64, count: u32, cases: impl Strategy<Value = Case>, test: impl Fn(Case) -> Result<(), TestCaseError>) {
    let config = Config {
        cases: count,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_time: 20_000,
        ..Config::default()
    };
    if let Err(failure) = TestRunner::new(config).run(&cases, test) {
        panic!("seed {seed}: {failure}");
    }
}

fn both_ways_agree(rig: &RefCell<Rig>, case: &Case) -> Result<(), TestCaseError> {
    let [relayed, proxied] = rig.borrow_mut().run_both_ways(case);
    prop_assert_eq!(relayed.client, proxied.client, "the client; left is the relay");
    prop_assert_eq!(relayed.origin, proxied.origin, "the origin; left is the relay");
    prop_assert_eq!(relayed.log, proxied.log, "the log; left is the relay");
    Ok(())
}

#[test]
fn the_relay_and_pingora_agree_on_well_formed_responses() {
    let rig = RefCell::new(Rig::start());

    check(8, 300, cases::case(cases::well_formed()), |case| both_ways_agree(&rig, &case));

    rig.borrow().assert_each_way_ran();
}

/// `scripts/fuzz` sets `TANGGUL_FUZZ_SECONDS`, which goes on with random seeds for that long.
#[test]
fn the_relay_and_pingora_agree_on_odd_and_damaged_responses() {
    let (rig, started) = (RefCell::new(Rig::start()), Instant::now());
    let seconds = std::env::var("TANGGUL_FUZZ_SECONDS").map_or(0, |seconds| seconds.parse().unwrap());
    let (mut seed, mut sequences) = (9, 0);

    while sequences == 0 || started.elapsed() < Duration::from_secs(seconds) {
        check(seed, 600, cases::case(cases::any_response()), |case| both_ways_agree(&rig, &case));
        (seed, sequences) = (fastrand::u64(..), sequences + 600);
    }

    rig.borrow().assert_each_way_ran();
    println!("the two ways agreed on {sequences} sequences");
}

#[test]
fn tangguls_own_answers_are_the_same_over_both_protocols() {
    let rig = RefCell::new(Rig::start());

    check(10, 100, cases::refused(), |case| {
        let [http1, http2] = [Client::InTurn, Client::Http2].map(|client| {
            let mut transcript = rig.borrow_mut().run(0, &Case { client, ..case.clone() });
            for message in &mut transcript.client {
                message.forget_what_http2_lacks();
            }
            transcript
        });
        prop_assert_eq!(http1.client, http2.client);
        prop_assert_eq!(http1.log, http2.log);
        Ok(())
    });
}
