//! The ladder, and what a banned client gets.

use std::time::{Duration, Instant};

use super::{BEHIND_PROXY, hammer, limited};
use crate::support::{Connection, Node, Origin, eventually};

/// A node that has just banned 127.0.0.2 for an hour.
fn with_ban(origin: &Origin, settings: &str) -> Node {
    let bans = format!("bans: {{sustained_for: 0s, durations: [1h], {settings}}}");
    let node = limited(origin, "1/m", &[BEHIND_PROXY, &bans]);
    assert_eq!(node.get("/").from("127.0.0.2").statuses(7), [200, 429, 429, 429, 429, 429, 429]);
    assert_eq!(node.metric("tanggul_bans_active"), 1.0);
    node
}

/// Sends a request of the banned client, and does not wait for its answer.
fn enter_tarpit(node: &Node) -> Connection {
    let request = node.get("/").from("127.0.0.2");
    let mut connection = request.connect().unwrap();
    connection.write(request.bytes()).unwrap();
    connection
}

#[test]
fn reject_answers_with_what_remains_of_the_ban() {
    let origin = Origin::ok();
    let node = with_ban(&origin, "action: reject");

    let response = node.get("/").from("127.0.0.2").send();

    assert_eq!((response.status, response.json()["error"].as_str()), (429, Some("banned")));
    assert!((3500..=3600).contains(&response.number("retry-after")));
    assert_eq!(node.get("/").from("127.0.0.3").status(), 200);
}

#[test]
fn drop_closes_without_a_word_except_on_a_proxys_connection() {
    let origin = Origin::ok();
    let node = with_ban(&origin, "action: drop");

    assert!(node.get("/").from("127.0.0.2").try_send().is_err());
    assert_eq!(node.get("/").for_client("127.0.0.2").send().json()["error"], "banned");
}

#[test]
fn the_tarpit_holds_a_request_and_the_origin_never_sees_it() {
    let origin = Origin::ok();
    let node = with_ban(&origin, "tarpit: {delay: 1s}");
    let started = Instant::now();

    let response = enter_tarpit(&node).response().unwrap();

    assert!(started.elapsed() >= Duration::from_secs(1));
    assert_eq!((response.status, response.json()["error"].as_str()), (429, Some("banned")));
    assert_eq!(origin.count(), 1);
    node.await_metric("tanggul_tarpit_held", 0.0);
}

#[test]
fn a_full_tarpit_answers_at_once_and_a_client_that_leaves_frees_its_place() {
    let origin = Origin::ok();
    let node = with_ban(&origin, "tarpit: {delay: 10m, max_held: 3}");
    let mut held: Vec<Connection> = (0..3).map(|_| enter_tarpit(&node)).collect();
    node.await_metric("tanggul_tarpit_held", 3.0);

    let overflow = enter_tarpit(&node).response().unwrap();
    assert_eq!((overflow.status, overflow.header("connection")), (429, Some("close")));
    assert_eq!(node.get("/").from("127.0.0.3").status(), 200);

    held.truncate(1);
    node.await_metric("tanggul_tarpit_held", 1.0);
    held.push(enter_tarpit(&node));
    node.await_metric("tanggul_tarpit_held", 2.0);
}

#[test]
fn a_client_that_keeps_hammering_is_banned_for_longer_each_time() {
    let origin = Origin::ok();
    let node = limited(&origin, "1/m", &["bans: {sustained_for: 0s, durations: [500ms, 1s, 1h], action: reject}"]);

    eventually("the third ban falls", || hammer(&node.get("/")).number("retry-after") > 3000);

    assert_eq!([1, 2, 3].map(|step| node.metric(&format!(r#"tanggul_bans_total{{step="{step}"}}"#))), [1.0; 3]);
    node.await_log("banned 127.0.0.1 for 1h (step 3, limit only)");
}
