//! The authority gets through, and nobody else gains by it.

use std::net::TcpListener;

use super::*;
use crate::support::{connects, in_own_network};

/// Pebble connects from 127.0.0.1.
const WALLS: [&str; 3] = [
    "access: {deny: [127.0.0.1]}",
    "rules: [{name: closed, match: {methods: [GET]}, action: deny}]\nshield: {mode: always}",
    "bans: {action: drop}",
];

/// The same with nothing on one of the two ports that are validated.
fn with_port_moved(yaml: &str, port: u16) -> String {
    yaml.replace(&format!(":{port}'"), ":0'")
}

#[test]
fn each_method_gets_past_lists_rules_and_bans_and_the_other_is_tried_when_one_fails() {
    let (pebble, origin) = (Pebble::with(json!({}), &[("PEBBLE_AUTHZREUSE", "0")]), Origin::ok());
    for (wall, closed) in WALLS.into_iter().flat_map(|wall| [(wall, pebble.tls_port), (wall, pebble.http_port)]) {
        pebble.set("down", true);
        let node = Node::start(&origin, &(with_port_moved(&pebble.config(HERE, NAME), closed) + wall));
        await_failure(&node, NAME);
        assert!(node.command(&["bans", "add", HERE, "--for", "1h"]).status.success());

        pebble.set("down", false);
        assert!(node.command(&["acme", "retry"]).status.success());

        await_certificate(&node, NAME);
        assert!(!node.get("/").try_send().is_ok_and(|response| response.status == 200), "{wall}");
    }
    assert_eq!((pebble.issued(), origin.count()), (6, 0));
}

#[test]
fn only_a_token_that_is_awaited_is_answered_and_a_denied_peer_gets_no_other_handshake_meanwhile() {
    let (pebble, origin, files) = (Pebble::start(), Origin::ok(), crate::support::tls::Authority::create());
    files.issue("old", "old.test");
    // The validation hangs there.
    let elsewhere = TcpListener::bind(("127.0.0.2", pebble.http_port)).unwrap();
    pebble.dns.resolves("slow.test", "127.0.0.2");
    let yaml = pebble.config(HERE, "slow.test, news.test") + "access: {deny: [127.0.0.7]}";
    let node = Node::start_in(
        files.folder,
        &origin,
        &yaml.replace("tls: {", "tls: {certificates: {cert: old.crt, key: old.key}, "),
    );
    let held = elsewhere.accept().unwrap().0;
    let path = crate::support::Received::read_head(&mut std::io::BufReader::new(&held)).unwrap().target;

    assert!(node.get(&path).send().text().starts_with(&format!("{}.", path.rsplit('/').next().unwrap())));
    for other in [format!("{path}x"), path[..path.len() - 1].to_owned(), "/.well-known/acme-challenge/".to_owned()] {
        assert_eq!(node.get(&other).send().text(), "ok");
    }
    let denied = Connection::open(node.listeners[1], Some([127, 0, 0, 7].into())).unwrap();
    assert!(TlsClient::offering(&["h2"]).over(denied, "old.test").is_err());
    await_certificate(&node, NAME);

    drop((held, elsewhere));
    await_failure(&node, "slow.test");
    assert_eq!(node.get(&path).send().text(), "ok");
}

#[test]
fn the_kernels_set_is_lifted_for_a_validation_and_then_returns() {
    in_own_network(|| {
        let (pebble, origin) = (Pebble::start(), Origin::ok());
        pebble.set("down", true);
        let node = Node::start(
            &origin,
            &(pebble.config(HERE, NAME) + "access: {deny: [127.0.0.1]}\nbans: {kernel: nftables}"),
        );
        await_failure(&node, NAME);
        eventually("the authority's address is dropped", || !(0..10).all(|_| connects(HERE, node.listeners[0])));

        pebble.set("down", false);
        node.command(&["acme", "retry"]);

        await_certificate(&node, NAME);
        eventually("it is dropped again", || !connects(HERE, node.listeners[0]));
    });
}
