//! Whose budget a request spends, and how much of it.

use super::{Site, Visit};
use crate::engine::{Decision, SECOND};

const KEYS: &str = "api_keys: {keys: [{name: a, sha256: hash-of-gold, tier: gold}, {name: b, sha256: hash-of-plain}]}";

/// The limit that the headers would show, and what remains of it.
fn standing<'s>(visit: &Visit<'s>) -> (&'s str, u32) {
    let (budget, reading) = visit.send().tightest.unwrap();
    (budget.limit(&visit.site.policy).name.as_str(), reading.remaining)
}

#[test]
fn a_refusal_spends_from_no_limit() {
    let site = Site::new(
        "
        limits: {hour: 100/h, minute: 5/m}
        routes:
          - {upstream: site, match: {paths: [/both]}, limits: [hour, minute]}
          - {upstream: site, limits: [hour]}",
    );
    assert_eq!(site.get("/both").passes(50), 5);
    assert_eq!(site.get("/").passes(200), 95);
}

#[test]
fn routes_that_name_one_limit_share_it_and_an_ambiguous_path_pays_once() {
    let site = Site::new(
        "
        limits: {shared: 10/m}
        routes:
          - {upstream: site, match: {paths: [/a]}, limits: [shared]}
          - {upstream: site, match: {paths: [/b]}, limits: [shared]}",
    );
    assert_eq!([site.get("/a").passes(4), site.get("/a/..%2fb").passes(2), site.get("/b").passes(9)], [4, 2, 4]);
}

#[test]
fn a_token_that_is_due_at_30_seconds_is_there_at_30_and_not_at_29() {
    let site = Site::limited("{rate: 2/m, burst: 1}", "");
    assert_eq!(site.get("/").passes(1), 1);
    site.wait(29.0);
    assert_eq!(site.get("/").send().retry_at, site.now.get() + SECOND);
    site.wait(1.0);
    assert_eq!(site.get("/").passes(2), 1);
}

#[test]
fn a_fixed_window_resets_at_its_end() {
    let site = Site::limited("{rate: 3/m, algorithm: fixed_window}", "");
    site.wait(10.0);
    assert_eq!(site.get("/").passes(3), 3);
    assert_eq!(site.get("/").send().tightest.unwrap().1.wait, 50 * SECOND);
}

#[test]
fn a_tier_has_its_own_size_and_its_burst_defaults_to_its_count() {
    let site = Site::limited("{rate: 2/h, burst: 3, tiers: {gold: 7/h}}", KEYS);
    assert_eq!(site.get("/").header("x-api-key", "gold").passes(20), 7);
    assert_eq!(site.get("/").header("x-api-key", "plain").passes(20), 3);
    assert_eq!(site.get("/").passes(20), 3);
}

#[test]
fn a_tier_that_a_limit_does_not_list_shares_the_base_budget() {
    let site = Site::limited("{rate: 3/h, key: ip}", KEYS);
    assert_eq!(site.get("/").header("x-api-key", "gold").passes(2), 2);
    assert_eq!(site.get("/").passes(9), 1);
}

#[test]
fn a_costly_request_spends_its_cost_or_nothing() {
    let site = Site::new(
        "
        limits: {calls: 10/h}
        routes:
          - {upstream: site, match: {paths: [/export]}, limits: [calls], cost: 4}
          - {upstream: site, limits: [calls]}",
    );
    assert_eq!([site.get("/export").passes(9), site.get("/").passes(9)], [2, 2]);
}

#[test]
fn a_subnet_is_a_24_or_a_48() {
    let site = Site::limited("{rate: 1/h, key: subnet}", "");
    let peers = ["192.0.2.1", "192.0.2.254", "192.0.3.1", "2001:db8:1:1::1", "2001:db8:1:2::1", "2001:db8:2::1"];
    assert_eq!(peers.map(|peer| site.get("/").from(peer).passes(1)), [1, 0, 1, 1, 0, 1]);
}

#[test]
fn a_request_without_the_named_value_is_keyed_by_its_address() {
    let site = Site::limited("{rate: 1/h, key: 'cookie:id'}", "");
    assert_eq!(site.get("/").header("Cookie", "a=1; id=x").passes(2), 1);
    assert_eq!(site.get("/").from("192.0.2.1").header("Cookie", "id=x").passes(1), 0);
    assert_eq!(site.get("/").header("Cookie", "id=192.0.2.1").passes(2), 1);
    assert_eq!(["192.0.2.1", "192.0.2.2"].map(|peer| site.get("/").from(peer).passes(2)), [1, 1]);
}

#[test]
fn the_verdict_shows_the_limit_nearest_to_refusing_and_then_the_longest_wait() {
    let site = Site::new(
        "
        limits: {wide: 9/d, short: 2/m, long: 2/h}
        routes: [{upstream: site, limits: [wide, short, long]}]",
    );
    assert_eq!([(); 3].map(|()| standing(&site.get("/"))), [("long", 1), ("long", 0), ("long", 0)]);
    assert_eq!(site.get("/").send().retry_at, site.now.get() + 1800 * SECOND);
}

#[test]
fn a_dry_run_notes_its_refusals_and_stops_nobody() {
    let site = Site::limited("{rate: 1/h, dry_run: true}", "");
    assert_eq!(site.get("/").hammer(), None);
    let verdict = site.get("/").send();
    assert_eq!((verdict.decision, verdict.refusals.len()), (Decision::Allowed, 1));
}
