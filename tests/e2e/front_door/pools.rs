//! Choosing among origin servers, checking them, and trying again.

use std::io::{ErrorKind, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};

use super::setup::{Holding, TLS, config, pattern, start};
use crate::support::{Node, Origin, Received, Reply, eventually};

fn named(name: &'static str) -> Origin {
    Origin::new(move |_| Reply::new(200, name))
}

/// Reads each request and closes without answering.
fn crashing() -> Origin {
    Origin::raw(|mut request, stream| request.read_body(stream).and(Err(ErrorKind::Other.into())))
}

/// The first request goes to the first of `origins`.
fn pool(origins: &[&Origin], settings: &str) -> Node {
    let servers: Vec<String> = origins.iter().map(|origin| origin.url()).collect();
    start(origins[0], &format!("upstreams: {{site: {{servers: [{}], {settings}}}}}", servers.join(", ")))
}

fn answers(node: &Node, count: usize) -> Vec<String> {
    (0..count).map(|n| node.get(&format!("/{n}")).send().text()).collect()
}

#[test]
fn round_robin_follows_the_weights() {
    let (a, b) = (Origin::ok(), Origin::ok());
    let node = start(&a, &format!("upstreams: {{site: {{servers: [{{url: {}, weight: 3}}, {}]}}}}", a.url(), b.url()));

    node.get("/").statuses(40);

    assert_eq!((a.count(), b.count()), (30, 10));
}

#[test]
fn consistent_hashing_moves_only_the_paths_of_a_server_that_is_gone() {
    let (a, b, c) = (named("a"), named("b"), named("c"));
    let node = pool(&[&a, &b, &c], "balance: consistent_hash");
    let before = answers(&node, 60);
    assert_eq!(answers(&node, 60), before);
    assert!([&a, &b, &c].iter().all(|origin| origin.count() > 0));

    c.stop();

    for (before, after) in before.iter().zip(answers(&node, 60)) {
        assert!(if before == "c" { after == "a" || after == "b" } else { after == *before }, "{before} to {after}");
    }
}

#[test]
fn a_hash_key_keeps_a_client_on_one_server() {
    let (a, b) = (Origin::ok(), Origin::ok());
    let node = pool(&[&a, &b], "balance: consistent_hash, hash_key: ip");

    answers(&node, 20);

    assert_eq!(a.count().max(b.count()), 20);
}

#[test]
fn an_https_origin_is_verified_unless_the_file_says_otherwise() {
    let origin = Origin::ok();
    let secure = start(&origin, "");
    let (address, ca) = (secure.listeners[TLS], secure.path("ca.crt").display().to_string());
    let node = start(&origin, "");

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

#[test]
fn a_server_may_be_given_by_name() {
    let origin = Origin::ok();
    let node =
        start(&origin, &format!("upstreams: {{site: {{servers: [http://localhost:{}]}}}}", origin.address.port()));

    assert_eq!(node.get("/").statuses(4), [200; 4]);
}

#[test]
fn health_checks_take_a_server_out_and_bring_it_back() {
    let health = Arc::new(AtomicU16::new(200));
    let reported = health.clone();
    let (a, b) = (Origin::new(move |_| Reply::new(reported.load(SeqCst), "a")), named("b"));
    let node = pool(&[&a, &b], "health_check: {path: /health, host: inner.test, interval: 50ms, timeout: 10s}");
    let a_is_healthy = format!(r#"tanggul_upstream_healthy{{server="{}"}}"#, a.url());

    health.store(500, SeqCst);
    node.await_metric(&a_is_healthy, 0.0);
    assert_eq!(answers(&node, 4), ["b"; 4]);
    assert_eq!((a.last().target.as_str(), a.last().header("host")), ("/health", Some("inner.test")));

    health.store(200, SeqCst);
    node.await_metric(&a_is_healthy, 1.0);
    assert_eq!(answers(&node, 4), ["a", "b", "a", "b"]);
}

#[test]
fn when_every_check_fails_the_servers_are_still_tried() {
    let origin = Origin::new(|request| Reply::new(if request.target == "/health" { 404 } else { 200 }, ""));
    let node = pool(&[&origin], "health_check: {path: /health, interval: 50ms}");

    node.await_metric("tanggul_upstream_healthy", 0.0);

    assert_eq!(node.get("/").status(), 200);
}

#[test]
fn any_request_goes_to_another_server_when_the_first_refuses_the_connection() {
    let (gone, well) = (Origin::ok(), Origin::ok());
    let node = pool(&[&gone, &well], "");
    gone.stop();

    assert_eq!(node.request("POST", "/").body(pattern(200_000)).status(), 200);
    assert!(well.last().body == pattern(200_000));
    assert_eq!(node.metric("tanggul_upstream_retries_total"), 1.0);
}

#[test]
fn a_request_that_an_origin_has_seen_is_repeated_only_if_idempotent_and_still_whole() {
    for (method, len, status) in [("GET", 0, 200), ("PUT", 100, 200), ("PUT", 200_000, 502), ("POST", 100, 502)] {
        let (crashing, well) = (crashing(), Origin::ok());
        let node = pool(&[&crashing, &well], "");

        assert_eq!(node.request(method, "/").body(pattern(len)).status(), status, "{method} of {len}");

        let repeated: Vec<_> = well.received().into_iter().map(|seen| seen.body).collect();
        assert_eq!(repeated, Vec::from_iter((status == 200).then(|| pattern(len))));
        assert_eq!(crashing.count(), 1);
    }
}

#[test]
fn an_origins_error_or_slowness_is_not_retried() {
    let (failing, slow, well) = (Origin::new(|_| Reply::new(503, "")), Holding::start(), Origin::ok());

    assert_eq!(pool(&[&failing, &well], "").get("/").status(), 503);
    assert_eq!(pool(&[&slow.origin, &well], "read_timeout: 300ms").get("/held").status(), 504);
    assert_eq!(well.count(), 0);
}

#[test]
fn a_get_survives_the_origin_closing_a_kept_connection() {
    let origin = Origin::raw(|_, stream| {
        stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")?;
        Received::read_head(stream).and(Err(ErrorKind::Other.into()))
    });
    let node = start(&origin, "threads: 1");

    assert_eq!(node.get("/").statuses(5), [200; 5]);
}

#[test]
fn a_dead_origin_gives_502_and_cannot_flood_the_log() {
    let origin = Origin::ok();
    let node = start(&origin, "");
    origin.stop();

    assert_eq!(node.get("/").statuses(200), [502; 200]);

    eventually("the failure is logged", || node.process.output().contains("the origin failed"));
    assert!(node.process.output().matches("the origin failed").count() < 100);
    assert_eq!(node.metric("tanggul_upstream_errors_total"), 200.0);
}
