//! Which routes a request meets.

use proptest::prelude::*;
use proptest::sample::select;

use super::{Site, seeded};

fn events() -> Site {
    Site::new(
        "
        routes:
          - {name: robots, upstream: site, match: {exact: [/robots.txt]}}
          - {name: search, upstream: site, match: {paths: [/search]}}
          - {name: comments, upstream: site, match: {paths: [/articles/*/comments], methods: [POST]}}
          - {name: static, upstream: site, match: {paths: [/static]}}
          - {name: rest, upstream: site}",
    )
}

fn takes(rule: &str, target: &str) -> bool {
    !Site::new(&format!("routes: [{{upstream: site, match: {rule}}}]")).get(target).routes().is_empty()
}

#[test]
fn every_spelling_of_a_path_takes_its_route() {
    let site = events();
    for target in [
        "/search?page=2",
        "//search",
        "/%73earch",
        "/static/../search",
        "/static/%2e%2e/search",
        "/static/..;/search",
        "/static\\..\\search",
        "/SEARCH/",
        "/search;jsessionid=1",
        "/../../search#top",
        "http://news.example/search",
    ] {
        assert_eq!(site.get(target).routes()[0], "search", "{target}");
    }
}

#[test]
fn a_path_that_origins_read_in_two_ways_meets_both_routes() {
    let site = events();
    for target in [
        "/search/..%2fstatic/x",
        "/%73earch/%2e%2e/static/x",
        "/;%2fstatic/search",
        "/static/..;%2fstatic/search",
        "/x/%2e%2e/search/..%2fstatic",
    ] {
        let routes = site.get(target).routes();
        assert!(routes[0] == "static" && routes.contains(&"search"), "{target}: {routes:?}");
    }
}

#[test]
fn only_the_plain_spelling_of_a_free_path_is_free() {
    let site = events();
    assert_eq!(site.get("/robots.txt").routes(), ["robots"]);
    for target in ["/robots.txt/x", "/robots.txt.php", "/ROBOTS.TXT", "/robots.txt;x", "/x/..%2frobots.txt"] {
        assert!(site.get(target).routes().contains(&"rest"), "{target}");
    }
}

#[test]
fn a_pattern_matches_whole_segments_from_the_left() {
    assert!(takes("{paths: [/shop]}", "/shop") && takes("{paths: [/shop]}", "/shop/cart"));
    assert!(!takes("{paths: [/shop]}", "/shopping") && !takes("{paths: [/shop]}", "/a/shop"));
    assert!(takes("{paths: [/Shop/]}", "/shop") && takes("{paths: [/café]}", "/CAF%C3%89"));
    assert!(takes("{paths: [/a/*/c]}", "/a/b/c") && !takes("{paths: [/a/*/c]}", "/a/b/b/c"));
}

#[test]
fn every_key_of_a_match_must_hold_by_one_of_its_values() {
    let rule = "{extensions: [jpg, css], query: [v]}";
    assert!(takes(rule, "/a.JPG?v") && takes(rule, "/a.css?x=1&%76=2"));
    assert!(!takes(rule, "/a.css") && !takes(rule, "/a.php?v=.css"));
}

#[test]
fn get_implies_head_and_a_host_is_matched_without_its_port_or_case() {
    let site = Site::new("routes: [{name: a, upstream: site, match: {methods: [GET], hosts: ['*.news.example']}}]");
    let taken = |method, host: &str| site.get("/").method(method).header("Host", host).routes() == ["a"];
    assert!(taken("GET", "www.news.example") && taken("HEAD", "M.News.Example.:8080"));
    assert!(!taken("POST", "www.news.example") && !taken("GET", "fakenews.example"));
}

#[test]
fn the_first_route_wins_even_over_a_longer_pattern() {
    let site = Site::new(
        "
        routes:
          - {name: wide, upstream: site, match: {paths: [/*/b]}}
          - {name: narrow, upstream: site, match: {paths: [/a/b/c]}}",
    );
    assert_eq!(site.get("/a/b/c").routes(), ["wide"]);
}

/// One segment in some spelling, after a detour that leads nowhere.
pub fn respelt(word: &'static str) -> impl Strategy<Value = String> {
    let detour = select(&["/", "//", "/./", "/%2e/", "/static/../", "/static/%2E%2e/", "/static/..;a/"][..]);
    let letters = prop::collection::vec(0..4, word.len());
    (detour, letters, select(&["", ";a=b", ";%2fstatic"][..])).prop_map(move |(detour, letters, parameter)| {
        let spell = |(letter, style): (u8, i32)| match style {
            0 => format!("%{letter:02x}"),
            1 => char::from(letter).to_ascii_uppercase().to_string(),
            _ => char::from(letter).to_string(),
        };
        format!("{detour}{}{parameter}", word.bytes().zip(letters).map(spell).collect::<String>())
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_spelling_escapes_a_route(a in respelt("articles"), b in respelt("7"), c in respelt("comments")) {
        prop_assert!(events().get(a + &b + &c).method("POST").routes().contains(&"comments"));
    }

    #[test]
    fn a_path_is_taken_as_folded_only_if_nothing_in_it_folds(target in r"(/|/|a|b\.|\.|%|;|\\|\?|#|A|é){0,7}") {
        let path = target.split('?').next().unwrap();
        let plain = path.chars().all(|c| "/ab.".contains(c)) && !path.contains("//") && !path.contains("/.");
        let folded = plain && path.starts_with('/') && (path == "/" || !path.ends_with('/'));

        prop_assert_eq!(crate::message::path::folded_path(target.as_bytes()), folded.then_some(path.as_bytes()));
    }

    #[test]
    fn any_target_is_refused_or_routed_with_its_dots_resolved(
        start in select(&["/", "", "http://"][..]),
        text in r"(/|\.|\.\.|%2e|%2F|%ff|%|;|\\|\?|#|a|İ|search){0,12}",
        bytes in prop::collection::vec(any::<u8>(), 0..4),
    ) {
        let seen = events().get([start.as_bytes(), text.as_bytes(), &bytes].concat()).with_request(|request, who| {
            let dotted = request.path.split(|b| *b == b'/').any(|segment| matches!(segment, b"." | b".."));
            request.path.starts_with(b"/") && !dotted && !who.routes.is_empty()
        });
        prop_assert!(seen.unwrap_or(start.is_empty()));
    }
}
