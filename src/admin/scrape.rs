//! The gauges that are only worked out when Prometheus asks.
use strum::VariantArray;

use crate::config::ShieldMode;
use crate::node::Node;

pub fn scrape(node: &Node) -> String {
    // Some gauges are emptied and filled anew, which another scrape must not see.
    let _one_at_a_time = node.metrics.scraping.lock();
    let (metrics, snapshot, now) = (&node.metrics, node.snapshot(), node.clock.now());
    metrics.bans_active.set(node.engine.bans.count_in_force(now) as i64);
    metrics.tracked_keys.set(node.engine.limits.tracked_keys() as i64);
    metrics.cache_bytes.set(node.cache.bytes() as i64);
    metrics.cache_entries.set(node.cache.entries() as i64);
    metrics.certificate_expiry.reset();
    for loaded in node.reloader.certificates.iter().flat_map(|(_, certificates)| certificates.current().to_vec()) {
        metrics
            .certificate_expiry
            .with_label_values(&[loaded.files.cert.path.display().to_string()])
            .set(loaded.certificate.not_after);
    }
    for gauges in
        [&metrics.upstream_healthy, &metrics.origin_budget, &metrics.origin_in_flight, &metrics.origin_waiting]
    {
        gauges.reset();
    }
    for pool in &snapshot.pools {
        for server in &pool.servers {
            let well = server.is_well(now);
            metrics.upstream_healthy.with_label_values(&[pool.name.as_str(), &server.url.to_string()]).set(well.into());
        }
    }
    for (pool, state) in snapshot.pools.iter().zip(node.budget_states(&snapshot)) {
        let name = [pool.name.as_str()];
        metrics.origin_budget.with_label_values(&name).set(state.limit.unwrap_or(0) as i64);
        metrics.origin_in_flight.with_label_values(&name).set(state.in_flight as i64);
        metrics.origin_waiting.with_label_values(&name).set(state.waiting as i64);
    }
    metrics.shield_signatures.set(node.shield.signatures().len() as i64);
    for mode in ShieldMode::VARIANTS.iter().copied() {
        metrics.shield_mode.with_label_values(&[mode.into_str()]).set((mode == node.shield_controller.mode()).into());
    }
    metrics.render()
}
