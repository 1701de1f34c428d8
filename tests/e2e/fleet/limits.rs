//! Global limits on a healthy Redis.

use std::sync::{Arc, RwLock};
use std::thread::scope;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::rig::{calls, count, fleet, in_turn, race, to_each};
use crate::support::{Origin, RedisServer, Reply, eventually};

#[test]
fn two_nodes_share_one_budget() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let nodes = fleet::<2>(&origin, &redis.patient(), "limits: {quota: 3/h}");

    assert_eq!(in_turn(&nodes, "127.0.0.2", 5), [200, 200, 200, 429, 429]);
    assert_eq!(nodes[1].get("/").from("127.0.0.3").send().number("x-ratelimit-remaining"), 2);
    assert_eq!(nodes[0].get("/").from("127.0.0.3").send().number("x-ratelimit-remaining"), 1);
}

#[test]
fn three_raced_nodes_admit_exactly_the_limit() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    // No window of 300 days ends while the test runs, but for once in a few million runs.
    for algorithm in ["token_bucket", "fixed_window", "sliding_window", "sliding_log"] {
        let limits = format!("limits: {{quota: {{rate: 100/300d, algorithm: {algorithm}}}}}");
        let nodes = fleet::<3>(&origin, &redis.patient(), &limits);

        let statuses = race(&to_each(&nodes, "/"), 16, 8);

        assert_eq!((count(&statuses, 200), count(&statuses, 429)), (100, 284), "{algorithm}");
    }
    assert_eq!(origin.count(), 400);
}

#[test]
fn concurrent_charges_share_round_trips() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let nodes = fleet::<1>(&origin, &redis.patient(), "limits: {quota: 100000/h}");

    let statuses = race(&to_each(&nodes, "/"), 128, 8);

    assert_eq!(count(&statuses, 200), 1024);
    assert!(calls(&nodes) < 1024.0, "{} calls", calls(&nodes));
}

#[test]
fn a_refused_client_causes_no_charge_while_it_must_wait() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let nodes = fleet::<2>(&origin, &redis.patient(), "limits: {quota: 2/h}");
    assert_eq!(nodes[0].get("/").statuses(2), [200, 200]);

    assert_eq!(in_turn(&nodes, "127.0.0.1", 40), [429; 40]);

    // The first node's own bucket is empty, and the second asks once.
    assert_eq!(calls(&nodes), 3.0);
    assert_eq!(nodes[1].metric(r#"tanggul_limit_refusals_total{layer="global"}"#), 20.0);
    assert!(nodes[1].get("/").send().number("retry-after") > 1700);
}

#[test]
fn a_refusal_by_one_limit_spends_nothing_from_the_other() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let yaml = "
        limits: {tight: 5/d, loose: 100/d}
        routes: [{match: {paths: [/both]}, upstream: site, limits: [tight, loose]}, {upstream: site, limits: [loose]}]";
    let nodes = fleet::<2>(&origin, &redis.patient(), yaml);

    assert_eq!(count(&race(&to_each(&nodes, "/both"), 25, 1), 200), 5);

    assert_eq!(nodes[0].get("/").send().number("x-ratelimit-remaining"), 94);
}

#[test]
fn a_leaky_bucket_paces_the_whole_fleet() {
    let arrivals = Arc::new(RwLock::new(Vec::new()));
    let seen = arrivals.clone();
    let origin = Origin::new(move |_| {
        seen.write().unwrap().push(Instant::now());
        Reply::new(200, "ok")
    });
    let redis = RedisServer::start();
    let nodes =
        fleet::<2>(&origin, &redis.patient(), "limits: {quota: {rate: 1/2s, burst: 3, algorithm: leaky_bucket}}");
    let started = Instant::now();

    let statuses = race(&to_each(&nodes, "/"), 3, 1);

    assert_eq!((count(&statuses, 200), count(&statuses, 429)), (3, 3));
    for (place, arrival) in arrivals.read().unwrap().iter().enumerate() {
        assert!(*arrival - started >= Duration::from_millis(1990) * place as u32, "request {place} came early");
    }
}

#[test]
fn only_failed_logins_spend_and_a_parallel_burst_cannot_slip_past() {
    let gate = Arc::new(RwLock::new(()));
    let passage = gate.clone();
    let origin = Origin::new(move |request| {
        drop(passage.read());
        Reply::new(if request.target == "/right" { 200 } else { 401 }, "")
    });
    let redis = RedisServer::start();
    let nodes = fleet::<2>(&origin, &redis.patient(), "limits: {quota: {rate: 3/h, key: ip, count_status: [401]}}");
    assert_eq!(nodes[0].get("/right").statuses(10), [200; 10]);
    let full =
        || redis.run::<Vec<String>>("KEYS *:limit:*").iter().all(|key| redis.run::<i64>(&format!("TTL {key}")) < 2);
    eventually("every deposit is back", full);

    // The origin answers no attempt until every one has been judged.
    let closed = gate.write().unwrap();
    let statuses = scope(|scope| {
        let burst = scope.spawn(|| race(&to_each(&nodes, "/wrong"), 10, 1));
        let refused = || nodes.iter().map(|node| node.metric("tanggul_limit_refusals_total")).sum::<f64>();
        eventually("every attempt is judged", || refused() as usize + origin.count() == 30);
        drop(closed);
        burst.join().unwrap()
    });

    assert_eq!((count(&statuses, 401), count(&statuses, 429)), (3, 17));
    assert_eq!(nodes[1].get("/right").status(), 429);
}

#[test]
fn batched_nodes_stay_within_the_burst_and_one_allowance_each() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let nodes = fleet::<3>(&origin, &redis.patient(), "limits: {quota: {rate: 200/d, sync: batched, allowance: 10}}");

    let admitted = count(&race(&to_each(&nodes, "/"), 8, 40), 200);

    assert!((190..=200 + 3 * 10).contains(&admitted), "{admitted} admitted");
}

#[test]
fn a_batched_client_within_its_allowance_never_waits_for_redis() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let limits = "limits: {quota: {rate: 20/d, sync: batched, allowance: 20, on_redis_failure: refuse}}";
    let nodes = fleet::<2>(&origin, &format!("{{url: '{}', timeout: 1m}}", redis.url()), limits);

    redis.process.signal(Signal::STOP);
    assert_eq!(nodes[0].get("/").statuses(20), [200; 20]);
    redis.process.signal(Signal::CONT);

    // A day's quota is spent when its key has most of a day to live.
    let spent = |key: &String| redis.run::<i64>(&format!("TTL {key}")) > 86_000;
    eventually("Redis hears of all twenty", || redis.run::<Vec<String>>("KEYS *:limit:*").iter().any(spent));
    assert_eq!(nodes[1].get("/").status(), 200);
    eventually("the other node learns of the debt", || nodes[1].get("/").status() == 429);
}

#[test]
fn a_hot_batched_key_costs_calls_by_the_second_and_not_by_the_request() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let nodes = fleet::<1>(&origin, &redis.patient(), "limits: {quota: {rate: 20000/s, sync: batched}}");
    let started = Instant::now();

    assert_eq!(count(&race(&to_each(&nodes, "/"), 8, 125), 200), 1000);

    let calls = calls(&nodes);
    assert!(calls <= 2.0 + 10.0 * started.elapsed().as_secs_f64(), "{calls} calls in {:?}", started.elapsed());
}
