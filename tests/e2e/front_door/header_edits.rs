//! The headers that the origin and the client get.

use super::setup::{TLS, start};
use crate::support::http2::{self, Http2};
use crate::support::{Origin, Reply};

#[test]
fn a_route_sets_and_removes_headers_both_ways_on_both_protocols() {
    let origin = Origin::new(|_| Reply::new(200, "ok").header("Server", "old").header("X-Frame-Options", "ALLOWALL"));
    let node = start(
        &origin,
        "
        routes:
          - upstream: site
            request_headers: {set: {Host: inner.test, X-Edge: tanggul}, remove: [X-Debug]}
            response_headers: {set: {X-Frame-Options: DENY}, remove: [Server]}
        ",
    );

    let responses = [
        node.get("/a?b").header("X-Edge", "forged").header("X-Debug", "1").send(),
        node.get("http://localhost/a?b").send(),
        Http2::open(node.listeners[TLS])
            .send(http2::request("GET", "/a?b").header("x-edge", "forged").header("x-debug", "1"), b""),
    ];

    for response in responses {
        assert_eq!([response.header("x-frame-options"), response.header("server")], [Some("DENY"), None]);
    }
    for seen in origin.received() {
        let headers = ["host", "x-forwarded-host", "x-edge", "x-debug"].map(|name| seen.header(name));
        assert_eq!(headers, [Some("inner.test"), Some("localhost"), Some("tanggul"), None]);
        assert_eq!(seen.target, "/a?b");
    }
}

#[test]
fn http2_cookie_fields_reach_the_origin_as_one_line() {
    let origin = Origin::ok();
    let node = start(&origin, "");

    Http2::open(node.listeners[TLS])
        .send(http2::request("GET", "/").header("cookie", "a=1").header("cookie", "b=2"), b"");

    let cookies: Vec<_> = origin.last().headers.into_iter().filter(|(name, _)| name == "cookie").collect();
    assert_eq!(cookies, [("cookie".to_owned(), "a=1; b=2".to_owned())]);
}

#[test]
fn an_http2_request_keeps_its_host_when_its_path_is_resolved() {
    let origin = Origin::ok();
    let node = start(&origin, "");

    Http2::open(node.listeners[TLS]).get("/a/../b?c");

    assert_eq!((origin.last().target.as_str(), origin.last().header("host")), ("/b?c", Some("localhost")));
}

#[test]
fn hop_by_hop_headers_cross_in_neither_direction() {
    let origin = Origin::new(|_| {
        Reply::new(200, "ok").header("Connection", "X-Hop").header("X-Hop", "1").header("Keep-Alive", "timeout=5")
    });
    let node = start(&origin, "");

    let request = node.get("/").header("Connection", "X-Hop, Upgrade").header("X-Hop", "1").header("Upgrade", "h2c");
    let response = request.send();

    assert_eq!((response.status, response.header("x-hop"), response.header("keep-alive")), (200, None, None));
    assert_eq!([origin.last().header("x-hop"), origin.last().header("upgrade")], [None, None]);
}

#[test]
fn only_a_script_from_a_named_origin_may_read_a_429() {
    let origin = Origin::ok();
    let node = start(
        &origin,
        "
        limits: {once: {rate: 1/h}}
        routes: [{upstream: site, limits: [once], cors_origins: [https://app.test]}]
        ",
    );
    let client = Http2::open(node.listeners[TLS]);
    client.get("/");

    let [named, other] = ["https://app.test", "https://other.test"]
        .map(|from| client.send(http2::request("GET", "/").header("origin", from), b""));

    assert_eq!((named.status, named.header("access-control-allow-origin")), (429, Some("https://app.test")));
    assert!(named.header("access-control-expose-headers").unwrap().contains("Retry-After"));
    assert_eq!((other.status, other.header("access-control-allow-origin")), (429, None));
}
