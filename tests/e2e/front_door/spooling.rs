//! Bodies wait at the node, and the origin does not.

use std::io::{Read, Write};

use bytes::Bytes;
use test_case::{test_case, test_matrix};

use super::setup::*;
use super::workers::Workers;
use crate::support::http2::{self, Http2};
use crate::support::{Connection, Node, Origin, Response, Via, eventually, tanggul};

const SPOOLED: &str = "tanggul_spool_bytes";
const MIB: usize = 1 << 20;

fn download(node: &Node, from: &str, mib: usize) -> Connection {
    let mut connection = connect(node, PLAIN, from);
    connection.write(node.get(&format!("/{}", mib << 10)).bytes()).unwrap();
    connection
}

fn upload_head(length: usize) -> String {
    format!("POST /form HTTP/1.1\r\nHost: a\r\nContent-Length: {length}\r\n\r\n")
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn the_origin_is_freed_before_the_client_reads_on_both_protocols(via: Via) {
    let workers = Workers::start(1);
    let node = start_via(via, &workers.origin, "connections: {spool: {path: .}}");
    let (files, h2) = (|| std::fs::read_dir(node.folder.path()).unwrap().count(), Http2::open(node.listeners[TLS]));
    let before = files();

    let (mut plain, stream) = (download(&node, "127.0.0.1", 16), h2.begin(http2::request("GET", "/16384"), true).0);

    workers.await_done(2);
    assert!(node.metric(SPOOLED) > (16 * MIB) as f64);
    assert_eq!(files(), before);
    assert!(plain.response().unwrap().body == pattern(16 * MIB));
    assert!(h2.response(stream).unwrap().body == pattern(16 * MIB));
    node.await_metric(SPOOLED, 0.0);
    assert_eq!(plain.ask(&node.get("/1")).unwrap().body, pattern(1024));
}

#[test]
fn a_response_that_outgrows_the_cache_is_spooled_too() {
    let origin = Origin::raw(|_, stream| {
        let head = "HTTP/1.1 200 OK\r\nCache-Control: max-age=60\r\nTransfer-Encoding: chunked\r\n\r\n1000000\r\n";
        stream.get_mut().write_all(&[head.as_bytes(), &pattern(16 * MIB), b"\r\n0\r\n\r\n"].concat())
    });
    let node = start(&origin, "routes: [{upstream: site, cache: true}]");

    let mut connection = download(&node, "127.0.0.1", 16);

    eventually("most of it is spooled", || node.metric(SPOOLED) > (12 * MIB) as f64);
    assert!(connection.response().unwrap().body == pattern(16 * MIB));
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn what_came_before_the_origin_broke_off_is_delivered_and_then_breaks_off(via: Via) {
    let origin = Origin::raw(|_, stream| {
        stream
            .get_mut()
            .write_all(&[b"HTTP/1.1 200 OK\r\nContent-Length: 99999999\r\n\r\n", &pattern(8 * MIB)[..]].concat())?;
        Err(std::io::ErrorKind::Other.into())
    });
    let node = start_via(via, &origin, "");
    let mut connection = download(&node, "127.0.0.1", 8);
    node.await_log("the origin failed");

    let mut body = Vec::new();
    Response::read_head(&mut connection.0).unwrap();
    connection.0.read_to_end(&mut body).unwrap();

    assert!(body.len() > 7 * MIB && body == pattern(body.len()));
}

#[test]
fn the_log_counts_only_what_left_the_spool() {
    let workers = Workers::start(1);
    let node = start(&workers.origin, "");
    let connection = download(&node, "127.0.0.1", 16);
    workers.await_done(1);

    drop(connection);

    assert!(node.access_log(1)[0]["bytes"].as_u64().unwrap() < (8 * MIB) as u64);
    node.await_metric(SPOOLED, 0.0);
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn a_client_has_only_its_share_and_a_larger_body_flows_through_it(via: Via) {
    let workers = Workers::start(2);
    let node = start_via(via, &workers.origin, "connections: {spool: {size: 64MiB, per_client: 8MiB}}");

    let mut greedy = download(&node, "127.0.0.2", 32);
    eventually("its share is full", || node.metric(SPOOLED) > (7 * MIB) as f64);
    let _other = download(&node, "127.0.0.3", 6);

    workers.await_done(1);
    assert!(node.metric(SPOOLED) <= (14 * MIB) as f64);
    assert!(greedy.response().unwrap().body == pattern(32 * MIB));
    assert_eq!(node.metric(&defence("gave_way")), 0.0);
}

#[test_case("routes: [{upstream: site, spool: false}]", false; "on a route that turns it off")]
#[test_case("connections: {spool: {size: 0}}", false; "with a size of 0")]
#[test_case("connections: {spool: {path: missing}}", true; "with no folder")]
fn without_a_spool_the_origin_waits_and_nothing_is_lost(yaml: &str, warns: bool) {
    let workers = Workers::start(2);
    let node = start(&workers.origin, yaml);

    let mut connection = download(&node, "127.0.0.1", 32);

    node.await_metric("tanggul_slow_transfers", 1.0);
    if warns {
        node.await_log("cannot spool in ");
    }
    assert_eq!(node.request("POST", "/form").body(pattern(MIB)).send().text(), "1048576 true");
    assert_eq!((workers.busy(), node.metric("tanggul_spool_errors_total") > 0.0), (1, warns));
    assert!(connection.response().unwrap().body == pattern(32 * MIB));
}

#[test_case("memory: 0", "`memory` is under 1MiB")]
#[test_case("spool: {path: missing}", "this is no folder")]
#[test_case("spool: {per_client: 5GiB}", "more than half of `size`")]
fn check_names_a_setting_that_cannot_work(setting: &str, message: &str) {
    let origin = Origin::ok();
    let node = start(&origin, "");
    node.write_config(&config(&format!("connections: {{{setting}}}")));

    let output = tanggul().args(["check", "-c"]).arg(node.path("tanggul.yaml")).output().unwrap();

    assert!(String::from_utf8_lossy(&output.stderr).contains(message), "{output:?}");
}

#[test]
fn a_slow_upload_reaches_the_origin_only_when_it_is_whole_on_both_protocols() {
    let workers = Workers::start(1);
    let node = start(&workers.origin, "");
    let (body, h2) = (pattern(64 * MIB), Http2::open(node.listeners[TLS]));
    let mut plain = send_raw(&node, upload_head(body.len()));
    let (response, mut stream) = h2.begin(http2::request("POST", "/form"), false);

    plain.write(&body[..50_000]).unwrap();
    stream.send_data(Bytes::copy_from_slice(&body[..50_000]), false).unwrap();
    node.await_metric("tanggul_slow_transfers", 2.0);
    assert_eq!(node.get("/1").status(), 200);
    assert_eq!(workers.origin.count(), 1);

    plain.write(&body[50_000..]).unwrap();
    assert_eq!(plain.response().unwrap().text(), "67108864 true");
    stream.send_data(Bytes::copy_from_slice(&body[50_000..MIB]), true).unwrap();
    assert_eq!(h2.response(response).unwrap().text(), "1048576 true");
    node.await_metric(SPOOLED, 0.0);
}

#[test]
fn only_a_few_uploads_that_began_fast_reach_the_origin_before_they_are_whole() {
    let workers = Workers::start(16);
    let node = start(&workers.origin, "");
    let body = pattern(2 * MIB);
    let (most, last) = body.split_at(body.len() - 1);

    let mut uploads: Vec<_> =
        (0..8).map(|_| send_raw(&node, [upload_head(body.len()).as_bytes(), most].concat())).collect();

    node.await_metric("tanggul_slow_transfers", 8.0);
    eventually("four are streamed", || workers.origin.count() == 4);
    assert!(node.metric(SPOOLED) > (7 * MIB) as f64);
    for upload in &mut uploads {
        upload.write(last).unwrap();
        assert_eq!(upload.response().unwrap().text(), "2097152 true");
    }
}

#[test]
fn an_upload_that_is_given_up_never_reaches_the_origin() {
    let workers = Workers::start(1);
    let node = start(&workers.origin, "");

    drop(send_raw(&node, [upload_head(1 << 30).as_bytes(), &pattern(200_000)].concat()));

    node.access_log(1);
    assert_eq!((workers.origin.count(), node.metric(SPOOLED)), (0, 0.0));
}
