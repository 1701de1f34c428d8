//! Values as people type them.

use std::path::Path;
use std::time::Duration;

use super::{assert_says, completed, errors, loaded};
use crate::config::{Algorithm, Period, Rate, listen_address, network, parse};

#[test]
fn a_rate_is_read_in_its_common_spellings() {
    let spellings: [(&[&str], u32, u64); 7] = [
        (&["5/s", "5/S", "5 / s", "5/sec", "5/second", "5r/s", "5 req/s", "5rps", "5 per second", "5/1s"], 5, 1),
        (&["30/m", "30/M", "30/min", "30/minute", "30 rpm", "30 requests per minute", "30/60s"], 30, 60),
        (&["1000/h", "1,000/hour", "1_000/hr", "1 000/h"], 1000, 3600),
        (&["7/d", "7/day", "7/24h"], 7, 86_400),
        (&["20/10s", "20/10 seconds", "20 per 10s"], 20, 10),
        (&["0.5/s", ".5/s"], 1, 2),
        (&["2,000,000/m"], 2_000_000, 60),
    ];
    for (texts, count, seconds) in spellings {
        for text in texts {
            assert_eq!(Rate::parse(text), Ok(Rate { count, period: Duration::from_secs(seconds) }), "{text}");
        }
    }
}

#[test]
fn what_is_not_clearly_a_rate_is_refused() {
    for text in ["", "5", "/s", "5/", "0/s", "-1/s", "5/0s", "five/s", "5/parsec", "1,5/s", "1e99/s", "5/s/s"] {
        assert!(Rate::parse(text).is_err(), "{text}");
    }
    assert_says(&errors("limits: {a: 1.000/m}"), &["ambiguous", "without dots"]);
}

#[test]
fn a_duration_is_read_in_its_common_spellings() {
    for (text, millis) in [
        ("50ms", 50),
        ("5 s", 5000),
        ("1.5s", 1500),
        ("1M", 60_000),
        ("2 minutes", 120_000),
        ("1h30m", 5_400_000),
        ("1h 30m", 5_400_000),
        ("7d", 604_800_000),
    ] {
        assert_eq!(Period::parse(text), Ok(Period(Duration::from_millis(millis))), "{text}");
    }
    assert_eq!(loaded("bans: {sustained_for: 0}").config.bans.sustained_for, Duration::ZERO);
}

#[test]
fn a_duration_needs_a_unit_and_a_sane_length() {
    assert_says(&errors("bans: {forget_after: 30}"), &["has no unit", "write 30s"]);
    assert_says(&errors("bans: {durations: [0s]}"), &["too short"]);
    assert_says(&errors("bans: {forget_after: 99999d}"), &["too long"]);
    assert_says(&errors("bans: {forget_after: -5s}"), &["not a duration"]);
}

#[test]
fn a_size_is_read_in_its_common_spellings() {
    for (text, bytes) in [("512", 512), ("64KiB", 65_536), ("64 kib", 65_536), ("1MB", 1_000_000), ("1.5MiB", 3 << 19)]
    {
        let config = loaded(&format!("connections: {{max_body_size: {text}}}")).config;
        assert_eq!(config.connections.max_body_size.0, bytes, "{text}");
    }
    assert_says(&errors("connections: {max_body_size: plenty}"), &["not a size"]);
}

#[test]
fn methods_may_be_in_any_case_but_not_misspelt() {
    let config = loaded("routes: [{upstream: site, match: {methods: [get, Post]}}]").config;
    let methods = config.routes[0].r#match.methods.as_ref().unwrap();
    assert_eq!([&methods[0].0, &methods[1].0], ["GET", "POST"]);

    assert_says(&errors("routes: [{upstream: site, match: {methods: [PSOT]}}]"), &["did you mean `POST`?"]);
    assert_says(&errors("routes: [{upstream: site, match: {methods: 'GET, POST'}}]"), &["[GET, POST]"]);
}

#[test]
fn words_and_switches_forgive_case_and_hyphens() {
    let config = loaded("limits: {a: {rate: 1/s, algorithm: Sliding-Log, ban: No}}").config;
    let (_, limit) = config.limits.iter().next().unwrap();
    assert_eq!((limit.algorithm, limit.ban), (Algorithm::SlidingLog, crate::config::BanScope::Nothing));
}

#[test]
fn addresses_and_networks_are_read_in_their_short_forms() {
    for (text, address) in [("8080", "0.0.0.0:8080"), (":80", "0.0.0.0:80"), ("localhost:81", "127.0.0.1:81")] {
        assert_eq!(listen_address(text).unwrap().to_string(), address);
    }
    for (text, net) in [("10.1.2.3/8", "10.0.0.0/8"), ("::1", "::1/128"), ("::ffff:192.0.2.7", "192.0.2.7/32")] {
        assert_eq!(network(text).unwrap().to_string(), net);
    }
    assert!(listen_address("0.0.0.0:65536").is_err() && network("10.0.0.0/33").is_err());
}

#[test]
fn variables_expand_inside_values() {
    let environment = |name: &str| match name {
        "CITY" => Some("Demak".to_owned()),
        "EMPTY" => Some(String::new()),
        "TRICKY" => Some("a: [${CITY}".to_owned()),
        _ => None,
    };
    for (written, meant) in [
        ("Hello, ${CITY}!", "Hello, Demak!"),
        ("${CITY:-Kudus}", "Demak"),
        ("${UNSET:-Kudus}", "Kudus"),
        ("${EMPTY:-Kudus}", "Kudus"),
        ("${TRICKY}", "a: [${CITY}"),
        ("$${CITY} costs $5", "${CITY} costs $5"),
    ] {
        let text = completed(&format!("refusal: {{message: '{written}'}}"));
        let config = parse("test.yaml", &text, Path::new(""), &environment).unwrap().config;
        assert_eq!(config.refusal.message.as_ref().map(|message| message.as_str()), Some(meant));
    }
}

#[test]
fn an_unset_or_unclosed_variable_is_an_error() {
    assert_says(&errors("threads: ${CORES}"), &["test.yaml:4:10", "`CORES` is not set"]);
    assert_says(&errors("threads: ${CORES"), &["never closed"]);
}

#[test]
fn anchors_and_merges_are_followed() {
    let config = loaded("limits:\n  a: &a {rate: 5/s, burst: 9}\n  b: {<<: *a, rate: 1/s}").config;
    let (_, limit) = config.limits.iter().last().unwrap();
    assert_eq!((limit.rate.count, limit.burst.as_ref().unwrap().0), (1, 9));
}
