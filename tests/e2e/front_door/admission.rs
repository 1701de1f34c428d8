//! Which connections are let in, and which give way.

use super::setup::*;
use crate::support::http2::{self, Http2};
use crate::support::tls::TlsClient;
use crate::support::{Origin, Reply, Response, eventually};

#[test]
fn a_client_has_only_so_many_open_connections() {
    let origin = Origin::ok();
    let node = start(&origin, "connections: {per_client: 2}");
    let (first, _second) = (idle(&node, "127.0.0.5"), idle(&node, "127.0.0.5"));

    assert!(node.get("/").from("127.0.0.5").try_send().is_err());
    assert_eq!(node.get("/").from("127.0.0.6").status(), 200);
    node.await_metric(&defence("per_client"), 1.0);

    drop(first);
    eventually("its place is free again", || node.get("/").from("127.0.0.5").try_send().is_ok());
}

#[test]
fn a_client_opens_its_burst_of_connections_and_no_more() {
    let origin = Origin::ok();
    let node = start(&origin, "connections: {new_per_client: 1/h, new_per_client_burst: 256}");

    let served = (0..260).filter(|_| node.get("/").from("127.0.0.5").try_send().is_ok()).count();

    assert_eq!(served, 256);
    assert_eq!(node.get("/").from("127.0.0.6").status(), 200);
    node.await_metric(&defence("new_per_client"), 4.0);
}

#[test]
fn trusted_proxies_and_allowed_networks_have_neither_limit() {
    let origin = Origin::ok();
    let node = start(
        &origin,
        "
        connections: {per_client: 1, new_per_client: 1/h, new_per_client_burst: 256}
        client_ip: {trusted_proxies: [127.0.0.5]}
        access: {allow: [127.0.0.6]}
        ",
    );

    for peer in ["127.0.0.5", "127.0.0.6"] {
        let _open = idle(&node, peer);
        assert_eq!(node.get("/").from(peer).statuses(260), [200; 260]);
    }
}

#[test]
fn denied_and_dropped_peers_are_closed_before_tls() {
    let origin = Origin::ok();
    let node = start(&origin, "access: {deny: [127.0.0.5]}\nbans: {action: drop}");
    ban(&node, "127.0.0.6");

    for (peer, reason) in [("127.0.0.5", "denied"), ("127.0.0.6", "banned")] {
        assert!(TlsClient::offering(&[]).over(connect(&node, TLS, peer), "localhost").is_err());
        node.await_metric(&defence(reason), 1.0);
    }
    assert_eq!(node.get("/").from("127.0.0.5").status(), 403);
}

#[test]
fn a_drop_ends_an_http2_connection_that_was_open_before_the_ban() {
    let origin = Origin::ok();
    let node = start(&origin, "bans: {action: drop}");
    let client = Http2::open(node.listeners[TLS]);
    assert_eq!(client.get("/").status, 200);

    ban(&node, "127.0.0.1");

    assert!(client.response(client.begin(http2::request("GET", "/"), true).0).is_err());
    node.await_metric("tanggul_connections_open", 0.0);
}

#[test]
fn on_a_full_node_the_tarpit_gives_way_first_and_then_the_longest_idle() {
    let holding = Holding::start();
    let node = start(&holding.origin, "threads: 1\nconnections: {max: 4}\nbans: {tarpit: {delay: 1m}}");
    ban(&node, "127.0.0.9");
    let mut busy = holding.hold(&node);
    let mut oldest = connect(&node, PLAIN, "127.0.0.2");
    oldest.write("GET / HT").unwrap();
    pause(500);
    let mut younger = idle(&node, "127.0.0.3");
    let mut tarpitted = connect(&node, PLAIN, "127.0.0.9");
    tarpitted.write(node.get("/").bytes()).unwrap();
    node.await_metric("tanggul_tarpit_held", 1.0);

    let _fifth = idle(&node, "127.0.0.4");
    assert_eq!(until_closed(&mut tarpitted.0), "");
    let _sixth = idle(&node, "127.0.0.5");
    assert_eq!(until_closed(&mut oldest.0), "");

    holding.release();
    assert_eq!(busy.response().unwrap().status, 200);
    assert_eq!(younger.ask(&node.get("/")).unwrap().status, 200);
    assert_eq!(node.metric(&defence("gave_way")), 2.0);
}

#[test]
fn a_tarpitted_http2_connection_gives_way_and_frees_its_places() {
    let origin = Origin::ok();
    let node = start(&origin, "connections: {max: 1}\nbans: {tarpit: {delay: 1m}}");
    ban(&node, "127.0.0.1");
    let client = Http2::open(node.listeners[TLS]);
    let _streams = [(); 3].map(|()| client.begin(http2::request("GET", "/"), true));
    node.await_metric("tanggul_tarpit_held", 3.0);

    assert_eq!(node.get("/").from("127.0.0.2").status(), 200);
    node.await_metric("tanggul_tarpit_held", 0.0);
}

#[test]
fn a_stalled_upload_or_download_gives_way() {
    let origin = Origin::new(|request| Reply::new(200, pattern(if request.target == "/big" { 8 << 20 } else { 2 })));

    for stalled in ["POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n", "GET /big HTTP/1.1\r\nHost: a\r\n\r\n"] {
        let node = start(&origin, "connections: {max: 1, rate_window: 5m}");
        let _stalled = send_raw(&node, stalled);
        node.await_metric("tanggul_slow_transfers", 1.0);

        eventually("a reader gets in", || node.get("/").try_send().is_ok());
        node.await_metric(&defence("gave_way"), 1.0);
    }
}

#[test]
fn an_upload_that_is_held_back_gives_way_at_once() {
    let origin = Origin::ok();
    let node = start(&origin, "connections: {max: 1, streamed_uploads: 0}");
    let mut upload = send_raw(&node, "PUT / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 9\r\n\r\n");
    assert_eq!(Response::read_head(&mut upload.0).unwrap().status, 100);

    assert_eq!(node.get("/").status(), 200);
    assert_eq!(until_closed(&mut upload.0), "");
}

#[test]
fn a_node_full_of_requests_at_work_turns_the_newcomer_away() {
    let holding = Holding::start();
    let node = start(&holding.origin, "connections: {max: 2}");
    let busy = [holding.hold(&node), holding.hold(&node)];

    assert!(node.get("/").try_send().is_err());

    node.await_metric(&defence("node_full"), 1.0);
    holding.release();
    assert_eq!(busy.map(|mut connection| connection.response().unwrap().status), [200, 200]);
}

#[test]
fn the_descriptor_limit_is_raised_at_the_start() {
    let origin = Origin::ok();
    let node = start_under("-Sn 64", &origin, "");

    let _open: Vec<_> = (0..100).map(|_| idle(&node, "127.0.0.1")).collect();

    assert_eq!(node.metric("tanggul_connections_open"), 100.0);
}

#[test]
fn by_default_connections_give_way_before_the_descriptors_run_out() {
    let origin = Origin::ok();
    let node = start_under("-n 128", &origin, "");

    let _open: Vec<_> = (0..150).map(|_| idle(&node, "127.0.0.1")).collect();

    assert!(node.metric(&defence("gave_way")) > 0.0);
    assert_eq!(node.metric("tanggul_accept_errors_total"), 0.0);
}

#[test]
fn a_node_that_runs_out_of_descriptors_goes_on_serving() {
    let origin = Origin::ok();
    let node = start_under("-n 96", &origin, "connections: {max: 1000, header_timeout: 5m}");

    let _silent: Vec<_> = (0..150).map(|_| connect(&node, PLAIN, "127.0.0.1")).collect();

    node.await_log("cannot accept a connection");
    eventually("a reader is served", || node.get("/").try_send().is_ok_and(|response| response.status == 200));
    assert!(node.metric("tanggul_accept_errors_total") > 0.0);
}
