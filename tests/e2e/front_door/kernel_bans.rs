//! Bans in nftables. Each test runs itself again in a network namespace of its own.

use std::net::SocketAddr;
use std::process::Command;

use rustix::process::Signal;

use super::setup::*;
use crate::support::{Node, Origin, connects, eventually, in_own_network};

const KERNEL: &str = "bans: {kernel: nftables, action: reject}\n";
const DROPPED: &str = "tanggul_kernel_bans";

#[track_caller]
fn run(program: &str, arguments: &str) -> String {
    let output = Command::new(program).args(arguments.split(' ')).output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{program} {arguments}: {text}");
    text
}

#[track_caller]
fn knock_until_dropped(from: &str, to: SocketAddr) {
    eventually("the peer is dropped", || !(0..10).all(|_| connects(from, to)));
}

fn start_dropping(origin: &Origin, yaml: &str) -> Node {
    let node = start(origin, &format!("{KERNEL}{yaml}"));
    node.await_log("dropped by the nftables table");
    node
}

#[test]
fn banned_and_denied_peers_that_keep_connecting_are_dropped_on_the_nodes_ports_alone() {
    in_own_network(|| {
        let origin = Origin::ok();
        let node = start_dropping(&origin, "access: {deny: [127.0.1.0/24]}");
        ban(&node, "127.0.0.9");
        assert_eq!(node.get("/").from("127.0.0.9").status(), 429);

        for peer in ["127.0.0.9", "127.0.1.1"] {
            knock_until_dropped(peer, node.listeners[PLAIN]);
            assert_eq!(
                [node.listeners[TLS], node.admin, origin.address].map(|to| connects(peer, to)),
                [false, true, true]
            );
        }
        node.await_metric(DROPPED, 2.0);

        assert!(node.command(&["bans", "remove", "127.0.0.9"]).status.success());
        eventually("the lift takes effect", || connects("127.0.0.9", node.listeners[PLAIN]));
        node.reload(&config(KERNEL));
        eventually("the list's change takes effect", || connects("127.0.1.1", node.listeners[PLAIN]));
    });
}

#[test]
fn a_proxy_an_allowed_network_and_an_address_with_readers_are_never_dropped() {
    in_own_network(|| {
        let origin = Origin::ok();
        let node = start_dropping(
            &origin,
            "client_ip: {trusted_proxies: [127.0.1.1]}\naccess: {allow: [127.0.1.2]}\nshield: {mode: auto}",
        );
        let page = node.get("/").from("127.0.1.3").header("Accept", "text/html").header("User-Agent", "Mozilla/5.0");
        let cookie = page.send().header("set-cookie").unwrap().split(';').next().unwrap().to_owned();
        ban(&node, "127.0.1.0/24");
        assert_eq!(page.header("Cookie", &cookie).status(), 429);
        let spared =
            || ["127.0.1.1", "127.0.1.2", "127.0.1.3"].iter().all(|peer| connects(peer, node.listeners[PLAIN]));

        assert!((0..30).all(|_| spared()));
        knock_until_dropped("127.0.1.4", node.listeners[PLAIN]);

        assert!(spared());
        node.await_metric(DROPPED, 1.0);
    });
}

#[test]
fn an_ipv6_client_is_dropped_as_a_whole_unless_part_of_it_is_allowed() {
    in_own_network(|| {
        for address in ["fd00:1::1", "fd00:1::2", "fd00:2::1", "fd00:2::2"] {
            run("ip", &format!("address add {address}/64 dev lo nodad"));
        }
        let origin = Origin::ok();
        let node = start_dropping(&origin, "listeners: ['[::1]:0']\naccess: {allow: ['fd00:2::2']}");
        ban(&node, "fd00:1::/64");
        ban(&node, "fd00:2::/64");

        knock_until_dropped("fd00:1::1", node.listeners[0]);
        knock_until_dropped("fd00:2::1", node.listeners[0]);

        assert_eq!(["fd00:1::2", "fd00:2::2"].map(|peer| connects(peer, node.listeners[0])), [false, true]);
    });
}

#[test]
fn the_table_returns_after_a_flush_and_is_gone_after_a_stop() {
    in_own_network(|| {
        let origin = Origin::ok();
        let node = start_dropping(&origin, "");
        ban(&node, "127.0.0.9");
        knock_until_dropped("127.0.0.9", node.listeners[PLAIN]);

        run("nft", "flush ruleset");
        run("nft", "add table inet other");
        eventually("the table is back", || run("nft", "list ruleset").contains("127.0.0.9"));
        assert!(!connects("127.0.0.9", node.listeners[PLAIN]));

        node.process.signal(Signal::TERM);
        node.process.wait();
        assert_eq!(run("nft", "list tables"), "table inet other\n");
    });
}

#[test]
fn a_crash_leaves_nothing_that_outlasts_its_ban() {
    in_own_network(|| {
        let origin = Origin::ok();
        let node = start_dropping(&origin, "");
        assert!(node.command(&["bans", "add", "127.0.0.9", "--for", "10s"]).status.success());
        knock_until_dropped("127.0.0.9", node.listeners[PLAIN]);

        node.process.signal(Signal::KILL);

        let rules = run("nft", "list ruleset");
        let timeout = rules.split_once("127.0.0.9 timeout ").unwrap().1.split_once("s ").unwrap().0;
        assert!(timeout.parse::<u32>().unwrap() < 10, "{rules}");
    });
}

#[test]
fn without_the_privilege_it_says_so_and_bans_in_user_space() {
    in_own_network(|| {
        let (origin, mut unprivileged) = (Origin::ok(), Command::new("unshare"));
        unprivileged.args(["--map-root-user", env!("CARGO_BIN_EXE_tanggul")]);
        let node = start_with(unprivileged, &origin, KERNEL);
        node.await_log("CAP_NET_ADMIN");

        ban(&node, "127.0.0.9");

        assert_eq!(node.get("/").from("127.0.0.9").statuses(30), [429; 30]);
        assert_eq!((node.get("/").status(), node.metric(DROPPED)), (200, 0.0));
    });
}
