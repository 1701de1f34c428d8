//! A cookie on other nodes, after a restart, and after a rotation.

use std::os::unix::fs::PermissionsExt;

use super::{ROUTES, Site, cookie_of, order, page};
use crate::support::{Node, RedisServer, eventually};

fn new_cookie(node: &Node) -> String {
    cookie_of(&page(node, "/", "127.0.0.2").send())
}

/// Whether the cookie gets a new address past a shield that is set to `always`.
fn honours(node: &Node, cookie: &str) -> bool {
    order(node, "always");
    let status = page(node, "/", "127.0.0.3").header("Cookie", cookie).status();
    order(node, "auto");
    status == 200
}

#[test]
fn a_cookie_works_on_any_node_that_lists_its_secret() {
    let site = Site::start();
    let with = |secrets| site.node(&format!("shield: {{mode: auto, secrets: [{secrets}]}}"));

    let cookie = new_cookie(&with("the old secret of the site"));

    assert!(honours(&with("the new secret of the site, the old secret of the site"), &cookie));
    assert!(!honours(&with("the new secret of the site"), &cookie));
}

#[test]
fn a_fleet_shares_a_secret_through_redis_and_rotates_it_together() {
    let (site, redis) = (Site::start(), RedisServer::start());
    let [first, second] = site.pair(&redis, "shield: auto");
    let renewal = |node: &Node, cookie: &str| page(node, "/", "127.0.0.2").header("Cookie", cookie).send();
    let old = new_cookie(&first);
    assert_eq!(renewal(&second, &old).header("set-cookie"), None);

    order(&first, "rotate");

    let renewed = cookie_of(&renewal(&first, &old));
    eventually("the other node signs alike", || {
        renewal(&second, &old).header("set-cookie").is_some_and(|cookie| cookie.starts_with(&renewed))
    });
    assert_eq!(renewed[..47], old[..47], "its time and id are kept");
    assert!(renewed != old && honours(&second, &renewed));
}

#[test]
fn a_fleet_whose_shield_is_turned_on_by_command_shares_a_secret_at_once() {
    let (site, redis) = (Site::start(), RedisServer::start());
    let [first, second] = site.pair(&redis, "shield: disabled");

    order(&first, "auto");

    assert!(honours(&second, &new_cookie(&first)));
}

#[test]
fn a_cookie_outlives_one_rotation_but_not_two() {
    let site = Site::start();
    let node = site.node("shield: {mode: auto}");
    let cookie = new_cookie(&node);

    order(&node, "rotate");
    assert!(honours(&node, &cookie));
    order(&node, "rotate");
    assert!(!honours(&node, &cookie));
}

#[test]
fn configured_secrets_are_not_rotated_by_command() {
    let site = Site::start();
    let node = site.node("shield: {mode: auto, secrets: [the one secret of the site]}");

    let output = node.command(&["shield", "rotate"]);

    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("shield.secrets"));
}

#[test]
fn a_secret_in_state_dir_outlives_a_restart_and_only_its_owner_reads_it() {
    let site = Site::start();
    let yaml = format!("{ROUTES}\nshield: auto\nstate_dir: state");
    let before = Node::start(&site.origin, &yaml);
    order(&before, "rotate");
    let (cookie, folder) = (new_cookie(&before), before.folder.clone());
    drop(before);

    let after = Node::start_in(folder, &site.origin, &yaml);

    assert!(honours(&after, &cookie));
    assert_eq!(after.path("state/secrets.json").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_damaged_secrets_file_is_set_aside() {
    let (site, folder) = (Site::start(), tempfile::TempDir::new().unwrap());
    std::fs::write(folder.path().join("secrets.json"), "{").unwrap();

    let node = Node::start_in(folder.into(), &site.origin, &format!("{ROUTES}\nshield: auto\nstate_dir: ."));

    assert!(honours(&node, &new_cookie(&node)));
    assert_eq!(std::fs::read(node.path("secrets.json.damaged")).unwrap(), b"{");
}
