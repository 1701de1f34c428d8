//! What earns a ban, how long it lasts, and whom it spares.

use super::Site;
use crate::engine::{Decision, SECOND};

#[test]
fn the_sixth_violation_in_a_row_bans() {
    let site = Site::limited("1/h", "bans: {sustained_for: 0s}");
    assert_eq!(site.get("/").passes(6), 1);
    assert!(site.get("/").judge().1.is_some());
    assert_eq!(site.get("/").decision(), Decision::Banned);
    assert_eq!(site.get("/").from("203.0.113.8").decision(), Decision::Allowed);
}

#[test]
fn bans_last_a_minute_then_five_then_an_hour_until_a_clean_day() {
    let site = Site::limited("1/s", "");
    for expected in [60, 300, 3600, 3600] {
        assert_eq!(site.get("/").hammer(), Some(expected));
        site.wait(expected as f64);
    }
    site.wait(86_400.0);
    assert_eq!(site.get("/").hammer(), Some(60));
}

#[test]
fn requests_during_a_ban_neither_extend_nor_escalate_it() {
    let site = Site::limited("1/s", "");
    assert_eq!(site.get("/").hammer(), Some(60));
    assert_eq!(site.get("/").hammer(), None);
    assert_eq!(site.get("/").send().retry_at, site.now.get() + 40 * SECOND);
    site.wait(40.0);
    assert_eq!([(); 2].map(|()| site.get("/").decision()), [Decision::Allowed, Decision::Limited]);
}

#[test]
fn a_client_that_bursts_and_then_waits_out_retry_after_is_never_banned() {
    let site = Site::limited("{rate: 30/m, burst: 1}", "");
    for _ in 0..50 {
        assert_eq!(site.get("/").passes(60), 1);
        site.wait(2.0);
    }
}

#[test]
fn a_busy_shared_address_whose_requests_mostly_pass_is_not_banned() {
    let site = Site::limited("{rate: 7/s, burst: 3}", "");
    assert_eq!(site.get("/").hammer(), None);
    assert!(site.get("/").passes(9) < 3, "the address was over its limit");
}

#[test]
fn free_requests_do_not_buy_the_right_to_hammer() {
    let site = Site::new(
        "
        limits: {strict: 1/h}
        routes: [{upstream: site, match: {paths: [/free]}}, {upstream: site, limits: [strict]}]",
    );
    assert_eq!([site.get("/").passes(2), site.get("/free").passes(1000)], [1, 1000]);
    assert_eq!(site.get("/").hammer(), Some(60));
}

#[test]
fn only_limits_on_the_client_itself_earn_bans() {
    for (limit, more, ban) in [
        ("{rate: 1/h, key: ip}", "", Some(60)),
        ("{rate: 1/h, key: subnet}", "", None),
        ("{rate: 1/h, key: all}", "", None),
        ("{rate: 1/h, ban: false}", "", None),
        ("1/h", "bans: {enabled: false}", None),
    ] {
        assert_eq!(Site::limited(limit, more).get("/").hammer(), ban, "{limit} {more}");
    }
}

#[test]
fn a_trusted_proxy_is_never_banned_but_a_client_behind_it_is() {
    let site = Site::limited("1/h", "client_ip: {trusted_proxies: [10.0.0.1]}");
    let proxy = site.get("/").from("10.0.0.1");
    assert_eq!(proxy.hammer(), None);
    assert_eq!(proxy.clone().header("X-Forwarded-For", "192.0.2.1").hammer(), Some(60));
    assert_eq!(proxy.header("X-Forwarded-For", "192.0.2.2").decision(), Decision::Allowed);
}

#[test]
fn a_ban_stops_neither_a_listed_key_nor_robots_txt() {
    let site = Site::limited("1/s", "api_keys: {keys: [{name: acme, sha256: hash-of-gold}]}");
    let partner = site.get("/").header("x-api-key", "gold");
    assert_eq!((partner.hammer(), site.get("/").hammer()), (None, Some(60)));
    site.wait(1.0);
    assert_eq!([partner.decision(), site.get("/robots.txt").decision()], [Decision::Allowed; 2]);
    assert_eq!(site.get("/robots.txt/x").decision(), Decision::Banned);
}

#[test]
fn a_ban_covers_the_whole_ipv6_prefix() {
    let site = Site::limited("1/s", "");
    assert_eq!(site.get("/").from("2001:db8:1:2::a").hammer(), Some(60));
    assert_eq!(site.get("/").from("2001:db8:1:2::b").decision(), Decision::Banned);
    assert_eq!(site.get("/").from("2001:db8:1:3::a").decision(), Decision::Allowed);
}
