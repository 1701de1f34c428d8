//! The gate and the relay do by themselves what Pingora does for other requests. Nobody can tell which it was.

use std::io::Write;
use std::sync::{Arc, Mutex};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::setup::*;
use crate::support::http2::{self, Http2};
use crate::support::{Node, Origin, Request, Response, eventually};

type Fields = Vec<(&'static str, &'static str)>;

const POLICY: &str = "
    client_ip: {trusted_proxies: [127.0.0.2]}
    headers: {style: both}
    bans: {enabled: false}
    connections: {new_per_client: 10000/s, new_per_client_burst: 10000}
    limits: {open: 100000/s, once: {rate: 1/d, key: all}}
    routes:
      - {match: {paths: [/once]}, upstream: site, limits: [once], cors_origins: ['https://app.example']}
      - {match: {paths: [/cached]}, upstream: site, cache: {drop_query: [ref]}}
      - match: {paths: [/edited]}
        upstream: site
        request_headers: {set: {Host: inner, X-Real-IP: none}, remove: [Accept]}
        response_headers: {set: {Server: edge}, remove: [X-RateLimit-Reset]}
        limits: [open]
      - {upstream: site, limits: [open]}";
const METHODS: &[&str] = &["GET", "GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS"];
const TARGETS: &[&str] = &["/", "/a/../b?q=%20", "/A%2fb;c", "/edited", "/cached?ref=1&a=2", "/cached/./x"];
const ASKED: &[(&str, &str)] = &[
    ("Accept", "text/html"),
    ("Accept-Encoding", "br, gzip;q=0"),
    ("Origin", "https://app.example"),
    ("Access-Control-Request-Method", "PUT"),
    ("Authorization", "Basic YQ=="),
    ("Cookie", "a=1; tanggul_reader=2"),
    ("Cookie", "b=2"),
    ("X-Forwarded-For", "192.0.2.1"),
    ("X_Forwarded_For", "192.0.2.2"),
    ("X-Forwarded-Proto", "https"),
    ("X-Forwarded-Host", "other.example"),
    ("Forwarded", "for=192.0.2.3"),
    ("X-Real-IP", "192.0.2.4"),
    ("X-Original-URL", "/admin"),
    ("Proxy-Authorization", "Basic YQ=="),
    ("TE", "trailers"),
    ("Trailer", "Digest"),
    ("X-Empty", ""),
];
const ANSWERED: &[(&str, &str)] = &[
    ("Server", "origin"),
    ("Set-Cookie", "a=1"),
    ("Set-Cookie", "b=2"),
    ("Connection", "X-Hop"),
    ("X-Hop", "1"),
    ("Keep-Alive", "timeout=5"),
    ("X-Request-Id", "theirs"),
    ("X-RateLimit-Limit", "1"),
    ("RateLimit-Policy", "theirs"),
    ("Cache-Status", "Inner; hit"),
    ("Location", "/cached"),
];
/// These differ from one request to the next.
const CHANGING: [&str; 6] =
    ["date", "x-request-id", "retry-after", "x-ratelimit-reset", "x-ratelimit-remaining", "ratelimit"];

fn check<S: Strategy>(cases: S, test: impl Fn(S::Value) -> Result<(), TestCaseError>) {
    let config = Config { cases: 200, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Config::default() };
    TestRunner::new(config).run(&cases, test).map_err(|failure| failure.to_string()).unwrap();
}

fn with(request: Request, fields: &Fields) -> Request {
    fields.iter().fold(request, |request, (name, value)| request.header(name, value))
}

/// The relay takes no request whose `Connection` names a field.
fn through_pingora(request: &Request) -> Request {
    request.clone().header("Connection", "keep-alive, x-absent")
}

/// In order of their names, which keeps the order of those that share one.
fn comparable(fields: &[(String, String)]) -> Vec<(String, String)> {
    let mut fields: Vec<_> = fields.iter().filter(|(name, _)| name != "connection").cloned().collect();
    fields.iter_mut().filter(|(name, _)| CHANGING.contains(&name.as_str())).for_each(|(_, value)| value.clear());
    fields.sort_by(|a, b| a.0.cmp(&b.0));
    fields
}

fn log_line(node: &Node, response: &Response) -> serde_json::Value {
    let is_own = |line: &serde_json::Value| line["request_id"].as_str() == response.header("x-request-id");
    let read = || std::fs::read_to_string(node.path("access.log")).unwrap();
    let find = || read().lines().rev().take(3).filter_map(|line| serde_json::from_str(line).ok()).find(is_own);
    eventually("the request is logged", || find().is_some());
    let mut line = find().unwrap();
    ["time", "request_id", "duration_ms"].into_iter().for_each(|name| line[name] = ().into());
    line
}

#[test]
fn only_the_relay_keeps_a_connection_after_a_502() {
    let origin = Origin::ok();
    let node = start(&origin, "");
    origin.stop();

    let answers = [node.get("/").send(), through_pingora(&node.get("/")).send()];

    let told = answers.each_ref().map(|answer| (answer.status, answer.header("connection").unwrap()));
    assert_eq!(told, [(502, "keep-alive"), (502, "close")]);
}

#[test]
fn the_origin_the_client_and_the_log_get_the_same_from_the_relay_and_from_pingora() {
    let script = Arc::new(Mutex::new((0, Fields::new(), false, 0)));
    let (told, bodies) = (script.clone(), Arc::new(Mutex::new(Vec::new())));
    let got = bodies.clone();
    let origin = Origin::raw(move |mut request, stream| {
        request.read_body(stream)?;
        *got.lock().unwrap() = request.body;
        let (status, fields, chunked, len) = told.lock().unwrap().clone();
        let mut out = format!("HTTP/1.1 {status} Fine\r\n");
        out.extend(fields.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        let bodiless = request.method == "HEAD" || matches!(status, 204 | 304);
        let body = "b".repeat(len);
        out += &match (bodiless, chunked) {
            (true, _) => "\r\n".to_owned(),
            (_, true) => format!("Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n{len:x}\r\n{body}\r\n0\r\n\r\n"),
            (_, false) => format!("Content-Length: {len}\r\n\r\n{body}"),
        };
        stream.get_mut().write_all(out.as_bytes())
    });
    let node = start(&origin, POLICY);
    let peers = select(&["127.0.0.1", "127.0.0.2"][..]);
    let asked = (select(METHODS), select(TARGETS), vec(select(ASKED), 0..6), peers, 0..3_usize);
    let statuses = select(&[200, 200, 204, 301, 304, 404, 500][..]);
    let answered = (statuses, vec(select(ANSWERED), 0..5), any::<bool>(), select(&[1, 900, 70_000][..]));

    check((asked, answered), |((method, target, fields, peer, len), answer)| {
        *script.lock().unwrap() = answer;
        let request = with(node.request(method, target).from(peer), &fields).body(pattern(len * 100));
        // Once before, so that the cache has made up its mind.
        request.send();
        let [relayed, proxied] = [request.clone(), through_pingora(&request)].map(|request| {
            let (response, seen) = (request.send(), origin.last());
            let at_origin = (seen.method, seen.target, comparable(&seen.headers), bodies.lock().unwrap().clone());
            let mut fields = comparable(&response.headers);
            // Pingora says that the answer to a HEAD has chunks whenever it has no length.
            fields.retain(|(name, _)| method != "HEAD" || name != "transfer-encoding");
            ((at_origin, response.status, fields, log_line(&node, &response)), response.body)
        });
        prop_assert_eq!(relayed.0, proxied.0);
        prop_assert!(relayed.1 == proxied.1);
        Ok(())
    });
}

#[test]
fn a_refusal_is_the_same_from_the_gate_and_from_a_pingora_session() {
    let origin = Origin::ok();
    let node = start(&origin, POLICY);
    let client = Http2::open(node.listeners[TLS]);
    assert_eq!(node.get("/once").status(), 200);

    check((select(METHODS), vec(select(ASKED), 0..6)), |(method, fields)| {
        let over_h2 =
            fields.iter().fold(http2::request(method, "/once"), |all, (name, value)| all.header(*name, *value));
        let answers = [with(node.request(method, "/once"), &fields).send(), client.send(over_h2, b"")];
        let [lean, session] = answers.map(|answer| {
            let text = answer.text().replace(answer.header("x-request-id").unwrap(), "");
            (answer.status, comparable(&answer.headers), text.replace(answer.header("retry-after").unwrap_or("-"), ""))
        });
        prop_assert_eq!(lean, session);
        Ok(())
    });
    assert_eq!(origin.count(), 1);
}
