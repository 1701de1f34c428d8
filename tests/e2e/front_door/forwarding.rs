//! What reaches the origin, and what comes back.

use std::io::{BufRead, Read, Write};
use std::time::Duration;

use test_case::test_matrix;

use super::setup::*;
use crate::support::{Origin, Reply, Request, Response, Via, free_port, tanggul};

const BEHIND_PROXY: &str = "client_ip: {trusted_proxies: [127.0.0.1]}";
const OPEN: &str = "routes: [{name: site, upstream: site}]";

fn with_claims(request: Request) -> Request {
    request
        .header("Host", "news.example")
        .for_client("198.51.100.9, 203.0.113.7")
        .header("X-Forwarded-Proto", "https")
        .header("X-Forwarded-Host", "www.example")
        .header("X-Request-Id", "given-id")
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn a_request_reaches_the_origin_and_is_counted(via: Via) {
    let origin = Origin::ok();
    let node = start_via(via, &origin, OPEN);

    let response = node.get("/page?a=1").send();

    assert_eq!((response.status, response.text().as_str()), (200, "ok"));
    assert_eq!(origin.last().target, "/page?a=1");
    assert_eq!(node.metric(r#"tanggul_requests_total{decision="allowed",route="site"}"#), 1.0);
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn an_untrusted_peers_forwarding_headers_are_replaced(via: Via) {
    let origin = Origin::ok();
    let node = start_via(via, &origin, &format!("{OPEN}\n{BEHIND_PROXY}"));

    let request = with_claims(node.get("/")).header("Forwarded", "for=203.0.113.7").header("X_Real_IP", "203.0.113.7");
    let response = request.from("127.0.0.7").send();

    let seen = origin.last();
    assert_eq!(seen.header("x-forwarded-for"), Some("127.0.0.7"));
    assert_eq!(seen.header("x-forwarded-proto"), Some("http"));
    assert_eq!(seen.header("x-forwarded-host"), Some("news.example"));
    assert_eq!(seen.header("x-request-id").unwrap(), response.header("x-request-id").unwrap());
    assert!(!seen.headers.iter().any(|(_, value)| value.contains("203.0.113.7") || value == "given-id"), "{seen:?}");
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn a_trusted_proxy_is_believed_but_not_what_its_client_added(via: Via) {
    let origin = Origin::ok();
    let node = start_via(via, &origin, &format!("{OPEN}\n{BEHIND_PROXY}"));

    with_claims(node.get("/")).send();

    let seen = origin.last();
    assert_eq!(seen.header("x-forwarded-for"), Some("203.0.113.7, 127.0.0.1"));
    assert_eq!(seen.header("x-forwarded-proto"), Some("https"));
    assert_eq!(seen.header("x-forwarded-host"), Some("www.example"));
    assert_eq!(seen.header("x-request-id"), Some("given-id"));
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn a_client_cannot_have_its_address_stripped_as_a_hop_by_hop_header(via: Via) {
    let origin = Origin::ok();
    let node = start_via(via, &origin, OPEN);

    let status = node.get("/").header("Connection", "X-Forwarded-For, X-Real-IP").from("127.0.0.7").status();

    let named = origin.received().iter().all(|seen| seen.header("x-forwarded-for") == Some("127.0.0.7"));
    assert!(named && matches!(status, 200 | 400), "{status}");
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn the_origin_gets_the_clients_own_bytes_with_dot_segments_resolved(via: Via) {
    let origin = Origin::ok();
    let node = start_via(via, &origin, OPEN);

    for (sent, forwarded) in [
        ("//A%2fb;c?x=/../%7E", "//A%2fb;c?x=/../%7E"),
        ("/a/./b/../c?", "/a/c?"),
        ("http://localhost/a/../b?c", "/b?c"),
    ] {
        assert_eq!((node.get(sent).status(), origin.last().target.as_str()), (200, forwarded));
    }
    assert_eq!(node.get("search").status(), 400);
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn a_request_that_no_route_takes_is_a_404(via: Via) {
    let origin = Origin::ok();
    let node = start_via(via, &origin, "routes: [{upstream: site, match: {paths: [/shop]}}]");

    assert_eq!([node.get("/shop/cart").status(), node.get("/shopping").status()], [200, 404]);
    assert_eq!(origin.count(), 1);
}

#[test]
fn a_large_body_arrives_whole_in_both_directions() {
    let origin = Origin::new(|request| Reply::new(200, request.body.clone()));
    let node = start(&origin, OPEN);
    let body: Vec<u8> = (0..3_000_000u32).map(|n| (n % 251) as u8).collect();

    assert!(node.request("POST", "/").body(body.clone()).send().body == body);
}

#[test]
fn both_bodies_flow_before_either_has_ended() {
    const HALF: usize = 256 << 10;
    let origin = Origin::raw(|_, stream| {
        stream.read_exact(&mut vec![0; HALF / 2])?;
        stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 11\r\n\r\nbegun\n")?;
        stream.read_exact(&mut vec![0; HALF / 2 + HALF])?;
        stream.get_mut().write_all(b"done\n")
    });
    let node = start(&origin, OPEN);
    let request = node.request("POST", "/").header("Content-Length", &(2 * HALF).to_string());
    let (mut connection, mut answer) = (request.connect().unwrap(), String::new());

    connection.write([request.bytes(), vec![0; HALF]].concat()).unwrap();
    assert_eq!(Response::read_head(&mut connection.0).unwrap().status, 200);
    connection.0.read_line(&mut answer).unwrap();
    connection.write(vec![0; HALF]).unwrap();
    connection.0.read_line(&mut answer).unwrap();

    assert_eq!(answer, "begun\ndone\n");
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn a_dead_origin_is_a_502(via: Via) {
    let node = start_via(
        via,
        &Origin::ok(),
        &format!("{OPEN}\nupstreams: {{site: {{servers: ['http://127.0.0.1:{}']}}}}", free_port()),
    );

    assert_eq!(node.get("/").statuses(2), [502, 502]);
    node.await_log("the origin failed");
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn a_silent_origin_is_a_504(via: Via) {
    let origin = Origin::raw(|_, _| {
        std::thread::sleep(Duration::from_secs(20));
        Ok(())
    });
    let upstreams = format!("upstreams: {{site: {{servers: ['{}'], read_timeout: 300ms}}}}", origin.url());
    let node = start_via(via, &origin, &format!("{OPEN}\n{upstreams}"));

    assert_eq!(node.get("/").status(), 504);
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn a_trusted_proxys_forwarded_field_says_whether_the_client_used_https(via: Via) {
    let origin = Origin::ok();
    let yaml = "
        listeners: [{address: 127.0.0.1:0, redirect_to_https: true}]
        client_ip: {trusted_proxies: [127.0.0.1], header: forwarded}";
    let node = start_via(via, &origin, yaml);
    let ask = |value| node.get("/").header("Forwarded", value).header("X-Forwarded-Proto", "http");

    for value in
        ["for=192.0.2.1;proto=https", r#"Proto="HTTPS";For=192.0.2.1"#, "for=a;proto=http, for=192.0.2.1;proto=https"]
    {
        assert_eq!((ask(value).status(), origin.last().header("x-forwarded-proto")), (200, Some("https")), "{value}");
    }
    assert_eq!(ask("for=192.0.2.1;proto=https;host=www.test").status(), 200);
    assert_eq!(origin.last().header("x-forwarded-host"), Some("www.test"));
    assert_eq!(ask("for=192.0.2.9;proto=https, for=192.0.2.1;proto=http").status(), 301);
    assert_eq!(ask("for=192.0.2.1;proto=https").from("127.0.0.7").status(), 301);
}

#[test]
fn each_kind_of_traffic_takes_the_way_that_the_docs_name() {
    let origin = Origin::new(|_| Reply::new(200, "ok").header("Cache-Control", "max-age=600"));
    let yaml = "
        limits: {once: 1/d}
        routes: [{match: {paths: [/cached]}, upstream: site, cache: true}, {match: {paths: [/once]}, upstream: site, limits: once}, {upstream: site}]";
    let node = start(&origin, yaml);
    let (none, relay, pingora) = ((0, 0), (1, 0), (0, 1));

    for (index, (request, way)) in [
        (node.get("/once"), relay),
        (node.get("/once"), none),
        (node.request("POST", "/").body("small"), relay),
        (node.request("POST", "/").body(pattern(200_000)), pingora),
        (node.get("/").header("Connection", "Upgrade").header("Upgrade", "websocket"), pingora),
        (node.get("/cached"), pingora),
        (node.get("/cached"), none),
        (node.request("POST", "/cached").body("small"), pingora),
    ]
    .into_iter()
    .enumerate()
    {
        let before = node.ways();
        request.send();

        assert_eq!(node.ways(), (before.0 + way.0, before.1 + way.1), "request {index}");
    }
}

#[test]
fn the_debug_log_follows_one_request_by_its_id() {
    let (origin, mut command) = (Origin::ok(), tanggul());
    command.env("TANGGUL_LOG", "debug");
    let node = start_with(command, &origin, "routes: [{upstream: site, cache: true}]");

    let id = node.get("/page").send().header("x-request-id").unwrap().to_owned();

    node.await_log("done");
    let output = node.process.output();
    let mut lines = output.lines().filter(|line| line.contains(&id));
    for step in ["routed", "not in the cache", "asking the origin", "the origin answered", "done"] {
        assert!(lines.any(|line| line.contains(step)), "{step} is missing or out of order:\n{output}");
    }
}
