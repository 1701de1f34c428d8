//! Stale responses, while a new one is fetched and when the origin fails.

use super::*;

const STALE: &str = "Cache-Control: max-age=60\nAge: 100";
const COVERS_ERRORS: &str = "Cache-Control: max-age=60, stale-if-error=600\nAge: 100";

/// Answers `old` with `headers` once, and from then on as `then` does.
fn once(headers: &'static str, then: impl Fn(&Received) -> Reply + Send + Sync + 'static) -> Origin {
    scripted(move |number, request| if number == 1 { reply(200, headers, "old") } else { then(request) })
}

#[test]
fn a_stale_page_is_served_at_once_while_one_request_refreshes_it() {
    for (headers, options) in [
        ("Cache-Control: max-age=60, stale-while-revalidate=600\nAge: 100", "true"),
        (STALE, "{stale_while_revalidate: 10m}"),
    ] {
        let (latch, wait) = Latch::new();
        let origin = once(headers, move |_| {
            wait();
            reply(200, FRESH, "new")
        });
        let node = Node::start(&origin, &format!("routes: [{{upstream: site, cache: {options}}}]"));
        node.get("/").send();

        assert_eq!(Crowd::send(&node, node.get("/"), 10).bodies(), ["old"; 10]);
        latch.open();

        eventually("the new page is served", || body(node.get("/")) == "new");
        assert_eq!(origin.count(), 2);
    }
}

#[test]
fn a_refresh_revalidates_spends_no_quota_and_leaves_no_record() {
    let origin = once("Cache-Control: max-age=60\nAge: 100\nETag: \"a\"", |_| reply(304, FRESH, ""));
    let node = Node::start(
        &origin,
        "
        limits: {all: {rate: 10/d}}
        routes: [{upstream: site, limits: [all], cache: {stale_while_revalidate: 10m}}]",
    );
    node.get("/").send();

    let stale = node.get("/").header("Range", "bytes=0-0").header("Cookie", "a=1").header("Cookie", "b=2").send();
    await_count(&origin, 2);

    assert_eq!((stale.status, stale.text().as_str()), (206, "o"));
    let refresh = origin.last();
    assert_eq!(
        ["if-none-match", "range", "cookie"].map(|name| refresh.header(name)),
        [Some("\"a\""), None, Some("a=1; b=2")]
    );
    assert_eq!(node.get("/").send().number("x-ratelimit-remaining"), 7);
    assert_eq!((node.metric("tanggul_requests_total"), node.access_log(3).len()), (3.0, 3));
}

#[test]
fn a_refresh_that_finds_the_page_gone_drops_it() {
    let origin = once(STALE, |_| reply(404, "", "gone"));
    let node = Node::start(&origin, "routes: [{upstream: site, cache: {stale_while_revalidate: 10m}}]");

    assert_eq!(node.get("/").statuses(2), [200; 2]);
    eventually("the page is gone", || node.get("/").status() == 404);
}

#[test]
fn a_crowd_gets_the_stale_page_when_the_origin_answers_with_an_error() {
    for (headers, options) in
        [("Cache-Control: max-age=1, stale-if-error=600", "true"), ("", "{ttl: 1s, stale_if_error: 10m}")]
    {
        let (latch, wait) = Latch::new();
        let origin = once(headers, move |_| {
            wait();
            reply(503, "", "down")
        });
        let node = Node::start(&origin, &format!("routes: [{{upstream: site, cache: {options}}}]"));
        node.get("/").send();
        std::thread::sleep(Duration::from_millis(1100));

        let crowd = Crowd::send(&node, node.get("/"), 30);
        latch.open();

        assert_eq!(crowd.bodies(), ["old"; 30]);
        assert!(origin.count() < 10, "{}", origin.count());
    }
}

#[test]
fn a_crowd_gets_the_stale_page_when_the_origin_is_gone() {
    let origin = numbering(COVERS_ERRORS);
    let node = Node::start(&origin, CACHING);
    node.get("/").send();

    origin.stop();

    assert_eq!(Crowd::send(&node, node.get("/"), 30).bodies(), ["1"; 30]);
    assert_eq!(node.get("/other").status(), 502);
}

#[test]
fn a_connection_carries_on_after_a_stale_page_stood_in_for_a_dead_origin() {
    let origin = numbering(COVERS_ERRORS);
    let node = Node::start(&origin, CACHING);
    node.get("/").send();
    origin.stop();

    let mut connection = node.get("/").connect().unwrap();

    assert_eq!([(); 2].map(|()| connection.ask(&node.get("/")).unwrap().text()), ["1"; 2]);
}

#[test]
fn a_connection_carries_on_after_a_stale_page_stood_in_for_an_error_status() {
    let origin = once(COVERS_ERRORS, |_| reply(500, "", "down"));
    let node = Node::start(&origin, CACHING);
    let mut connection = node.get("/").connect().unwrap();

    let bodies = ["/", "/", "/other"].map(|path| connection.ask(&node.get(path)).unwrap().text());

    assert_eq!(bodies, ["old", "old", "down"]);
}

#[test]
fn those_who_wait_for_an_origin_that_hangs_get_the_stale_page() {
    let (latch, wait) = Latch::new();
    let origin = once("Cache-Control: max-age=1, stale-if-error=600", move |_| {
        wait();
        reply(200, FRESH, "new")
    });
    let node = Node::start(&origin, CACHING);
    node.get("/").send();
    std::thread::sleep(Duration::from_millis(1100));
    let first = Crowd::send(&node, node.get("/"), 1);
    await_count(&origin, 2);

    assert_eq!(Crowd::send(&node, node.get("/"), 5).bodies(), ["old"; 5]);

    latch.open();
    assert_eq!(first.bodies(), ["new"]);
}

#[test]
fn an_answer_for_one_client_does_not_cost_the_others_their_stale_page() {
    let origin = once(COVERS_ERRORS, |request| match request.header("cookie") {
        Some("bad") => reply(400, "", "bad"),
        Some(_) => reply(200, "Cache-Control: private", "yours"),
        None => reply(503, "", "down"),
    });
    let node = Node::start(&origin, CACHING);
    node.get("/").send();

    assert_eq!(["bad", "id=1"].map(|cookie| body(node.get("/").header("Cookie", cookie))), ["bad", "yours"]);
    assert_eq!(body(node.get("/")), "old");
}

#[test]
fn nothing_stale_is_served_past_its_window_or_against_the_origins_word() {
    for headers in [
        "Cache-Control: max-age=60\nAge: 9000\nETag: \"a\"",
        "Cache-Control: max-age=60, must-revalidate\nAge: 100\nETag: \"a\"",
        "Cache-Control: s-maxage=60\nAge: 100\nETag: \"a\"",
        "Cache-Control: no-cache\nETag: \"a\"",
    ] {
        let origin = once(headers, |_| reply(503, "", "down"));
        let options = "{stale_if_error: 10m, stale_while_revalidate: 10m}";
        let node = Node::start(&origin, &format!("routes: [{{upstream: site, cache: {options}}}]"));

        assert_eq!(node.get("/").statuses(2), [200, 503], "{headers}");
    }
}

#[test]
fn a_head_request_gets_the_stale_copy_that_a_get_would() {
    let origin = once(COVERS_ERRORS, |_| reply(500, "", "broken"));
    let node = Node::start(&origin, "routes: [{upstream: site, cache: true}]");
    node.get("/").send();

    let response = node.request("HEAD", "/").send();

    assert_eq!((response.status, response.number("content-length"), origin.count()), (200, 3, 2));
}
