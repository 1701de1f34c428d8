//! Freshness, variants, revalidation and invalidation.

use std::time::{Duration, SystemTime};

use super::*;

const MODIFIED: &str = "Tue, 01 Sep 2020 10:00:00 GMT";

#[test]
fn a_response_is_reused_when_its_headers_say_that_it_is_fresh() {
    let in_an_hour = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3600));
    let cases = [
        (FRESH.to_owned(), true),
        ("Cache-Control: max-age=0, s-maxage=600".into(), true),
        ("Cache-Control: no-cache\nCDN-Cache-Control: max-age=600".into(), true),
        ("Cache-Control: max-age=0\nSurrogate-Control: max-age=600".into(), true),
        (format!("Expires: {in_an_hour}"), true),
        (format!("Expires: {MODIFIED}"), false),
        (format!("{FRESH}\nCDN-Cache-Control: no-store"), false),
        (format!("{FRESH}\nSurrogate-Control: no-store"), false),
        (format!("{FRESH}\nAge: 600"), false),
        (format!("{FRESH}\nAge: old"), false),
        (format!("Last-Modified: {MODIFIED}"), false),
    ];
    let headers = cases.clone();
    let origin = Origin::new(move |request| reply(200, &headers[request.target[1..].parse::<usize>().unwrap()].0, "x"));
    let node = Node::start(&origin, CACHING);

    for (index, (headers, reused)) in cases.iter().enumerate() {
        let request = node.get(&format!("/{index}"));
        request.send();
        assert_eq!(is_hit(&request.send()), *reused, "{headers}");
    }
}

#[test]
fn a_route_caches_only_when_it_is_told_to() {
    let origin = numbering(FRESH);
    let node =
        Node::start(&origin, "routes: [{match: {paths: [/off]}, upstream: site, cache: false}, {upstream: site}]");

    assert_eq!(["/off", "/off", "/", "/"].map(|path| body(node.get(path))), ["1", "2", "3", "4"]);
    assert_eq!(node.get("/").send().header("cache-status"), None);
}

#[test]
fn age_starts_from_the_origins_and_grows() {
    let origin = numbering("Cache-Control: max-age=600\nAge: 100");
    let node = Node::start(&origin, CACHING);
    node.get("/").send();

    assert!((100..130).contains(&node.get("/").send().number("age")));
    eventually("the age grows", || node.get("/").send().number("age") > 100);
    assert_eq!(origin.count(), 1);
}

#[test]
fn a_routes_ttl_keeps_what_the_origin_says_nothing_about_until_it_runs_out() {
    let origin = numbering("");
    let node = Node::start(
        &origin,
        "
        routes:
          - {match: {paths: [/long]}, upstream: site, cache: {ttl: 1h}}
          - {upstream: site, cache: {ttl: 1s}}",
    );

    assert_eq!(["/long", "/long", "/short"].map(|path| body(node.get(path))), ["1", "1", "2"]);
    eventually("the short one is fetched again", || body(node.get("/short")) == "3");
}

#[test]
fn a_client_cannot_force_a_miss_with_cache_control() {
    let origin = numbering(FRESH);
    let node = Node::start(&origin, CACHING);
    node.get("/").send();

    for value in ["no-cache", "no-store", "max-age=0"] {
        assert_eq!(body(node.get("/").header("Cache-Control", value).header("Pragma", "no-cache")), "1");
    }
}

#[test]
fn each_variant_is_stored_apart() {
    let origin = numbering("Cache-Control: max-age=600\nVary: Accept-Language");
    let node = Node::start(&origin, CACHING);
    let in_language = |language| body(node.get("/").header("Accept-Language", language));

    assert_eq!(["id", "en", "id", "en"].map(in_language), ["1", "2", "1", "2"]);
    assert_eq!([body(node.get("/")), body(node.get("/"))], ["3", "3"]);
}

#[test]
fn spellings_of_accept_encoding_share_a_variant_and_compression_needs_no_vary() {
    let origin = numbering("Cache-Control: max-age=600\nContent-Encoding: gzip");
    let node = Node::start(&origin, CACHING);
    let accepting = |codings| body(node.get("/").header("Accept-Encoding", codings));

    assert_eq!(["gzip, deflate", "x-1,GZIP;q=0.5", "gzip;q=0"].map(accepting), ["1", "1", "2"]);
    assert_eq!(origin.last().header("accept-encoding"), Some("identity"));
}

#[test]
fn a_stale_response_is_revalidated_and_the_304_renews_its_headers_but_not_its_etag() {
    let origin = scripted(|number, _| match number {
        1 => reply(200, &format!("{FRESH}\nAge: 700\nETag: \"a\"\nLast-Modified: {MODIFIED}\nX-Edition: 1"), "page"),
        _ => reply(304, "ETag: \"b\"\nX-Edition: 2", ""),
    });
    let node = Node::start(&origin, CACHING);
    node.get("/").send();

    let (revalidated, hit) = (node.get("/").send(), node.get("/").send());

    assert_eq!(origin.last().header("if-none-match"), Some("\"a\""));
    assert_eq!(origin.last().header("if-modified-since"), Some(MODIFIED));
    assert_eq!(cache_status(&revalidated), "Tanggul; fwd=stale; fwd-status=304; stored");
    for response in [revalidated, hit] {
        assert_eq!((response.status, response.text().as_str()), (200, "page"));
        assert_eq!((response.header("x-edition"), response.header("etag")), (Some("2"), Some("\"a\"")));
    }
    assert_eq!(origin.count(), 2);
}

#[test]
fn a_changed_page_replaces_the_stale_one() {
    let origin = scripted(|number, _| match number {
        1 => reply(200, "Cache-Control: no-cache\nETag: \"a\"", "old"),
        _ => reply(200, FRESH, "new"),
    });
    let node = Node::start(&origin, CACHING);

    assert_eq!([(); 3].map(|()| body(node.get("/"))), ["old", "new", "new"]);
    assert_eq!(origin.count(), 2);
}

#[test]
fn a_client_that_has_the_stored_page_gets_304() {
    let origin = numbering(&format!("{FRESH}\nETag: \"a\"\nLast-Modified: {MODIFIED}"));
    let node = Node::start(&origin, CACHING);
    let status = |name, value| node.get("/").header(name, value).status();

    assert_eq!(status("If-None-Match", "\"old\""), 200);
    assert_eq!(origin.last().header("if-none-match"), None);
    assert_eq!(status("If-None-Match", "\"old\", W/\"a\""), 304);
    assert_eq!(status("If-Modified-Since", MODIFIED), 304);
    assert_eq!(status("If-Modified-Since", "Mon, 31 Aug 2020 10:00:00 GMT"), 200);
    assert_eq!(origin.count(), 1);
}

#[test]
fn head_is_answered_from_a_stored_get_and_never_stored_itself() {
    let origin = Origin::new(|_| reply(200, FRESH, "page"));
    let node = Node::start(&origin, CACHING);
    let mut connection = node.get("/").connect().unwrap();

    let answers = ["HEAD", "GET", "HEAD", "GET"].map(|method| connection.ask(&node.request(method, "/")).unwrap());

    assert_eq!(answers.each_ref().map(is_hit), [false, false, true, true]);
    assert_eq!(answers.each_ref().map(|answer| answer.number("content-length")), [4; 4]);
    assert_eq!(answers.each_ref().map(Response::text), ["", "page", "", "page"]);
}

#[test]
fn empty_responses_redirects_and_missing_pages_are_stored_too() {
    let origin = Origin::new(|request| reply(request.target[1..].parse().unwrap(), FRESH, ""));
    let node = Node::start(&origin, CACHING);

    for status in [200, 204, 301, 404] {
        assert_eq!(node.get(&format!("/{status}")).statuses(2), [status; 2]);
    }
    assert_eq!(origin.count(), 4);
}

#[test]
fn a_successful_write_invalidates_its_url_and_those_that_it_names_on_its_own_host() {
    let origin = Origin::new(|request| match (request.method.as_str(), request.target.as_str()) {
        ("GET", _) => reply(200, FRESH, ""),
        (_, "/refused") => reply(403, "", ""),
        _ => reply(303, "Location: named\nContent-Location: http://other.example/", ""),
    });
    let node = Node::start(&origin, CACHING);
    let reads = ["/written", "/named", "/refused"].map(|path| node.get(path));
    let elsewhere = node.get("/").header("Host", "other.example");
    reads.iter().chain([&elsewhere]).for_each(|read| drop(read.send()));

    assert_eq!(cache_status(&node.request("PUT", "/written").body("x").send()), "Tanggul; fwd=method");
    node.request("DELETE", "/refused").send();

    assert_eq!(reads.map(|read| is_hit(&read.send())), [false, false, true]);
    assert!(is_hit(&elsewhere.send()));
}

#[test]
fn a_write_on_a_route_that_does_not_cache_invalidates_too() {
    let origin = numbering(FRESH);
    let node = Node::start(
        &origin,
        "routes: [{match: {methods: [GET]}, upstream: site, cache: {drop_query: [ref]}}, {upstream: site}]",
    );
    node.get("/page").send();

    node.request("POST", "/page?ref=form").body("x").send();

    assert_eq!(origin.last().target, "/page?ref=form");
    assert_eq!(body(node.get("/page")), "3");
}

#[test]
fn hop_by_hop_fields_are_not_stored() {
    let origin = numbering(&format!("{FRESH}\nConnection: x-hop\nX-Hop: 1\nKeep-Alive: timeout=5\nX-Kept: 1"));
    let node = Node::start(&origin, CACHING);
    node.get("/").send();

    let hit = node.get("/").send();

    assert!(is_hit(&hit));
    assert_eq!(["x-hop", "keep-alive", "x-kept"].map(|name| hit.header(name)), [None, None, Some("1")]);
}

#[test]
fn a_redirect_within_the_site_keeps_each_readers_own_campaign() {
    let origin = Origin::new(|request| {
        let place = if request.target.starts_with("/offer") { "/offers/?page=2#top" } else { "https://shop.example/" };
        reply(301, &format!("{FRESH}\nLocation: {place}"), "")
    });
    let node = Node::start(&origin, "routes: [{upstream: site, cache: {drop_query: ['utm_*']}}]");
    let location = |target| node.get(target).send().header("location").unwrap().to_owned();

    assert_eq!(location("/offer?utm_source=mail&page=2"), "/offers/?page=2&utm_source=mail#top");
    assert_eq!(location("/offer?page=2&utm_source=sms"), "/offers/?page=2&utm_source=sms#top");
    assert_eq!(location("/offer?page=2"), "/offers/?page=2#top");
    assert_eq!(location("/out?utm_source=mail"), "https://shop.example/");
    assert_eq!(origin.count(), 2);
}
