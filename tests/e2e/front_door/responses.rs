//! Origins' responses that are unusual, or wrong.

use std::io::{ErrorKind, Write};

use test_case::test_matrix;

use super::setup::*;
use crate::support::http2::{self, Http2};
use crate::support::{Node, Origin, Reply, Response, Via};

const PARTLY_CACHING: &str =
    "routes: [{match: {paths: [/cached]}, upstream: site, cache: {ttl: 1h}}, {upstream: site}]";

/// What each protocol gets on a plain route, on a miss and on a hit. `None` where the response breaks off.
fn everywhere(node: &Node) -> Vec<Option<Response>> {
    let client = Http2::open(node.listeners[TLS]);
    let both = |path| {
        [node.get(path).try_send().ok(), client.response(client.begin(http2::request("GET", path), true).0).ok()]
    };
    ["/", "/cached", "/cached"].into_iter().flat_map(both).collect()
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn odd_framing_has_one_result_and_is_never_delivered_as_content(via: Via) {
    for (rest, result) in [
        ("Content-Length: 2, 2\r\n\r\nok", Some((200, "ok"))),
        ("Content-Length: 2\r\nContent-Length: 2\r\n\r\nok", Some((200, "ok"))),
        ("Content-Length: 9\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n", Some((200, "ok"))),
        ("Content-Length: 2, 3\r\n\r\nok", Some((502, "502 Bad Gateway"))),
        ("Transfer-Encoding: chunked, identity\r\n\r\n2\r\nok\r\n0\r\n\r\n", Some((502, "502 Bad Gateway"))),
        ("Transfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\n", None),
    ] {
        let origin = Origin::raw(move |_, stream| {
            stream.get_mut().write_all(format!("HTTP/1.1 200 OK\r\n{rest}").as_bytes())?;
            Err(ErrorKind::Other.into())
        });
        let node = start_via(via, &origin, PARTLY_CACHING);

        for (index, response) in everywhere(&node).into_iter().enumerate() {
            let got = response
                .map(|response| (response.status, response.text().split(" (request").next().unwrap().to_owned()));
            assert_eq!(got, result.map(|(status, text)| (status, text.to_owned())), "{index}: {rest}");
        }
    }
}

#[test_matrix([Via::Relay, Via::Pingora], ["Content-Length: 5\r\n\r\n", "Content-Length: 5\r\n\r\nstray", "Transfer-Encoding: chunked\r\n\r\n"])]
fn a_204_is_clean_whatever_the_origin_says_of_a_body(via: Via, rest: &str) {
    let origin = Origin::saying(&format!("HTTP/1.1 204 No Content\r\n{rest}"));
    let node = start_via(via, &origin, PARTLY_CACHING);

    for response in everywhere(&node).into_iter().map(Option::unwrap) {
        let framing = ["content-length", "transfer-encoding"].map(|name| response.header(name));
        assert_eq!((response.status, framing), (204, [None; 2]));
    }
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn trailers_that_are_dropped_are_not_announced(via: Via) {
    let origin = Origin::saying(
        "HTTP/1.1 200 OK\r\nTrailer: X-Sum\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nX-Sum: 1\r\n\r\n",
    );
    let node = start_via(via, &origin, PARTLY_CACHING);

    for response in everywhere(&node).into_iter().map(Option::unwrap) {
        assert_eq!((response.text().as_str(), response.header("trailer")), ("ok", None));
    }
}

#[test_matrix([None, Some("Sun, 13 Sep 2020 12:26:40 GMT")])]
fn a_stored_page_has_one_date_however_and_whenever_it_is_asked_for(date: Option<&'static str>) {
    let origin = Origin::new(move |_| {
        let reply = Reply::new(200, "page").header("Cache-Control", "max-age=2000000000").header("ETag", "\"1\"");
        date.into_iter().fold(reply, |reply, date| reply.header("Date", date))
    });
    let node = start(&origin, PARTLY_CACHING);
    let first = node.get("/cached").send();
    pause(1100);

    let later = [
        node.get("/cached").send(),
        Http2::open_plain(connect(&node, PLAIN, "127.0.0.1")).get("/cached"),
        node.get("/cached").header("If-None-Match", "\"1\"").send(),
        node.get("/cached").header("Range", "bytes=0-1").send(),
        node.request("HEAD", "/cached").send(),
    ];

    assert_eq!((later.each_ref().map(|response| response.status), origin.count()), ([200, 200, 304, 206, 200], 1));
    for response in later {
        assert_eq!(response.all("date"), [date.unwrap_or(first.header("date").unwrap())]);
    }
}

#[test]
fn only_a_strong_validator_in_if_range_earns_a_part() {
    let origin = Origin::new(|request| {
        Reply::new(200, "page").header("ETag", if request.target.ends_with("weak") { "W/\"1\"" } else { "\"1\"" })
    });
    let node = start(&origin, PARTLY_CACHING);

    for (path, tag, status) in
        [("weak", "W/\"1\"", 200), ("weak", "\"1\"", 200), ("strong", "W/\"1\"", 200), ("strong", "\"1\"", 206)]
    {
        let request = node.get(&format!("/cached/{status}{}/{path}", tag.len())).header("Range", "bytes=0-1");

        assert_eq!(request.header("If-Range", tag).statuses(2), [status; 2], "{path}: {tag}");
    }
}
