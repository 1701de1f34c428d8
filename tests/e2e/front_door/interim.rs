//! 1xx responses.

use bytes::Bytes;
use test_case::test_matrix;

use super::setup::*;
use crate::support::http2::{self, Http2};
use crate::support::{Origin, Response, Via};

const HINT: &str = "HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\nServer: inner\r\nKeep-Alive: timeout=9\r\n\r\n";
const PAGE: &str = "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\npage";

#[test_matrix([Via::Relay, Via::Pingora], ["/", "/cached"])]
fn early_hints_reach_every_client_but_http_1_0_with_the_routes_edits(via: Via, path: &str) {
    let origin = Origin::saying(&[HINT, PAGE].concat());
    let edits = "upstream: site, response_headers: {remove: [Server], add: {X-Edge: a}}";
    let node = start_via(
        via,
        &origin,
        &format!("routes: [{{match: {{paths: [/cached]}}, cache: true, {edits}}}, {{{edits}}}]"),
    );
    assert_eq!(node.get("/").status(), 200);

    let mut connection = send_raw(&node, node.get(path).bytes());
    let hint = Response::read_head(&mut connection.0).unwrap();
    assert_eq!(
        (hint.status, hint.headers),
        (103, vec![("link".into(), "</a.css>".into()), ("x-edge".into(), "a".into())])
    );
    assert_eq!(connection.response().unwrap().text(), "page");

    let client = Http2::open(node.listeners[TLS]);
    let (mut response, _) = client.begin(http2::request("GET", path), true);
    let hint = client.interim(&mut response).unwrap();
    assert_eq!(
        (hint.status().as_u16(), hint.headers().keys().map(|name| name.as_str()).collect()),
        (103, vec!["link", "x-edge"])
    );
    assert_eq!(client.response(response).unwrap().text(), "page");

    assert!(until_closed(&mut send_raw(&node, format!("GET {path} HTTP/1.0\r\n\r\n")).0).starts_with("HTTP/1.1 200"));
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn only_the_first_few_of_very_many_are_passed_on(via: Via) {
    let origin = Origin::saying(&[&HINT.repeat(500), PAGE].concat());
    let node = start_via(via, &origin, "");

    let answer = until_closed(&mut send_raw(&node, node.get("/").header("Connection", "close").bytes()).0);

    assert_eq!((answer.matches("HTTP/1.1 103").count(), answer.ends_with("page")), (8, true));
}

#[test_matrix([8, 0])]
fn a_client_that_expects_100_gets_it_on_both_protocols_though_the_origin_sends_none(streamed: u8) {
    let origin = echo();
    let node = start(&origin, &format!("connections: {{streamed_uploads: {streamed}}}"));

    let mut connection =
        send_raw(&node, "PUT / HTTP/1.1\r\nHost: a\r\nExpect: 100-Continue\r\nContent-Length: 4\r\n\r\n");
    assert_eq!(Response::read_head(&mut connection.0).unwrap().status, 100);
    connection.write("body").unwrap();
    assert_eq!((connection.response().unwrap().text().as_str(), origin.last().header("expect")), ("body", None));

    let client = Http2::open(node.listeners[TLS]);
    let (mut response, mut body) = client.begin(http2::request("PUT", "/").header("expect", "100-continue"), false);
    assert_eq!(client.interim(&mut response).unwrap().status(), 100);
    body.send_data(Bytes::from("body"), true).unwrap();
    assert_eq!(client.response(response).unwrap().text(), "body");
}

#[test]
fn a_refused_upload_is_not_invited() {
    let origin = Origin::ok();
    let node = start(&origin, "connections: {max_body_size: 1}");

    let mut connection =
        send_raw(&node, "PUT / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n");

    assert_eq!(Response::read_head(&mut connection.0).unwrap().status, 413);
}
