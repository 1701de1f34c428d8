//! Bounds on headers, bodies and HTTP/2 streams, and how a refusal reaches an uploader.

use super::setup::*;
use crate::support::http2::{self, END_STREAM_AND_HEADERS, GET_ROOT, HEADERS, Http2, RST_STREAM, frame};
use crate::support::tls::TlsClient;
use crate::support::{Origin, eventually};

#[test]
fn headers_over_the_size_get_431() {
    let origin = Origin::ok();
    let node = start(&origin, "connections: {max_header_size: 2KiB}");

    assert_eq!(node.get("/").header("Cookie", &"a".repeat(1500)).status(), 200);
    assert_eq!(node.get("/").header("Cookie", &"a".repeat(2500)).status(), 431);
    assert_eq!(node.metric(&defence("header_size")), 1.0);
}

#[test]
fn an_overlong_target_gets_414_on_both_protocols() {
    let origin = Origin::ok();
    let node = start(&origin, "connections: {max_header_size: 2KiB}");
    let target = format!("/{}", "a".repeat(2500));

    assert_eq!(node.get(&target).status(), 414);
    assert_eq!(send_raw(&node, format!("GET /{}", "a".repeat(9000))).response().unwrap().status, 414);
    assert_eq!(Http2::open(node.listeners[TLS]).get(&target).status, 414);
    assert_eq!((node.metric(&defence("header_size")), origin.count()), (3.0, 0));
}

#[test]
fn http2_headers_over_the_size_get_431() {
    let origin = Origin::ok();
    let node = start(&origin, "connections: {max_header_size: 2KiB}");
    let client = Http2::open(node.listeners[TLS]);

    let statuses =
        [1500, 2500].map(|len| client.send(http2::request("GET", "/").header("a", "a".repeat(len)), b"").status);

    assert_eq!(statuses, [200, 431]);
    node.await_metric(&defence("header_size"), 1.0);
}

#[test]
fn a_body_over_the_size_gets_413_unless_its_route_allows_more() {
    let origin = Origin::ok();
    let node = start(
        &origin,
        "
        connections: {max_body_size: 1000}
        routes: [{match: {paths: [/media]}, upstream: site, max_body_size: 2000}, {upstream: site}]
        ",
    );
    let client = Http2::open(node.listeners[TLS]);

    for (target, len, status) in [("/", 1000, 200), ("/", 1001, 413), ("/media", 2000, 200), ("/media", 2001, 413)] {
        let head = format!("POST {target} HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n");
        let chunked = format!("{head}{len:x}\r\n{}\r\n0\r\n\r\n", "x".repeat(len));

        assert_eq!(node.request("POST", target).body(pattern(len)).status(), status);
        assert_eq!(send_raw(&node, chunked).response().unwrap().status, status);
        assert_eq!(client.send(http2::request("POST", target), &pattern(len)).status, status);
    }
    assert_eq!(node.metric(&defence("body_size")), 6.0);
    assert_eq!(origin.count(), 6);
}

#[test]
fn a_413_or_429_reaches_a_client_that_sends_its_whole_upload_first() {
    let origin = Origin::ok();
    let node = start(
        &origin,
        "
        limits: {once: {rate: 1/h, ban: false}}
        routes:
          - {match: {paths: [/limited]}, upstream: site, limits: [once]}
          - {upstream: site, max_body_size: 1KiB}
        ",
    );
    let body = pattern(8 << 20);
    node.get("/limited").send();

    for (target, status) in [("/", 413), ("/limited", 429)] {
        let upload = node.request("POST", target).body(body.clone());
        let mut secure = TlsClient::offering(&[]).connect(node.listeners[TLS], "localhost");

        assert_eq!(upload.status(), status);
        assert_eq!(secure.ask(&upload).unwrap().status, status);
        assert_eq!(Http2::open(node.listeners[TLS]).send(http2::request("POST", target), &body).status, status);
    }
}

#[test]
fn http2_streams_beyond_the_cap_do_not_reach_the_origin() {
    let holding = Holding::start();
    let node = start(&holding.origin, "connections: {h2_max_streams: 3}");
    let get_held = b"\x82\x87\x04\x05/held\x01\x01a";
    let streams = (0..10).flat_map(|n| frame(HEADERS, END_STREAM_AND_HEADERS, 2 * n + 1, get_held));

    let mut connection = http2::raw(node.listeners[TLS]);
    connection.write(streams.collect::<Vec<u8>>()).unwrap();

    node.await_metric(&defence("h2_streams"), 1.0);
    eventually("three arrive", || holding.origin.count() >= 3);
    pause(300);
    assert_eq!(holding.origin.count(), 3);
}

#[test]
fn a_client_that_cancels_too_many_http2_streams_is_closed() {
    let origin = Origin::ok();
    let node = start(&origin, "connections: {h2_max_resets: 10}");
    let cancelled =
        |id| [frame(HEADERS, END_STREAM_AND_HEADERS, id, GET_ROOT), frame(RST_STREAM, 0, id, &[0, 0, 0, 8])];
    let mut connection = http2::raw(node.listeners[TLS]);

    connection.write((0..10).flat_map(|n| cancelled(2 * n + 1).concat()).collect::<Vec<u8>>()).unwrap();
    pause(200);
    assert_eq!(node.metric(&defence("h2_resets")), 0.0);
    connection.write(cancelled(21).concat()).unwrap();

    until_closed(&mut connection.0);
    assert_eq!(node.metric(&defence("h2_resets")), 1.0);
}
