//! Who a request is taken to come from.

use proptest::prelude::*;

use super::{CLIENT, Site, seeded};
use crate::engine::{Decision, Source};

const PROXY: &str = "10.0.0.1";

fn behind_proxy(header: &str) -> Site {
    Site::limited("1/h", &format!("client_ip: {{trusted_proxies: [10.0.0.0/8], header: {header}}}"))
}

fn client(header: &str, lines: &[&str]) -> String {
    let site = behind_proxy(header);
    lines.iter().fold(site.get("/").from(PROXY), |visit, line| visit.header(header, line)).who().address.to_string()
}

#[test]
fn an_address_is_read_in_every_spelling_that_balancers_write() {
    for spelling in ["203.0.113.7", "203.0.113.7:50001", " 203.0.113.7 ,", "::ffff:203.0.113.7", "\"203.0.113.7\""] {
        assert_eq!(client("x-forwarded-for", &[spelling]), CLIENT, "{spelling}");
    }
    for spelling in ["2001:db8::7", "[2001:db8::7]", "[2001:db8::7]:443", "2001:DB8:0::7%eth0", "2001:db8::7:50001"] {
        assert_eq!(client("x-forwarded-for", &[spelling]), "2001:db8::7", "{spelling}");
    }
}

#[test]
fn the_client_is_the_first_untrusted_address_from_the_right_across_lines() {
    assert_eq!(client("x-forwarded-for", &["198.51.100.9", "203.0.113.7"]), CLIENT);
    assert_eq!(client("x-forwarded-for", &["198.51.100.9, 203.0.113.7, 10.0.0.2", "10.0.0.3"]), CLIENT);
}

#[test]
fn forwarded_and_single_address_headers_name_the_client_too() {
    assert_eq!(client("forwarded", &["for=198.51.100.9, proto=https;For=203.0.113.7;by=10.0.0.1"]), CLIENT);
    assert_eq!(client("forwarded", &[r#"for="[2001:db8::17]:4711""#]), "2001:db8::17");
    assert_eq!(client("cf-connecting-ip", &[CLIENT]), CLIENT);
}

#[test]
fn with_nothing_usable_the_proxy_stands_in() {
    for lines in [&[][..], &[""], &["unknown"], &["198.51.100.9, unknown"], &["10.0.0.2"]] {
        assert_eq!(client("x-forwarded-for", lines), PROXY, "{lines:?}");
    }
    assert_eq!(client("forwarded", &["for=198.51.100.9, for=_hidden"]), PROXY);
}

#[test]
fn an_untrusted_peer_is_its_socket_address_whatever_it_says() {
    let site = behind_proxy("x-forwarded-for");
    assert_eq!(site.get("/").from("192.0.2.1").passes(2), 1);
    assert_eq!(site.get("/").from("192.0.2.2").passes(2), 1);
    assert_eq!(site.get("/").from("192.0.2.2").header("X-Forwarded-For", "192.0.2.3").passes(1), 0);
    assert_eq!(site.get("/").from("::ffff:192.0.2.2").passes(1), 0);
}

#[test]
fn ipv6_addresses_within_the_prefix_are_one_client() {
    for (more, neighbour_passes) in [("", 1), ("client_ip: {ipv6_prefix: 48}", 0)] {
        let site = Site::limited("1/h", more);
        assert_eq!(site.get("/").from("2001:db8:1:2::a").passes(1), 1);
        assert_eq!(site.get("/").from("2001:db8:1:2::b").passes(1), 0);
        assert_eq!(site.get("/").from("2001:db8:1:3::a").passes(1), neighbour_passes);
    }
}

#[test]
fn between_the_access_lists_the_longest_prefix_wins() {
    let site = Site::limited("1/h", "access: {allow: [192.0.2.0/25], deny: [192.0.2.0/24, 192.0.2.66]}");
    assert_eq!(site.get("/").from("192.0.2.1").passes(9), 9);
    assert_eq!(site.get("/").from("192.0.2.66").decision(), Decision::Denied);
    assert_eq!(site.get("/").from("192.0.2.200").decision(), Decision::Denied);
}

#[test]
fn an_unlisted_key_is_an_anonymous_client() {
    let site = Site::limited("3/h", "api_keys: {keys: [{name: acme, sha256: hash-of-gold}]}");
    let passed: usize = (0..9).map(|n| site.get("/").header("x-api-key", format!("made-up-{n}")).passes(1)).sum();
    assert_eq!(passed, 3);
}

#[test]
fn a_listed_key_has_one_budget_wherever_it_comes_from() {
    let site = Site::limited("3/h", "api_keys: {header: authorization, keys: [{name: acme, sha256: hash-of-gold}]}");
    assert_eq!(site.get("/").header("Authorization", "Bearer gold").passes(2), 2);
    assert_eq!(site.get("/").from("192.0.2.1").header("Authorization", "gold").passes(9), 1);
    assert_eq!(site.get("/").passes(9), 3);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn nothing_that_a_client_writes_before_the_proxys_entry_changes_who_it_is(forged in any::<Vec<u8>>()) {
        for (header, entry) in [("x-forwarded-for", ", 203.0.113.7"), ("forwarded", ", for=203.0.113.7")] {
            let site = behind_proxy(header);
            let who = site.get("/").from(PROXY).header(header, [&forged, entry.as_bytes()].concat()).who();
            prop_assert_eq!(who.address.to_string(), CLIENT);
        }
    }

    #[test]
    fn any_forwarding_header_gives_an_untrusted_client_or_the_peer(value in r#"(for=|10\.0\.0\.2|::1|[\[\]":;,%. 0-9aé]){0,12}"#) {
        for header in ["x-forwarded-for", "forwarded"] {
            let site = behind_proxy(header);
            let who = site.get("/").from(PROXY).header(header, &value).who();
            prop_assert_eq!(who.source == Source::SilentProxy, site.policy.clients.is_trusted(who.address));
        }
    }
}
