//! Where a redirect leads.

use proptest::prelude::*;
use proptest::sample::select;
use test_case::test_case;

use super::{Site, seeded};

fn redirecting(condition: &str, to: &str) -> Site {
    Site::ruled(&format!("{{match: {{hosts: ['*.example'], {condition}}}, redirect: '{to}'}}"), "")
}

/// Empty if it is not redirected.
fn location(site: &Site, target: impl AsRef<[u8]>) -> String {
    String::from_utf8(site.get(target).header("Host", "news.example").ruling().location).unwrap()
}

#[test_case("", "https://www.news.example{path}{query}", "/A%20b/?x=%2F&y", "https://www.news.example/A%20b/?x=%2F&y")]
#[test_case("", "{scheme}://m.{host}:8443{query}", "/a?", "https://m.news.example:8443")]
#[test_case(
    r"path_regex: '^/read/(\d+)/(.*)'",
    "/articles/{1}/{2}",
    "/READ/%37/Caf%C3%A9%3F",
    "/articles/7/Caf%C3%A9%3F"
)]
#[test_case("path_regex: '^/tag/(.*)'", "/search?q={1}{query}", "/tag/a&b%23?page=2", "/search?q=a%26b%23&page=2")]
#[test_case("", "/login?next={path}{query}", "/a%20b?c=1&d", "/login?next=/a%2520b?c=1%26d")]
#[test_case("path_regex: '^(.+)/$'", "{1}", "/a/b/", "/a/b")]
#[test_case(
    "path_regex: '^/old(.*)'",
    "https://new.example{1}",
    "/old.evil.example",
    "https://new.example/.evil.example"
)]
#[test_case("query: utm", "{path}", "//evil.example/a?utm=1", "/evil.example/a")]
#[test_case("path_regex: '^/go/(.*)'", "/{1}", "/go/a%0d%0aSet-Cookie:%20a", "/a%0D%0ASet-Cookie:%20a")]
fn the_location_is_filled_in(condition: &str, to: &str, target: &str, expected: &str) {
    assert_eq!(location(&redirecting(condition, to), target), expected);
}

#[test_case("exact: /docs", "/docs/", "/docs?a")]
#[test_case("exact: /About", "https://news.example/about{query}", "/About")]
#[test_case("not: {path_regex: '/$'}", "{path}/", "/a")]
#[test_case("path_regex: '^(.+)/$'", "{1}", "/a/")]
#[test_case("query: utm", "{path}", "/a?utm=1")]
fn a_redirect_to_another_spelling_does_not_loop(condition: &str, to: &str, target: &str) {
    let site = redirecting(condition, to);
    let first = location(&site, target);
    assert!(!first.is_empty());
    assert_eq!(location(&site, first), "");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_target_leads_to_another_site_or_splits_the_header(
        to in select(&["{path}", "/{path}{query}", "{1}", "/{1}", "/{1}{2}", "https://news.example{1}", "https://news.example{query}{2}"][..]),
        text in r"/(go|/|/|\\|%2f|%5c|%09|%0d%0a|%00|@|:|\.|\?|#|evil\.test|é|\t| |%ff){0,8}",
    ) {
        let location = location(&redirecting("path_regex: '^/(?:go)?(.*?)(.?)$'", to), text);
        prop_assert!(location.bytes().all(|b| b.is_ascii_graphic()));
        let url = url::Url::parse("https://news.example/").unwrap().join(&location).unwrap();
        prop_assert_eq!(url.authority(), "news.example");
    }
}
