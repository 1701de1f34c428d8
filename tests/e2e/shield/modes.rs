//! The four modes, and the command that sets them.

use rustix::process::Signal;

use super::{ROUTES, Site, in_background, is_challenge, order, page, press};
use crate::support::{RedisServer, eventually};

#[test]
fn disabled_is_the_default_and_leaves_no_trace() {
    let site = Site::start();
    let node = site.node("");

    assert_eq!(page(&node, "/", "127.0.0.2").send().header("set-cookie"), None);
    assert_eq!(node.request("POST", "/.tanggul/pass").status(), 200);
    assert_eq!(site.origin.last().target, "/.tanggul/pass");
    assert_eq!(node.metric(r#"tanggul_shield_mode{mode="disabled"}"#), 1.0);
}

#[test]
fn observe_reports_pressure_and_classes_but_clients_cannot_tell() {
    let site = Site::start();
    let node = site.node_with_budget("max_concurrent: 1, max_wait: 25s", "shield: {mode: observe}");
    assert_eq!(page(&node, "/", "127.0.0.2").send().header("set-cookie"), None);
    press(&node);

    let stranger = in_background(page(&node, "/late", "127.0.0.3"));

    node.await_metric("tanggul_origin_waiting", 2.0);
    node.await_log("the shield only observes");
    site.open();
    assert_eq!(stranger.join().unwrap(), 200);
    assert_eq!(node.metric(r#"tanggul_shield_requests_total{class="stranger",outcome="admitted"}"#), 1.0);
}

#[test]
fn always_challenges_new_browsers_even_with_room_to_spare_but_lets_programs_in() {
    let site = Site::start();
    let node = site.node("shield: {mode: always}");

    assert!(is_challenge(&page(&node, "/", "127.0.0.2").send()));
    assert_eq!(node.get("/").status(), 200);
    assert_eq!((site.origin.count(), node.metric("tanggul_shield_active")), (1, 1.0));
}

#[test]
fn an_order_outlives_a_reload_unless_the_files_mode_changes() {
    let site = Site::start();
    let node = site.node("shield: {mode: auto}");

    order(&node, "always");

    node.reload(&format!("{ROUTES}\nshield: {{mode: auto, challenge_bits: 9}}"));
    assert!(is_challenge(&page(&node, "/", "127.0.0.2").send()));
    node.reload(&format!("{ROUTES}\nshield: {{mode: observe}}"));
    assert_eq!(page(&node, "/", "127.0.0.2").status(), 200);
    assert_eq!(node.metric("tanggul_shield_active"), 0.0);
}

#[test]
fn the_command_prints_json_and_refuses_an_unknown_mode() {
    let site = Site::start();
    let node = site.node("");

    let (good, bad) = (node.command(&["shield", "always", "--json"]), node.command(&["shield", "alwas"]));

    let state: serde_json::Value = serde_json::from_slice(&good.stdout).unwrap();
    assert_eq!(state, serde_json::json!({"mode": "always", "active": true, "signatures": []}));
    assert!(!bad.status.success() && String::from_utf8_lossy(&bad.stderr).contains("always"), "{bad:?}");
}

#[test]
fn an_order_reaches_the_whole_fleet() {
    let (site, redis) = (Site::start(), RedisServer::start());
    let [first, second] = site.pair(&redis, "");

    order(&first, "always");

    second.await_metric(r#"tanggul_shield_mode{mode="always"}"#, 1.0);
    eventually("it challenges", || is_challenge(&page(&second, "/", "127.0.0.2").send()));
}

#[test]
fn an_order_reaches_a_node_that_was_out_of_touch_when_it_was_given() {
    let (site, redis) = (Site::start(), RedisServer::start());
    let [first, second] = site.pair(&redis, "");
    order(&first, "observe");
    second.await_metric(r#"tanggul_shield_mode{mode="observe"}"#, 1.0);

    second.process.signal(Signal::STOP);
    redis.run::<u64>("CLIENT KILL TYPE normal");
    eventually("the order is announced", || {
        String::from_utf8_lossy(&first.command(&["shield", "always"]).stderr).contains("done on 1 of 2 nodes")
    });
    second.process.signal(Signal::CONT);

    second.await_metric(r#"tanggul_shield_mode{mode="always"}"#, 1.0);
}
