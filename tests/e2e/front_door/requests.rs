//! Requests that are unusual, and yet allowed or nearly so.

use test_case::test_matrix;

use super::setup::*;
use crate::support::http2::{self, Http2};
use crate::support::{Origin, Reply, Via};

const CHUNKED_POST: &str = "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n";
const PARTLY_CACHING: &str = "routes: [{match: {paths: [/cached]}, upstream: site, cache: true}, {upstream: site}]";

#[test_matrix(["\r\n", "\n", "\r\n\r\n\r"])]
fn a_connection_with_empty_lines_after_its_request_is_idle_and_gives_way(extra: &str) {
    let origin = Origin::ok();
    let node = start(&origin, "threads: 1\nconnections: {max: 4}");
    let request = [node.request("POST", "/").body("a").bytes(), extra.into()].concat();

    let mut held = [(); 4].map(|()| send_raw(&node, &request));
    assert_eq!(held.each_mut().map(|connection| connection.response().unwrap().status), [200; 4]);

    assert_eq!(node.get("/").from("127.0.0.9").status(), 200);
    assert_eq!([node.metric(&defence("gave_way")), node.metric(&defence("node_full"))], [1.0, 0.0]);
}

#[test_matrix([8, 0], ["", "\r\n"])]
fn a_chunked_post_and_what_is_close_behind_it_are_both_answered(streamed: u8, between: &str) {
    let origin = echo();
    let node = start(&origin, &format!("connections: {{streamed_uploads: {streamed}}}"));

    let mut connection = send_raw(&node, [CHUNKED_POST, between, CHUNKED_POST, between].concat());

    assert_eq!([(); 2].map(|()| connection.response().unwrap().text()), ["hi"; 2]);
    assert_eq!(connection.ask(&node.request("PUT", "/").body("more")).unwrap().text(), "more");
    assert_eq!(origin.count(), 3);
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn the_host_in_an_absolute_target_counts_on_a_miss_a_hit_and_a_pass(via: Via) {
    let origin =
        Origin::new(|request| Reply::new(200, request.header("host").unwrap()).header("Cache-Control", "max-age=600"));
    let node = start_via(via, &origin, PARTLY_CACHING);

    for target in ["http://a/cached", "http://a/cached", "http://a/x"] {
        let response = node.get(target).header("Host", "b").send();

        assert_eq!((response.text().as_str(), response.all("x-request-id").len()), ("a", 1), "{target}");
    }
    assert_eq!((node.get("/cached").header("Host", "b").send().text().as_str(), origin.count()), ("b", 3));
}

#[test]
fn a_host_that_is_no_host_gets_400_with_a_request_id() {
    let origin = Origin::ok();
    let node = start(&origin, "");

    for host in ["a b/c", "a/b", "user@a", "a:port", "a, b", "<a>"] {
        let response = node.get("/").header("Host", host).send();

        assert_eq!((response.status, response.all("x-request-id").len()), (400, 1), "{host}");
    }
    assert_eq!(origin.count(), 0);
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn a_latin_1_byte_in_the_target_reaches_the_origin_as_it_is(via: Via) {
    let origin = Origin::new(|request| Reply::new(200, request.target.clone()).header("Cache-Control", "max-age=600"));
    let node = start_via(via, &origin, PARTLY_CACHING);

    for target in ["/?q=café", "/é", "/cached?q=café", "/cached?q=cafè"] {
        let head: Vec<u8> = format!("GET {target} HTTP/1.1\r\nHost: a\r\n\r\n").chars().map(|c| c as u8).collect();

        assert_eq!(send_raw(&node, head).response().unwrap().text(), target);
    }
    assert_eq!(node.access_log(4).len(), 4);
}

#[test]
fn connect_gets_405_with_the_methods_that_are_allowed() {
    let origin = Origin::ok();
    let node = start(&origin, "");

    let response = node.request("CONNECT", "a:443").send();

    assert!(response.status == 405 && response.header("allow").unwrap().contains("GET"), "{response:?}");
    assert_eq!(origin.count(), 0);
}

#[test]
fn a_plain_listener_speaks_http2_to_a_client_that_starts_with_it() {
    let origin = echo();
    let node = start(&origin, "");

    let response = Http2::open_plain(connect(&node, PLAIN, "127.0.0.1")).send(http2::request("POST", "/"), b"hi");

    assert_eq!((response.text().as_str(), origin.last().header("x-forwarded-proto")), ("hi", Some("http")));
}

#[test]
fn a_redirect_to_https_names_the_port_that_clients_can_reach() {
    let origin = Origin::ok();
    let listener = |port| format!("{{address: 127.0.0.1:0, redirect_to_https: true, redirect_port: {port}}}");
    let secure = "{address: 127.0.0.1:0, tls: {certificates: [{cert: site.crt, key: site.key}]}}";
    let node = start(&origin, &format!("listeners: [{}, {}, {secure}]", listener(443), listener(8443)));

    let location = |listener| {
        let response = connect(&node, listener, "127.0.0.1").ask(&node.get("/a?b").header("Host", "a.test:8080"));
        response.unwrap().header("location").unwrap().to_owned()
    };

    assert_eq!([0, 1].map(location), ["https://a.test/a?b", "https://a.test:8443/a?b"]);
}
