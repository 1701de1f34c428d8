//! The cache over HTTP/2, with curl as the client.

use super::curl::{curl, fetch, secure_node};
use super::*;
use crate::support::Process;

#[test]
fn bodies_arrive_whole_whether_they_are_stored_or_too_large() {
    let origin = sized(|| ());
    let node = secure_node(&origin, &format!("cache: {{max_object_size: 256KiB}}\n{CACHING}"));

    for (size, stored) in [(0, true), (200_000, true), (900_000, false)] {
        for target in [format!("/{size}"), format!("/{size}/chunked")] {
            let answers = [(); 2].map(|()| fetch(&node, &target, &[]));
            assert_eq!(answers.each_ref().map(is_hit), [false, stored], "{target}");
            assert!(answers.iter().all(|answer| answer.body == pattern(size)), "{target}");
        }
    }
}

#[test]
fn ranges_and_head_work_on_a_miss_and_on_a_hit() {
    let origin = sized(|| ());
    let node = secure_node(&origin, CACHING);

    for hit in [false, true] {
        let head = fetch(&node, "/300000", &["--head"]);
        let part = fetch(&node, "/300000", &["--range", "70000-199999"]);

        assert_eq!((is_hit(&head), head.number("content-length"), head.body.len()), (hit, 300_000, 0));
        assert_eq!((is_hit(&part), part.status), (hit, 206));
        assert!(part.body == pattern(300_000)[70_000..200_000]);
    }
}

#[test]
fn a_revalidated_page_is_sent_whole_or_as_a_304() {
    let origin = scripted(|number, _| match number {
        1 => reply(200, "Cache-Control: no-cache\nETag: \"a\"", "page"),
        _ => reply(304, "", ""),
    });
    let node = secure_node(&origin, CACHING);

    assert_eq!([(); 2].map(|()| fetch(&node, "/", &[]).text()), ["page"; 2]);
    assert_eq!(fetch(&node, "/", &["-H", "If-None-Match: \"a\""]).status, 304);
}

#[test]
fn a_304_made_from_an_uncacheable_page_has_no_body() {
    let origin = Origin::new(|_| reply(200, "Cache-Control: private\nETag: \"a\"", "page"));
    let node = secure_node(&origin, CACHING);

    let response = fetch(&node, "/", &["-H", "If-None-Match: \"a\""]);

    assert_eq!((response.status, response.body.len()), (304, 0));
    assert_eq!(node.access_log(1)[0]["bytes"], 0);
}

#[test]
fn schemes_stay_apart_but_versions_of_http_share() {
    let origin = numbering(FRESH);
    let node = secure_node(&origin, CACHING);

    assert_eq!([body(node.get("/")), fetch(&node, "/", &[]).text()], ["1", "2"]);
    assert!(curl(&node, "/", &["--http1.1"]).output().unwrap().stdout.ends_with(b"\r\n\r\n2"));
}

#[test]
fn a_bypass_cookie_is_found_in_any_cookie_field() {
    let origin = numbering(FRESH);
    let node = secure_node(&origin, "routes: [{upstream: site, cache: {bypass_cookies: [login]}}]");
    fetch(&node, "/", &[]);

    assert_eq!(fetch(&node, "/", &["-H", "Cookie: a=1", "-H", "Cookie: login=x"]).text(), "2");
}

#[test]
fn a_stale_page_is_refreshed_and_stands_in_for_a_dead_origin() {
    let origin = scripted(|number, _| {
        let window = if number == 1 { "stale-while-revalidate" } else { "stale-if-error" };
        reply(200, &format!("Cache-Control: max-age=60, {window}=600\nAge: 100"), number.to_string())
    });
    let node = secure_node(&origin, CACHING);

    assert_eq!([(); 2].map(|()| fetch(&node, "/", &[]).text()), ["1"; 2]);
    eventually("it is refreshed", || fetch(&node, "/", &[]).text() != "1");
    origin.stop();

    assert_eq!(fetch(&node, "/", &[]).text(), origin.count().to_string());
}

#[test]
fn another_request_takes_over_the_fill_of_a_client_that_vanishes() {
    let (latch, wait) = Latch::new();
    let origin = scripted(move |number, _| {
        if number == 1 {
            wait();
        }
        reply(200, FRESH, number.to_string())
    });
    let node = secure_node(&origin, CACHING);
    let leaver = Process::start(&mut curl(&node, "/", &[]));
    await_count(&origin, 1);

    std::thread::scope(|scope| {
        let waiters = [(); 3].map(|()| scope.spawn(|| fetch(&node, "/", &[]).text()));
        node.await_metric("tanggul_connections_open", 4.0);
        drop(leaver);

        assert_eq!(waiters.map(|waiter| waiter.join().unwrap()), ["2"; 3]);
    });
    latch.open();
}

#[test]
fn curl_gets_a_refusal_that_comes_during_its_upload() {
    let node = secure_node(&Origin::ok(), "routes: [{upstream: site, cache: true, max_body_size: 1KiB}]");
    std::fs::write(node.path("upload"), vec![b'x'; 300_000]).unwrap();

    for _ in 0..5 {
        assert_eq!(fetch(&node, "/", &["--data-binary", &format!("@{}", node.path("upload").display())]).status, 413);
    }
}
