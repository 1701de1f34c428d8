//! The shipped alert rules, unchanged, in a real Prometheus that scrapes real nodes through their faults.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use serde_json::json;
use tempfile::TempDir;

use super::origins::hung;
use crate::support::{DnsServer, Node, Origin, Process, Reply, Request, free_port, within};

const GOOGLEBOT: &str = "Mozilla/5.0 (compatible; Googlebot/2.1)";

fn prometheus(folder: &TempDir, targets: &[SocketAddr]) -> (Process, SocketAddr) {
    let config = json!({
        "global": {"scrape_interval": "5s", "evaluation_interval": "5s"},
        "rule_files": [concat!(env!("CARGO_MANIFEST_DIR"), "/docker/alerts.yaml")],
        "scrape_configs": [{"job_name": "tanggul", "static_configs": [{"targets": targets}]}],
    });
    std::fs::write(folder.path().join("prometheus.yml"), config.to_string()).unwrap();
    let (address, mut command) = (SocketAddr::from(([127, 0, 0, 1], free_port())), Command::new("prometheus"));
    command.current_dir(folder.path()).args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
    (Process::start(command.arg(format!("--web.listen-address={address}"))), address)
}

/// Each as `state name upstream`, with `-` for no upstream.
fn alerts(prometheus: SocketAddr) -> BTreeSet<String> {
    let answer =
        Request::new(prometheus, "GET", "/api/v1/alerts").try_send().ok().filter(|answer| answer.status == 200);
    let alerts = answer.map(|answer| answer.json()["data"]["alerts"].take()).unwrap_or_default();
    let line = |alert: &serde_json::Value| {
        let words = [&alert["state"], &alert["labels"]["alertname"], &alert["labels"]["upstream"]];
        words.map(|word| word.as_str().unwrap_or("-")).join(" ").replace("Tanggul", "")
    };
    alerts.as_array().into_iter().flatten().map(line).collect()
}

/// The warnings wait for minutes more, so they are seen as pending. `alerts.test.yaml` has them fire.
#[test]
fn each_fault_raises_its_alert_within_two_minutes_and_a_well_origin_none() {
    let slow = Origin::new(|_| {
        std::thread::sleep(Duration::from_secs(3));
        Reply::new(200, "")
    });
    let (well, failing, stuck, dns) = (Origin::ok(), Origin::new(|_| Reply::new(500, "")), hung(), DnsServer::start());
    dns.set_failing(true);
    let gone = format!("http://127.0.0.1:{}", free_port());
    let upstreams =
        [("well", well.url()), ("failing", failing.url()), ("hung", stuck.url()), ("slow", slow.url()), ("gone", gone)];
    let yaml = json!({
        "upstreams": upstreams.iter().map(|(name, url)| (name.to_string(), json!(url))).collect::<serde_json::Map<_, _>>(),
        "routes": upstreams.each_ref().map(|(name, _)| json!({"match": {"paths": [format!("/{name}")]}, "upstream": name})),
        "bots": {"verify": ["google"], "resolvers": [dns.address]},
        "client_ip": {"trusted_proxies": ["127.0.0.1"]},
        "limits": {"all": "1000/s"},
    });
    let yaml: String = yaml.as_object().unwrap().iter().map(|(key, value)| format!("{key}: {value}\n")).collect();
    let node = Node::start(&well, &yaml.replace(r#""upstream":"well""#, r#""upstream":"well","limits":["all"]"#));
    let (other, dead) =
        (Node::start(&well, "routes: [{upstream: site}]"), SocketAddr::from(([127, 0, 0, 1], free_port())));
    let folder = TempDir::new().unwrap();
    let (_prometheus, address) = prometheus(&folder, &[node.admin, other.admin, dead]);
    let wanted = [
        "firing OriginFailing failing",
        "firing OriginFailing gone",
        "firing OriginHung hung",
        "firing OriginDown failing",
        "firing NodeDown -",
        "pending OriginSlow slow",
        "pending CrawlerChecksFailing -",
        "pending ConfigsDiffer -",
    ];

    // Readers give up after ten seconds, long before the origin's timeout.
    let (mut readers, mut round, mut seen) = (std::collections::VecDeque::new(), 0, BTreeSet::new());
    within(Duration::from_secs(120), "every alert is raised", || {
        round += 1;
        readers.push_back(upstreams.each_ref().map(|(name, _)| {
            let request =
                node.get(&format!("/{name}")).header("User-Agent", GOOGLEBOT).for_client(&format!("198.51.{round}.1"));
            let mut connection = request.connect().unwrap();
            connection.write(request.bytes()).unwrap();
            connection
        }));
        readers.drain(..readers.len().saturating_sub(10));
        std::thread::sleep(Duration::from_secs(1));
        alerts(address)
            .into_iter()
            .filter(|alert| seen.insert(alert.clone()))
            .for_each(|alert| eprintln!("{round}: {alert}"));
        wanted.iter().all(|alert| seen.contains(*alert))
    });

    assert!(
        !seen.iter().any(|alert| alert.ends_with(" well") || alert.starts_with("firing") && alert.ends_with(" slow")),
        "{seen:?}"
    );
}

#[test]
fn the_shipped_unit_and_compose_file_bound_their_logs() {
    let (unit, compose) = (include_str!("../../../conf/tanggul.service"), include_str!("../../../docker/compose.yaml"));
    let services = compose.split_once("\nservices:").unwrap().1.split_once("\nvolumes:").unwrap().0;

    assert!(unit.contains("\nStandardOutput=null\n") && unit.contains("\nLogRateLimitBurst="));
    for service in services.split("\n\n") {
        assert!(service.contains("logging: *logging") || service.contains("<<: *node"), "{service}");
    }
}
