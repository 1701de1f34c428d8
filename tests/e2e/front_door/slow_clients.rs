//! Deadlines and least rates.

use std::io::Read;

use bytes::Bytes;

use test_case::test_matrix;

use super::setup::*;
use crate::support::http2::{self, HEADERS, Http2, frame};
use crate::support::tls::TlsClient;
use crate::support::{Origin, Reply, Response, Via, eventually};

const LONG_POST: &str = "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 100000\r\n\r\n";

#[test]
fn a_trickled_handshake_has_one_deadline_in_all() {
    let origin = Origin::ok();
    let node = start(&origin, "connections: {handshake_timeout: 1s}");
    let mut connection = connect(&node, TLS, "127.0.0.1");

    connection.write(b"\x16\x03\x01\x10\x00").unwrap();
    trickle_until(&node, "handshake_timeout", || drop(connection.write([1])));

    assert_eq!(until_closed(&mut connection.0), "");
}

#[test]
fn the_http2_preface_has_a_deadline() {
    let origin = Origin::ok();
    let node = start(&origin, "connections: {handshake_timeout: 2s}");
    let mut connection = TlsClient::offering(&["h2"]).connect(node.listeners[TLS], "localhost");

    connection.write("PRI * HTTP/2.0").unwrap();

    until_closed(&mut connection.0);
    node.await_metric(&defence("handshake_timeout"), 1.0);
}

#[test]
fn trickled_headers_have_one_deadline_on_later_requests_too() {
    let origin = Origin::ok();
    let node = start(&origin, "connections: {header_timeout: 1s}");
    let mut connection = idle(&node, "127.0.0.1");

    connection.write("GET / HTTP/1.1\r\n").unwrap();
    trickle_until(&node, "header_timeout", || drop(connection.write("A: b\r\n")));

    assert!(until_closed(&mut connection.0).starts_with("HTTP/1.1 408"));
}

#[test]
fn a_connection_that_never_speaks_is_closed_unanswered() {
    let origin = Origin::ok();
    let node = start(&origin, "connections: {header_timeout: 300ms}");

    assert_eq!(until_closed(&mut send_raw(&node, "").0), "");
    node.await_metric(&defence("header_timeout"), 1.0);
}

#[test]
fn a_trickled_http2_header_block_has_the_same_deadline() {
    let origin = Origin::ok();
    let node = start(&origin, "connections: {header_timeout: 1s}");
    let mut connection = http2::raw(node.listeners[TLS]);

    connection.write(&frame(HEADERS, 0, 1, &[0; 4000])[..9]).unwrap();
    trickle_until(&node, "header_timeout", || drop(connection.write([0])));

    until_closed(&mut connection.0);
}

#[test]
fn idle_connections_are_closed_and_pings_do_not_keep_them() {
    let origin = Origin::ok();
    let node = start(&origin, "connections: {idle_timeout: 500ms}");

    let mut pinging = http2::raw(node.listeners[TLS]);
    trickle_until(&node, "idle", || drop(pinging.write(frame(6, 0, 0, &[0; 8]))));
    until_closed(&mut pinging.0);

    assert_eq!(until_closed(&mut idle(&node, "127.0.0.1").0), "");
    node.await_metric(&defence("idle"), 2.0);
}

#[test]
fn a_body_below_the_least_rate_is_cut_off_whether_streamed_or_held_back() {
    for streamed in [8, 0] {
        let origin = Origin::ok();
        let node = start(&origin, &format!("connections: {{rate_window: 1s, streamed_uploads: {streamed}}}"));
        let mut connection = send_raw(&node, LONG_POST);

        trickle_until(&node, "slow_body", || drop(connection.write("x")));

        until_closed(&mut connection.0);
        assert_eq!(node.access_log(1)[0]["status"], 408);
        assert_eq!(origin.count(), 0);
    }
}

#[test]
fn an_http2_body_below_the_least_rate_loses_only_its_stream() {
    for streamed in [8, 0] {
        let origin = Origin::ok();
        let node = start(&origin, &format!("connections: {{rate_window: 1s, streamed_uploads: {streamed}}}"));
        let client = Http2::open(node.listeners[TLS]);
        let (response, mut body) = client.begin(http2::request("POST", "/"), false);

        trickle_until(&node, "slow_body", || drop(body.send_data(Bytes::from("x"), false)));

        assert!(client.response(response).ok().is_none_or(|response| response.status == 408));
        assert_eq!(client.get("/").status, 200);
    }
}

#[test]
fn only_so_many_slow_uploads_reach_the_origin() {
    let origin = Origin::raw(|mut request, stream| request.read_body(stream));
    let node = start(&origin, "connections: {streamed_uploads: 2}");
    let feigned_end = "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\nfff\r\n0\r\n\r\n";

    let _slow = [LONG_POST, feigned_end].repeat(4).into_iter().map(|head| send_raw(&node, head)).collect::<Vec<_>>();

    node.await_metric("tanggul_requests_total", 8.0);
    eventually("two are streamed", || origin.count() >= 2);
    pause(300);
    assert_eq!(origin.count(), 2);
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn a_client_that_does_not_read_is_cut_off(via: Via) {
    let origin = Origin::new(|_| Reply::new(200, pattern(16 << 20)));
    let node = start_via(via, &origin, "connections: {rate_window: 500ms}");

    let mut connection = send_raw(&node, node.get("/").bytes());

    node.await_metric(&defence("slow_read"), 1.0);
    assert!(connection.response().is_err());
}

#[test]
fn an_http2_client_that_opens_its_windows_and_reads_nothing_is_cut_off() {
    let origin = Origin::new(|_| Reply::new(200, pattern(16 << 20)));
    let node = start(&origin, "connections: {rate_window: 500ms}");
    let mut connection = http2::raw(node.listeners[TLS]);

    connection.write(http2::get_root_with_wide_windows()).unwrap();

    node.await_metric(&defence("slow_read"), 1.0);
    assert!(connection.0.read_to_end(&mut Vec::new()).is_err());
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn an_http2_stream_whose_window_stays_shut_is_cut_off(via: Via) {
    let origin = Origin::new(|_| Reply::new(200, pattern(1 << 20)));
    let node = start_via(via, &origin, "connections: {rate_window: 500ms, min_read_rate: 1MiB}");
    let client = Http2::open(node.listeners[TLS]);

    let (response, _) = client.begin(http2::request("GET", "/"), true);

    node.await_metric(&defence("slow_read"), 1.0);
    assert!(client.response(response).is_err());
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn a_slow_but_steady_reader_gets_everything(via: Via) {
    let origin = Origin::new(|_| Reply::new(200, pattern(8 << 20)));
    let node = start_via(via, &origin, "connections: {rate_window: 2s}");
    let mut connection = send_raw(&node, node.get("/").bytes());
    Response::read_head(&mut connection.0).unwrap();

    let mut body = vec![0; 8 << 20];
    for piece in body.chunks_mut(256 << 10) {
        connection.0.read_exact(piece).unwrap();
        pause(100);
    }

    assert!(body == pattern(8 << 20));
}
