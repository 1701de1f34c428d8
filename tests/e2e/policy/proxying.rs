//! What reaches the origin, and what comes back.

use std::io::{BufRead, Read, Write};
use std::time::Duration;

use super::BEHIND_PROXY;
use crate::support::{Node, Origin, Reply, Request, Response, free_port};

const OPEN: &str = "routes: [{name: site, upstream: site}]";

fn with_claims(request: Request) -> Request {
    request
        .header("Host", "news.example")
        .for_client("198.51.100.9, 203.0.113.7")
        .header("X-Forwarded-Proto", "https")
        .header("X-Forwarded-Host", "www.example")
        .header("X-Request-Id", "given-id")
}

#[test]
fn a_request_reaches_the_origin_and_is_counted() {
    let origin = Origin::ok();
    let node = Node::start(&origin, OPEN);

    let response = node.get("/page?a=1").send();

    assert_eq!((response.status, response.text().as_str()), (200, "ok"));
    assert_eq!(origin.last().target, "/page?a=1");
    assert_eq!(node.metric(r#"tanggul_requests_total{decision="allowed",route="site"}"#), 1.0);
}

#[test]
fn an_untrusted_peers_forwarding_headers_are_replaced() {
    let origin = Origin::ok();
    let node = Node::start(&origin, &format!("{OPEN}\n{BEHIND_PROXY}"));

    let request = with_claims(node.get("/")).header("Forwarded", "for=203.0.113.7").header("X_Real_IP", "203.0.113.7");
    let response = request.from("127.0.0.7").send();

    let seen = origin.last();
    assert_eq!(seen.header("x-forwarded-for"), Some("127.0.0.7"));
    assert_eq!(seen.header("x-forwarded-proto"), Some("http"));
    assert_eq!(seen.header("x-forwarded-host"), Some("news.example"));
    assert_eq!(seen.header("x-request-id").unwrap(), response.header("x-request-id").unwrap());
    assert!(!seen.headers.iter().any(|(_, value)| value.contains("203.0.113.7") || value == "given-id"), "{seen:?}");
}

#[test]
fn a_trusted_proxy_is_believed_but_not_what_its_client_added() {
    let origin = Origin::ok();
    let node = Node::start(&origin, &format!("{OPEN}\n{BEHIND_PROXY}"));

    with_claims(node.get("/")).send();

    let seen = origin.last();
    assert_eq!(seen.header("x-forwarded-for"), Some("203.0.113.7, 127.0.0.1"));
    assert_eq!(seen.header("x-forwarded-proto"), Some("https"));
    assert_eq!(seen.header("x-forwarded-host"), Some("www.example"));
    assert_eq!(seen.header("x-request-id"), Some("given-id"));
}

#[test]
fn a_client_cannot_have_its_address_stripped_as_a_hop_by_hop_header() {
    let origin = Origin::ok();
    let node = Node::start(&origin, OPEN);

    let status = node.get("/").header("Connection", "X-Forwarded-For, X-Real-IP").from("127.0.0.7").status();

    let named = origin.received().iter().all(|seen| seen.header("x-forwarded-for") == Some("127.0.0.7"));
    assert!(named && matches!(status, 200 | 400), "{status}");
}

#[test]
fn the_origin_gets_the_clients_own_bytes_with_dot_segments_resolved() {
    let origin = Origin::ok();
    let node = Node::start(&origin, OPEN);

    for (sent, forwarded) in [
        ("//A%2fb;c?x=/../%7E", "//A%2fb;c?x=/../%7E"),
        ("/a/./b/../c?", "/a/c?"),
        ("http://localhost/a/../b?c", "/b?c"),
    ] {
        assert_eq!((node.get(sent).status(), origin.last().target.as_str()), (200, forwarded));
    }
    assert_eq!(node.get("search").status(), 400);
}

#[test]
fn a_request_that_no_route_takes_is_a_404() {
    let origin = Origin::ok();
    let node = Node::start(&origin, "routes: [{upstream: site, match: {paths: [/shop]}}]");

    assert_eq!([node.get("/shop/cart").status(), node.get("/shopping").status()], [200, 404]);
    assert_eq!(origin.count(), 1);
}

#[test]
fn a_large_body_arrives_whole_in_both_directions() {
    let origin = Origin::new(|request| Reply::new(200, request.body.clone()));
    let node = Node::start(&origin, OPEN);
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
    let node = Node::start(&origin, OPEN);
    let request = node.request("POST", "/").header("Content-Length", &(2 * HALF).to_string());
    let (mut connection, mut answer) = (request.connect().unwrap(), String::new());

    connection.write([request.bytes(), vec![0; HALF]].concat()).unwrap();
    assert_eq!(Response::read_head(&mut connection.0).unwrap().status, 200);
    connection.0.read_line(&mut answer).unwrap();
    connection.write(vec![0; HALF]).unwrap();
    connection.0.read_line(&mut answer).unwrap();

    assert_eq!(answer, "begun\ndone\n");
}

#[test]
fn a_dead_origin_is_a_502() {
    let node = Node::start(&Origin::ok(), &format!("{OPEN}\nupstreams: {{site: 'http://127.0.0.1:{}'}}", free_port()));

    assert_eq!(node.get("/").statuses(2), [502, 502]);
    node.await_log("the origin failed");
}

#[test]
fn a_silent_origin_is_a_504() {
    let origin = Origin::raw(|_, _| {
        std::thread::sleep(Duration::from_secs(20));
        Ok(())
    });
    let upstreams = format!("upstreams: {{site: {{servers: ['{}'], read_timeout: 300ms}}}}", origin.url());
    let node = Node::start(&origin, &format!("{OPEN}\n{upstreams}"));

    assert_eq!(node.get("/").status(), 504);
}
