//! Choosing among origin servers, checking them, and trying again.

use std::io::{ErrorKind, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};
use std::time::{Duration, Instant};

use test_case::test_matrix;

use super::setup::*;
use crate::support::{Node, Origin, Received, Reply, Via, eventually};

fn named(name: &'static str) -> Origin {
    Origin::new(move |_| Reply::new(200, name))
}

/// Reads each request and closes without answering.
fn crashing() -> Origin {
    Origin::raw(|mut request, stream| request.read_body(stream).and(Err(ErrorKind::Other.into())))
}

/// The first request goes to the first of `origins`.
fn pool(via: Via, origins: &[&Origin], settings: &str) -> Node {
    let servers: Vec<String> = origins.iter().map(|origin| origin.url()).collect();
    start_via(via, origins[0], &format!("upstreams: {{site: {{servers: [{}], {settings}}}}}", servers.join(", ")))
}

fn answers(node: &Node, count: usize) -> Vec<String> {
    (0..count).map(|n| node.get(&format!("/{n}")).send().text()).collect()
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn round_robin_follows_the_weights(via: Via) {
    let (a, b) = (Origin::ok(), Origin::ok());
    let node = start_via(
        via,
        &a,
        &format!("upstreams: {{site: {{servers: [{{url: {}, weight: 3}}, {}]}}}}", a.url(), b.url()),
    );

    node.get("/").statuses(40);

    assert_eq!((a.count(), b.count()), (30, 10));
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn consistent_hashing_moves_only_the_paths_of_a_server_that_is_gone(via: Via) {
    let (a, b, c) = (named("a"), named("b"), named("c"));
    let node = pool(via, &[&a, &b, &c], "balance: consistent_hash");
    let before = answers(&node, 60);
    assert_eq!(answers(&node, 60), before);
    assert!([&a, &b, &c].iter().all(|origin| origin.count() > 0));

    c.stop();

    for (before, after) in before.iter().zip(answers(&node, 60)) {
        assert!(if before == "c" { after == "a" || after == "b" } else { after == *before }, "{before} to {after}");
    }
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn a_hash_key_keeps_a_client_on_one_server(via: Via) {
    let (a, b) = (Origin::ok(), Origin::ok());
    let node = pool(via, &[&a, &b], "balance: consistent_hash, hash_key: ip");

    answers(&node, 20);

    assert_eq!(a.count().max(b.count()), 20);
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn an_https_origin_is_verified_unless_the_file_says_otherwise(via: Via) {
    let origin = Origin::ok();
    let secure = start(&origin, "");
    let (address, ca) = (secure.listeners[TLS], secure.path("ca.crt").display().to_string());
    let node = start_via(via, &origin, "");

    for (tls, status) in [
        (format!("ca: {ca}, server_name: localhost"), 200),
        ("verify: false".to_owned(), 200),
        ("server_name: localhost".to_owned(), 502),
        (format!("ca: {ca}, server_name: other.test"), 502),
        (format!("ca: {ca}"), 502),
    ] {
        node.reload(&config(&format!("upstreams: {{site: {{servers: [https://{address}], tls: {{{tls}}}}}}}")));

        assert_eq!(node.get("/").statuses(2), [status; 2], "{tls}");
    }
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn a_server_may_be_given_by_name(via: Via) {
    let origin = Origin::ok();
    let node = start_via(
        via,
        &origin,
        &format!("upstreams: {{site: {{servers: [http://localhost:{}]}}}}", origin.address.port()),
    );

    assert_eq!(node.get("/").statuses(4), [200; 4]);
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn health_checks_take_a_server_out_and_bring_it_back(via: Via) {
    let health = Arc::new(AtomicU16::new(200));
    let reported = health.clone();
    let (a, b) = (Origin::new(move |_| Reply::new(reported.load(SeqCst), "a")), named("b"));
    let node = pool(via, &[&a, &b], "health_check: {path: /health, host: inner.test, interval: 50ms, timeout: 10s}");
    let a_is_healthy = format!(r#"tanggul_upstream_healthy{{server="{}"}}"#, a.url());

    health.store(500, SeqCst);
    node.await_metric(&a_is_healthy, 0.0);
    assert_eq!(answers(&node, 4), ["b"; 4]);
    assert_eq!((a.last().target.as_str(), a.last().header("host")), ("/health", Some("inner.test")));

    health.store(200, SeqCst);
    node.await_metric(&a_is_healthy, 1.0);
    assert_eq!(answers(&node, 4), ["a", "b", "a", "b"]);
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn when_every_check_fails_the_servers_are_still_tried(via: Via) {
    let origin = Origin::new(|request| Reply::new(if request.target == "/health" { 404 } else { 200 }, ""));
    let node = pool(via, &[&origin], "health_check: {path: /health, interval: 50ms}");

    node.await_metric("tanggul_upstream_healthy", 0.0);

    assert_eq!(node.get("/").status(), 200);
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn any_request_goes_to_another_server_when_the_first_refuses_the_connection(via: Via) {
    let (gone, also_gone, well) = (Origin::ok(), Origin::ok(), Origin::ok());
    let node = pool(via, &[&gone, &well], "");
    gone.stop();
    also_gone.stop();

    assert_eq!(node.request("POST", "/").body(pattern(100)).status(), 200);
    assert_eq!((well.last().body, node.metric("tanggul_upstream_retries_total")), (pattern(100), 1.0));

    node.reload(&config(&format!("upstreams: {{site: {{servers: [{}, {}]}}}}", also_gone.url(), well.url())));
    assert_eq!(node.request("POST", "/").body(pattern(200_000)).status(), 200);
    assert!(well.last().body == pattern(200_000));
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn a_request_that_an_origin_has_seen_is_repeated_only_if_idempotent_and_still_whole(via: Via) {
    for (method, len, status) in [("GET", 0, 200), ("PUT", 100, 200), ("PUT", 200_000, 502), ("POST", 100, 502)] {
        let (crashing, well) = (crashing(), Origin::ok());
        // The relay takes no upload.
        let node = pool(if len > 100 { Via::Pingora } else { via }, &[&crashing, &well], "");

        assert_eq!(node.request(method, "/").body(pattern(len)).status(), status, "{method} of {len}");

        let repeated: Vec<_> = well.received().into_iter().map(|seen| seen.body).collect();
        assert_eq!(repeated, Vec::from_iter((status == 200).then(|| pattern(len))));
        assert_eq!(crashing.count(), 1);
    }
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn an_origins_error_or_slowness_is_not_retried(via: Via) {
    let (failing, slow, well) = (Origin::new(|_| Reply::new(503, "")), Holding::start(), Origin::ok());

    assert_eq!(pool(via, &[&failing, &well], "").get("/").status(), 503);
    assert_eq!(pool(via, &[&slow.origin, &well], "read_timeout: 300ms").get("/held").status(), 504);
    assert_eq!(well.count(), 0);
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn a_get_survives_the_origin_closing_a_kept_connection(via: Via) {
    let origin = Origin::raw(|_, stream| {
        stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")?;
        Received::read_head(stream).and(Err(ErrorKind::Other.into()))
    });
    let node = start_via(via, &origin, "threads: 1");

    assert_eq!(node.get("/").statuses(5), [200; 5]);
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn a_dead_origin_gives_502_and_cannot_flood_the_log(via: Via) {
    let origin = Origin::ok();
    let node = start_via(via, &origin, "");
    origin.stop();

    assert_eq!(node.get("/").statuses(200), [502; 200]);

    eventually("the failure is logged", || node.process.output().contains("the origin failed"));
    assert!(node.process.output().matches("the origin failed").count() < 100);
    assert_eq!(node.metric("tanggul_upstream_errors_total"), 200.0);
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn a_connection_is_not_used_after_the_time_that_the_origin_said_it_would_keep_it(via: Via) {
    // As Node.js does, it answers nothing that comes too late.
    let origin = Origin::raw(|mut request, stream| {
        loop {
            request.read_body(stream)?;
            let answered = Instant::now();
            let port = stream.get_ref().peer_addr()?.port();
            let head = format!("HTTP/1.1 200 OK\r\nKeep-Alive: timeout=2\r\nContent-Length: 5\r\n\r\n{port:05}");
            stream.get_mut().write_all(head.as_bytes())?;
            request = Received::read_head(stream)?;
            if answered.elapsed() > Duration::from_secs(2) {
                return Err(ErrorKind::Other.into());
            }
        }
    });
    let node = start_via(via, &origin, "threads: 1");
    let post = || node.request("POST", "/").body("a").send();

    for _ in 0..2 {
        let mut ports = vec![post().text()];
        pause(2300);
        assert_eq!(post().status, 200);
        eventually("a connection is used twice", || {
            ports.push(post().text());
            ports.iter().rev().skip(1).any(|port| Some(port) == ports.last())
        });
    }
}
