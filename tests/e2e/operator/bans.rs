//! `tanggul bans`, and the log of what operators change.

use serde_json::json;

use super::{assert_says, complaint, said, said_as_json, site, two_sites};
use crate::support::{Origin, RedisServer, eventually};

#[test]
fn a_network_is_banned_listed_and_let_back_in() {
    let origin = Origin::ok();
    let node = site(&origin, &["bans: {action: reject}"]);
    let visit = node.get("/").for_client("192.0.2.77");

    said(&node, &["bans", "add", "192.0.2.0/24", "--for", "1h", "--reason", "scraping"]);

    assert_eq!(visit.send().json()["error"], "banned");
    assert_says(&said(&node, &["bans", "list"]), &["CLIENT STEP EXPIRES LEFT REASON\n192.0.2.0/24 - 2", "scraping"]);
    assert_eq!(said(&node, &["bans", "remove", "192.0.2.0/24"]), "Lifted 1 ban.\n");
    assert_eq!((visit.status(), &*said(&node, &["bans", "list"])), (200, "No bans are in force.\n"));
}

#[test]
fn the_json_list_has_client_reason_step_and_expiry_with_the_longest_first() {
    let origin = Origin::ok();
    let node = site(&origin, &["bans: {sustained_for: 0s, action: reject, durations: [1h]}"]);
    node.get("/").for_client("192.0.2.1").statuses(15);
    let added = said_as_json(&node, &["bans", "add", "2001:db8::1", "--for", "2h"]);

    let bans = said_as_json(&node, &["bans", "list"]);

    let facts = [0, 1].map(|at| json!([bans[at]["client"], bans[at]["reason"], bans[at]["step"]]));
    assert_eq!(json!(facts), json!([["2001:db8::/64", "manual", 0], ["192.0.2.1", "hourly", 1]]));
    let expires: jiff::Timestamp = bans[1]["expires_at"].as_str().unwrap().parse().unwrap();
    assert!((3400..=3601).contains(&(expires.as_second() - jiff::Timestamp::now().as_second())), "{expires}");
    assert_eq!(node.admin("GET", "/api/v1/bans?limit=1").send().json(), json!([added]));
    assert_eq!(node.admin("GET", "/api/v1/bans?limit=few").status(), 400);
    assert_eq!(said_as_json(&node, &["bans", "remove", "2001:db8::2"])["lifted"], 1);
}

#[test]
fn a_mistaken_order_fails_and_says_why() {
    let origin = Origin::ok();
    let node = site(&origin, &[]);
    said(&node, &["bans", "add", "192.0.2.0/24", "--for", "1h"]);

    for (order, reason) in [
        ("add 192.0.2.300 --for 1h", "192.0.2.300"),
        ("add 203.0.113.1 --for soon", "soon"),
        ("add 0.0.0.0/0 --for 1h", "would ban every client"),
        ("remove 203.0.113.1", "is not banned"),
        ("remove 192.0.2.1", "as part of 192.0.2.0/24"),
    ] {
        let arguments: Vec<&str> = std::iter::once("bans").chain(order.split(' ')).collect();
        assert_says(&complaint(node.command(&arguments)), &[reason]);
    }
    assert_eq!(node.metric("tanggul_bans_active"), 1.0);
}

#[test]
fn a_ban_added_on_one_node_is_lifted_from_another() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let [one, other] = two_sites(&origin, &redis);

    said(&one, &["bans", "add", "192.0.2.1", "--for", "1h", "--reason", "scraping"]);
    eventually("the other node lists it", || said(&other, &["bans", "list"]).contains("scraping"));
    said(&other, &["bans", "remove", "192.0.2.1"]);

    one.await_metric("tanggul_bans_active", 0.0);
}

#[test]
fn a_reason_cannot_drive_the_terminal_or_forge_a_line() {
    let origin = Origin::ok();
    let node = site(&origin, &[]);

    said(&node, &["bans", "add", "192.0.2.1", "--for", "1h", "--reason", "a\x1b[2J\nforged"]);

    node.await_log("forged");
    for text in [said(&node, &["bans", "list"]), said(&node, &["quota", "192.0.2.1"]), node.process.output()] {
        assert!(text.contains("forged") && !text.contains("\x1b[2J") && !text.contains("\nforged"), "{text:?}");
    }
}

#[test]
fn every_change_is_logged() {
    let origin = Origin::ok();
    let node = site(&origin, &[]);

    for (command, line) in [
        ("bans add 192.0.2.1 --for 1h --reason scraping", "operator banned 192.0.2.1 for 1h: \"scraping\""),
        ("bans remove 192.0.2.1", "operator lifted 1 ban(s) in 192.0.2.1"),
        ("shield observe", "operator set the shield to observe"),
        ("shield rotate", "operator rotated the shield's secret"),
        ("reload", "configuration reloaded"),
    ] {
        said(&node, &command.split(' ').collect::<Vec<_>>());
        node.await_log(line);
    }
    node.admin("POST", "/api/v1/purge").body(r#"{"url": "/articles"}"#).send();
    node.await_log("operator purged");
}

#[test]
fn the_logs_bound_on_repeats_leaves_out_none_of_an_operators_bans() {
    let origin = Origin::ok();
    let node = site(&origin, &[]);

    for n in 0..50 {
        node.admin("POST", "/api/v1/bans")
            .body(json!({"client": format!("192.0.2.{n}"), "for": "1h"}).to_string())
            .send();
    }

    eventually("all are logged", || node.process.output().matches("operator banned").count() == 50);
}
