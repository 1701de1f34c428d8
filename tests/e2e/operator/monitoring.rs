//! The alert rules and the Grafana dashboard in `docker/`, and the table of metrics in the docs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use serde_json::{Value as Json, json};
use tempfile::TempDir;

use super::said;
use crate::support::{DnsServer, Node, Origin};

fn shipped(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

fn read(name: &str) -> String {
    std::fs::read_to_string(shipped(name)).unwrap()
}

#[track_caller]
fn promtool(arguments: [&str; 2], file: &Path) {
    let output = Command::new("promtool").args(arguments).arg(file).output();
    let output = output.expect("cannot run promtool (scripts/test installs it)");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}

fn grafana_queries() -> Vec<String> {
    let dashboard: Json = serde_json::from_str(&read("docker/grafana/dashboard.json")).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    targets.map(|target| target["expr"].as_str().unwrap().replace("$__rate_interval", "1m")).collect()
}

/// Each of Tanggul's metrics that `text` names, with the `label="value"` matchers that follow it.
fn selectors(text: &str) -> Vec<(&str, Vec<&str>)> {
    let selector = |(start, _)| {
        let rest: &str = &text[start..];
        let (name, rest) =
            rest.split_at(rest.find(|c: char| !c.is_ascii_lowercase() && c != '_').unwrap_or(rest.len()));
        let labels = rest.strip_prefix('{').and_then(|rest| rest.split_once('}')).unwrap_or_default().0;
        (
            name,
            labels.split(',').map(str::trim).filter(|label| label.contains("=\"") && !label.contains("!=")).collect(),
        )
    };
    text.match_indices("tanggul_").map(selector).collect()
}

/// The metrics of a node that has every feature that adds a series.
fn live_metrics() -> String {
    let (origin, dns, folder) = (Origin::ok(), DnsServer::start(), Arc::new(TempDir::new().unwrap()));
    let made = rcgen::generate_simple_self_signed(["news.test".to_owned()]).unwrap();
    std::fs::write(folder.path().join("site.crt"), made.cert.pem()).unwrap();
    std::fs::write(folder.path().join("site.key"), made.signing_key.serialize_pem()).unwrap();
    let yaml = format!(
        "
        listeners: [{{address: 127.0.0.1:0, tls: {{certificates: [{{cert: site.crt, key: site.key}}], acme: [new.test]}}}}]
        acme: {{directory: 'https://127.0.0.1:1/'}}
        bots: {{verify: [google], resolvers: ['{}']}}
        limits: {{real: {{rate: 1/h}}, trial: {{rate: 1/h, dry_run: true}}}}
        lists: {{office: [192.0.2.0/24]}}
        geo: {{country: geo.mmdb}}
        routes: [{{upstream: site, limits: [real, trial]}}]",
        dns.address
    );
    std::fs::write(folder.path().join("geo.mmdb"), crate::support::geo_database("ID")).unwrap();
    let node = Node::start_in(folder, &origin, &yaml);
    said(&node, &["bans", "add", "192.0.2.1", "--for", "1h"]);
    node.metrics()
}

#[test]
fn every_alert_has_a_unit_test_and_promtool_passes_them() {
    let (rules, tests) = (read("docker/alerts.yaml"), read("docker/alerts.test.yaml"));

    for alert in rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(tests.contains(&format!("alertname: {alert}\n")), "{alert} has no test");
    }
    promtool(["test", "rules"], &shipped("docker/alerts.test.yaml"));
}

#[test]
fn prometheus_parses_every_query_of_the_grafana_dashboard() {
    let folder = TempDir::new().unwrap();
    let rule = |(n, query)| json!({"record": format!("query_{n}"), "expr": query});
    let rules: Vec<Json> = grafana_queries().into_iter().enumerate().map(rule).collect();
    let path = folder.path().join("rules.json");
    std::fs::write(&path, json!({"groups": [{"name": "panels", "rules": rules}]}).to_string()).unwrap();

    promtool(["check", "rules"], &path);
}

#[test]
fn every_series_that_the_alerts_and_grafana_name_is_in_a_live_nodes_metrics() {
    let (page, named) = (live_metrics(), read("docker/alerts.yaml") + &grafana_queries().join("\n"));
    let live = selectors(&page);

    let wanted = selectors(&named);

    assert!(wanted.len() > 30, "{wanted:?}");
    for (name, labels) in wanted {
        let found = live.iter().any(|(own, has)| *own == name && labels.iter().all(|label| has.contains(label)));
        assert!(found, "there is no {name} with {labels:?}");
    }
}

#[test]
fn the_docs_list_every_metric() {
    let (page, docs) = (live_metrics(), read("docs/monitoring.md"));

    let names = page.lines().filter_map(|line| line.strip_prefix("# TYPE tanggul_")?.split(' ').next());

    let missing: BTreeSet<&str> = names.filter(|name| !docs.contains(&format!("| `{name}` |"))).collect();
    assert!(page.contains("# TYPE tanggul_") && missing.is_empty(), "{missing:?}");
}

#[test]
fn scrapes_at_the_same_moment_each_get_every_series() {
    let origin = Origin::ok();
    let upstreams: String = (0..50).map(|number| format!("u{number}: 'http://127.0.0.1:1', ")).collect();
    let node = Node::start(&origin, &format!("upstreams: {{{upstreams}}}\nroutes: [{{upstream: u0}}]"));
    let series = || node.metrics().lines().filter(|line| line.contains("upstream=")).count();
    let all = series();

    std::thread::scope(|scope| {
        (0..4).for_each(|_| _ = scope.spawn(|| (0..25).for_each(|_| assert_eq!(series(), all))))
    });

    assert!(all >= 50);
}
