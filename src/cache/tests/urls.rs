//! What names an object, in a request and in a purge.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[test]
fn requests_that_an_origin_can_tell_apart_have_different_keys() {
    let names = ["cookie".to_owned(), "x-a".to_owned()];
    let requests = [
        ("a/", ""),
        ("A/", ""),
        ("a./", ""),
        ("a:80/", ""),
        ("a/?", ""),
        ("a/", "X-Forwarded-Host: b"),
        ("a/", "X-Forwarded-Prefix: b"),
        ("a/", "X-A: "),
        ("a/", "X-A: 1"),
        ("a/", "X_A: 1"),
        ("a/", "Cookie: a=1\nCookie: b=2"),
        ("a/", "Cookie: a=1,b=2"),
    ];

    let key = |(url, lines)| variant(url, &fields(lines), &names).bytes().to_vec();

    assert_eq!(std::collections::HashSet::from(requests.map(key)).len(), requests.len());
    assert_eq!(key(("a/", "Cookie: a=1; b=2")), key(("a/", "Cookie: a=1\nCookie: b=2")));
    assert_eq!(key(("a/", "X-A: 1, 2")), key(("a/x/..", "x-a: 1\nX-A: 2")));
}

#[test]
fn dropping_a_parameter_outranks_keeping_it() {
    let options = options("{keep_query: ['p*'], drop_query: [pixel]}");

    assert_eq!(key_of("a/?pixel=1&page=2&x&p", &[], Some(&options)).target(), b"/?page=2&p");
}

#[test]
fn a_purge_is_read_from_any_spelling_of_a_url() {
    let read = |text| Purge::parse(text, false).ok().map(|purge| purge.to_string());

    for text in ["https://News.example:8443/a b?x#top", "news.example./a%20b?x"] {
        assert_eq!(read(text).as_deref(), Some("news.example/a%20b?x"));
    }
    assert_eq!(read("news.example").as_deref(), Some("news.example/"));
    assert_eq!(read("/go?to=http://a/").as_deref(), Some("/go?to=http://a/"));
    assert_eq!(["", "ftp://a/", "http:///a", "http://a b/"].map(read), [None, None, None, None]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9111), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_url_panics_and_the_target_that_the_origin_gets_has_the_same_key(url in "([/?&=%:#.\\[\\]]|utm_|%75|\\PC){0,12}") {
        let options = options("{drop_query: ['utm_*']}");
        let key = key_of(&format!("a/{url}"), &[], Some(&options));

        let again = key_of(&format!("a{}", str::from_utf8(key.target()).unwrap()), &[], Some(&options));

        prop_assert_eq!(again.bytes(), key.bytes());
        prop_assert!(Purge::parse(&url, true).map_or(true, |purge| purge.target.starts_with('/')));
    }
}
