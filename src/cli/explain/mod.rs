//! `tanggul explain`: what one request would meet, by the engine of live traffic.

mod rules;

use self::rules::{MAX_PASSED_OVER, ending, rules};
use super::arguments::Explain;
use super::failure::Failure;
use super::table::{pairs, table, whereabouts};
use crate::config::{BanScope, Config, Free, KeyPart, Rate};
use crate::engine::{
    BotStatus, Circumstances, Engine, Identity, Listed, Policy, Request, Share, Source, network_label, subnet,
};
use crate::message::Header;
use crate::message::path::{unescaped, without_dots};

pub fn explain(config: &Config, arguments: &Explain) -> Result<String, Failure> {
    let target = target(arguments.url.trim());
    let headers = arguments.headers.iter().map(|line| {
        let (name, value) = line.split_once(':').ok_or(Failure::Usage("write a header as --header 'Name: value'"))?;
        Ok(Header { name: name.trim(), value: value.trim().as_bytes() })
    });
    let headers: Vec<Header<'_>> = headers.collect::<Result<_, Failure>>()?;
    let method = arguments.method.to_ascii_uppercase();
    if method.is_empty() || !method.bytes().all(|b| b.is_ascii_alphabetic() || b == b'-') {
        return Err(Failure::Usage("the method comes first, as in: GET https://news.example/search"));
    }
    let request = Request::new(arguments.ip, &method, target.as_bytes(), &headers)
        .ok_or(Failure::Usage("write the URL like https://news.example/search?q=x, or /search"))?;
    let policy = Policy::new(config);
    let mut who = policy.identify(&request);
    if let Some((_, status @ BotStatus::Unknown)) = who.bot.as_mut().filter(|_| arguments.verified) {
        *status = BotStatus::Verified;
    }
    policy.reroute(&request, &mut who);
    let is_https = target.get(..6).is_some_and(|scheme| scheme.eq_ignore_ascii_case("https:"));
    who.ruling = policy.ruling(&request, &who, Circumstances::unknown(is_https, 0));
    let mut facts = client(config, &policy, &request, &who);
    if arguments.verified && who.bot.is_none() {
        facts.push(("Crawler", "the User-Agent names none in bots.verify, so --verified changes nothing".to_owned()));
    }
    facts.extend((!request.host().is_empty()).then(|| ("Host", String::from_utf8_lossy(request.host()).into_owned())));
    let is_usage = policy.asks_for_usage(&request);
    let ended = ending(&request, &who);
    facts.push(path(&request));
    if who.listed != Some(Listed::Deny) {
        facts.extend(rules(config, &policy, &request, &who));
    }
    if !is_usage && ended.is_none() {
        facts.extend(routes(config, &policy, &request, &who));
    }
    let outcome = match (who.listed, who.route()) {
        (Some(Listed::Deny), _) => "It is denied with a 403, before any limit.".to_owned(),
        _ if policy.is_too_long(&request) => {
            "Its path is too long for regular expressions, so it gets a 414.".to_owned()
        }
        _ if let Some(ended) = ended => ended,
        _ if is_usage => "It is api_keys.usage_path, which the node answers itself, outside every route.".to_owned(),
        (_, None) => "No route takes it, so it gets a 404.".to_owned(),
        _ if policy.lacks_key(&who) => "Its route has `require_key`, so without a listed key it gets a 401.".to_owned(),
        (Some(Listed::Allow), _) => "It skips every limit and ban.".to_owned(),
        (None, Some(_)) => limits(config, &policy, &request, &who),
    };
    Ok(format!("{}\n\n{outcome}", pairs(facts)))
}

/// What a client would send for a URL. The scheme may be left out, and a user and password are not sent.
fn target(url: &str) -> String {
    if url.starts_with('/') {
        return url.to_owned();
    }
    let (scheme, rest) =
        url.split_once("://").filter(|(scheme, _)| !scheme.contains(['/', '?'])).unwrap_or(("http", url));
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    format!("{scheme}://{}", &rest[authority.rfind('@').map_or(0, |at| at + 1)..])
}

fn client(config: &Config, policy: &Policy, request: &Request<'_>, who: &Identity) -> Vec<(&'static str, String)> {
    let (header, key_header) = (policy.clients.header().as_str(), config.api_keys.header.as_str());
    let source = match who.source {
        Source::Peer if request.header(header).is_some() => {
            format!("the peer; it is no trusted proxy, so its {header} is ignored")
        }
        Source::Peer => "the peer".to_owned(),
        Source::Header => format!("named in {header} by the trusted proxy {}", request.peer),
        Source::SilentProxy => format!("a trusted proxy that named no usable client in {header}"),
    };
    let mut facts = vec![("Client", format!("{} ({source})", network_label(who.client)))];
    facts.extend(whereabouts(who.geo));
    let holds_it = config.lists.iter().filter(|(_, list)| list.networks().contains(who.address));
    let lists: Vec<&str> = holds_it.map(|(name, _)| name.as_str()).collect();
    facts.extend((!lists.is_empty()).then(|| ("Lists", lists.join(", "))));
    facts.extend(
        who.listed
            .map(|list| ("Access", format!("on access.{}", if list == Listed::Allow { "allow" } else { "deny" }))),
    );
    match policy.holder(who) {
        Some(holder) => facts.push(("API key", holder.name.to_string())),
        None if request.header(key_header).is_some() => {
            facts.push(("API key", format!("the one in {key_header} is not listed, so the client is anonymous")))
        }
        None => {}
    }
    facts.extend(who.bot.map(|(crawler, status)| {
        let known = match status {
            BotStatus::Verified => "verified",
            BotStatus::Failed => "its address is not in the range file, so it is an ordinary client",
            BotStatus::Unknown => {
                "DNS is not asked here, so it is shown as an ordinary client; --verified shows the other case"
            }
        };
        ("Crawler", format!("claims to be {}: {known}", policy.crawlers.all[crawler].name))
    }));
    facts.push(("Tier", policy.tier(who).unwrap_or("none: the base sizes apply").to_owned()));
    facts
}

fn path(request: &Request<'_>) -> (&'static str, String) {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let folded = text(&without_dots(&unescaped(&request.path)));
    (
        "Path",
        if folded.as_bytes() == &*request.path {
            folded
        } else {
            format!("{} goes to the origin, and is matched as {folded}", text(&request.path))
        },
    )
}

fn routes(config: &Config, policy: &Policy, request: &Request<'_>, who: &Identity) -> Vec<(&'static str, String)> {
    let mut facts = Vec::new();
    let named = |route: usize| format!("{} (line {})", policy.routes[route].name, config.routes[route].at.line);
    let earlier = who.route().unwrap_or(policy.routes.len());
    if earlier > MAX_PASSED_OVER {
        facts.push(("Passed over", format!("{} routes, and then", earlier - MAX_PASSED_OVER)));
    }
    for route in earlier.saturating_sub(MAX_PASSED_OVER)..earlier {
        facts.extend(
            policy
                .router
                .mismatch(route, &who.subject(request))
                .map(|key| ("Passed over", format!("{}: {}", named(route), rules::why_not(key)))),
        );
    }
    if let Some(route) = who.route() {
        let cached = if config.routes[route].cache_options().is_some() { ", through the cache" } else { "" };
        facts.push((
            "Route",
            format!("{}, the first that matches; upstream {}{cached}", named(route), *config.routes[route].upstream),
        ));
    }
    facts.extend(
        who.routes.iter().skip(1).map(|route| {
            ("Also", format!("the limits of {}, since an origin may read the path that way", named(*route)))
        }),
    );
    facts
}

fn limits(config: &Config, policy: &Policy, request: &Request<'_>, who: &Identity) -> String {
    let charges = Engine::new(config, false).limits.charges(policy, request, who);
    let rows = charges.iter().map(|charge| {
        let (limit, size) = (charge.budget.limit(policy), charge.budget.size(policy));
        let rate = Rate::from(&size.quota);
        let burst =
            if size.quota.algorithm.has_burst() { format!(", burst {}", size.quota.capacity) } else { String::new() };
        let can_ban = !limit.dry_run && crate::engine::bannable(policy, who);
        let notes = [
            (limit.dry_run, "dry run"),
            (limit.global && config.redis.is_some() && !limit.batched, "fleet-wide, exact"),
            (limit.global && config.redis.is_some() && limit.batched, "fleet-wide, batched"),
            (!limit.count_status.is_empty(), "only some statuses count"),
            (limit.success.is_some(), "only failures count"),
            (limit.is_free(Free::Hits), "a cache hit is free"),
            (charge.budget.share == Share::Side, "from its side budget"),
            (can_ban && limit.bans == BanScope::Site, "refusals can earn a ban"),
            (can_ban && limit.bans == BanScope::Route, "refusals can close its routes"),
        ];
        [
            limit.name.to_string(),
            size.tier.as_ref().map_or("base".to_owned(), ToString::to_string),
            format!("{rate}{burst}, {}", size.quota.algorithm.into_str()),
            charge.cost.to_string(),
            limit.key.iter().map(|part| key(part, policy, request, who)).collect::<Vec<_>>().join(" + "),
            notes.into_iter().filter(|(holds, _)| *holds).map(|(_, note)| note).collect::<Vec<_>>().join("; "),
        ]
    });
    let met = who.routes.iter().flat_map(|route| &policy.routes[*route].limits);
    let exempt: Vec<&str> = met
        .filter(|limit| charges.iter().all(|charge| charge.budget.limit != **limit))
        .map(|limit| policy.limits[*limit].name.as_str())
        .collect();
    let limits = if charges.is_empty() {
        "It meets no limit.".to_owned()
    } else {
        table(["LIMIT", "TIER", "SIZE", "COST", "KEY", "NOTES"], rows)
    };
    let mut parts = vec![limits];
    parts.extend(
        (!exempt.is_empty()).then(|| format!("As a verified crawler it is exempt from: {}.", exempt.join(", "))),
    );
    let budgets =
        who.routes.iter().filter(|_| who.is_anonymous()).filter_map(|route| config.routes[*route].newcomers.as_ref());
    parts.extend(budgets.map(|budget| {
        format!("With no history, its pages also spend the {} that all newcomers share.", budget.rate.value)
    }));
    parts.join("\n\n")
}

/// A value that the client chose is never shown: it may be a credential.
fn key(part: &KeyPart, policy: &Policy, request: &Request<'_>, who: &Identity) -> String {
    let address = network_label(who.client);
    let chosen = |kind: &str, name: &str, present: bool| {
        if present { format!("{kind}:{name}") } else { format!("{address} (it has no {kind} {name})") }
    };
    match part {
        KeyPart::Client => {
            format!("client {}", policy.holder(who).map_or(address.clone(), |holder| holder.name.to_string()))
        }
        KeyPart::Reader => match policy.holder(who) {
            Some(holder) => format!("reader {}", holder.name),
            None => format!("reader {address}, or its cookie"),
        },
        KeyPart::Ip => format!("ip {address}"),
        KeyPart::Subnet => format!("subnet {}", subnet(who.address)),
        KeyPart::Country => match who.geo.country {
            Some(country) => format!("country {}", country.as_str()),
            None => format!("{address} (its country is unknown)"),
        },
        KeyPart::Asn => who.geo.asn.map_or(format!("{address} (its ASN is unknown)"), |asn| format!("asn {asn}")),
        KeyPart::All => "all".to_owned(),
        KeyPart::Header(name) => {
            chosen("header", name.as_str(), request.header(name.as_str()).is_some_and(|value| !value.is_empty()))
        }
        KeyPart::Cookie(name) => {
            chosen("cookie", name, request.origins_cookie(name).is_some_and(|value| !value.is_empty()))
        }
        KeyPart::Query(name) => chosen("query", name, request.parameter(name).is_some_and(|value| !value.is_empty())),
    }
}
