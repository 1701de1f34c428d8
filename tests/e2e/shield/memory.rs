//! What the shield has learned outlives the process, and is shared by the fleet.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use super::{ROUTES, Site, is_challenge, order, page, press};
use crate::support::{Node, RedisServer, eventually};

const KEPT: &str = "state_dir: state\nshield: {mode: auto}";

/// Whether 127.0.0.2 is let in and another address is not, as under `always` if only the first is known.
fn knows_the_reader(node: &Node) -> bool {
    page(node, "/", "127.0.0.2").status() == 200 && is_challenge(&page(node, "/", "127.0.0.3").send())
}

/// A node that has seen 127.0.0.2 in calm, and has then been set to `always`.
fn taught(site: &Site, yaml: &str) -> Node {
    let node = site.node(yaml);
    page(&node, "/", "127.0.0.2").send();
    order(&node, "always");
    node
}

fn restarted(node: Node, site: &Site, yaml: &str) -> Node {
    node.process.signal(Signal::TERM);
    node.process.wait();
    Node::start_in(node.folder.clone(), &site.origin, &format!("{ROUTES}\n{yaml}"))
}

#[test]
fn readers_and_an_operators_mode_outlive_an_upgrade() {
    let site = Site::start();
    let node = taught(&site, "shield: {mode: auto, secrets: [a-secret-that-is-long-enough-to-be-taken]}");

    node.upgrade();
    node.process.wait();

    assert!(knows_the_reader(&node));
}

#[test]
fn cookies_outlive_an_upgrade_with_no_state_dir() {
    let site = Site::start();
    let node = site.node("shield: {mode: auto}");
    let cookie = super::cookie_of(&page(&node, "/", "127.0.0.2").send());
    order(&node, "always");

    node.upgrade();
    node.process.wait();

    assert_eq!(page(&node, "/", "127.0.0.4").header("Cookie", &cookie).status(), 200);
}

#[test]
fn they_outlive_a_restart_in_a_private_file_unless_the_files_mode_changes() {
    let site = Site::start();

    let node = restarted(taught(&site, KEPT), &site, KEPT);

    assert!(knows_the_reader(&node));
    node.await_log("still set to always by an operator's order");
    assert_eq!(std::fs::metadata(node.path("state/shield.json")).unwrap().permissions().mode() & 0o777, 0o600);
    let node = restarted(node, &site, "state_dir: state\nshield: {mode: observe}");
    assert_eq!(node.metric(r#"tanggul_shield_mode{mode="observe"}"#), 1.0);
}

#[test]
fn a_damaged_file_is_set_aside_and_the_node_starts() {
    let site = Site::start();
    let node = taught(&site, KEPT);
    node.process.signal(Signal::TERM);
    node.process.wait();
    std::fs::write(node.path("state/shield.json"), "{\"version\": 1, \"mo").unwrap();

    let node = Node::start_in(node.folder.clone(), &site.origin, &format!("{ROUTES}\n{KEPT}"));

    node.await_log("the shield learns anew");
    assert!(node.path("state/shield.json.damaged").exists());
    order(&node, "auto");
    assert_eq!(page(&node, "/", "127.0.0.3").status(), 200);
}

#[test]
fn a_reader_of_one_node_is_known_to_another_and_to_one_that_starts_later() {
    let (site, redis) = (Site::start(), RedisServer::start());
    let [first, second] = site.pair(&redis, "shield: {mode: auto}");
    page(&first, "/", "127.0.0.2").send();
    eventually("it is reported", || redis.run::<Vec<String>>("KEYS *:shield").len() == 1);
    let later = site.node(&format!("shield: {{mode: auto}}\nredis: {}", redis.patient()));
    redis.await_followers(3);

    order(&first, "always");

    for node in [second, later] {
        eventually("the reader is known", || knows_the_reader(&node));
    }
}

#[test]
fn the_fleet_rises_with_its_first_node() {
    let (site, redis) = (Site::start(), RedisServer::start());
    let yaml = format!("shield: auto\nredis: {}", redis.patient());
    let [flooded, other] = [(); 2].map(|()| site.node_with_budget("max_concurrent: 1, max_wait: 25s", &yaml));

    press(&flooded);

    other.await_metric("tanggul_shield_active", 1.0);
}
