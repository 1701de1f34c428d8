//! Crawler claims, checked against a real DNS server.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::{BEHIND_PROXY, GOOGLEBOT, hammer, limited, passes};
use crate::support::{DnsServer, Node, Origin, Request, eventually};

const CRAWLER: &str = "192.0.2.1";
const NO_BANS: &str = "bans: {enabled: false}";

/// A node that allows an ordinary client two requests.
fn guarded(origin: &Origin, dns: &DnsServer, timeout: &str, bans: &str) -> Node {
    let verify = "[google, bing, {name: archive, user_agents: [ArchiveBot], domains: [crawl.archive.example]}]";
    let bots = format!("bots: {{verify: {verify}, resolvers: ['{}'], timeout: {timeout}}}", dns.address);
    limited(origin, "{rate: 1/m, burst: 2}", &[BEHIND_PROXY, &bots, bans])
}

fn claiming(node: &Node, agent: &str, address: &str) -> Request {
    node.get("/").header("User-Agent", agent).for_client(address)
}

fn verifications(node: &Node, result: &str) -> f64 {
    node.metric(&format!(r#"tanggul_bot_verifications_total{{result="{result}"}}"#))
}

#[test]
fn a_real_crawler_passes_over_ipv4_and_ipv6_and_is_looked_up_once() {
    let (origin, dns) = (Origin::ok(), DnsServer::start());
    dns.pointer(CRAWLER, "another-name.example");
    dns.host(CRAWLER, "crawl-1.googlebot.com");
    dns.host("2001:db8::1", "crawl-1.googlebot.com");
    dns.host("192.0.2.9", "a.crawl.archive.example");
    let node = guarded(&origin, &dns, "20s", NO_BANS);

    for (agent, address) in [(GOOGLEBOT, CRAWLER), (GOOGLEBOT, "2001:db8::1"), ("archivebot/1", "192.0.2.9")] {
        assert_eq!(passes(&claiming(&node, agent, address), 8), 8, "{address}");
    }

    assert_eq!((dns.queries().len(), verifications(&node, "verified")), (6, 3.0));
    assert!(node.access_log(24).iter().any(|line| line["bot"] == "google"));
}

#[test]
fn a_forged_crawler_is_an_ordinary_client() {
    let (origin, dns) = (Origin::ok(), DnsServer::start());
    dns.pointer("192.0.2.1", "crawl.googlebot.com");
    dns.resolves("crawl.googlebot.com", "198.51.100.1");
    dns.host("192.0.2.2", "notgooglebot.com");
    dns.host("192.0.2.3", "msnbot-1.search.msn.com");
    dns.host("192.0.2.4", "4.bc.googleusercontent.com");
    dns.pointer("192.0.2.5", "gone.googlebot.com");
    let node = guarded(&origin, &dns, "20s", NO_BANS);

    for last in 1..=6 {
        assert_eq!(passes(&claiming(&node, GOOGLEBOT, &format!("192.0.2.{last}")), 4), 2, "192.0.2.{last}");
    }

    assert_eq!(verifications(&node, "failed"), 6.0);
    assert!(!dns.queries().contains(&"notgooglebot.com.".to_owned()));
}

#[test]
fn requests_pass_beside_a_look_up_and_those_about_to_be_refused_share_it() {
    let (origin, dns) = (Origin::ok(), DnsServer::start());
    dns.host(CRAWLER, "crawl-1.googlebot.com");
    dns.set_silent(true);
    let node = guarded(&origin, &dns, "60s", NO_BANS);
    let request = claiming(&node, GOOGLEBOT, CRAWLER);
    assert_eq!(request.statuses(2), [200, 200]);

    let mut waiting: Vec<_> = (0..20).map(|_| request.connect().unwrap()).collect();
    waiting.iter_mut().for_each(|connection| connection.write(request.bytes()).unwrap());
    assert_eq!(node.get("/").for_client("203.0.113.7").status(), 200);
    std::thread::sleep(Duration::from_secs(1));
    dns.set_silent(false);

    assert!(waiting.iter_mut().all(|connection| connection.response().unwrap().status == 200));
    assert_eq!(dns.queries(), ["1.2.0.192.in-addr.arpa.", "crawl-1.googlebot.com."]);
}

#[test]
fn a_flood_of_false_claims_is_no_flood_of_dns_and_a_real_crawler_still_passes() {
    let (origin, dns) = (Origin::ok(), DnsServer::start());
    dns.host(CRAWLER, "crawl-1.googlebot.com");
    let node = guarded(&origin, &dns, "20s", NO_BANS);
    let (mut connection, started) = (node.get("/").connect().unwrap(), Instant::now());

    for n in 0..1000 {
        connection.ask(&claiming(&node, GOOGLEBOT, &format!("10.{}.{}.1", n / 250, n % 250))).unwrap();
    }

    assert!(dns.queries().len() as f64 <= 65.0 + 10.0 * started.elapsed().as_secs_f64());
    assert!(node.metric("tanggul_bot_lookups_skipped_total") > 0.0);
    assert_eq!(passes(&claiming(&node, GOOGLEBOT, CRAWLER), 8), 8);
}

#[test]
fn a_silent_resolver_means_ordinary_limits_and_no_long_ban() {
    let (origin, dns) = (Origin::ok(), DnsServer::start());
    dns.set_silent(true);
    let node = guarded(&origin, &dns, "200ms", "bans: {sustained_for: 0s, durations: [1s, 1h], action: reject}");
    let request = claiming(&node, GOOGLEBOT, CRAWLER);

    assert_eq!(request.statuses(3), [200, 200, 429]);
    eventually("a second ban falls", || {
        assert_eq!(hammer(&request).number("retry-after"), 1);
        node.metric(r#"tanggul_bans_total{step="1"}"#) >= 2.0
    });

    assert!(verifications(&node, "unknown") >= 1.0 && verifications(&node, "failed") == 0.0);
}

#[test]
fn a_failing_resolver_is_no_verdict_and_is_asked_again_soon() {
    let (origin, dns) = (Origin::ok(), DnsServer::start());
    dns.host(CRAWLER, "crawl-1.googlebot.com");
    dns.set_failing(true);
    let node = guarded(&origin, &dns, "2s", NO_BANS);
    let request = claiming(&node, GOOGLEBOT, CRAWLER);
    assert_eq!(request.statuses(3), [200, 200, 429]);

    dns.set_failing(false);

    eventually("the crawler passes", || request.status() == 200);
    assert_eq!([verifications(&node, "verified"), verifications(&node, "failed")], [1.0, 0.0]);
}

#[test]
fn a_range_file_verifies_without_dns() {
    let (origin, dns, folder) = (Origin::ok(), DnsServer::start(), Arc::new(TempDir::new().unwrap()));
    let ranges = r#"{"prefixes": [{"ipv4Prefix": "192.0.2.0/28"}, {"ipv6Prefix": "2001:db8::/64"}]}"#;
    std::fs::write(folder.path().join("duck.json"), ranges).unwrap();
    let yaml = format!(
        "
        {BEHIND_PROXY}
        limits: {{only: 2/h}}
        routes: [{{upstream: site, limits: [only]}}]
        bots: {{verify: [{{name: duckduckgo, ranges: duck.json}}], resolvers: ['{}']}}",
        dns.address
    );
    let node = Node::start_in(folder, &origin, &yaml);

    let passed =
        [CRAWLER, "2001:db8::1", "192.0.2.99"].map(|from| passes(&claiming(&node, "DuckDuckBot/1.1", from), 4));

    assert_eq!((passed, dns.queries().len()), ([4, 4, 2], 0));
}

#[test]
fn a_resolver_that_refuses_is_passed_over_and_with_no_other_there_is_a_warning() {
    let (origin, refusing, good) = (Origin::ok(), DnsServer::start(), DnsServer::start());
    refusing.refuse();
    good.host(CRAWLER, "5-255-1-1.spider.yandex.com");
    let agent = "Mozilla/5.0 (iPhone; CPU iPhone OS 8_1 like Mac OS X) (compatible; YandexMobileBot/3.0; +http://yandex.com/bots)";
    let bots =
        format!("bots: {{verify: [yandex], resolvers: ['{}', '{}'], timeout: 20s}}", refusing.address, good.address);
    let node = limited(&origin, "{rate: 1/m, burst: 2}", &[BEHIND_PROXY, &bots, NO_BANS]);

    assert_eq!(passes(&claiming(&node, agent, CRAWLER), 8), 8);

    good.refuse();
    claiming(&node, agent, "192.0.2.2").send();
    node.await_log("no DNS server answered for 192.0.2.2");
}
