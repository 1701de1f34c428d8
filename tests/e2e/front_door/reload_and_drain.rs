//! SIGHUP and SIGTERM.

use std::io::Read;

use rustix::process::Signal;

use test_case::test_matrix;

use super::setup::*;
use crate::support::http2::{self, Http2, frame};
use crate::support::{Connection, Origin, Reply, Via, eventually};

fn limited(rate: &str) -> String {
    config(&format!("limits: {{general: {{{rate}, ban: false}}}}\nroutes: [{{upstream: site, limits: [general]}}]"))
}

#[test]
fn a_reload_keeps_buckets_bans_and_connections() {
    let origin = Origin::ok();
    let yaml = limited("rate: 2/h") + "\nbans: {action: reject}";
    let node = start(&origin, &yaml);
    let (mut plain, secure) = (idle(&node, "127.0.0.2"), Http2::open(node.listeners[TLS]));
    assert_eq!([(); 3].map(|()| secure.get("/").status), [200, 200, 429]);
    ban(&node, "127.0.0.9");

    node.reload(&yaml);

    assert_eq!(node.metric(r#"tanggul_reloads_total{result="applied"}"#), 1.0);
    assert_eq!(secure.get("/").status, 429);
    assert_eq!(plain.ask(&node.get("/")).unwrap().status, 200);
    assert_eq!(node.get("/").from("127.0.0.9").send().json()["error"], "banned");
}

#[test]
fn a_changed_limit_applies_at_once_to_a_client_that_is_connected() {
    let origin = Origin::ok();
    let node = start(&origin, &limited("rate: 100/h"));
    let mut connection = idle(&node, "127.0.0.1");

    node.reload(&limited("rate: 1/h"));
    connection.ask(&node.get("/")).unwrap();
    let refused = connection.ask(&node.get("/")).unwrap();

    assert_eq!((refused.status, refused.number("x-ratelimit-limit")), (429, 1));
}

#[test]
fn a_file_with_any_fault_changes_nothing() {
    let origin = Origin::ok();
    let node = start(&origin, "");

    for fault in ["surprise: 1", "routes: [{upstream: absent}]", "access_log: {path: site.crt/access.log}", "["] {
        node.reload(&config(&format!("access: {{deny: [127.0.0.0/8]}}\n{fault}")));

        assert_eq!(node.get("/").status(), 200, "{fault}");
    }
    assert_eq!(node.metric(r#"tanggul_reloads_total{result="failed"}"#), 4.0);
    node.await_log("reload failed, so the running configuration stays");
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn a_request_in_flight_finishes_on_the_upstream_that_a_reload_replaces(via: Via) {
    let (old, new) = (Holding::start(), Origin::ok());
    let node = start_via(via, &old.origin, "");
    let mut connection = old.hold(&node);

    node.reload(&config(&format!("upstreams: {{site: {{servers: [{}]}}}}", new.url())));
    old.release();

    assert_eq!(connection.response().unwrap().status, 200);
    assert_eq!(connection.ask(&node.get("/")).unwrap().status, 200);
    assert_eq!((old.origin.count(), new.count()), (1, 1));
}

#[test]
fn a_reload_names_the_changes_that_it_cannot_apply() {
    let origin = Origin::ok();
    let node = start(&origin, "");

    node.reload(&config("threads: 3\nlisteners: [127.0.0.1:0]"));

    node.await_log("these changes need a restart or an upgrade: listeners, threads");
    assert_eq!(Http2::open(node.listeners[TLS]).get("/").status, 200);
}

#[test]
fn sigterm_stops_accepting_finishes_what_is_in_flight_and_exits() {
    let holding = Holding::start();
    let node = start(&holding.origin, "connections: {drain_timeout: 5m}");
    let (mut waiting, mut busy) = (idle(&node, "127.0.0.1"), holding.hold(&node));
    let client = Http2::open(node.listeners[TLS]);
    let (stream, _) = holding.once_asked(|| client.begin(http2::request("GET", "/held"), true));
    assert_eq!(node.admin("GET", "/readyz").status(), 200);

    node.process.signal(Signal::TERM);

    eventually("the listener is closed", || Connection::open(node.listeners[PLAIN], None).is_err());
    assert_eq!([node.admin("GET", "/readyz").status(), node.admin("GET", "/healthz").status()], [503, 200]);
    assert_eq!(until_closed(&mut waiting.0), "");
    holding.release();
    let last = busy.response().unwrap();
    assert_eq!((last.status, last.header("connection")), (200, Some("close")));
    assert_eq!(client.response(stream).unwrap().text(), "ok");
    assert!(node.process.wait().success());
    assert_eq!(node.access_log(3).len(), 3);
}

#[test]
fn sigterm_answers_the_tarpit_at_once() {
    let origin = Origin::ok();
    let node = start(&origin, "bans: {tarpit: {delay: 1m}}");
    ban(&node, "127.0.0.1");
    let mut held = send_raw(&node, node.get("/").bytes());
    node.await_metric("tanggul_tarpit_held", 1.0);

    node.process.signal(Signal::TERM);

    assert_eq!(held.response().unwrap().status, 429);
    assert!(node.process.wait().success());
}

#[test]
fn the_drain_timeout_or_a_second_signal_ends_the_wait() {
    for (timeout, second_signal) in [("300ms", None), ("5m", Some(Signal::INT))] {
        let holding = Holding::start();
        let node = start(&holding.origin, &format!("connections: {{drain_timeout: {timeout}}}"));
        let _busy = holding.hold(&node);

        node.process.signal(Signal::TERM);
        node.await_log("draining 1 connection(s)");
        second_signal.into_iter().for_each(|signal| node.process.signal(signal));

        assert!(node.process.wait().success());
        node.await_log("closing 1 connection(s) that did not finish");
    }
}

#[test]
fn a_slow_http2_reader_that_goes_on_opening_its_window_gets_the_end_of_its_answer() {
    let origin = Origin::new(|_| Reply::new(200, pattern(400_000)));
    let node = start(&origin, "");
    let mut connection = http2::raw(node.listeners[TLS]);
    socket2::SockRef::from(&connection.0.get_ref().sock).set_recv_buffer_size(16 << 10).unwrap();
    connection.write(http2::get_root_with_wide_windows()).unwrap();
    eventually("the origin has the request", || origin.count() == 1);

    node.process.signal(Signal::TERM);

    let mut body = Vec::new();
    while body.len() < 400_000 {
        let mut head = [0; 9];
        connection.0.read_exact(&mut head).unwrap();
        let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
        connection.0.read_exact(&mut payload).unwrap();
        match head[3] {
            0 => body.extend(payload),
            6 => drop(connection.write(frame(6, 1, 0, &payload))),
            _ => {}
        }
        let _ = connection.write(frame(8, 0, 0, &1_u32.to_be_bytes()));
        pause(100);
    }
    assert!(body == pattern(400_000));
}
