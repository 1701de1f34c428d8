//! Compression, read by each format's own program, by curl and by Chromium.

use std::process::Command;

use super::curl::{PROTOCOLS, await_text, fetch, reading, secure_node};
use super::*;
use crate::support::Browser;

const COMPRESSING: &str = "routes: [{upstream: site, cache: true, compression: true}]";
const PASSING: &str = "routes: [{upstream: site, compression: true}]";
const CODINGS: [&str; 3] = ["gzip", "br", "zstd"];

fn page(paragraphs: usize) -> String {
    (0..paragraphs).map(|number| format!("<p>Paragraph {number} of the flood report</p>\n")).collect()
}

/// `/N` has N paragraphs.
fn site(headers: &str) -> Origin {
    let headers = format!("Content-Type: text/html\n{headers}");
    Origin::new(move |request| reply(200, &headers, page(request.target[1..].parse().unwrap_or(0))))
}

fn accepting(node: &Node, target: &str, codings: &str) -> Request {
    node.get(target).header("Accept-Encoding", codings)
}

/// These programs refuse a stream that is not finished, or has anything after its end.
#[track_caller]
fn decoded(response: &Response) -> String {
    let Some(coding) = response.header("content-encoding") else { return response.text() };
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(&response.body).unwrap();
    let program = if coding == "br" { "brotli" } else { coding };
    let output = Command::new(program).arg("-dc").stdin(file.reopen().unwrap()).output().expect(program);
    assert!(output.status.success() && output.stderr.is_empty(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn every_coding_is_sound_from_the_origin_and_from_memory_on_both_protocols() {
    let origin = site(FRESH);
    let too_large = format!("cache: {{max_object_size: 64KiB}}\n{COMPRESSING}");
    for yaml in [COMPRESSING, PASSING, &too_large] {
        let node = secure_node(&origin, yaml);
        for (coding, size) in CODINGS.into_iter().flat_map(|coding| [(coding, 20), (coding, 4000)]) {
            let (target, field) = (format!("/{size}"), format!("Accept-Encoding: {coding}"));
            for _ in 0..2 {
                for response in [accepting(&node, &target, coding).send(), fetch(&node, &target, &["-H", &field])] {
                    assert_eq!(response.header("content-encoding"), Some(coding), "{yaml}");
                    assert_eq!(response.all("vary"), ["Accept-Encoding"]);
                    assert!(decoded(&response) == page(size) && response.body.len() < page(size).len() / 3);
                }
            }
        }
    }
}

#[test]
fn a_page_is_fetched_once_and_compressed_once_for_each_coding() {
    let origin = site(FRESH);
    let node = Node::start(&origin, COMPRESSING);

    for coding in ["br", "gzip", "zstd", "identity"] {
        let responses = Crowd::send(&node, accepting(&node, "/1500", coding), 8).responses();
        assert!(responses.iter().all(|response| response.body == responses[0].body));
        let hit = accepting(&node, "/1500", coding).send();
        assert_eq!((hit.number("content-length"), decoded(&hit)), (hit.body.len() as u64, page(1500)));
    }

    assert_eq!((origin.count(), origin.last().header("accept-encoding")), (1, Some("identity")));
    assert_eq!(node.metric("tanggul_compressions_total"), 3.0);
}

#[test]
fn the_clients_weights_choose_the_coding() {
    let origin = site(FRESH);
    let node = Node::start(&origin, COMPRESSING);

    for (accepted, chosen) in [
        ("gzip, deflate, br, zstd", Some("zstd")),
        ("gzip, deflate, br, zstd", Some("br")),
        ("br;q=0.5, GZIP;q=0.8", Some("gzip")),
        ("*, gzip;q=0, br;q=0", Some("zstd")),
        ("gzip;q=0.2, identity", None),
        ("deflate", None),
        ("", None),
    ] {
        let response = accepting(&node, "/100", accepted).send();
        assert_eq!((response.header("content-encoding"), response.all("vary")), (chosen, vec!["Accept-Encoding"]));
    }
}

#[test]
fn what_the_origin_has_flushed_can_be_read_before_the_rest_is_written() {
    for (yaml, protocol) in [COMPRESSING, PASSING].into_iter().flat_map(|yaml| PROTOCOLS.map(|it| (yaml, it))) {
        let (latch, wait) = Latch::new();
        let origin = pausing(FRESH, wait);
        let node = secure_node(&origin, yaml);

        let clients = CODINGS.map(|coding| {
            reading(&node, "/", &[protocol, "--compressed", "-H", &format!("Accept-Encoding: {coding}")], "the head")
        });
        latch.open();

        for (client, coding) in clients.iter().zip(CODINGS) {
            await_text(client, "the head\nthe rest");
            assert!(client.wait().success() && client.output().contains(&format!("ncoding: {coding}")));
        }
    }
}

#[test]
fn a_compressed_page_has_a_weak_tag_that_validates_and_a_range_is_of_the_original() {
    let origin = site("Cache-Control: max-age=600\nETag: \"a\"");
    let node = Node::start(&origin, COMPRESSING);
    let request = || accepting(&node, "/100", "gzip");

    let [whole, known, part, changed] = [
        request(),
        request().header("If-None-Match", "W/\"a\""),
        request().header("Range", "bytes=3-11"),
        request().header("Range", "bytes=3-11").header("If-Range", "W/\"a\""),
    ]
    .map(|request| request.send());

    assert_eq!((whole.header("etag"), whole.header("accept-ranges")), (Some("W/\"a\""), None));
    assert_eq!((known.status, known.header("etag"), known.all("vary")), (304, Some("W/\"a\""), whole.all("vary")));
    assert_eq!((part.status, part.header("etag"), &*part.text()), (206, Some("\"a\""), "Paragraph"));
    assert_eq!((changed.status, decoded(&changed)), (200, page(100)));
}

#[test]
fn a_304_from_the_origin_keeps_the_codings_that_are_stored() {
    let origin = scripted(|number, _| match number {
        1 => reply(200, "Content-Type: text/html\nCache-Control: max-age=60\nAge: 100\nETag: \"a\"", page(100)),
        _ => reply(304, FRESH, ""),
    });
    let node = Node::start(&origin, COMPRESSING);

    let responses = [(); 3].map(|()| accepting(&node, "/", "br").send());

    assert!(responses.iter().all(|it| it.header("content-encoding") == Some("br") && decoded(it) == page(100)));
    assert_eq!((origin.count(), node.metric("tanggul_compressions_total")), (2, 1.0));
}

#[test]
fn no_transform_is_obeyed_and_a_private_page_is_compressed_only_where_the_route_asks() {
    let asking = "routes: [{upstream: site, cache: true, compression: {private: true}}]";
    for (headers, expected) in [
        ("Cache-Control: max-age=600, no-transform", [false; 3]),
        ("Cache-Control: private", [false, false, true]),
        ("Set-Cookie: session=1", [false, false, true]),
        ("Cache-Control: no-cache", [true; 3]),
    ] {
        let origin = site(headers);

        let compressed = [COMPRESSING, PASSING, asking].map(|yaml| {
            let response = accepting(&Node::start(&origin, yaml), "/100", "gzip").send();
            assert_eq!(decoded(&response), page(100));
            response.header("content-encoding").is_some()
        });

        assert_eq!(compressed, expected, "{headers}");
    }
}

#[test]
fn text_that_does_not_shrink_is_tried_once() {
    let origin = Origin::new(|_| reply(200, &format!("{FRESH}\nContent-Type: text/plain"), pattern(50_000)));
    let node = Node::start(&origin, COMPRESSING);
    accepting(&node, "/", "gzip").send();

    eventually("it is sent as it is", || accepting(&node, "/", "gzip").send().body == pattern(50_000));

    assert!(accepting(&node, "/", "br").send().body == pattern(50_000));
    assert_eq!(node.metric("tanggul_compressions_total"), 1.0);
}

#[test]
fn past_its_budget_compression_yields_and_every_request_is_answered() {
    let (latch, wait) = Latch::new();
    let origin = pausing("Cache-Control: no-cache", wait);
    let node = Node::start(&origin, PASSING);

    let crowd = Crowd::send(&node, accepting(&node, "/", "gzip"), 140);
    node.await_metric("tanggul_compressions_total", 140.0);
    latch.open();

    assert!(crowd.responses().iter().all(|response| decoded(response) == "the head\nthe rest\n"));
    assert!(node.metric(r#"tanggul_compressions_total{kind="yielded"}"#) >= 12.0);
}

#[test]
fn chromium_reads_stored_and_streamed_pages() {
    let (origin, mut browser) = (site("Cache-Control: s-maxage=600, max-age=0"), Browser::start());
    for (yaml, coding) in [(COMPRESSING, "br"), (PASSING, "zstd")] {
        let node = secure_node(&origin, yaml);

        browser.open(&format!("https://localhost:{}/3000", node.listeners[1].port()));

        browser.until("document.querySelectorAll('p').length == 3000");
        let again = "fetch('/3000').then(async it => [it.headers.get('content-encoding'), await it.text()])";
        assert!(browser.evaluate(again) == json!([coding, page(3000)]), "{coding}");
    }
}
