//! The gauges that are only worked out when Prometheus asks.

use strum::VariantArray;

use crate::config::{Config, ShieldMode};
use crate::engine::SECOND;
use crate::networks::Latest;
use crate::node::Node;

pub fn scrape(node: &Node) -> String {
    // Some gauges are emptied and filled anew, which another scrape must not see.
    let _one_at_a_time = node.metrics.scraping.lock();
    let (metrics, snapshot, now) = (&node.metrics, node.snapshot(), node.clock.now());
    metrics.bans_active.set(node.engine.bans.count_in_force(now) as i64);
    metrics.tracked_keys.set(node.engine.limits.tracked_keys() as i64);
    metrics.cache_bytes.set(node.cache.bytes() as i64);
    metrics.cache_entries.set(node.cache.entries() as i64);
    metrics.cache_disk_entries.set(node.cache.disk().map_or(0, |disk| disk.entries()) as i64);
    certificates(node);
    for gauges in [
        &metrics.upstream_healthy,
        &metrics.upstream_hung,
        &metrics.upstream_backlog,
        &metrics.config_info,
        &metrics.origin_budget,
        &metrics.origin_in_flight,
        &metrics.origin_waiting,
    ] {
        gauges.reset();
    }
    for pool in &snapshot.pools {
        for server in &pool.servers {
            let labels = [pool.name.as_str(), &server.url.to_string()];
            metrics.upstream_healthy.with_label_values(&labels).set(server.is_well(now).into());
            metrics.upstream_hung.with_label_values(&labels).set((server.hung_for() / SECOND) as i64);
            metrics.upstream_backlog.with_label_values(&labels[..1]).add(server.backlog().into());
        }
    }
    for (pool, state) in snapshot.pools.iter().zip(node.budget_states(&snapshot)) {
        let name = [pool.name.as_str()];
        metrics.origin_budget.with_label_values(&name).set(state.limit.unwrap_or(0) as i64);
        metrics.origin_in_flight.with_label_values(&name).set(state.in_flight as i64);
        metrics.origin_waiting.with_label_values(&name).set(state.waiting as i64);
    }
    metrics.config_info.with_label_values(&[&snapshot.config.digest]).set(1);
    let members = node.members();
    let live = members.iter().filter(|member| member.is_live()).count();
    metrics.fleet_nodes.with_label_values(&["live"]).set(live as i64 + 1);
    metrics.fleet_nodes.with_label_values(&["silent"]).set((members.len() - live) as i64);
    metrics.bans_dropped.inc_by(node.engine.bans.dropped().saturating_sub(metrics.bans_dropped.get()));
    metrics.state_unsaved.set(node.bans.journal.as_ref().is_some_and(|journal| journal.is_failing()).into());
    lists(node, &snapshot.config);
    metrics.shield_signatures.set(node.shield.signatures().len() as i64);
    for mode in ShieldMode::VARIANTS.iter().copied() {
        metrics.shield_mode.with_label_values(&[mode.into_str()]).set((mode == node.shield_controller.mode()).into());
    }
    metrics.render()
}

fn lists(node: &Node, config: &Config) {
    fn age<T>(latest: &Latest<T>) -> Option<i64> {
        Some(latest.edition()?.date?.elapsed().unwrap_or_default().as_secs() as i64)
    }
    let metrics = &node.metrics;
    for gauges in [&metrics.list_networks, &metrics.list_age, &metrics.list_healthy, &metrics.geo_age] {
        gauges.reset();
    }
    for (name, list) in config.every_list() {
        let is_healthy = list.files.iter().all(|file| node.files.is_healthy(&file.path))
            && list.downloads.iter().all(|download| node.downloads.is_healthy(&download.url));
        metrics.list_healthy.with_label_values(&[&name]).set(is_healthy.into());
        metrics.list_networks.with_label_values(&[&name]).set(list.networks().network_count() as i64);
        if let Some(age) = list.changing().filter_map(age).max() {
            metrics.list_age.with_label_values(&[&name]).set(age);
        }
    }
    let country = config.geo.country.as_ref().and_then(|file| Some(("country", age(&file.latest)?)));
    let asn = config.geo.asn.as_ref().and_then(|file| Some(("asn", age(&file.latest)?)));
    for (database, age) in country.into_iter().chain(asn) {
        metrics.geo_age.with_label_values(&[database]).set(age);
    }
}

fn certificates(node: &Node) {
    let (metrics, now) = (&node.metrics, jiff::Timestamp::now());
    for gauges in [&metrics.certificate_start, &metrics.certificate_expiry, &metrics.acme_ready, &metrics.acme_failures]
    {
        gauges.reset();
    }
    let show = |label: String, certificate: &crate::config::Certificate| {
        metrics.certificate_start.with_label_values(&[&label]).set(certificate.not_before);
        metrics.certificate_expiry.with_label_values(&[&label]).set(certificate.not_after);
    };
    for loaded in node.reloader.certificates.iter().flat_map(|(_, certificates)| certificates.current().to_vec()) {
        show(loaded.files.cert.path.display().to_string(), &loaded.certificate);
    }
    for status in node.acme.status() {
        metrics.acme_ready.with_label_values(&[&status.name]).set(status.expires_at.is_some_and(|at| at > now).into());
        metrics.acme_failures.with_label_values(&[&status.name]).set(status.failures.into());
        if let Some(certificate) = node.acme.obtained.get(&status.name) {
            show(status.name, &certificate);
        }
    }
}
