//! Metrics, health checks and the access log.

use std::process::Command;

use serde_json::json;

use super::{BEHIND_PROXY, hammer, limited};
use crate::support::{DnsServer, Node, Origin};

#[test]
fn every_decision_shows_in_metrics_that_promtool_accepts() {
    let (origin, dns) = (Origin::ok(), DnsServer::start());
    let bots = format!("bots: {{verify: [google], resolvers: ['{}']}}", dns.address);
    let more = [BEHIND_PROXY, &bots, "access: {deny: [192.0.2.1]}", "bans: {sustained_for: 0s, action: reject}"];
    let node = limited(&origin, "1/h", &more);

    hammer(&node.get("/").for_client("203.0.113.7"));
    node.get("/").for_client("192.0.2.1").send();

    for (series, value) in [
        (r#"tanggul_requests_total{route="site",decision="allowed"}"#, 1.0),
        (r#"tanggul_requests_total{route="site",decision="limited"}"#, 6.0),
        (r#"tanggul_requests_total{route="site",decision="banned"}"#, 1.0),
        (r#"tanggul_requests_total{route="site",decision="denied"}"#, 1.0),
        (r#"tanggul_limit_refusals_total{limit="only",layer="local",dry_run="false"}"#, 6.0),
        (r#"tanggul_request_duration_seconds_count{route="site"}"#, 9.0),
        (r#"tanggul_bot_verifications_total{bot="google",result="verified"}"#, 0.0),
        (r#"tanggul_bans_total{step="1"}"#, 1.0),
        ("tanggul_bans_active", 1.0),
        ("tanggul_shield_active", 0.0),
    ] {
        node.await_metric(series, value);
    }
    std::fs::write(node.path("metrics"), node.metrics()).unwrap();
    let page = std::fs::File::open(node.path("metrics")).unwrap();
    let checked = Command::new("promtool").args(["check", "metrics"]).stdin(page).output();
    let checked = checked.expect("cannot run promtool (scripts/test installs it)");
    assert!(checked.status.success(), "{checked:?}");
}

#[test]
fn ten_thousand_clients_paths_and_hosts_add_no_series() {
    let origin = Origin::ok();
    let node = limited(&origin, "{rate: 100/d, key: all}", &[BEHIND_PROXY]);
    node.get("/").send();
    let series = node.metrics().lines().count();

    let mut connection = node.get("/").connect().unwrap();
    for n in 0..10_000 {
        let request = node.get(&format!("/{n}")).header("Host", &format!("{n}.example"));
        connection.ask(&request.for_client(&format!("10.0.{}.{}", n / 250, n % 250))).unwrap();
    }

    assert_eq!((node.metrics().lines().count(), node.metric("tanggul_requests_total")), (series, 10_001.0));
}

#[test]
fn health_checks_and_metrics_need_no_token_and_are_not_public() {
    let origin = Origin::ok();
    let node = Node::start(&origin, "routes: [{upstream: site}]\nadmin: {address: 127.0.0.1:0, token: a-long-secret}");

    assert_eq!(["/healthz", "/readyz", "/metrics"].map(|path| node.admin("GET", path).status()), [200; 3]);
    assert_eq!(node.get("/metrics").send().text(), "ok");
}

#[test]
fn the_access_log_says_who_asked_what_was_decided_and_why() {
    let origin = Origin::ok();
    let node = limited(&origin, "1/h", &[BEHIND_PROXY]);
    let request = node.get("/search?q=private").for_client("203.0.113.7").header("User-Agent", "a \"b\" \u{202e}");

    let responses = [request.send(), request.send()];

    let log = node.access_log(2);
    for (response, (decision, limit)) in responses.iter().zip([("allowed", None), ("limited", Some("only"))]) {
        let line = log.iter().find(|line| line["request_id"].as_str() == response.header("x-request-id")).unwrap();
        let fields = ["client", "route", "decision", "limit", "status", "path", "query"].map(|name| &line[name]);
        assert_eq!(json!(fields), json!(["203.0.113.7", "site", decision, limit, response.status, "/search", "q"]));
        assert_eq!((&line["bytes"], &line["user_agent"]), (&json!(response.body.len()), &json!("a \"b\" \u{202e}")));
    }
    assert!(std::fs::read(node.path("access.log")).unwrap().is_ascii());
}

#[test]
fn the_access_log_follows_a_rotation() {
    let origin = Origin::ok();
    let node = Node::start(&origin, "routes: [{upstream: site}]");
    node.get("/before").send();
    node.access_log(1);

    std::fs::rename(node.path("access.log"), node.path("access.log.1")).unwrap();
    node.get("/after").send();

    assert_eq!(node.access_log(1)[0]["path"], "/after");
}
