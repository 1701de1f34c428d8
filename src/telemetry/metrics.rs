//! The Prometheus metrics. Every label value comes from the configuration or from the code.

use prometheus::core::Collector;
use prometheus::process_collector::ProcessCollector;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder,
};
use strum::VariantArray;

use super::labels::{CacheResult, CloseReason, Compression, DiskRead, ShieldOutcome};
use crate::engine::shield::Class;
use crate::engine::{Decision, Layer};

const DURATION_BUCKETS: &[f64] = &[0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0];
const UPSTREAM_BUCKETS: &[f64] = &[0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0];
const STATUS_CLASSES: [&str; 4] = ["2xx", "3xx", "4xx", "5xx"];

pub struct Metrics {
    /// Held while the gauges of a scrape are filled and read.
    pub scraping: parking_lot::Mutex<()>,
    registry: Registry,
    requests: IntCounterVec,
    request_duration: HistogramVec,
    responses: IntCounterVec,
    upstream_responses: IntCounterVec,
    pub upstream_duration: HistogramVec,
    pub upstream_backlog: IntGaugeVec,
    pub upstream_hung: IntGaugeVec,
    pub config_info: IntGaugeVec,
    pub fleet_nodes: IntGaugeVec,
    pub state_unsaved: IntGauge,
    pub bans_dropped: IntCounter,
    limit_refusals: IntCounterVec,
    closed: Vec<IntCounter>,
    cache_requests: Vec<IntCounter>,
    disk_reads: Vec<IntCounter>,
    compressions: Vec<IntCounter>,
    shield_requests: [Vec<IntCounter>; Class::VARIANTS.len()],
    pub shield_active: IntGauge,
    pub shield_mode: IntGaugeVec,
    pub shield_signatures: IntGauge,
    pub shield_solutions: IntCounterVec,
    pub origin_budget: IntGaugeVec,
    pub origin_in_flight: IntGaugeVec,
    pub origin_waiting: IntGaugeVec,
    pub cache_bytes: IntGauge,
    pub cache_entries: IntGauge,
    pub cache_purges: IntCounter,
    pub cache_disk_up: IntGauge,
    pub cache_disk_bytes: IntGauge,
    pub cache_disk_size: IntGauge,
    pub cache_disk_entries: IntGauge,
    pub cache_disk_written: IntCounter,
    pub rule_matches: IntCounterVec,
    pub emergency_rules: IntGauge,
    pub list_networks: IntGaugeVec,
    pub list_age: IntGaugeVec,
    pub list_healthy: IntGaugeVec,
    pub geo_age: IntGaugeVec,
    pub bot_verifications: IntCounterVec,
    pub bot_lookups_skipped: IntCounter,
    pub bans: IntCounterVec,
    pub bans_active: IntGauge,
    pub kernel_bans: IntGauge,
    pub tarpit_held: IntGauge,
    pub tracked_keys: IntGauge,
    pub client_ip_fallbacks: IntCounter,
    pub redis_up: IntGauge,
    pub redis_calls: IntCounter,
    pub redis_fallbacks: IntCounter,

    pub connections_open: IntGauge,
    pub slow_transfers: IntGauge,
    pub spool_bytes: IntGauge,
    pub spool_errors: IntCounter,
    pub accept_errors: IntCounter,
    pub tls_handshakes: IntCounterVec,
    pub tls_handshakes_waiting: IntGauge,
    pub certificate_expiry: IntGaugeVec,
    pub certificate_start: IntGaugeVec,
    pub acme_ready: IntGaugeVec,
    pub acme_failures: IntGaugeVec,
    pub acme_orders: IntCounterVec,
    pub acme_unsaved: IntGauge,
    pub upstream_healthy: IntGaugeVec,
    pub upstream_requests: IntCounterVec,
    pub upstream_errors: IntCounterVec,
    pub upstream_retries: IntCounterVec,
    pub reloads: IntCounterVec,
    pub log_lines_dropped: IntCounterVec,
}

/// One route's series, looked up once for each policy.
pub struct RouteMetrics {
    requests: [IntCounter; Decision::VARIANTS.len()],
    duration: Histogram,
    pub responses: StatusCounters,
}

/// One for each class of status.
pub struct StatusCounters([IntCounter; STATUS_CLASSES.len()]);

pub struct LimitMetrics([IntCounter; 2]);

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        fn add<C: Collector + Clone + 'static>(
            registry: &Registry,
            made: prometheus::Result<C>,
        ) -> prometheus::Result<C> {
            let collector = made?;
            registry.register(Box::new(collector.clone())).map(|()| collector)
        }
        let registry = Registry::new();
        registry.register(Box::new(ProcessCollector::for_self()))?;
        let opts = |name: &str, help: &str| Opts::new(name, help).namespace("tanggul");
        let counter = |name, help| add(&registry, IntCounter::with_opts(opts(name, help)));
        let counters = |name, help, labels: &[&str]| add(&registry, IntCounterVec::new(opts(name, help), labels));
        let gauge = |name, help| add(&registry, IntGauge::with_opts(opts(name, help)));
        let gauges = |name, help, labels: &[&str]| add(&registry, IntGaugeVec::new(opts(name, help), labels));

        let disk_reads = counters("cache_disk_reads_total", "Reads from the cache's disk, by result.", &["result"])?;
        let compressions = counters("compressions_total", "Bodies compressed, or left as they were.", &["kind"])?;
        gauges("build_info", "Always 1; the label is the running version.", &["version"])?
            .with_label_values(&[env!("CARGO_PKG_VERSION")])
            .set(1);
        let shielded = counters(
            "shield_requests_total",
            "Requests for the origin while the shield was raised.",
            &["class", "outcome"],
        )?;
        let outcomes = |class: Class| {
            ShieldOutcome::VARIANTS
                .iter()
                .map(|outcome| shielded.with_label_values(&[class.into_str(), outcome.into_str()]))
                .collect()
        };
        let duration = HistogramOpts::from(opts(
            "request_duration_seconds",
            "Time from a request's headers to the end of its answer.",
        ));
        let latency =
            HistogramOpts::from(opts("upstream_duration_seconds", "Time that an origin took to begin its answer."));
        let closed = counters(
            "defence_total",
            "Connections closed and requests ended by the connection defences.",
            &["reason"],
        )?;
        let cached =
            counters("cache_requests_total", "Requests on caching routes, by what the cache did.", &["result"])?;
        Ok(Metrics {
            shield_requests: each(outcomes),
            shield_active: gauge("shield_active", "1 while the shield is raised, or in observe mode would be.")?,
            shield_mode: gauges("shield_mode", "1 for the shield's present mode.", &["mode"])?,
            shield_signatures: gauge("shield_signatures", "Signatures in force.")?,
            shield_solutions: counters("shield_solutions_total", "Solutions to challenges.", &["result"])?,
            origin_budget: gauges(
                "origin_budget",
                "The most requests in flight to an upstream, set or found. 0 is no cap.",
                &["upstream"],
            )?,
            origin_in_flight: gauges(
                "origin_in_flight",
                "Requests that hold a place in an upstream's budget.",
                &["upstream"],
            )?,
            origin_waiting: gauges(
                "origin_waiting",
                "Requests that wait for a place in an upstream's budget.",
                &["upstream"],
            )?,
            cache_requests: CacheResult::VARIANTS
                .iter()
                .map(|result| cached.with_label_values(&[result.into_str()]))
                .collect(),
            disk_reads: DiskRead::VARIANTS.iter().map(|it| disk_reads.with_label_values(&[it.into_str()])).collect(),
            compressions: Compression::VARIANTS
                .iter()
                .map(|it| compressions.with_label_values(&[it.into_str()]))
                .collect(),
            cache_disk_up: gauge("cache_disk_up", "1 while the cache's disk is in use.")?,
            cache_disk_bytes: gauge("cache_disk_bytes", "What the cache's files hold.")?,
            cache_disk_size: gauge("cache_disk_size_bytes", "The most that they may hold; 0 without a disk.")?,
            cache_disk_entries: gauge("cache_disk_entries", "Responses, slices and notes on the cache's disk.")?,
            cache_disk_written: counter("cache_disk_written_bytes_total", "Bytes written to the cache's disk.")?,
            cache_bytes: gauge("cache_bytes", "Memory that the cache holds, fills in progress included.")?,
            cache_entries: gauge("cache_entries", "Stored responses, and notes on URLs that vary or are uncacheable.")?,
            cache_purges: counter("cache_purges_total", "Purges applied, from this node or the fleet.")?,
            requests: counters("requests_total", "Requests, by route and decision.", &["route", "decision"])?,
            request_duration: add(
                &registry,
                HistogramVec::new(duration.buckets(DURATION_BUCKETS.to_vec()), &["route"]),
            )?,
            responses: counters("responses_total", "Answers to clients, by class of status.", &["route", "class"])?,
            upstream_responses: counters(
                "upstream_responses_total",
                "An origin's answers, by class of status.",
                &["upstream", "class"],
            )?,
            upstream_duration: add(
                &registry,
                HistogramVec::new(latency.buckets(UPSTREAM_BUCKETS.to_vec()), &["upstream"]),
            )?,
            upstream_backlog: gauges("upstream_backlog", "Requests that an origin has yet to answer.", &["upstream"])?,
            upstream_hung: gauges(
                "upstream_hung_seconds",
                "How long a server that hangs has answered nothing.",
                &["upstream", "server"],
            )?,
            config_info: gauges(
                "config_info",
                "Always 1; the label is the digest of the policy in force.",
                &["digest"],
            )?,
            fleet_nodes: gauges("fleet_nodes", "The nodes that this one knows of, with itself.", &["state"])?,
            state_unsaved: gauge("state_unsaved", "1 while bans cannot be written to state_dir.")?,
            bans_dropped: counter("bans_dropped_total", "Bans that were lost to a full table.")?,
            limit_refusals: counters(
                "limit_refusals_total",
                "Refusals, by limit and by who refused.",
                &["limit", "layer", "dry_run"],
            )?,
            closed: CloseReason::VARIANTS.iter().map(|reason| closed.with_label_values(&[reason.into_str()])).collect(),
            rule_matches: counters(
                "rule_matches_total",
                "Requests that a rule matched, dry runs included.",
                &["rule"],
            )?,
            emergency_rules: gauge("emergency_rules", "Emergency rules in force.")?,
            list_networks: gauges("list_networks", "The networks in a list.", &["list"])?,
            list_age: gauges(
                "list_age_seconds",
                "Since the oldest part of a list was downloaded or written.",
                &["list"],
            )?,
            list_healthy: gauges("list_healthy", "1 while every part of a list is up to date.", &["list"])?,
            geo_age: gauges("geo_age_seconds", "Since a database in use was built.", &["database"])?,
            bot_verifications: counters(
                "bot_verifications_total",
                "Crawler claims checked, by result.",
                &["bot", "result"],
            )?,
            bot_lookups_skipped: counter(
                "bot_lookups_skipped_total",
                "Crawler claims left unchecked to bound DNS traffic.",
            )?,
            bans: counters(
                "bans_total",
                "Bans issued by this node, by step of bans.durations; 0 is a manual ban.",
                &["step"],
            )?,
            bans_active: gauge("bans_active", "Bans in force.")?,
            kernel_bans: gauge("kernel_bans", "Peers that nftables drops.")?,
            tarpit_held: gauge("tarpit_held", "Requests waiting in the tarpit.")?,
            tracked_keys: gauge("tracked_keys", "Places taken in the table of buckets.")?,
            client_ip_fallbacks: counter(
                "client_ip_fallbacks_total",
                "Requests from a trusted proxy that named no usable client.",
            )?,
            redis_up: gauge("redis_up", "1 while global limits are in use.")?,
            redis_calls: counter("redis_calls_total", "Calls to Redis that charge or refund budgets.")?,
            redis_fallbacks: counter("redis_fallbacks_total", "Requests that waited for Redis and got no answer.")?,

            connections_open: gauge("connections_open", "Open client connections.")?,
            slow_transfers: gauge("slow_transfers", "Uploads and responses that wait for their clients.")?,
            spool_bytes: gauge("spool_bytes", "What the spool's files hold.")?,
            spool_errors: counter("spool_errors_total", "Writes to the spool's files that failed.")?,
            accept_errors: counter(
                "accept_errors_total",
                "Failures to accept a connection, as when descriptors run out.",
            )?,
            tls_handshakes: counters("tls_handshakes_total", "Completed TLS handshakes.", &["kind"])?,
            tls_handshakes_waiting: gauge("tls_handshakes_waiting", "TLS handshakes that wait for their turn.")?,
            certificate_expiry: gauges(
                "tls_certificate_expiry_timestamp_seconds",
                "When each certificate expires.",
                &["cert"],
            )?,
            certificate_start: gauges(
                "tls_certificate_start_timestamp_seconds",
                "When each certificate became valid.",
                &["cert"],
            )?,
            acme_ready: gauges(
                "acme_certificate_ready",
                "1 while a name in tls.acme has a valid certificate.",
                &["name"],
            )?,
            acme_failures: gauges("acme_failures", "Orders for a name that have failed in a row.", &["name"])?,
            acme_orders: counters("acme_orders_total", "This node's attempts to obtain a certificate.", &["result"])?,
            acme_unsaved: gauge("acme_unsaved", "Certificates and accounts that the disk has not taken.")?,
            upstream_healthy: gauges(
                "upstream_healthy",
                "1 while an origin server takes traffic.",
                &["upstream", "server"],
            )?,
            upstream_requests: counters(
                "upstream_requests_total",
                "Requests for an origin, by the way that they took.",
                &["upstream", "via"],
            )?,
            upstream_errors: counters("upstream_errors_total", "Attempts on an origin that failed.", &["upstream"])?,
            upstream_retries: counters("upstream_retries_total", "Requests tried again.", &["upstream"])?,
            reloads: counters("reloads_total", "Reloads of the configuration.", &["result"])?,
            log_lines_dropped: counters("log_lines_dropped_total", "Log lines that were not written.", &["log"])?,
            registry,
            scraping: Default::default(),
        })
    }

    pub fn route(&self, name: &str) -> RouteMetrics {
        RouteMetrics {
            requests: each(|decision: Decision| self.requests.with_label_values(&[name, decision.into_str()])),
            duration: self.request_duration.with_label_values(&[name]),
            responses: StatusCounters::of(&self.responses, name),
        }
    }

    pub fn upstream_responses(&self, name: &str) -> StatusCounters {
        StatusCounters::of(&self.upstream_responses, name)
    }

    pub fn limit(&self, name: &str, dry_run: bool) -> LimitMetrics {
        let dry_run = if dry_run { "true" } else { "false" };
        LimitMetrics(each(|layer: Layer| self.limit_refusals.with_label_values(&[name, layer.into_str(), dry_run])))
    }

    pub fn closed(&self, reason: CloseReason) -> &IntCounter {
        &self.closed[reason as usize]
    }

    pub fn cache(&self, result: CacheResult) -> &IntCounter {
        &self.cache_requests[result as usize]
    }

    pub fn disk_reads(&self, result: DiskRead) -> &IntCounter {
        &self.disk_reads[result as usize]
    }

    pub fn compressions(&self, kind: Compression) -> &IntCounter {
        &self.compressions[kind as usize]
    }

    pub fn shield(&self, class: Class, outcome: ShieldOutcome) -> &IntCounter {
        &self.shield_requests[class as usize][outcome as usize]
    }

    /// Each decision's count, over every route that there has been.
    pub fn totals(&self) -> [(Decision, u64); Decision::VARIANTS.len()] {
        let families = self.requests.collect();
        each(|decision: Decision| {
            let series = families.iter().flat_map(|family| family.get_metric());
            let own = series.filter(|series| {
                series
                    .get_label()
                    .iter()
                    .any(|label| label.name() == "decision" && label.value() == decision.into_str())
            });
            (decision, own.map(|series| series.get_counter().get_value() as u64).sum())
        })
    }

    pub fn render(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }
}

/// One value for each variant of an enum, in their order.
pub fn each<E: VariantArray + Copy, T, const N: usize>(value: impl Fn(E) -> T) -> [T; N] {
    const { assert!(N == E::VARIANTS.len()) };
    std::array::from_fn(|index| value(E::VARIANTS[index]))
}

impl RouteMetrics {
    pub fn count(&self, decision: Decision) -> &IntCounter {
        &self.requests[decision as usize]
    }

    /// In the order of the history's series.
    pub fn counts(&self) -> impl Iterator<Item = u64> {
        self.requests.iter().chain(&self.responses.0).map(IntCounter::get)
    }

    pub fn observe(&self, seconds: f64) {
        self.duration.observe(seconds);
    }
}

impl StatusCounters {
    fn of(counters: &IntCounterVec, name: &str) -> Self {
        StatusCounters(STATUS_CLASSES.map(|class| counters.with_label_values(&[name, class])))
    }

    /// A switch of protocols counts as a success, and a status beyond 599 as a server's error.
    pub fn count(&self, status: u16) {
        self.0[usize::from(status / 100).clamp(2, 5) - 2].inc();
    }

    pub fn by_class(&self) -> std::collections::BTreeMap<String, u64> {
        STATUS_CLASSES.iter().zip(&self.0).map(|(class, counter)| (class.to_string(), counter.get())).collect()
    }
}

impl LimitMetrics {
    pub fn count(&self, layer: Layer) {
        self.0[layer as usize].inc();
    }
}
