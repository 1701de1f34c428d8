//! The keys of `match`, and the index over many matches.

use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;
use test_case::test_case;

use super::{Site, Visit, seeded};
use crate::engine::BotStatus;
use crate::networks::tests::write_database;

/// Whether the match takes the request, on which a rule and a route must agree.
#[track_caller]
fn takes(condition: &str, more: &str, visit: impl for<'s> Fn(Visit<'s>) -> Visit<'s>) -> bool {
    let site = Site::new(&format!(
        "{more}\nrules: [{{match: {condition}, action: deny}}]\nroutes: [{{match: {condition}, upstream: site}}]"
    ));
    let visit = visit(site.get("/"));
    assert_eq!(visit.rules().len(), visit.routes().len());
    !visit.rules().is_empty()
}

#[test_case("{user_agents: [python-requests]}", "User-Agent", "x Python-Requests/2.31", "python")]
#[test_case("{user_agent_regex: ['^(curl|wget)/']}", "User-Agent", "Wget/1.21", "libcurl/8")]
#[test_case("{user_agent_regex: ['^$']}", "Accept", "*/*", ""; "no agent")]
#[test_case("{bots: [ai_training]}", "User-Agent", "Mozilla/5.0 (compatible; GPTBot/1.2)", "ChatGPT-User/1.0")]
#[test_case("{bots: [AI-Search]}", "User-Agent", "Claude-SearchBot/1.0", "ClaudeBot/1.0")]
#[test_case("{bots: [preview]}", "User-Agent", "WhatsApp/2.23", "Mozilla/5.0 (Linux; Android) [Pinterest/Android]")]
#[test_case(
    "{bots: [yandex]}",
    "User-Agent",
    "Mozilla/5.0 (compatible; YandexImages/3.0; +http://yandex.com/bots)",
    "YaBrowser/24"
)]
#[test_case("{headers: {x-debug: '*'}}", "X-Debug", "", ""; "any value")]
#[test_case(
    "{headers: {referer: ['https://*.spam.example/*', x]}}",
    "Referer",
    "https://a.spam.example/b",
    "https://spam.example/"
)]
#[test_case("{cookies: ['session_*']}", "Cookie", "a=1; session_9=x", "a=session_9")]
#[test_case("{cookies: ['beta=on']}", "Cookie", "beta=\"on\"", "beta=off")]
#[test_case("{not: [{cookies: [a]}, {cookies: [b]}]}", "Cookie", "c=1", "b=1")]
fn a_key_about_headers_tells_two_requests_apart(condition: &str, name: &'static str, yes: &str, no: &str) {
    assert!(takes(condition, "", |visit| visit.header(name, yes)));
    // Where the header's presence is what counts, the other request has only a User-Agent.
    let (name, no) = if no.is_empty() { ("User-Agent", "Firefox") } else { (name, no) };
    assert!(!takes(condition, "", |visit| visit.header(name, no)));
}

#[test]
fn a_second_line_of_a_header_hides_nothing_and_all_named_headers_must_match() {
    assert!(takes("{user_agents: [sqlmap]}", "", |it| it.header("User-Agent", "a").header("User-Agent", "sqlmap")));
    assert!(takes("{headers: {a: x, b: y}}", "", |it| it.header("A", "0").header("A", "x").header("B", "y")));
    assert!(takes("{user_agent_regex: [^sql]}", "", |it| it.header("User-Agent", "a").header("User-Agent", "sqlmap")));
    assert!(takes("{hosts: [a.example]}", "", |it| it.header("Host", "A.example..:80")));
    assert!(!takes("{headers: {a: x, b: y}}", "", |it| it.header("A", "x")));
}

#[test]
fn keys_about_the_address_go_by_the_client_behind_a_proxy() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("geo.mmdb");
    write_database(&path, &[("192.0.2.0/24", json!({"country_code": "ID", "autonomous_system_number": 64500u32}))]);
    let more = format!(
        "geo: {{country: {path:?}, asn: {path:?}}}\nlists: {{a: [192.0.2.0/25]}}\nclient_ip: {{trusted_lists: cloudflare}}"
    );
    for condition in ["{networks: 192.0.2.7}", "{lists: [a]}", "{countries: [id, NO]}", "{asns: [AS64500]}"] {
        let behind = |peer, client| takes(condition, &more, |it| it.from(peer).header("X-Forwarded-For", client));
        assert!(behind("104.16.0.1", "192.0.2.7"), "{condition}");
        assert!(!behind("104.16.0.1", "198.51.100.7") && !behind("198.51.100.7", "192.0.2.7"), "{condition}");
    }
    assert!(takes("{not: {countries: ID}}", &more, |it| it.from("10.0.0.1")), "an unknown country is no listed one");

    let site = Site::limited("{rate: 2/h, key: [country, asn]}", &more);
    let passes =
        ["192.0.2.1", "192.0.2.200", "10.0.0.1", "10.0.0.2"].map(|client| site.get("/").from(client).passes(3));
    assert_eq!(passes, [2, 0, 2, 2]);
}

#[test]
fn each_of_many_rules_by_header_country_asn_or_agent_is_found() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("geo.mmdb");
    // The bytes of this ASN are capital letters.
    write_database(&path, &[("203.0.113.0/24", json!({"country_code": "SG", "autonomous_system_number": 0x4142}))]);
    let rule = |(n, country): (u32, &str)| {
        let keys = [
            format!("headers: {{x-{n}: '*'}}"),
            format!("countries: {country}"),
            format!("asns: {}", 0x4140 + n),
            format!("user_agents: tool{n}"),
        ];
        keys.map(|key| format!("{{match: {{{key}}}, action: deny, dry_run: true}}")).join(", ")
    };
    let rules: Vec<_> = (0..).zip(["ID", "MY", "SG", "TH", "VN"]).map(rule).collect();
    let site = Site::ruled(&rules.join(", "), &format!("geo: {{country: {path:?}, asn: {path:?}}}"));
    let visit = site.get("/").header("X-2", "").header("User-Agent", format!("{} Tool2", "Mozilla/5.0 ".repeat(9)));
    assert_eq!(visit.rules(), ["rule-9", "rule-10", "rule-11", "rule-12"]);
}

#[test]
fn verified_bot_goes_by_the_verdict_and_bots_by_the_claim() {
    let site =
        Site::ruled("{name: fake, match: {bots: google, verified_bot: false}, action: deny}", "bots: {verify: google}");
    let claim = |address| site.get("/").from(address).header("User-Agent", "Googlebot/2.1");
    claim("192.0.2.1").dns_says(BotStatus::Verified);
    claim("192.0.2.2").dns_says(BotStatus::Failed);
    assert_eq!([claim("192.0.2.1"), claim("192.0.2.2"), site.get("/")].map(|visit| visit.rules().len()), [0, 1, 0]);
}

fn condition() -> impl Strategy<Value = String> {
    let word = || select(&["ab", "abc", "Ab", "a*", "*bc", "a*c", "x.php", "%C3%A9", "*"][..]);
    let path = prop::collection::vec(word(), 0..3).prop_map(|words| format!("'/{}'", words.join("/")));
    let several = |value: BoxedStrategy<String>| {
        (prop::collection::vec(value, 20), select(&[1, 2, 20][..])).prop_map(|(all, count)| all[..count].join(", "))
    };
    let quoted = |all: &'static [&str]| select(all).prop_map(|text| format!("'{text}'")).boxed();
    let key = prop_oneof![
        several(path.clone().boxed()).prop_map(|all| format!("paths: [{all}]")),
        several(path.boxed()).prop_map(|all| format!("exact: [{all}]")),
        several(quoted(&["^/ab", "bc$", "(?i)AB/(abc|x)", "^/.*\\.php$", "c/$", "^/Ab", "a?"]))
            .prop_map(|all| format!("path_regex: [{all}]")),
        several(quoted(&["a.example", "*.example", "*.a.example", "ba.example"]))
            .prop_map(|all| format!("hosts: [{all}]")),
        several(quoted(&["php", "bc"])).prop_map(|all| format!("extensions: [{all}]")),
        several(quoted(&["curl", "URL/8", "x"])).prop_map(|all| format!("user_agents: [{all}]")),
        several(quoted(&["se*", "session", "*n=1"])).prop_map(|all| format!("cookies: [{all}]")),
    ];
    prop::collection::vec(key, 1..3).prop_map(|mut keys| {
        keys.dedup_by_key(|key| key.split(':').next().unwrap().to_owned());
        format!("{{{}}}", keys.join(", "))
    })
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 150, ..seeded() })]

    /// What stands under a double `not` is never filed, and a list of one is never indexed.
    #[test]
    fn the_index_loses_no_match(
        conditions in prop::collection::vec(condition(), 12),
        targets in prop::collection::vec(r"(/(ab|abc|AB|Ab|%61b|x\.php|é|%C3%A9|%2e%2e|ab;c|)){1,4}", 24),
        host in select(&["a.example", "B.A.example:80", "ba.example"][..]),
    ) {
        let rules = |wrap: fn(&String) -> String| {
            let all: Vec<_> = conditions.iter().map(|it| format!("{{match: {}, action: deny, dry_run: true}}", wrap(it))).collect();
            Site::ruled(&all.join(", "), "")
        };
        let filed = rules(String::clone);
        let unfiled = rules(|it| {
            let json = crate::config::yaml_to_json(it).unwrap();
            let mut one_by_one = vec![json!({})];
            for (key, values) in json.as_object().unwrap() {
                let mut values = values.as_array().unwrap().clone();
                values.sort_by_key(ToString::to_string);
                values.dedup();
                let with = |so_far: &serde_json::Value, value: &serde_json::Value| {
                    let mut more = so_far.clone();
                    more[key] = value.clone();
                    more
                };
                one_by_one = one_by_one.iter().flat_map(|so_far| values.iter().map(move |value| with(so_far, value))).collect();
            }
            json!({"not": {"not": one_by_one}}).to_string()
        });
        for target in targets {
            let rules = |site: &Site| {
                site.get(&target).header("Host", host).header("User-Agent", "curl/8").header("Cookie", "a=b; session=1").rules()
            };
            prop_assert_eq!(rules(&filed), rules(&unfiled), "{}", target);
        }
    }
}
