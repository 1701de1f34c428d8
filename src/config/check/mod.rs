//! Errors that only show when several values are seen together.

mod references;
pub mod rules;

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;

use super::acme::MAX_ACME_NAMES;
use super::cache::{Cache, MIN_CACHE_DISK, MIN_CACHE_MEMORY};
use super::certificate::CertificateFiles;
use super::clients::check_keys;
use super::crawlers::{self, CRAWLERS};
use super::diagnostic::{Fault, Span};
use super::limits::{Algorithm, Free, Limit, MAX_LOG_HITS, MAX_ROUTE_LIMITS, SyncMode};
use super::reader::Reader;
use super::root::{Config, REQUIRED};
use super::routes::Route;
use super::shield::MIN_SECRET_BYTES;
use super::upstreams::{Balance, Upstream};
use super::value::At;
use super::yaml::{Kind, Node};

const MAX_MESSAGE_BYTES: usize = 1 << 10;

pub fn check(tree: &Node, config: &Config, reader: &mut Reader<'_>) {
    required(tree, reader);
    listeners(config, reader);
    acme(config, reader);
    for (_, upstream) in config.upstreams.iter() {
        self::upstream(upstream, reader);
    }
    for (_, limit) in config.limits.iter() {
        self::limit(limit, reader);
    }
    routes(config, reader);
    rules::check_all(config, reader);
    references::check_sections(config, reader);
    keys(config, reader);
    bots(config, reader);
    redis(config, reader);
    cache(&config.cache, reader);
    for secret in config.shield.secrets.iter().filter(|secret| secret.0.len() < MIN_SECRET_BYTES) {
        let help = format!("use at least {MIN_SECRET_BYTES} random characters, as from `openssl rand -hex 32`");
        reader.error(secret.at, Fault::new("this secret is too short", help).secret());
    }
    let header_size = &config.connections.max_header_size;
    if !(1 << 10..=512 << 10).contains(&header_size.0) {
        reader.error(header_size.at, Fault::new("`max_header_size` is out of range", "use 1KiB to 512KiB"));
    }
    if let Some(memory) = config.connections.memory.as_ref().filter(|memory| memory.0 < 1 << 20) {
        reader.error(memory.at, Fault::new("`memory` is under 1MiB", "write a size such as 512MiB, or leave it out"));
    }
    if let Some(message) = config.refusal.message.as_ref().filter(|message| message.len() > MAX_MESSAGE_BYTES) {
        reader.error(message.at, Fault::new("the message is longer than 1 KiB", "put a long text in `refusal.page`"));
    }
}

fn required(tree: &Node, reader: &mut Reader<'_>) {
    let pairs = if let Kind::Map(pairs) = &tree.kind { &pairs[..] } else { &[] };
    for (name, example) in REQUIRED {
        let entry = pairs.iter().find(|(key, _)| matches!(&key.kind, Kind::Scalar(key) if &**key == name));
        let (at, state) = match entry.map(|(key, value)| (key.at, &value.kind)) {
            None => (Span::START, "missing"),
            Some((at, Kind::Null)) => (at, "empty"),
            Some((at, Kind::List(items))) if items.is_empty() => (at, "empty"),
            Some((at, Kind::Map(items))) if items.is_empty() => (at, "empty"),
            Some(_) => continue,
        };
        reader.error(at, Fault::new(format!("`{name}` is {state}"), format!("for example: {example}")));
    }
}

fn listeners(config: &Config, reader: &mut Reader<'_>) {
    let clash = |a: SocketAddr, b: SocketAddr| {
        let overlap = a.ip() == b.ip() || a.ip().is_unspecified() || b.ip().is_unspecified();
        a.port() == b.port() && a.port() != 0 && a.is_ipv4() == b.is_ipv4() && overlap
    };
    let mut taken = vec![&config.admin.address];
    for listener in &config.listeners {
        if let Some(other) = taken.iter().find(|other| clash(other.value, *listener.address)) {
            let by = if other.at.is_written() {
                format!("on line {}", other.at.line)
            } else {
                "by the admin listener".to_owned()
            };
            reader.error(
                listener.address.at,
                Fault::new(format!("{} is already used {by}", *listener.address), "choose another port"),
            );
        }
        taken.push(&listener.address);
        let trusts_nobody = config.client_ip.trusted_proxies.is_empty() && config.client_ip.trusted_lists.is_empty();
        if *listener.proxy_protocol && trusts_nobody {
            let help = "list the load balancer in `client_ip.trusted_proxies`";
            reader.error(listener.proxy_protocol.at, Fault::new("no peer may send a PROXY header", help));
        }
        if *listener.redirect_to_https && listener.tls.is_some() {
            let help = "put `redirect_to_https` on the plain listener";
            reader.error(listener.redirect_to_https.at, Fault::new("this listener already serves HTTPS", help));
        }
        // A name or a file that is wrong has been reported, and is left out.
        if let Some(tls) = listener.tls.as_ref().filter(|tls| tls.certificates.is_empty() && tls.acme.is_empty())
            && reader.report.error_count() == 0
        {
            let help = "list names in `acme`, or files in `certificates`";
            reader.error(tls.at, Fault::new("this listener has no certificate", help));
        }
        if let Some(port) = listener.redirect_port.as_ref().filter(|_| !*listener.redirect_to_https) {
            reader.error(port.at, Fault::new("`redirect_port` has no effect here", "add `redirect_to_https: true`"));
        }
        for files in listener.tls.iter().flat_map(|tls| tls.certificates.iter()) {
            certificate(files, reader);
        }
    }
}

fn acme(config: &Config, reader: &mut Reader<'_>) {
    let listed = config.listeners.iter().flat_map(|listener| &listener.tls).flat_map(|tls| &tls.acme);
    if let Some(last) = listed.last().filter(|_| config.acme_names().len() > MAX_ACME_NAMES) {
        let message = format!("certificates are obtained for up to {MAX_ACME_NAMES} names");
        reader.error(last.at, Fault::new(message, "give the others files in `tls.certificates`"));
    }
    if let Some(binding) = config.acme.eab.as_ref().filter(|binding| binding.key().is_none()) {
        let fault = Fault::new("this is not base64url", "copy the HMAC key as the authority gives it");
        reader.error(binding.secret.at, fault.secret());
    }
}

fn certificate(files: &At<CertificateFiles>, reader: &mut Reader<'_>) {
    match files.load() {
        Ok(loaded) if loaded.not_after < jiff::Timestamp::now().as_second() => {
            reader.warn(files.at, Fault::new(format!("{} has expired", files.cert.path.display()), "renew it"));
        }
        Ok(_) => {}
        Err(cause) => reader.error(
            files.at,
            Fault::new(cause.to_string(), "name a PEM chain, leaf first, and the key that it was issued for"),
        ),
    }
}

fn upstream(upstream: &Upstream, reader: &mut Reader<'_>) {
    let mut seen = HashSet::new();
    for server in upstream.servers.iter().filter(|server| !seen.insert(&server.url)) {
        reader.error(server.at, Fault::new("this server is listed twice", "list it once, as {url: ..., weight: 2}"));
    }
    if let Some(key) = upstream.hash_key.as_ref().filter(|_| upstream.balance != Balance::ConsistentHash) {
        reader.error(key.at, Fault::new("`hash_key` has no effect on round robin", "add `balance: consistent_hash`"));
    }
    if let Some(path) = upstream.health_check.as_ref().map(|check| &check.path)
        && !(path.starts_with('/') && path.parse::<http::uri::PathAndQuery>().is_ok())
    {
        reader.error(path.at, Fault::new("this is not a path", "write it like /healthz"));
    }
}

fn limit(limit: &Limit, reader: &mut Reader<'_>) {
    for (_, size) in limit.sizes() {
        if limit.algorithm == Algorithm::SlidingLog && size.rate.count > MAX_LOG_HITS {
            let message = format!("a sliding log keeps at most {MAX_LOG_HITS} hits for a key");
            reader.error(size.rate.at, Fault::new(message, "use `algorithm: sliding_window` for a count this high"));
        }
        if let Some(burst) = size.burst.filter(|_| !limit.algorithm.has_burst()) {
            let message = format!("`burst` has no meaning for {}", limit.algorithm.into_str());
            reader.error(burst.at, Fault::new(message, "remove it, or use token_bucket or leaky_bucket"));
        }
    }
    if *limit.sync == SyncMode::Batched {
        if limit.algorithm != Algorithm::TokenBucket {
            reader.error(
                limit.sync.at,
                Fault::new("`sync: batched` needs a token bucket", "use `sync: exact` or `algorithm: token_bucket`"),
            );
        } else if limit.count_status.is_some() {
            reader.error(limit.sync.at, Fault::new("`count_status` cannot be batched", "use `sync: exact`"));
        } else if limit.success.is_some() || limit.free.contains(&Free::Assets) {
            let message = "a limit with `success` or with free `assets` cannot be batched";
            reader.error(limit.sync.at, Fault::new(message, "use `sync: exact`"));
        }
    } else if let Some(allowance) = &limit.allowance {
        reader.warn(
            allowance.at,
            Fault::new("`allowance` has no effect on an exact limit", "add `sync: batched`, or remove it"),
        );
    }
}

fn routes(config: &Config, reader: &mut Reader<'_>) {
    let upstreams: HashSet<&str> = config.upstreams.names().collect();
    let limit_names: HashSet<&str> = config.limits.names().collect();
    let limits: HashMap<&str, &Limit> = config.limits.iter().map(|(name, limit)| (name.as_str(), limit)).collect();
    let mut names = HashMap::new();
    for (index, route) in config.routes.iter().enumerate() {
        let at = route.name.as_ref().map_or(route.at, |name| name.at);
        if let Some(first) = names.insert(route.label(index), at) {
            let help = format!("the route on line {} has this name; rename one", first.line);
            reader.error(at, Fault::new(format!("duplicate route name `{}`", route.label(index)), help));
        }
        if !upstreams.contains(route.upstream.as_str()) {
            reader.error(
                route.upstream.at,
                Fault::unknown("upstream", route.upstream.as_str(), config.upstreams.names()),
            );
        }
        references::check_match(&route.r#match, config, reader);
        if let Some(extra) = route.limits.get(MAX_ROUTE_LIMITS) {
            reader
                .error(extra.at, Fault::new(format!("a route takes at most {MAX_ROUTE_LIMITS} limits"), "remove some"));
        }
        for name in route.limits.iter().take(MAX_ROUTE_LIMITS) {
            match limits.get(name.as_str()) {
                Some(limit) => cost(route, name.as_str(), limit, reader),
                None if limit_names.contains(name.as_str()) => {}
                None => reader.error(name.at, Fault::unknown("limit", name.as_str(), config.limits.names())),
            }
        }
        for (name, _) in route.request_headers.add.iter().filter(|(name, _)| name.value == http::header::HOST) {
            reader.error(name.at, Fault::new("a request has only one `Host`", "move it from `add` to `set`"));
        }
        for edits in [&route.request_headers, &route.response_headers] {
            rules::check_framing(edits.written().map(|(name, _)| name).chain(&edits.remove), reader);
        }
    }
}

fn cost(route: &Route, name: &str, limit: &Limit, reader: &mut Reader<'_>) {
    let smallest = limit.sizes().map(|(tier, size)| (size.capacity(limit.algorithm), tier)).min();
    if let Some((capacity, tier)) = smallest.filter(|(capacity, _)| route.cost.0 > *capacity) {
        let tier = tier.map(|tier| format!(" for tier `{tier}`")).unwrap_or_default();
        let message =
            format!("a cost of {} is above the burst of {capacity} that limit `{name}` has{tier}", route.cost.0);
        reader
            .error(route.cost.at, Fault::new(message, "no request could ever pass: lower the cost or raise the burst"));
    }
}

fn keys(config: &Config, reader: &mut Reader<'_>) {
    check_keys(&config.api_keys.keys, reader);
    let Some(file) = &config.api_keys.file else { return };
    let in_file: HashSet<_> = file.0.iter().map(|key| key.sha256.0).collect();
    for key in config.api_keys.keys.iter().filter(|key| in_file.contains(&key.sha256.0)) {
        reader.error(key.sha256.at, Fault::new("this key is in the key file too", "keep one entry"));
    }
}

fn bots(config: &Config, reader: &mut Reader<'_>) {
    let mut seen = HashSet::new();
    for entry in &config.bots.verify {
        let (bot, unverifiable) = (&entry.value, !entry.is_verifiable());
        if !seen.insert(bot.name.clone()) {
            reader.error(entry.at, Fault::new(format!("the crawler `{}` is listed twice", bot.name), "keep one entry"));
        } else if bot.user_agents.is_empty() && unverifiable {
            reader.error(entry.at, Fault::unknown("crawler", bot.name.as_str(), crawlers::names()));
        } else if bot.user_agents.is_empty() {
            reader
                .error(entry.at, Fault::new(format!("no request can claim to be `{}`", bot.name), "add `user_agents`"));
        } else if unverifiable {
            let help = match CRAWLERS.iter().find(|crawler| crawler.name == bot.name.as_str()) {
                Some(crawler) if crawler.ranges.is_some() => {
                    format!("add `fetch_ranges: true`, or its range file: {{name: {}, ranges: FILE}}", bot.name)
                }
                _ => format!("give it `domains`, or its range file: {{name: {}, ranges: FILE}}", bot.name),
            };
            reader.warn(entry.at, Fault::new(format!("`{}` can never be verified", bot.name), help));
        }
    }
}

fn cache(cache: &Cache, reader: &mut Reader<'_>) {
    if cache.memory.0 < MIN_CACHE_MEMORY {
        reader
            .error(cache.memory.at, Fault::new("`cache.memory` is too small", "use at least 1MiB, and write the unit"));
    } else if let Some(size) = cache.max_object_size.as_ref().filter(|size| size.0 > cache.object_ceiling()) {
        reader.error(
            size.at,
            Fault::new("`max_object_size` is above a sixteenth of `memory`", "lower it, or raise `memory`"),
        );
    }
    if let Some(disk) = cache.disk.as_ref().filter(|disk| disk.size.0 < MIN_CACHE_DISK) {
        reader.error(disk.size.at, Fault::new("`disk.size` is too small", "use at least 16MiB, and write the unit"));
    }
}

fn redis(config: &Config, reader: &mut Reader<'_>) {
    let Some(redis) = &config.redis else { return };
    let kinds = [redis.url.is_some(), redis.sentinel.is_some(), redis.cluster.is_some()]
        .into_iter()
        .filter(|given| *given)
        .count();
    // With none, a faulty one may already have been reported.
    if kinds > 1 || (kinds == 0 && reader.report.error_count() == 0) {
        reader.error(
            redis.at,
            Fault::new(
                "`redis` needs exactly one of `url`, `sentinel` and `cluster`",
                "for one server: url: redis://127.0.0.1:6379",
            )
            .secret(),
        );
    }
    if let Some(tls) = &redis.tls {
        if !redis.urls().all(|url| url.is_tls()) {
            reader
                .error(tls.at, Fault::new("`tls` is set, but a URL does not use it", "start each URL with rediss://"));
        }
        if let Some(files) = &tls.client {
            certificate(files, reader);
        }
    }
}
