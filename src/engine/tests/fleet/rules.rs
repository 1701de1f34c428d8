//! Keys, scope, dry runs, failure, counted statuses and remembered refusals.

use super::{CLIENT, Fleet, Visit};
use crate::engine::Decision::{Allowed, Limited, Shed};
use crate::engine::{Layer, Progress, RedisState, SECOND, sha256};

/// Whether two requests, on two nodes, spend the same budget.
fn share(key: &str, first: Visit<'_>, second: Visit<'_>) -> bool {
    let keys = format!("api_keys: {{keys: [{{name: acme, sha256: '{}'}}]}}", hex::encode(sha256(b"listed")));
    let mut fleet = Fleet::new(2, &format!("{keys}\nlimits: {{quota: {{rate: 1/h, key: {key}}}}}"));
    assert_eq!(fleet.visit(0, first).decision, Allowed);
    fleet.visit(1, second).decision == Limited
}

const OTHER: &str = "198.51.100.9";

#[test]
fn the_key_client_is_a_listed_api_key_or_else_the_address() {
    let [listed, made_up, another] = ["listed", "made-up", "another"].map(|key| [("x-api-key", key)]);
    assert!(share("client", (CLIENT, "/", &listed), (OTHER, "/", &listed)));
    assert!(!share("client", (CLIENT, "/", &listed), (CLIENT, "/", &[])));
    assert!(share("client", (CLIENT, "/", &made_up), (CLIENT, "/", &another)));
    assert!(!share("client", (CLIENT, "/", &made_up), (OTHER, "/", &made_up)));
}

#[test]
fn the_keys_ip_subnet_and_all_group_ever_more_addresses() {
    for (key, first, second, shared) in [
        ("ip", CLIENT, CLIENT, true),
        ("ip", CLIENT, "203.0.113.8", false),
        ("ip", "2001:db8:1:2::a", "2001:db8:1:2::b", true),
        ("ip", "2001:db8:1:2::a", "2001:db8:1:3::a", false),
        ("subnet", CLIENT, "203.0.113.200", true),
        ("subnet", CLIENT, "203.0.112.7", false),
        ("subnet", "2001:db8:1:2::a", "2001:db8:1:3::a", true),
        ("subnet", "2001:db8:1:2::a", "2001:db8:2:2::a", false),
        ("all", CLIENT, "2001:db8::1", true),
    ] {
        assert_eq!(share(key, (first, "/", &[("x-api-key", "listed")]), (second, "/", &[])), shared, "{key} {second}");
    }
}

#[test]
fn a_header_cookie_or_parameter_is_the_key_and_the_address_stands_in_without_it() {
    let ani: Visit<'_> = (CLIENT, "/?user=ani", &[("user", "ani"), ("cookie", "user=ani")]);
    let ani_elsewhere: Visit<'_> = (OTHER, "/?a=1&user=%61ni", &[("User", "ani"), ("cookie", "a=1; user=ani")]);
    let budi: Visit<'_> = (CLIENT, "/?user=budi", &[("user", "budi"), ("cookie", "user=budi")]);
    let posing: Visit<'_> = (OTHER, "/?user=203.0.113.7", &[("user", CLIENT), ("cookie", "user=203.0.113.7")]);
    for key in ["'header:user'", "'cookie:user'", "'query:user'"] {
        assert!(share(key, ani, ani_elsewhere), "{key}");
        assert!(!share(key, ani, budi), "{key}");
        assert!(share(key, (CLIENT, "/", &[]), (CLIENT, "/", &[])), "{key}");
        assert!(!share(key, (CLIENT, "/", &[]), (OTHER, "/", &[])), "{key}");
        assert!(!share(key, (CLIENT, "/", &[]), posing), "{key}");
    }
}

#[test]
fn a_list_of_keys_is_shared_only_when_every_part_is() {
    let key = "[ip, 'query:a', 'query:b']";
    assert!(share(key, (CLIENT, "/?a=1&b=23", &[]), (CLIENT, "/?b=23&a=1", &[])));
    assert!(!share(key, (CLIENT, "/?a=1&b=23", &[]), (OTHER, "/?a=1&b=23", &[])));
    assert!(!share(key, (CLIENT, "/?a=1&b=23", &[]), (CLIENT, "/?a=12&b=3", &[])));
}

#[test]
fn a_local_limit_is_each_nodes_own_and_asks_nobody() {
    let mut fleet = Fleet::new(3, "limits: {quota: {rate: 2/h, scope: local}}");

    assert_eq!((fleet.in_turn(9, 0), fleet.store.calls), (6, 0));
}

#[test]
fn a_global_refusal_spends_nothing_from_a_local_limit() {
    let yaml = "
        limits: {quota: 1/h, own: {rate: 3/h, scope: local}}
        routes: [{match: {paths: [/own]}, upstream: site, limits: [own]}, {upstream: site, limits: [own, quota]}]";
    let mut fleet = Fleet::new(2, yaml);
    assert_eq!(fleet.in_turn(6, 0), 1);

    assert_eq!(fleet.visit(1, (CLIENT, "/own", &[])).tightest.unwrap().1.remaining, 2);
}

#[test]
fn a_dry_run_counts_refusals_but_refuses_and_bans_nobody() {
    let mut fleet = Fleet::new(2, "limits: {quota: {rate: 1/h, dry_run: true}}");

    assert_eq!(fleet.in_turn(40, SECOND), 40);

    assert_eq!(fleet.get(0).refusals[..], [(0, Layer::Local, crate::engine::Share::Own)]);
    assert_eq!(fleet.get(1).refusals[..], [(0, Layer::Global, crate::engine::Share::Own)]);
    assert_eq!(fleet.issued, []);
}

#[test]
fn without_redis_each_node_keeps_its_own_limit() {
    let mut fleet = Fleet::new(3, "limits: {quota: 2/h}");
    fleet.reach = RedisState::Down;

    assert_eq!((fleet.in_turn(9, 0), fleet.store.calls), (6, 0));
}

#[test]
fn a_limit_that_refuses_without_redis_sheds_and_spends_nothing() {
    let mut fleet = Fleet::new(1, "limits: {quota: {rate: 2/h, on_redis_failure: refuse}}");
    let (_, Progress::AskRedis(pending, _)) = fleet.begin(0, (CLIENT, "/", &[])) else { panic!("it does not ask") };
    assert_eq!(fleet.nodes[0].limits.settle(&fleet.policy, *pending, None, fleet.now).decision, Shed);
    fleet.reach = RedisState::Down;
    assert_eq!([0; 9].map(|node| fleet.get(node).decision), [Shed; 9]);

    fleet.reach = RedisState::Up;

    assert_eq!(fleet.in_turn(3, 0), 2);
}

#[test]
fn neither_a_dry_run_nor_a_local_limit_sheds_without_redis() {
    for setting in ["dry_run: true", "scope: local"] {
        let mut fleet =
            Fleet::new(1, &format!("limits: {{quota: {{rate: 2/h, on_redis_failure: refuse, {setting}}}}}"));
        fleet.reach = RedisState::Down;

        assert_eq!(fleet.get(0).decision, Allowed, "{setting}");
    }
}

#[test]
fn only_counted_statuses_spend_but_requests_in_flight_hold_their_place() {
    let mut fleet = Fleet::new(2, "limits: {quota: {rate: 2/h, count_status: [401]}}");
    let mut in_flight = [fleet.get(0), fleet.get(0)];
    assert_eq!(fleet.get(1).decision, Limited);

    for (verdict, status) in in_flight.iter_mut().zip([200, 401]) {
        let refunds = fleet.nodes[0].limits.release(
            &fleet.policy,
            verdict,
            crate::engine::Answered::with_status(status),
            fleet.now,
        );
        fleet.store.call(&refunds, fleet.now);
    }
    fleet.now += SECOND;

    assert_eq!([1, 1, 0].map(|node| fleet.get(node).decision), [Allowed, Limited, Limited]);
}

#[test]
fn a_limit_with_counted_statuses_asks_again_each_second_but_always_names_the_whole_wait() {
    let mut fleet = Fleet::new(2, "limits: {quota: {rate: 1/h, count_status: [401]}}\nbans: {enabled: false}");
    fleet.get(0);
    let due = fleet.now + 3600 * SECOND;

    for _ in 0..30 {
        assert!(fleet.get(1).retry_at.abs_diff(due) <= 1);
        fleet.now += SECOND / 10;
    }

    assert_eq!(fleet.store.calls, 1 + 3);
}

#[test]
fn a_refusal_from_redis_is_remembered_until_it_runs_out() {
    let mut fleet = Fleet::new(2, "limits: {quota: 1/m}\nbans: {enabled: false}");
    fleet.get(0);
    let retry_at = fleet.get(1).retry_at;

    for _ in 1..60 {
        fleet.now += SECOND;
        assert_eq!(fleet.get(1).retry_at, retry_at);
    }
    assert_eq!(fleet.store.calls, 2);

    fleet.now = retry_at;
    assert_eq!(fleet.get(1).decision, Allowed);
}

#[test]
fn nodes_whose_clocks_differ_give_no_extra_tokens() {
    let admitted = |ahead| {
        let mut fleet = Fleet::new(2, "limits: {quota: {rate: 5/s, burst: 10}}\nbans: {enabled: false}");
        fleet.ahead[1] = ahead;
        fleet.in_turn(1001, SECOND / 100)
    };

    assert_eq!([0, SECOND, 3600 * SECOND].map(admitted), [10 + 5 * 10; 3]);
}
