//! The time of one local decision: `cargo bench --bench engine`.

use std::hint::black_box;
use std::net::Ipv4Addr;
use std::time::Duration;

use criterion::{Criterion, criterion_group, criterion_main};
use tanggul::bench::Decider;

const START: u64 = 1_800_000_000_000_000;

fn policy(limit: &str, routes_before: usize, denied: u32) -> String {
    let routes: String =
        (0..routes_before).map(|n| format!("{{match: {{paths: [/articles/s{n}]}}, upstream: site}}, ")).collect();
    let deny: Vec<String> = (0..denied).map(|n| format!("{}/24", Ipv4Addr::from((11 << 24) + (n << 8)))).collect();
    format!(
        "listeners: [8080]\nupstreams: {{site: localhost}}\naccess: {{deny: [{}]}}\nlimits: {{all: {{{limit}}}}}\n\
         routes: [{routes}{{upstream: site, limits: [all]}}]",
        deny.join(", ")
    )
}

fn decisions(criterion: &mut Criterion) {
    let open = "rate: 1000000/s";
    // The name, the policy, how many clients take turns, and whether they end up allowed.
    let cases = [
        ("allowed", policy(open, 0, 0), 1, true),
        ("refused", policy("rate: 1/d, ban: false", 0, 0), 1, false),
        ("banned", policy("rate: 1/d", 0, 0) + "\nbans: {sustained_for: 0s, durations: [300d]}", 1, false),
        ("sliding window", policy("rate: 1000000/s, algorithm: sliding_window", 0, 0), 1, true),
        ("a million clients", policy("rate: 1/h, burst: 1000000", 0, 0), 1_000_000, true),
        ("1000 routes and 100000 deny prefixes", policy(open, 999, 100_000), 1, true),
        ("shipped policy", include_str!("../conf/tanggul.yaml").to_owned(), 1_000_000, true),
    ];
    for (name, yaml, clients, allowed) in cases {
        let (decider, mut turn) = (Decider::new(&yaml).unwrap(), 0);
        let mut decide = || {
            turn += 1;
            let peer = Ipv4Addr::from((10 << 24) + (turn % clients) as u32);
            decider.allows(black_box(peer.into()), black_box("/articles/1"), START + turn * 10)
        };
        criterion.bench_function(name, |bencher| bencher.iter(&mut decide));
        assert_eq!((0..10).map(|_| decide()).last(), Some(allowed), "{name}");
    }
}

/// The last of many routes or rules takes the request.
fn finding(criterion: &mut Criterion) {
    // The name, the matches that miss with N for their number, and the one that holds.
    let kinds = [
        ("host", "hosts: [siteN.example]", "hosts: [news.example]"),
        ("host with *", "hosts: ['*.siteN.example']", "hosts: ['*.example']"),
        ("path with *", "paths: ['/*/pageN']", "paths: ['/*/1']"),
        ("one prefix and *", "paths: ['/articles/*-N']", "paths: ['/articles/*']"),
        ("regex", "path_regex: ['^/articles/sN/(.+)$']", "path_regex: ['^/articles/(.+)$']"),
    ];
    for (name, missing, holding) in kinds {
        for (section, count) in [("routes", 1000), ("routes", 10_000), ("rules", 1000), ("rules", 10_000)] {
            let (effect, rest) = match section {
                "routes" => ("upstream: site", ""),
                _ => ("action: allow", "- {action: deny}\nroutes: [{upstream: site}]"),
            };
            let matches = (1..count).map(|n| missing.replace('N', &n.to_string())).chain([holding.to_owned()]);
            let entries: String = matches.map(|it| format!("- {{match: {{{it}}}, {effect}}}\n")).collect();
            let yaml = format!("listeners: [8080]\nupstreams: {{site: localhost}}\n{section}:\n{entries}{rest}");
            let decider = Decider::new(&yaml).unwrap();
            let decide = || decider.allows(black_box(Ipv4Addr::LOCALHOST.into()), black_box("/articles/1"), START);
            criterion.bench_function(&format!("find by {name}, {count} {section}"), |bencher| bencher.iter(decide));
            assert!(decide(), "{name}");
        }
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_secs(1)).measurement_time(Duration::from_secs(2));
    targets = decisions, finding
}
criterion_main!(benches);
