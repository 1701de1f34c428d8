//! The headers that the origin and the client get.

use test_case::test_matrix;

use super::setup::*;
use crate::support::http2::{self, Http2};
use crate::support::{Origin, Reply, Via};

#[test_matrix([Via::Relay, Via::Pingora])]
fn a_route_sets_and_removes_headers_both_ways_on_both_protocols(via: Via) {
    let origin = Origin::new(|_| Reply::new(200, "ok").header("Server", "old").header("X-Frame-Options", "ALLOWALL"));
    let node = start_via(
        via,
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

#[test_matrix([Via::Relay, Via::Pingora])]
fn http2_cookie_fields_reach_the_origin_as_one_line(via: Via) {
    let origin = Origin::ok();
    let node = start_via(via, &origin, "");

    Http2::open(node.listeners[TLS])
        .send(http2::request("GET", "/").header("cookie", "a=1").header("cookie", "b=2"), b"");

    let cookies: Vec<_> = origin.last().headers.into_iter().filter(|(name, _)| name == "cookie").collect();
    assert_eq!(cookies, [("cookie".to_owned(), "a=1; b=2".to_owned())]);
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn an_http2_request_keeps_its_host_when_its_path_is_resolved(via: Via) {
    let origin = Origin::ok();
    let node = start_via(via, &origin, "");

    Http2::open(node.listeners[TLS]).get("/a/../b?c");

    assert_eq!((origin.last().target.as_str(), origin.last().header("host")), ("/b?c", Some("localhost")));
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn hop_by_hop_headers_cross_in_neither_direction(via: Via) {
    let origin = Origin::new(|_| {
        Reply::new(200, "ok").header("Connection", "X-Hop").header("X-Hop", "1").header("Keep-Alive", "timeout=5")
    });
    let node = start_via(via, &origin, "");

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

#[test_matrix([Via::Relay, Via::Pingora])]
fn a_route_adds_headers_beside_those_that_are_there(via: Via) {
    let origin = Origin::new(|_| Reply::new(200, "ok").header("Link", "</a>").header("Cache-Control", "max-age=600"));
    let edits = "request_headers: {add: {X-Tag: edge}}, response_headers: {add: {Link: ['</b>', '</c>']}}";
    let routes =
        format!("[{{match: {{paths: [/cached]}}, upstream: site, cache: true, {edits}}}, {{upstream: site, {edits}}}]");
    let node = start_via(via, &origin, &format!("routes: {routes}"));
    let client = Http2::open(node.listeners[TLS]);

    for path in ["/cached", "/cached", "/"] {
        for response in [client.get(path), node.get(path).header("X-Tag", "client").send()] {
            assert_eq!(response.all("link"), ["</a>", "</b>", "</c>"], "{path}");
        }
    }

    let tags: Vec<_> =
        origin.last().headers.into_iter().filter(|(name, _)| name == "x-tag").map(|(_, value)| value).collect();
    assert_eq!(tags, ["client", "edge"]);
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn a_redirect_to_the_host_that_a_route_sets_names_the_public_one(via: Via) {
    let origin = Origin::new(|request| {
        let (_, to) = request.target.split_once('?').unwrap();
        let reply = Reply::new(301, "").header("Cache-Control", "max-age=600");
        reply.header("Location", to).header("Content-Location", to).header("Refresh", &format!("0; url={to}"))
    });
    let inner = "upstream: site, request_headers: {set: {Host: inner.test}}";
    let node = start_via(
        via,
        &origin,
        &format!("routes: [{{match: {{paths: [/cached]}}, cache: true, {inner}}}, {{{inner}}}]"),
    );
    let with_port = format!("http://inner.test:{}/a", origin.address.port());

    for (written, meant) in [
        ("http://inner.test/a?b", "http://www.test:8080/a?b"),
        ("HTTP://Inner.Test", "http://www.test:8080"),
        ("//inner.test/a", "http://www.test:8080/a"),
        (&with_port, "http://www.test:8080/a"),
        ("https://inner.test/a", "https://www.test/a"),
        ("/a", "/a"),
        ("http://inner.test.example/a", "http://inner.test.example/a"),
        ("http://inner.test@other.test/", "http://inner.test@other.test/"),
        ("http://inner.test:9/a", "http://inner.test:9/a"),
    ] {
        for path in ["/", "/cached", "/cached"] {
            let response = node.get(&format!("{path}?{written}")).header("Host", "www.test:8080").send();

            let told = ["location", "content-location", "refresh"].map(|name| response.header(name).unwrap());
            assert_eq!(told, [meant, meant, &format!("0; url={meant}")], "{path}");
        }
    }
    let secure = Http2::open(node.listeners[TLS]).get("/?http://inner.test/a");
    assert_eq!(secure.header("location"), Some("https://localhost/a"));
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn of_the_origins_quota_and_ours_the_stricter_stands(via: Via) {
    let origin = Origin::new(|request| match request.target.as_str() {
        "/ietf" => Reply::new(429, "").header("RateLimit", r#""day";r=0;t=3600"#),
        left => Reply::new(429, "").header("X-RateLimit-Remaining", &left[1..]).header("X-RateLimit-Reset", "3600"),
    });
    let yaml = "headers: {style: both}\nlimits: {a: 30/d}\nroutes: [{upstream: site, limits: a}]";
    let node = start_via(via, &origin, yaml);

    let (stricter, laxer, ietf) = (node.get("/0").send(), node.get("/999").send(), node.get("/ietf").send());

    assert_eq!([stricter.all("x-ratelimit-remaining"), stricter.all("x-ratelimit-reset")], [["0"], ["3600"]]);
    assert_eq!([laxer.all("x-ratelimit-remaining"), laxer.all("x-ratelimit-limit")], [["28"], ["30"]]);
    assert_eq!((ietf.all("ratelimit"), ietf.header("x-ratelimit-remaining")), (vec![r#""day";r=0;t=3600"#], None));
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn an_added_cookie_joins_the_clients_line_and_a_quoted_refresh_is_made_public(via: Via) {
    let origin = Origin::new(|_| Reply::new(200, "ok").header("Refresh", "0; URL='http://inner.test/a'"));
    let edits = "{set: {Host: inner.test}, add: {Cookie: z=1}}";
    let node = start_via(via, &origin, &format!("routes: [{{upstream: site, request_headers: {edits}}}]"));

    let response = node.get("/").header("Cookie", "a=1").send();

    let cookies: Vec<_> = origin.last().headers.into_iter().filter(|(name, _)| name == "cookie").collect();
    assert_eq!(cookies, [("cookie".to_owned(), "a=1; z=1".to_owned())]);
    assert_eq!(response.header("refresh"), Some("0; URL='http://localhost/a'"));
}
