//! What `replay` finds.

use serde_json::json;

use super::{GOOGLEBOT, Trial, assert_says, decisions, line, one_limit, visits};

#[test]
fn budgets_refill_in_the_logs_own_time() {
    let trial = Trial::limited("{rate: 1/m, burst: 3}", "");
    // 3 of 5 pass; two minutes later 2 of 5; hours later 3 of 5.
    let report = trial.report([0, 120, 36_000].map(|second| visits("192.0.2.1", second, 5)).concat(), &[]);
    assert_eq!(
        report["decisions"],
        json!({"allowed": 8, "limited": 7, "banned": 0, "denied": 0, "challenged": 0, "shed": 0})
    );
    assert_eq!([&report["from"], &report["to"]], ["2026-12-25T00:00:00Z", "2026-12-25T10:00:00Z"]);
}

#[test]
fn it_names_who_is_limited_banned_or_denied_and_by_which_rule() {
    let trial = Trial::limited("1/h", "access: {deny: [192.0.2.3]}");
    // One request passes, the sixth refusal earns a ban, and the last 3 fall within it.
    let hammer: String = (0..10).map(|second| visits("192.0.2.1", second, 1)).collect();
    let log = hammer + &visits("192.0.2.2", 10, 1) + &visits("192.0.2.3", 10, 2);
    let report = trial.report(&log, &[]);
    assert_eq!(decisions(&report), [2, 6, 3, 2]);
    assert_eq!(
        report["refused"][0],
        json!({"client": "192.0.2.1", "requests": 10, "limited": 6, "banned": 3, "denied": 0, "bans": 1,
               "highest_step": 1, "limits": {"only": 6}, "claims_to_be": null})
    );
    assert_says(
        &trial.replay(&log, &[]),
        &[
            "13 requests of 3 clients",
            "2 clients would have been refused at least once, and 1 banned",
            "192.0.2.1 10 6 3 1, to step 1 only (6)",
            "192.0.2.3 2 0 0 - access.deny (2)",
        ],
    );
}

#[test]
fn whole_second_stamps_do_not_pass_a_hammer_off_as_a_client_that_waits() {
    let trial = Trial::limited("1/s", "");
    let each_second = |count| (0..10).map(|second| visits("192.0.2.1", second, count)).collect::<String>();
    // The first refusal of the fourth second completes a run of 3 s.
    assert_eq!(decisions(&trial.report(each_second(20), &[])), [4, 58, 138, 0]);
    assert_eq!(decisions(&trial.report(each_second(2), &[])), [10, 10, 0, 0]);
}

#[test]
fn a_dry_run_is_reported_but_refuses_nobody() {
    let report = Trial::limited("{rate: 3/m, dry_run: true}", "").report(visits("192.0.2.1", 0, 5), &[]);
    assert_eq!(decisions(&report), [5, 0, 0, 0]);
    assert_eq!([&report["limits"][0]["refusals"], &report["refused"][0]["limits"]["only"]], [2, 2]);
}

#[test]
fn only_counted_statuses_and_hang_ups_spend_a_limit_with_count_status() {
    let trial = Trial::limited("{rate: 2/h, count_status: [401]}", "");
    for (status, expected) in [(200, [5, 0, 0, 0]), (401, [2, 3, 0, 0]), (499, [2, 3, 0, 0])] {
        let log = line("192.0.2.1", 0, "POST /login", status, "-").repeat(5);
        assert_eq!(decisions(&trial.report(log, &[])), expected, "{status}");
    }
}

#[test]
fn a_claim_to_be_a_crawler_is_marked_and_believed_only_on_request() {
    let log = line("192.0.2.1", 0, "GET /", 200, GOOGLEBOT).repeat(3);
    for bots in ["", "bots: {verify: [google]}"] {
        assert_says(&Trial::limited("1/m", bots).replay(&log, &[]), &["only (2) claims to be a crawler: google"]);
    }
    let trusting = Trial::limited("1/m", "bots: {verify: [google]}").report(&log, &["--trust-crawlers"]);
    assert_eq!(decisions(&trusting), [3, 0, 0, 0]);
}

#[test]
fn an_unverified_crawler_climbs_the_ladder_of_bans_like_anyone() {
    let log: String = (0..100).map(|second| line("192.0.2.1", second, "GET /", 200, GOOGLEBOT)).collect();
    let report = Trial::limited("1/h", "bots: {verify: [google]}").report(log, &[]);
    assert_eq!(report["refused"][0]["highest_step"], 2);
}

#[test]
fn the_suggested_bursts_are_the_least_that_spare_99_and_99_9_percent() {
    // Of 1000 clients, 989 ask once, then one each asks 10, 11, ... 20 times.
    let asks = |n: usize| if n < 989 { 1 } else { n - 979 };
    let log: String = (0..1000).map(|n| visits(&format!("10.0.{}.{}", n / 256, n % 256), 0, asks(n))).collect();
    let with_burst = |burst: u32| Trial::limited(&format!("{{rate: 1/s, burst: {burst}}}"), "");
    assert_says(&with_burst(5).replay(&log, &[]), &["TO SPARE 99% TO SPARE 99.9% only 110 11 1/s 5 10 19"]);
    for (burst, refused) in [(9, 11), (10, 10), (18, 2), (19, 1)] {
        assert_eq!(with_burst(burst).report(&log, &[])["clients_refused"], refused);
    }
}

#[test]
fn the_suggested_burst_allows_for_what_refills_and_a_window_gets_a_count() {
    // 4 requests in each of 3 seconds. At 1/s a bucket regains 2 of the 12.
    let log = [0, 1, 2].map(|second| visits("192.0.2.1", second, 4)).concat();
    for (limit, needed) in
        [("1/s", 10), ("{rate: 1/2s, algorithm: sliding_log}", 8), ("{rate: 1/m, algorithm: fixed_window}", 12)]
    {
        let report = Trial::limited(limit, "").report(&log, &[]);
        assert_eq!(report["limits"][0]["sizes"][0]["burst_to_spare_99_9"], needed, "{limit}");
    }
}

#[test]
fn what_a_limit_gives_back_needs_no_burst() {
    let log = visits("192.0.2.1", 0, 9);
    let needed =
        |limit| Trial::limited(limit, "").report(&log, &[])["limits"][0]["sizes"][0]["burst_to_spare_99_9"].clone();

    assert_eq!(needed("{rate: 5/m, success: {status: [302]}}"), 9);
    assert_eq!(needed("{rate: 5/m, success: {status: [200]}}"), needed("{rate: 5/m, count_status: [401]}"));
}

#[test]
fn against_shows_what_a_second_file_changes() {
    let trial = Trial::limited("3/m", "");
    trial.write_config("other.yaml", &one_limit("5/m", "access: {deny: [192.0.2.2]}"));
    let log = visits("192.0.2.1", 0, 5) + &visits("192.0.2.2", 0, 1);
    let report = trial.report(&log, &["--against", "other.yaml"]);
    assert_eq!((decisions(&report), decisions(&report["against"])), ([4, 2, 0, 0], [5, 0, 0, 1]));
    assert_eq!(
        report["against"]["changes"],
        json!([{"from": "allowed", "to": "denied", "requests": 1}, {"from": "limited", "to": "allowed", "requests": 2}])
    );
    let said = trial.replay(&log, &["--against", "other.yaml"]);
    let (newly, no_longer) = said.split_once("Newly refused").unwrap().1.split_once("No longer refused").unwrap();
    assert!(newly.contains("192.0.2.2") && no_longer.contains("192.0.2.1"), "{said}");
    assert_says(&trial.replay(&log, &["--against", "site.yaml"]), &["It changes no decision."]);
}

#[test]
fn a_trusted_proxy_names_the_client_in_the_field_after_the_agent() {
    let trial = Trial::limited("1/m", "client_ip: {trusted_proxies: [10.0.0.1]}");
    let forwarded = |client: &str| visits("10.0.0.1", 0, 1).replace('\n', &format!(" \"{client}\" rt=0.1\n"));
    let report = trial.report(["192.0.2.1", "192.0.2.2", "192.0.2.2", "-"].map(forwarded).concat(), &[]);
    assert_eq!(decisions(&report), [3, 1, 0, 0]);
    assert_eq!((&report["refused"][0]["client"], &report["from_trusted_proxies"]), (&json!("192.0.2.2"), &json!(1)));
}

#[test]
fn routes_that_match_on_hosts_need_a_host() {
    let trial = Trial::new("limits: {a: 1/m}\nroutes: [{match: {hosts: [news.example]}, upstream: site, limits: a}]");
    let log = visits("192.0.2.1", 0, 3);
    assert_says(&trial.replay(&log, &[]), &["3 requests met no route", "give --host"]);
    assert_eq!(decisions(&trial.report(&log, &["--host", "news.example"])), [1, 2, 0, 0]);
}

#[test]
fn the_report_says_what_a_log_cannot_tell() {
    let said = Trial::limited("5/s", "").replay(visits("192.0.2.1", 0, 1), &[]);
    assert_says(&said, &["whole seconds", "DNS is not asked", "no API keys"]);
}

#[test]
fn neither_redis_nor_dns_is_asked() {
    let redis = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let dns = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    let (redis_at, dns_at) = (redis.local_addr().unwrap(), dns.local_addr().unwrap());
    let more = format!("redis: redis://{redis_at}\nbots: {{verify: [google], resolvers: [\"{dns_at}\"]}}");
    let log = line("192.0.2.1", 0, "GET /", 200, GOOGLEBOT).repeat(3);
    let report = Trial::limited("{rate: 2/m, on_redis_failure: refuse}", &more).report(log, &[]);
    assert_eq!(decisions(&report), [2, 1, 0, 0]);
    redis.set_nonblocking(true).and(dns.set_nonblocking(true)).unwrap();
    assert!(redis.accept().is_err() && dns.recv(&mut [0; 512]).is_err());
}
