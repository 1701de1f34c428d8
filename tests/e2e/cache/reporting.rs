//! `Cache-Status`, the metrics and the access log.

use super::*;

#[test]
fn every_result_is_reported_in_the_header_the_metrics_and_the_log() {
    let origin = scripted(|number, _| match number {
        1 | 2 => reply(200, "Cache-Control: max-age=60, stale-if-error=600\nAge: 100\nETag: \"a\"", "page"),
        3 => reply(304, FRESH, ""),
        4 => reply(200, "Cache-Control: private", "page"),
        5 => reply(200, "Cache-Control: max-age=60, stale-if-error=600\nAge: 100", "page"),
        _ => reply(503, "", ""),
    });
    let node = Node::start(&origin, "routes: [{upstream: site, cache: {bypass_cookies: [login]}}]");
    let steps = [
        (node.get("/"), "miss", "Tanggul; fwd=miss; stored"),
        (node.get("/"), "expired", "Tanggul; fwd=stale; stored"),
        (node.get("/"), "revalidated", "Tanggul; fwd=stale; fwd-status=304; stored"),
        (node.get("/"), "hit", "Tanggul; hit; ttl=5"),
        (node.get("/").header("Cookie", "login=1"), "bypass", "Tanggul; fwd=bypass"),
        (node.get("/other"), "miss", "Tanggul; fwd=miss; stored"),
        (node.get("/other"), "stale", "Tanggul; hit; ttl=-"),
    ];

    for (index, (request, result, header)) in steps.iter().enumerate() {
        let response = request.send();
        assert!(cache_status(&response).starts_with(header), "{result}: {response:?}");
        let line = &node.access_log(index + 1)[index];
        assert_eq!((line["cache"].as_str(), line["bytes"].as_u64()), (Some(*result), Some(4)));
    }

    for (result, count) in [("miss", 2), ("expired", 1), ("revalidated", 1), ("hit", 1), ("bypass", 1), ("stale", 1)] {
        assert_eq!(node.metric(&format!("tanggul_cache_requests_total{{result=\"{result}\"}}")), f64::from(count));
    }
    assert_eq!(node.metric("tanggul_cache_entries"), 2.0);
}

#[test]
fn tanggul_comes_after_an_earlier_cache_in_cache_status() {
    let origin = numbering("Cache-Control: max-age=600\nCache-Status: Inner; hit");
    let node = Node::start(&origin, CACHING);

    for _ in 0..2 {
        let lines = node.get("/").send().headers.into_iter().filter(|(name, _)| name == "cache-status");
        let caches: Vec<String> = lines.map(|(_, value)| value.split(';').next().unwrap().to_owned()).collect();
        assert_eq!(caches, ["Inner", "Tanggul"]);
    }
}
