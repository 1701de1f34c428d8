//! When something runs short, it is taken from the client that holds most and moves least.

use std::process::Command;

use test_case::{test_case, test_matrix};

use super::setup::*;
use super::workers::Workers;
use crate::support::http2::{self, END_STREAM_AND_HEADERS, GET_ROOT, HEADERS, Http2, RST_STREAM, frame};
use crate::support::tls::TlsClient;
use crate::support::{Connection, Node, Origin, Via, eventually};

const STALLED: &str = "tanggul_slow_transfers";
/// `GET https://a/512` in HPACK.
const GET_512_KIB: &[u8] = b"\x82\x87\x04\x04/512\x01\x01a";

/// An HTTP/2 connection whose streams all ask for 512 KiB, with a window of 0.
fn stall_streams(node: &Node, from: &str, streams: u32) -> Connection {
    let mut connection = connect(node, PLAIN, from);
    connection
        .write([&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &frame(4, 0, 0, &[0, 4, 0, 0, 0, 0])].concat())
        .unwrap();
    for stream in 0..streams {
        connection.write(frame(HEADERS, END_STREAM_AND_HEADERS, 2 * stream + 1, GET_512_KIB)).unwrap();
    }
    connection
}

/// 400 requests at once.
fn h2load(node: &Node, path: &str, more: &[&str]) -> String {
    let mut command = Command::new("h2load");
    command.args(["-n400", "-c4", "-m100"]).args(more).arg(format!("http://{}{path}", node.listeners[PLAIN]));
    String::from_utf8_lossy(&command.output().unwrap().stdout).into_owned()
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn stalled_streams_count_as_the_clients_connections_do(via: Via) {
    let workers = Workers::start(8);
    let node = start_via(via, &workers.origin, "connections: {per_client: 20, rate_window: 5m}");

    let _stalled = [("127.0.0.2", 30), ("127.0.0.2", 30), ("127.0.0.3", 10)]
        .map(|(from, count)| stall_streams(&node, from, count));

    eventually("one client is down to its share", || {
        node.metric(&defence("gave_way")) > 0.0 && node.metric(STALLED) == 30.0
    });
    assert_eq!(node.get("/1").from("127.0.0.2").status(), 200);
}

#[test_matrix([Via::Relay, Via::Pingora], ["4GiB", "0"])]
fn a_client_with_many_streams_that_reads_them_loses_none(via: Via, spool: &str) {
    let workers = Workers::start(500);
    let node = start_via(via, &workers.origin, &format!("connections: {{spool: {{size: {spool}}}}}"));

    let report = h2load(&node, "/512", &[]);

    assert!(report.contains("400 succeeded, 0 failed") && report.contains("(209715200) data"), "{report}");
}

#[test]
fn a_client_with_more_uploads_at_once_than_connections_loses_none() {
    let workers = Workers::start(500);
    let node = start(&workers.origin, "");
    std::fs::write(node.path("body"), pattern(300_000)).unwrap();

    let report = h2load(&node, "/form", &["-d", node.path("body").to_str().unwrap()]);

    assert!(report.contains("400 succeeded, 0 failed"), "{report}");
}

#[test]
fn slow_downloads_that_cannot_be_spooled_are_left_alone_while_the_origin_has_workers() {
    let workers = Workers::start(32);
    let node = start(&workers.origin, "connections: {spool: {size: 0}}");
    let mut slow: Vec<_> = (0..16).map(|_| send_raw(&node, node.get("/8192").bytes())).collect();
    node.await_metric(STALLED, 16.0);

    // Longer than any bound on one client takes to fall.
    pause(1500);

    assert!(slow.iter_mut().all(|connection| connection.response().unwrap().body.len() == 8 << 20));
}

#[test]
fn when_memory_is_short_the_client_that_holds_most_gives_way() {
    let workers = Workers::start(8);
    let node = start(&workers.origin, "connections: {memory: 8MiB, rate_window: 5m}");
    let mut reader = send_raw(&node, node.get("/8192").bytes());
    workers.await_done(1);

    let _stalled = stall_streams(&node, "127.0.0.2", 100);

    eventually("some give way", || node.metric(&defence("gave_way")) >= 15.0);
    assert!(reader.response().unwrap().body == pattern(8 << 20));
}

#[test]
fn when_descriptors_are_short_stalled_streams_give_way_and_readers_stay() {
    let workers = Workers::start(4);
    let node = start_under("-n 256", &workers.origin, "threads: 1\nconnections: {rate_window: 5m}");
    let mut readers: Vec<_> = (0..20).map(|_| idle(&node, "127.0.0.3")).collect();

    let _stalled: Vec<_> = (0..4).map(|_| stall_streams(&node, "127.0.0.2", 100)).collect();

    eventually("some streams are ended", || node.metric("tanggul_defence_total") > 200.0);
    assert_eq!(node.get("/1").from("127.0.0.4").status(), 200);
    assert!(readers.iter_mut().all(|reader| reader.ask(&node.get("/1")).unwrap().status == 200));
    assert_eq!(node.metric("tanggul_accept_errors_total"), 0.0);
}

#[test]
fn on_a_full_node_a_connection_whose_streams_have_stalled_gives_way() {
    let workers = Workers::start(4);
    let node = start(&workers.origin, "connections: {max: 1, rate_window: 5m}");
    let _stalled = stall_streams(&node, "127.0.0.2", 3);
    node.await_metric(STALLED, 3.0);

    eventually("a reader gets in", || node.get("/1").try_send().is_ok());
    node.await_metric(STALLED, 0.0);
}

#[test]
fn on_a_full_node_the_client_with_most_connections_gives_way_before_an_older_reader() {
    let origin = Origin::ok();
    let node = start(&origin, "connections: {max: 21}");
    let mut reader = idle(&node, "127.0.0.3");
    let _many: Vec<_> = (0..20).map(|_| idle(&node, "127.0.0.2")).collect();
    // Until a connection has waited a while, its client's others do not count against it.
    pause(300);

    let _newcomer = idle(&node, "127.0.0.4");

    assert_eq!(reader.ask(&node.get("/")).unwrap().status, 200);
}

#[test_case("GET /32768 HTTP/1.1\r\nHost: a\r\n\r\n", "auto"; "downloads")]
#[test_case("POST /form HTTP/1.1\r\nHost: a\r\nContent-Length: 99\r\n\r\nx", "disabled"; "uploads, with no shield")]
fn transfers_that_cannot_be_spooled_give_way_when_a_reader_needs_their_workers(request: &str, mode: &str) {
    let workers = Workers::start(4);
    let node = start(
        &workers.origin,
        &format!(
            "shield: {{mode: {mode}}}\nroutes: [{{upstream: site, spool: false}}]\nconnections: {{rate_window: 5m}}"
        ),
    );
    assert_eq!(node.get("/1").statuses(3), [200; 3]);
    let _slow: Vec<_> = (0..4).map(|_| send_raw(&node, request)).collect();
    eventually("every worker is held", || workers.busy() == 4 && node.metric(STALLED) == 4.0);

    assert_eq!(node.get("/1").from("127.0.0.3").status(), 200);
    assert!(node.metric(&defence("gave_way")) >= 1.0);
}

#[test_matrix([Via::Relay, Via::Pingora], [1, 16])]
fn long_polls_leave_readers_a_share_of_the_places(via: Via, addresses: usize) {
    let holding = Holding::start();
    let upstreams =
        format!("upstreams: {{site: {{servers: [{}], max_concurrent: 16, max_wait: 20s}}}}", holding.origin.url());
    let node = start_via(via, &holding.origin, &upstreams);
    assert_eq!(node.get("/").status(), 200);
    let poll = |index: usize| {
        let mut connection = connect(&node, PLAIN, &format!("127.0.1.{}", 1 + index % addresses));
        connection.write(node.get("/held").bytes()).unwrap();
        connection
    };
    let mut polls: Vec<_> = (0..16).map(|index| holding.once_asked(|| poll(index))).collect();

    assert_eq!(node.get("/").from("127.0.0.3").status(), 200);

    polls.extend((0..4).map(poll));
    assert_eq!(node.get("/").from("127.0.0.3").statuses(3), [200; 3]);
    node.await_metric("tanggul_requests_total", 25.0);
    holding.release();
    let statuses: Vec<_> = polls.iter_mut().map(|poll| poll.response().unwrap().status).collect();
    assert_eq!(statuses[..16].iter().filter(|status| **status == 200).count(), 15);
    assert_eq!(statuses[16..], [503; 4]);
}

#[test]
fn a_trusted_proxys_http2_connection_outlasts_what_its_visitors_do() {
    let holding = Holding::start();
    let node = start(&holding.origin, "client_ip: {trusted_proxies: [127.0.0.1]}");
    let balancer = Http2::open(node.listeners[TLS]);
    let visit = |visitor: usize| {
        let request = http2::request("GET", "/held")
            .header("X-Forwarded-For", format!("10.0.{}.{}", visitor / 200, visitor % 200));
        holding.once_asked(|| balancer.begin(request, true))
    };
    let patient = visit(0).0;

    let aborting: Vec<_> = (1..=260).map(visit).collect();
    drop(aborting);
    for _ in 0..40 {
        assert_eq!(balancer.send(http2::request("GET", "/").header("Host", "other"), b"").status, 400);
    }

    holding.release();
    assert_eq!(balancer.response(patient).unwrap().status, 200);
    assert_eq!(node.metric(&defence("h2_resets")), 0.0);
}

#[test]
fn the_client_that_a_proxy_header_names_is_still_held_to_its_bounds() {
    let origin = Origin::ok();
    let node = start(
        &origin,
        "
        listeners: [{address: 127.0.0.1:0, proxy_protocol: true, tls: {certificates: [{cert: site.crt, key: site.key}]}}]
        client_ip: {trusted_proxies: [127.0.0.1]}
        connections: {h2_max_resets: 10}
        ",
    );
    let plain = send_raw(&node, "PROXY TCP4 10.0.0.1 10.0.0.2 1 2\r\n");
    let mut client = TlsClient::offering(&["h2"]).over(plain, "localhost").unwrap();

    let cancelled = (0..20).flat_map(|stream| {
        [
            frame(HEADERS, END_STREAM_AND_HEADERS, 2 * stream + 1, GET_ROOT),
            frame(RST_STREAM, 0, 2 * stream + 1, &[0, 0, 0, 8]),
        ]
        .concat()
    });
    client
        .write([b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(), frame(4, 0, 0, b""), cancelled.collect()].concat())
        .unwrap();

    node.await_metric(&defence("h2_resets"), 1.0);
}
