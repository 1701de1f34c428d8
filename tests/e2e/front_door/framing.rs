//! Where HTTP/1 messages begin and end, and what becomes of traffic that is not HTTP.

use std::io::Write;

use test_case::test_matrix;

use super::setup::*;
use crate::support::http2::{self, Http2};
use crate::support::tls::TlsClient;
use crate::support::{Origin, Reply, Response, Via};

const CHUNKED: &str = "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n";

fn dies_halfway() -> Origin {
    Origin::raw(|_, stream| {
        stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n")?;
        pause(100);
        Err(std::io::ErrorKind::Other.into())
    })
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn pipelined_requests_are_each_judged_and_answered_in_order(via: Via) {
    let origin = Origin::new(|request| Reply::new(200, [request.target.as_bytes(), &request.body].concat()));
    let node = start_via(
        via,
        &origin,
        "
        limits: {once: {rate: 1/h}}
        routes: [{match: {paths: [/once]}, upstream: site, limits: [once]}, {upstream: site}]
        ",
    );
    let post = |target| node.request("POST", target).body("+body").bytes();

    let mut connection = send_raw(&node, [post("/once"), post("/once"), node.get("/a").bytes(), post("/b")].concat());

    let answers = [(); 4].map(|()| connection.response().unwrap());
    assert_eq!(answers.each_ref().map(|answer| answer.status), [200, 429, 200, 200]);
    assert_eq!([0, 2, 3].map(|at| answers[at].text()), ["/once+body", "/a", "/b+body"]);
}

#[test]
fn what_follows_a_chunked_body_never_reaches_the_origin_unjudged() {
    let origin = echo();
    let node = start(&origin, "routes: [{match: {methods: [POST]}, upstream: site}]");

    let next = "GET /private HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n";
    let mut connection = send_raw(&node, format!("{CHUNKED}2\r\nhi\r\n0\r\n\r\n{next}"));

    assert_eq!(connection.response().unwrap().text(), "hi");
    assert!(!until_closed(&mut connection.0).contains("HTTP/1.1 200"));
    assert_eq!(origin.count(), 1);
}

#[test]
fn a_chunked_body_with_trailers_arrives_whether_streamed_or_held_back() {
    for streamed in [8, 0] {
        let origin = echo();
        let node = start(&origin, &format!("connections: {{streamed_uploads: {streamed}}}"));
        let mut connection = send_raw(&node, format!("{CHUNKED}3\r\none\r\n"));

        pause(50);
        connection.write("3;note\r\ntwo\r\n0\r\nDigest: x\r\n\r\n").unwrap();

        assert_eq!(connection.response().unwrap().text(), "onetwo");
        assert_eq!(connection.ask(&node.get("/")).unwrap().status, 200);
    }
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn an_http_1_0_client_gets_no_chunks_and_needs_no_host(via: Via) {
    let origin = Origin::raw(|_, stream| {
        stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n")
    });
    let node = start_via(via, &origin, "");

    for head in ["GET / HTTP/1.0\r\n\r\n", "GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n"] {
        let response = send_raw(&node, head).response().unwrap();

        assert_eq!((response.text().as_str(), response.header("transfer-encoding")), ("ok", None));
        assert_eq!(response.header("connection"), Some("close"));
        assert_eq!(origin.last().header("host"), Some(origin.address.to_string().as_str()));
    }
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn an_http_1_0_connection_is_kept_only_on_request(via: Via) {
    let origin = Origin::ok();
    let node = start_via(via, &origin, "");

    let mut connection = send_raw(&node, "GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\nGET / HTTP/1.0\r\n\r\n");

    assert_eq!(until_closed(&mut connection.0).matches("HTTP/1.1 200").count(), 2);
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn an_answer_that_ends_with_the_origins_connection_arrives_whole(via: Via) {
    let origin = Origin::raw(|_, stream| {
        stream.get_mut().write_all(b"HTTP/1.0 200 OK\r\n\r\nold style")?;
        Err(std::io::ErrorKind::Other.into())
    });
    let node = start_via(via, &origin, "");

    assert_eq!(node.get("/").send().text(), "old style");
    assert_eq!(Http2::open(node.listeners[TLS]).get("/").text(), "old style");
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn an_answer_with_a_compressing_transfer_coding_is_neither_sent_nor_stored(via: Via) {
    let origin = Origin::raw(|request, stream| {
        let (_, codings) = request.target.split_once('?').unwrap();
        let head = format!("Cache-Control: max-age=60\r\nTransfer-Encoding: {codings}, chunked");
        write!(stream.get_mut(), "HTTP/1.1 200 OK\r\n{head}\r\n\r\n4\r\nbody\r\n0\r\n\r\n")
    });
    let node = start_via(
        via,
        &origin,
        "routes: [{match: {paths: [/cached*]}, upstream: site, cache: true}, {upstream: site}]",
    );
    let client = Http2::open(node.listeners[TLS]);

    for path in ["/", "/cached"] {
        for target in ["GZip", "zstd", "br;level=9"].map(|coding| format!("{path}?{coding}")) {
            assert_eq!([node.get(&target).status(), client.get(&target).status], [502; 2], "{target}");
        }
        assert_eq!(client.get(&format!("{path}?identity")).text(), "body");
    }
    assert_eq!(origin.count(), 14);
    node.await_log("the origin failed: CompressedTransferEncoding");
}

#[test]
fn a_transfer_coding_spoils_no_answer_without_a_body_and_no_invalidation() {
    let origin = Origin::raw(|request, stream| {
        let coded = "Transfer-Encoding: gzip, chunked";
        let rest = match (request.method.as_str(), request.header("if-none-match")) {
            ("HEAD", _) => format!("200 OK\r\n{coded}\r\n\r\n"),
            ("PUT", _) => format!("200 OK\r\n{coded}\r\n\r\n0\r\n\r\n"),
            (_, Some(_)) => format!("304 Not Modified\r\nCache-Control: max-age=600\r\n{coded}\r\n\r\n"),
            _ => "200 OK\r\nCache-Control: max-age=0\r\nETag: \"1\"\r\nContent-Length: 4\r\n\r\npage".to_owned(),
        };
        write!(stream.get_mut(), "HTTP/1.1 {rest}")
    });
    let node = start(&origin, "routes: [{upstream: site, cache: true}]");

    let ask = |method| node.request(method, "/a").send();

    assert_eq!(ask("HEAD").status, 200);
    assert_eq!([(); 3].map(|()| ask("GET").text()), ["page"; 3]);
    assert_eq!((ask("PUT").status, origin.count()), (502, 4));
    assert_eq!((ask("GET").text().as_str(), origin.count()), ("page", 5));
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn an_answer_that_the_origin_cuts_short_does_not_look_whole(via: Via) {
    let origin = dies_halfway();
    let node = start_via(via, &origin, "");
    let client = Http2::open(node.listeners[TLS]);
    let is_whole = |response: Response| response.status == 200;

    assert!(!node.get("/").try_send().is_ok_and(is_whole));
    assert!(!client.response(client.begin(http2::request("GET", "/"), true).0).is_ok_and(is_whole));
}

#[test]
fn a_request_that_could_be_read_in_two_ways_gets_400_and_is_closed() {
    let origin = Origin::ok();
    let node = start(&origin, "");
    let heads = [
        "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 5\r\nTransfer-Encoding: chunked",
        "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 5\r\nContent-Length: 0",
        "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: +5",
        "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: identity, chunked",
        "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding : chunked",
        "POST / HTTP/1.1\r\nHost: a\r\nA: b\r\n Transfer-Encoding: chunked",
        "POST / HTTP/1.0\r\nTransfer-Encoding: chunked",
        "GET / HTTP/1.1\r\nHost: a\r\nHost: b",
        "GET / HTTP/1.1",
        "GET search HTTP/1.1\r\nHost: a",
    ];

    for head in heads {
        let answer = until_closed(&mut send_raw(&node, format!("{head}\r\n\r\n0\r\n\r\n")).0);

        assert!(answer.starts_with("HTTP/1.1 400") && answer.matches("HTTP/1.1").count() == 1, "{head}: {answer}");
    }
    assert_eq!(node.metric(&defence("malformed")), heads.len() as f64);
    assert_eq!(origin.count(), 0);
}

#[test]
fn a_bad_chunk_gets_400() {
    let origin = Origin::ok();
    let node = start(&origin, "");

    assert_eq!(send_raw(&node, format!("{CHUNKED}zz\r\nhi\r\n0\r\n\r\n")).response().unwrap().status, 400);
    assert_eq!(origin.count(), 0);
}

#[test]
fn an_http2_request_with_two_hosts_does_not_reach_the_origin() {
    let origin = Origin::ok();
    let node = start(&origin, "");
    let client = Http2::open(node.listeners[TLS]);

    let answer = client.response(client.begin(http2::request("GET", "/").header("host", "other.test"), true).0);

    assert!(answer.ok().is_none_or(|answer| answer.status == 400));
    assert_eq!(origin.count(), 0);
    node.await_metric(&defence("malformed"), 1.0);
}

#[test]
fn malformed_traffic_is_counted_and_not_logged() {
    let origin = Origin::ok();
    let node = start(&origin, "");
    let log = node.process.output();

    for _ in 0..30 {
        until_closed(&mut send_raw(&node, b"\x16\x03\x01\x02\x00\x01").0);
        let mut plain_to_tls = connect(&node, TLS, "127.0.0.1");
        plain_to_tls.write(node.get("/").bytes()).unwrap();
        until_closed(&mut plain_to_tls.0);
        let mut bad_preface = TlsClient::offering(&["h2"]).connect(node.listeners[TLS], "localhost");
        bad_preface.write(node.get("/").bytes()).unwrap();
        until_closed(&mut bad_preface.0);
    }

    node.await_metric(&defence("malformed"), 60.0);
    node.await_metric(&defence("handshake_failed"), 30.0);
    assert_eq!(node.process.output(), log);
}

#[test]
fn a_bad_http2_frame_ends_the_connection_and_is_counted() {
    let origin = Origin::ok();
    let node = start(&origin, "");
    let mut connection = http2::raw(node.listeners[TLS]);

    connection.write(http2::frame(http2::HEADERS, http2::END_STREAM_AND_HEADERS, 0, http2::GET_ROOT)).unwrap();

    until_closed(&mut connection.0);
    node.await_metric(&defence("malformed"), 1.0);
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn an_http_1_0_client_can_tell_that_a_body_broke_off(via: Via) {
    let origin = dies_halfway();
    let node = start_via(via, &origin, "");

    for head in ["GET / HTTP/1.0\r\nHost: a\r\n\r\n", "GET / HTTP/1.0\r\n\r\n"] {
        assert_eq!(send_raw(&node, head).response().unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
    }
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn bytes_that_an_origin_sends_unasked_reach_nobody_however_busy_the_connection(via: Via) {
    let (strayed, has_strayed) = std::sync::mpsc::channel();
    let origin = Origin::raw(move |request, stream| {
        stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nown")?;
        if request.target == "/twice" {
            pause(10);
            let written = stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nstray");
            strayed.send(()).unwrap();
            written?;
        }
        Ok(())
    });
    let node = start_via(via, &origin, "threads: 1\nroutes: [{match: {paths: [/twice, /once]}, upstream: site}]");

    // Around the number of requests that use up a task's turn.
    for before in 60..68 {
        node.get("/twice").send();
        has_strayed.recv().unwrap();
        pause(100);
        let unrouted = "GET /n HTTP/1.1\r\nHost: aaaaaaaaaaaa\r\n\r\n".repeat(before);
        let mut connection = send_raw(&node, [unrouted.as_bytes(), &node.get("/once").bytes()].concat());

        assert_eq!((0..=before).map(|_| connection.response().unwrap().text()).collect::<Vec<_>>()[before], "own");
    }
}
