//! Warnings about what is legal but probably not what was meant.

mod lists;
mod matches;
mod nginx;
pub mod rules;

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::diagnostic::Fault;
use super::limits::{Algorithm, KeyPart, Limit, Scope};
use super::reader::Reader;
use super::root::Config;
use super::scalar::calendar_months;
use matches::{SHADOW_WINDOW, covers};

/// Clients and the proxies before them rarely wait longer than this for an answer.
const LONG_HOLD: Duration = Duration::from_secs(60);

pub fn lint(config: &Config, reader: &mut Reader<'_>) {
    routes(config, reader);
    rules::lint_all(config, reader);
    lists::lint(config, reader);
    limits(config, reader);
    spool(config, reader);

    let tiers: HashSet<&str> = config.limits.iter().flat_map(|(_, limit)| limit.tiers.names()).collect();
    let inline = config.api_keys.keys.iter().filter_map(|key| key.tier.as_ref().map(|tier| (tier.at, tier)));
    let in_file = config
        .api_keys
        .file
        .iter()
        .flat_map(|file| file.0.iter().filter_map(|key| key.tier.as_ref().map(|tier| (file.at, tier))));
    let mut seen = HashSet::new();
    for (at, tier) in
        inline.chain(in_file).filter(|(_, tier)| !tiers.contains(tier.as_str()) && seen.insert(tier.as_str()))
    {
        let help = Fault::unknown("tier", tier.as_str(), tiers.iter().copied()).help;
        reader.warn(
            at,
            Fault::new(format!("no limit lists the tier `{}`, so its keys get the base sizes", tier.value), help),
        );
    }
    for net in config.client_ip.trusted_proxies.iter().filter(|net| net.prefix_len() == 0) {
        reader.warn(
            net.at,
            Fault::new(
                "every peer is trusted, so any client can choose its own address",
                "list only your load balancers",
            ),
        );
    }
}

fn spool(config: &Config, reader: &mut Reader<'_>) {
    let spool = &config.connections.spool;
    if let Some(path) = spool.path.as_ref().filter(|path| !path.is_dir()) {
        reader.warn(
            path.at,
            Fault::new("this is no folder, so nothing can be spooled", "create it, or leave `path` out"),
        );
    }
    if let Some(share) = spool.per_client.as_ref().filter(|share| share.0 > spool.size.0 / 2) {
        reader
            .warn(share.at, Fault::new("one client never gets more than half of `size`", "raise `size` to twice this"));
    }
}

fn routes(config: &Config, reader: &mut Reader<'_>) {
    let limits: HashMap<&str, &Limit> = config.limits.iter().map(|(name, limit)| (name.as_str(), limit)).collect();
    for (index, route) in config.routes.iter().enumerate() {
        let earlier = config.routes[..index].iter().enumerate().take(SHADOW_WINDOW);
        if let Some((other_index, other)) =
            earlier.into_iter().find(|(_, other)| covers(&other.r#match, &route.r#match))
        {
            let message = format!(
                "route `{}` is shadowed: `{}` on line {} takes all its requests",
                route.label(index),
                other.label(other_index),
                other.at.line
            );
            reader.warn(route.at, Fault::new(message, "the first match wins, so move the narrower route up"));
        }
        matches::lint(&route.r#match, route.at, config, reader);
        for (name, value) in route.request_headers.written().chain(route.response_headers.written()) {
            nginx::variables(&String::from_utf8_lossy(value.as_bytes()), name.at, reader);
        }
        if route.require_key && config.api_keys.all().next().is_none() {
            let message = format!("route `{}` requires a key, and none is listed", route.label(index));
            reader.warn(route.at, Fault::new(message, "`tanggul key new NAME` makes one"));
        }
        let made_up = |limit: &&Limit| limit.key.iter().any(KeyPart::client_chooses);
        if !route.limits.is_empty() && route.limits.iter().filter_map(|name| limits.get(name.as_str())).all(made_up) {
            let message = format!("route `{}` is limited only by keys that a client can make up", route.label(index));
            reader.warn(route.at, Fault::new(message, "add a limit with `key: client` or `key: ip`"));
        }
    }
}

fn limits(config: &Config, reader: &mut Reader<'_>) {
    let (of_routes, of_rules) = (config.routes.iter().map(|it| &it.limits), config.rules.iter().map(|it| &it.limits));
    let used: HashSet<&str> = of_routes.chain(of_rules).flatten().map(|name| name.as_str()).collect();
    for (name, limit) in config.limits.iter() {
        if !used.contains(name.as_str()) {
            reader.warn(
                name.at,
                Fault::new(
                    format!("limit `{}` is unused", name.value),
                    "name it in a route's or a rule's `limits`, or remove it",
                ),
            );
        }
        if limit.success.as_ref().is_some_and(|it| it.status.is_empty() && it.cookies.is_empty()) {
            let message = format!("no answer is a success for limit `{}`", name.value);
            reader.warn(name.at, Fault::new(message, "write it like success: {status: [302], cookies: [session]}"));
        }
        let is_kept = config.redis.is_some() && limit.scope == Scope::Global;
        if let Some((_, size)) = limit.sizes().find(|(_, size)| !is_kept && calendar_months(size.rate.period).is_some())
        {
            let help = "keep it in a Redis that saves to disk: add a `redis` section, and leave `scope` global";
            reader.warn(size.rate.at, Fault::new("every restart or upgrade gives this whole quota back", help));
        }
        for (_, size) in limit.sizes().filter(|_| limit.algorithm == Algorithm::LeakyBucket) {
            let hold = size.rate.period.as_secs_f64() / f64::from(size.rate.count)
                * f64::from(size.capacity(limit.algorithm) - 1);
            if hold > LONG_HOLD.as_secs_f64() {
                let message = format!("this leaky bucket holds a request for up to {hold:.0} s");
                reader.warn(size.rate.at, Fault::new(message, "lower its burst, or use a token bucket"));
            }
        }
    }
}
