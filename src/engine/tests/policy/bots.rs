//! What a crawler's claim and its verdict change.

use super::{Site, Visit};
use crate::config::Domain;
use crate::engine::{BotStatus, Decision, lies_under};

const BOTS: &str = "bots: {verify: [google, bing]}";

fn googlebot(site: &Site) -> Visit<'_> {
    site.get("/").header("User-Agent", "Mozilla/5.0 (compatible; Googlebot/2.1)")
}

#[test]
fn only_a_verified_crawlers_reads_are_exempt() {
    for (status, method, passes) in [
        (BotStatus::Verified, "GET", 9),
        (BotStatus::Verified, "HEAD", 9),
        (BotStatus::Verified, "POST", 2),
        (BotStatus::Failed, "GET", 2),
        (BotStatus::Unknown, "GET", 2),
    ] {
        let site = Site::limited("2/h", BOTS);
        googlebot(&site).dns_says(status);
        assert_eq!(googlebot(&site).method(method).passes(9), passes, "{status:?} {method}");
    }
}

#[test]
fn a_limit_that_lists_crawlers_or_counts_everyone_binds_them_and_never_bans_them() {
    for (limit, passes) in [("{rate: 2/h, tiers: {verified_bot: 4/h}}", 4), ("{rate: 2/h, key: all}", 2)] {
        let site = Site::limited(limit, BOTS);
        googlebot(&site).dns_says(BotStatus::Verified);
        assert_eq!((googlebot(&site).passes(9), googlebot(&site).hammer()), (passes, None), "{limit}");
    }
}

#[test]
fn a_verdict_belongs_to_one_crawler_at_one_address() {
    let site = Site::limited("2/h", BOTS);
    googlebot(&site).dns_says(BotStatus::Verified);
    assert_eq!(googlebot(&site).from("203.0.113.8").passes(9), 2);
    assert_eq!(site.get("/").header("User-Agent", "bingbot/2.0").passes(9), 2);
}

#[test]
fn a_good_verdict_outlasts_dns_trouble_but_not_a_no() {
    let site = Site::limited("2/h", BOTS);
    googlebot(&site).dns_says(BotStatus::Verified);
    assert_eq!(googlebot(&site).lookup(), None);

    site.wait(86_400.0);
    googlebot(&site).dns_says(BotStatus::Unknown);
    assert_eq!(googlebot(&site).passes(9), 9);

    site.wait(5.0);
    googlebot(&site).dns_says(BotStatus::Failed);
    assert_eq!(googlebot(&site).passes(9), 2);
}

#[test]
fn bans_stay_at_the_first_step_until_dns_says_that_the_claim_is_false() {
    let site = Site::limited("1/s", BOTS);
    for _ in 0..3 {
        assert_eq!(googlebot(&site).hammer(), Some(60));
        site.wait(60.0);
    }
    googlebot(&site).dns_says(BotStatus::Failed);
    assert_eq!(googlebot(&site).hammer(), Some(300));
}

#[test]
fn a_ban_does_not_stop_a_crawler_once_it_is_verified() {
    let site = Site::limited("1/s", BOTS);
    assert_eq!(googlebot(&site).hammer(), Some(60));
    googlebot(&site).dns_says(BotStatus::Verified);
    assert_eq!([googlebot(&site).decision(), site.get("/").decision()], [Decision::Allowed, Decision::Banned]);
}

#[test]
fn a_name_lies_under_a_domain_only_by_whole_labels() {
    let domains = ["googlebot.com", "rate-limited-proxy-*.google.com"].map(|name| Domain(name.to_owned()));
    let under = |name: &str| lies_under(&name.split('.').map(str::as_bytes).collect::<Vec<_>>(), &domains);
    assert!(under("crawl-1.GoogleBot.com") && under("rate-limited-proxy-66-249-90-77.google.com"));
    for name in ["notgooglebot.com", "googlebot.com.evil.example", "google-proxy-1.google.com", "com"] {
        assert!(!under(name), "{name}");
    }
}
