//! What `check` says of rules, matches, lists and crawlers.

use test_case::test_case;

use super::{assert_says, errors, loaded};
use crate::config::parse_rule;

#[test_case("{match: {paths: [/a]}}", "does nothing")]
#[test_case("{action: deny, ban: 1h}", "only one of")]
#[test_case("{action: block}", "allow, deny, challenge")]
#[test_case("{name: a, action: deny}, {name: a, tier: b}", "duplicate rule name")]
#[test_case("{limits: [strict]}", "unknown limit")]
#[test_case("{match: {not: {lists: [cloudflair]}}, action: deny}", "did you mean `cloudflare`")]
#[test_case("{match: {bots: [ai_trainer]}, action: deny}", "did you mean `ai_training`")]
#[test_case("{match: {countries: [ID]}, action: deny}", "geo.country")]
#[test_case("{match: {countries: [UK]}, action: deny}", "GB")]
#[test_case("{match: {asns: [64500]}, action: deny}", "geo.asn")]
#[test_case("{match: {headers: {}}, action: deny}", "names no header")]
#[test_case("{match: {networks: }, action: deny}", "empty")]
#[test_case("{match: {user_agents: ['']}, action: deny}", "'^$'")]
#[test_case(r"{match: {paths: ['~* \.php$']}, action: deny}", "`path_regex`")]
#[test_case(r"{match: {path_regex: ['/\.(?!well-known)']}, action: deny}", "under `not`")]
#[test_case("{match: {path_regex: ['(a{99}){99}']}, action: deny}", "too large")]
#[test_case("{redirect: 'www.news.example{path}'}", "no fixed site")]
#[test_case("{redirect: '//news.example'}", "no fixed site")]
#[test_case("{match: {path_regex: ['(.*)']}, redirect: 'https://{1}.example/'}", "no fixed site")]
#[test_case("{redirect: 'https://{host}{path}'}", "match.hosts")]
#[test_case("{redirect: '/a/{1}'}", "no group {1}")]
#[test_case("{redirect: '/a{paht}'}", "did you mean `{path}`")]
#[test_case("{redirect: {to: /a, status: 200}}", "no redirect")]
#[test_case("{match: , action: deny}", "`match` is empty")]
#[test_case("{match: {user_agent_regex: ['curl|wget|']}, action: deny}", "matches everything")]
#[test_case("{redirect: '/b permanent'}", "status: 301")]
#[test_case("{respond: 444}", "nginx's own")]
#[test_case("{respond: 302}", "redirect:")]
#[test_case("{respond: {status: 204, body: a}}", "has no body")]
#[test_case("{respond: {headers: {content-length: 1}}}", "leave it to the proxy")]
fn a_faulty_rule_is_an_error_that_says_what_to_do(rules: &str, says: &str) {
    assert_says(&errors(&format!("rules: [{rules}]")), &["test.yaml:4:", says]);
}

#[test_case(
    "{name: a, match: {paths: [/a]}, action: allow}, {match: {exact: [/a/b], methods: POST}, action: deny}",
    "`a` on line 4 takes all"
)]
#[test_case(
    "{match: {user_agents: [bot]}, ban: 1h}, {match: {user_agents: [SomeBot]}, action: allow}",
    "can never match"
)]
#[test_case("{match: {paths: [/a/b], not: {paths: [/a]}}, action: deny}", "excepts all")]
#[test_case("{match: {paths: [/a], exact: [/b]}, action: deny}", "write two matches")]
#[test_case("{match: {verified_bot: true}, action: allow}", "bots.verify")]
#[test_case("{match: {bots: [bing], verified_bot: false}, action: deny}", "nothing verifies bing")]
#[test_case("{match: {path_regex: ['^wp-admin']}, action: deny}", "start it with ^/")]
#[test_case("{match: {user_agents: ['-']}, action: deny}", "'^$'")]
#[test_case("{match: {headers: {http_x_debug: '*'}}, action: deny}", "write x-debug")]
#[test_case("{tier: carier}", "changes nothing")]
#[test_case("{match: {paths: ['/api/.*']}, action: deny}", "path_regex")]
#[test_case("{match: {exact: ['/(a|b)']}, action: deny}", "path_regex")]
#[test_case("{match: {user_agents: ['~*(curl|wget)']}, action: deny}", "user_agent_regex")]
#[test_case("{match: {path_regex: ['~* ^/a']}, action: deny}", "leave out nginx's")]
#[test_case("{match: {hosts: [.news.example]}, action: deny}", "*.news.example")]
#[test_case("{redirect: 'https://www.news.example$request_uri'}", "{path}{query}")]
#[test_case("{match: {path_regex: ['^/a/(.*)']}, redirect: '/b/$1'}", "{1} for $1")]
#[test_case("{respond: {body: 'You are $remote_addr'}}", "`$remote_addr` is sent as it stands")]
fn a_rule_that_cannot_do_what_it_seems_to_earns_a_warning(rules: &str, says: &str) {
    assert_says(&loaded(&format!("rules: [{rules}]")).warnings.to_string(), &["test.yaml:4:", says]);
}

#[test]
fn ordinary_rules_earn_no_warning() {
    let warnings = loaded(
        "rules:
  - {match: {paths: [/a]}, action: challenge}
  - {match: {paths: [/a]}, action: deny, dry_run: true}
  - {match: {paths: [/a], not: {networks: [192.0.2.0/24]}}, action: deny}
  - {match: {paths: [/a, '/.*', '/wp-config.*', '/wiki/Java_(island)']}, respond: {body: 'From $5 a month'}}",
    );
    assert_eq!(warnings.warnings.to_string(), "");
}

#[test]
fn nginx_variables_in_a_routes_headers_earn_a_warning() {
    let yaml = "routes: [{upstream: site, request_headers: {set: {x-real-ip: $remote_addr}}}]";
    assert_says(&loaded(yaml).warnings.to_string(), &["`$remote_addr`"]);
}

#[test_case("access: {deny_lists: [bad]}")]
#[test_case("access: {deny: [10.0.0.0/8]}")]
#[test_case("rules: [{match: {lists: [bad]}, ban: 1h}]")]
fn a_block_list_that_covers_a_trusted_proxy_earns_a_warning(yaml: &str) {
    let yaml = format!("lists: {{bad: [10.0.0.0/8]}}\nclient_ip: {{trusted_proxies: [10.1.2.3]}}\n{yaml}");
    assert_says(&loaded(&yaml).warnings.to_string(), &["trusted proxy", "let in all the same"]);
}

#[test]
fn no_range_is_downloaded_unless_the_file_asks() {
    let urls = |yaml: &str| -> Vec<String> {
        let lists = loaded(yaml).config.every_list();
        lists.iter().flat_map(|(_, list)| &list.downloads).map(|download| download.url.to_string()).collect()
    };
    assert!(urls("bots: {verify: [search, ai_training, gptbot]}\nclient_ip: {trusted_lists: cloudflare}").is_empty());
    assert_eq!(urls("bots: {verify: [gptbot, preview], fetch_ranges: true}"), ["https://openai.com/gptbot.json"]);
}

#[test]
fn a_group_stands_for_its_crawlers_that_can_be_verified() {
    let loaded = loaded("bots: {verify: [ai_training, {name: ccbot, domains: [cc.example]}]}");
    let names: Vec<_> = loaded.config.bots.verify.iter().map(|bot| (bot.name.as_str(), bot.domains.len())).collect();
    assert_eq!(names, [("ccbot", 2), ("amazonbot", 1)]);
    assert_says(&loaded.warnings.to_string(), &["gptbot, claudebot", "fetch_ranges"]);
}

#[test]
fn a_custom_crawler_keeps_its_meaning_under_the_name_of_a_built_in_one() {
    let config = loaded("bots: {verify: [{name: Facebook, user_agents: [OurBot], domains: [a.example]}]}").config;
    assert_eq!((config.bots.verify[0].name.as_str(), config.bots.verify[0].user_agents.len()), ("Facebook", 1));
}

#[test]
fn a_rule_from_outside_the_file_reads_no_file_and_no_variable() {
    let config = loaded("").config;
    let error = |text| parse_rule(text, &config).unwrap_err().to_string();
    assert_says(&error("{respond: {page: Cargo.toml}}"), &["only the configuration file may name a file"]);
    assert_says(&error("{respond: {body: '${PATH}'}}"), &["only the configuration file reads variables"]);
}
