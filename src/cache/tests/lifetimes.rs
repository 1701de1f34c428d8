//! Whether a response is stored, and for how long.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const MEMBER: Requester = Requester { authorised: true, has_cookies: false };

/// The seconds for which a 200 stays fresh, or `None` if it is not stored.
fn fresh_for(lines: &str, yaml: &str) -> Option<u64> {
    policy(200, lines, GUEST, yaml).map(|policy| policy.fresh_until.saturating_sub(NOW) / SECOND)
}

#[test]
fn the_most_specific_header_sets_the_lifetime() {
    for (lines, seconds) in [
        ("Expires: Sun, 13 Sep 2020 12:27:00 GMT", 20),
        ("Expires: Sun, 13 Sep 2020 12:27:00 GMT\nCache-Control: MAX-AGE=30", 30),
        ("Cache-Control: max-age=30\nCache-Control: s-maxage=40", 40),
        ("Cache-Control: s-maxage=40\nSurrogate-Control: max-age=50", 50),
        ("Cache-Control: s-maxage=40\nSurrogate-Control: max-age=50;other", 40),
        ("Surrogate-Control: max-age=50\nCDN-Cache-Control: max-age=60", 60),
        ("Cache-Control: max-age=30\nCDN-Cache-Control: unheard-of", 30),
        ("Cache-Control: max-age=30\nCDN-Cache-Control: max-age=60, &&bad", 30),
        ("Cache-Control: max-age=30\nCDN-Cache-Control: max-age=\"60\"", 30),
        ("Cache-Control: max-age=30\nX-Accel-Expires: 70", 70),
        ("X-Accel-Expires: @1600000080", 80),
        ("X-Nothing: said", 5),
    ] {
        assert_eq!(fresh_for(lines, "{ttl: 5s}"), Some(seconds), "{lines}");
    }
}

#[test]
fn age_and_an_old_date_shorten_the_lifetime() {
    let left = |line| fresh_for(&format!("Cache-Control: max-age=100\n{line}"), "true");

    assert_eq!(["Age: 30", "Age: 30, 90", "Age: 30\nAge: 90"].map(left), [Some(70); 3]);
    assert_eq!(left("Date: Sun, 13 Sep 2020 12:26:00 GMT"), Some(61));
    assert_eq!(left("Date: Sun, 13 Sep 2020 13:00:00 GMT"), Some(100));
}

#[test]
fn what_cannot_be_read_makes_a_response_stale() {
    for lines in [
        "Cache-Control: max-age=soon",
        "Cache-Control: max-age=-1",
        "Expires: 0",
        "X-Accel-Expires: 0",
        "Cache-Control: no-store\nCDN-Cache-Control: max-age=60, &&bad",
        "Surrogate-Control: max-age=soon",
        "Cache-Control: max-age=100\nAge: -5",
        "Cache-Control: max-age=100\nAge: 1.5",
        "Cache-Control: max-age=4000000000\nAge: 99999999999999999999999",
    ] {
        assert_eq!(fresh_for(lines, "{ttl: 1h}"), None, "{lines}");
    }
}

#[test]
fn a_status_is_stored_only_if_it_is_about_the_resource() {
    let stated = |status| policy(status, "Cache-Control: max-age=60", GUEST, "true").is_some();
    let by_ttl = |status| policy(status, "", GUEST, "{ttl: 1s}").is_some();
    let understood = |status| policy(status, "Cache-Control: max-age=60, must-understand", GUEST, "true").is_some();

    assert_eq!([200, 302, 404, 503, 599].map(stated), [true; 5]);
    assert_eq!([101, 206, 304, 400, 401, 416, 429, 431].map(stated), [false; 8]);
    assert_eq!([200, 301, 404, 302, 403, 500].map(by_ttl), [true, true, true, false, false, false]);
    assert_eq!([200, 599].map(understood), [true, false]);
}

#[test]
fn an_authorised_answer_needs_the_origins_leave() {
    let stored = |value| policy(200, &format!("Cache-Control: {value}"), MEMBER, "{ttl: 1h}").is_some();

    assert_eq!(["public, max-age=9", "s-maxage=9", "must-revalidate, max-age=9"].map(stored), [true; 3]);
    assert_eq!(["max-age=9", "public", "public, private, max-age=9"].map(stored), [false; 3]);
}

#[test]
fn a_ttl_leaves_event_streams_and_pragma_alone() {
    assert_eq!(fresh_for("Content-Type: text/event-stream; charset=utf-8", "{ttl: 1h}"), None);
    assert_eq!(fresh_for("Pragma: no-cache", "{ttl: 1h}"), None);
}

#[test]
fn the_origins_stale_windows_outrank_the_routes() {
    let windows = |value| {
        let yaml = "{stale_while_revalidate: 5s, stale_if_error: 6s}";
        let policy = policy(200, &format!("Cache-Control: {value}"), GUEST, yaml).unwrap();
        (policy.while_revalidating / SECOND, policy.if_error / SECOND, policy.may_be_stale)
    };

    assert_eq!(windows("max-age=9"), (5, 6, true));
    assert_eq!(windows("max-age=9, stale-while-revalidate=1, stale-if-error=0"), (1, 0, true));
    assert_eq!(windows("s-maxage=9, stale-if-error=2"), (0, 2, false));
    assert_eq!(windows("max-age=9, proxy-revalidate, stale-if-error=2"), (0, 0, false));
}

#[test]
fn an_object_is_fresh_then_refreshable_then_a_stand_in_for_a_second_after_each_failure() {
    let lines = "Cache-Control: max-age=10, stale-while-revalidate=10, stale-if-error=30";
    let object = Rig { policy: policy(200, lines, GUEST, "true").unwrap(), ..Rig::new() }.fetch("a/", 1);
    let at = |seconds| NOW + seconds * SECOND;
    let freshness = |seconds| object.freshness(at(seconds));

    assert_eq!([9, 10, 20].map(freshness), [Freshness::Fresh, Freshness::Refreshable, Freshness::Expired]);
    assert_eq!([object.claim_refresh(at(10)), object.claim_refresh(at(15))], [true, false]);
    object.note_failure(at(25));
    assert_eq!([25, 26].map(freshness), [Freshness::StandIn, Freshness::Expired]);
    object.note_failure(at(40));
    assert_eq!(freshness(40), Freshness::Expired);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9111), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_header_panics_or_gets_a_private_response_stored(
        status in 100..1000_u16,
        lines in prop::collection::vec((
            "(cdn-)?cache-control|surrogate-control|age|date|expires|vary|etag|connection|accept-encoding|set-cookie",
            "(max-age=|s-maxage=|stale-if-error=|gzip;q=|public|[0-9]{1,25}|Fri, 31 Dec 9999 23:59:59 GMT|[,;\" ]|\\PC){0,5}",
        ), 0..6),
    ) {
        let fields: Vec<Header<'_>> = lines.iter().map(|(name, value)| Header { name, value: value.as_bytes() }).collect();
        let headers = header_map(&fields);

        let policy = CachePolicy::of(status, &headers, GUEST, &options("{ttl: 1s, stale_if_error: 1h}"), NOW - SECOND, NOW);

        if let Some(policy) = policy {
            prop_assert!(!headers.contains_key("set-cookie") && policy.born <= NOW);
            prop_assert_eq!(variant("a/", &fields, &policy.vary).url().to_vec(), b"a\n/");
        }
    }
}
