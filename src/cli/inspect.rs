//! `tanggul status`, `reload`, `quota` and `why`.

use std::time::Duration;

use bytesize::ByteSize;

use super::arguments::Admin;
use super::client::segment;
use super::counted;
use super::failure::Failure;
use super::table::{pairs, printable_lines, table, whereabouts};
use crate::admin::{ClientEntry, RefusalEntry, ReloadOutcome, Status};
use crate::config::printable;
use crate::engine::Decision;
use crate::telemetry::each;

pub fn status(admin: &Admin) -> Result<(), Failure> {
    admin.show("GET", "status", None, |status: Status| {
        let (cache, shield) = (&status.cache, &status.shield);
        let served = |result: &str| cache.results.get(result).copied().unwrap_or(0);
        let hits = (served("hit") + served("stale")) * 100 / cache.results.values().sum::<u64>().max(1);
        let disk = match &cache.disk {
            Some(disk) if disk.up => format!("; {} of {} on disk", ByteSize(disk.bytes), ByteSize(disk.size)),
            Some(_) => "; its disk is out of use, and the log says why".to_owned(),
            None => String::new(),
        };
        let uptime = humantime::format_duration(Duration::from_secs(status.uptime_seconds));
        let summary = pairs([
            (
                "Version",
                format!("{}, up for {uptime}{}", status.version, if status.draining { ", draining" } else { "" }),
            ),
            ("Policy", format!("{}, loaded at {}", status.config.as_deref().unwrap_or("built in"), status.loaded_at)),
            ("Connections", status.connections.to_string()),
            (
                "Bans",
                format!(
                    "{} in force, {} in the tarpit",
                    status.bans_active,
                    counted(status.tarpit_held as usize, "request")
                ),
            ),
            ("Rules", format!("{} for an emergency", status.emergency_rules)),
            ("Redis", status.redis.clone()),
            ("Shield", format!("{}, {}", shield.mode, if shield.active { "raised" } else { "not raised" })),
            ("Cache", format!("{} of {}, {hits}% hits{disk}", ByteSize(cache.bytes as u64), ByteSize(cache.memory))),
        ]);
        let routes = status.routes.iter().map(|route| {
            let [a, b, c, d, e, f] =
                each(|decision: Decision| route.decisions.get(decision.into_str()).unwrap_or(&0).to_string());
            [route.name.clone(), a, b, c, d, e, f]
        });
        let servers = status.upstreams.iter().flat_map(|upstream| {
            let budget = upstream.budget.map_or("no cap".to_owned(), |budget| {
                format!("{} of {budget}, {} waiting", upstream.in_flight, upstream.waiting)
            });
            upstream.servers.iter().map(move |server| {
                [
                    upstream.name.clone(),
                    server.url.clone(),
                    if server.healthy { "up" } else { "DOWN" }.to_owned(),
                    budget.clone(),
                    server.backlog.to_string(),
                ]
            })
        });
        let mut parts = vec![
            summary,
            table(["ROUTE", "ALLOWED", "LIMITED", "BANNED", "DENIED", "CHALLENGED", "SHED"], routes),
            table(["UPSTREAM", "SERVER", "HEALTH", "BUDGET", "BACKLOG"], servers),
        ];
        if !status.certificates.is_empty() {
            let rows = status.certificates.iter().map(|it| {
                let expiry = it.expires_at.map_or("waiting for the first certificate".to_owned(), |at| {
                    format!("{at}{}", if at < jiff::Timestamp::now() { ", EXPIRED" } else { "" })
                });
                [it.name.clone(), expiry, it.retries_at.or(it.renews_at).map_or("now".to_owned(), |at| at.to_string())]
            });
            parts.push(table(["CERTIFICATE", "EXPIRES", "NEXT ORDER"], rows));
        }
        for certificate in &status.certificates {
            if let (Some(error), Some(fix)) = (&certificate.error, &certificate.fix) {
                let (name, times) = (&certificate.name, counted(certificate.failures as usize, "time"));
                let advice = format!("Likely fix: {fix}. Then run `tanggul acme retry`.");
                parts.push(printable_lines(&format!("The order for {name} has failed {times}: {error}\n{advice}")));
            }
        }
        if !shield.signatures.is_empty() {
            let percent = |share: f64| format!("{:.1}%", share * 100.0);
            let rows = shield.signatures.iter().map(|signature| {
                [
                    signature.id.clone(),
                    percent(signature.share_of_excess),
                    percent(signature.share_of_usual),
                    signature.description.clone(),
                ]
            });
            parts.push(table(["ID", "OF EXCESS", "OF USUAL", "SIGNATURE"], rows));
        }
        parts.join("\n\n")
    })
}

pub fn reload(admin: &Admin) -> Result<(), Failure> {
    admin.show("POST", "reload", None, |outcome: ReloadOutcome| {
        let warnings = printable_lines(&outcome.warnings);
        match &outcome.needs_restart[..] {
            [] => format!("{warnings}Reloaded."),
            keys => format!(
                "{warnings}Reloaded. These changes need a restart or an upgrade: {}.",
                printable(&keys.join(", "))
            ),
        }
    })
}

pub fn quota(admin: &Admin, client: &str) -> Result<(), Failure> {
    admin.show("GET", &format!("clients/{}", segment(client)), None, |entry: ClientEntry| {
        let mut facts = vec![("Client", entry.client)];
        facts.extend(whereabouts(entry.geo));
        facts.extend(entry.tier.map(|tier| ("Tier", tier)));
        if let Some(used) = entry.used {
            facts.push(("Requests", format!("{} allowed, {} refused", used.allowed, used.refused)));
            facts.extend(used.revoked.then(|| ("Revoked", "yes".to_owned())));
        }
        facts.extend(entry.listed.map(|list| ("Listed", format!("on access.{list}"))));
        facts.extend(
            entry
                .bans
                .iter()
                .map(|ban| ("Banned", format!("as {} until {}: {}", ban.client, ban.expires_at, ban.cause()))),
        );
        let rows = entry.quotas.into_iter().map(|quota| {
            let more = if quota.reset_seconds == 0 { "-".to_owned() } else { format!("{}s", quota.reset_seconds) };
            [
                quota.limit + if quota.dry_run { " (dry run)" } else { "" },
                quota.rate,
                format!("{} of {}", quota.remaining, quota.capacity),
                more,
                quota.source,
            ]
        });
        format!("{}\n\n{}", pairs(facts), table(["LIMIT", "RATE", "LEFT", "MORE IN", "COUNTED BY"], rows))
    })
}

pub fn why(admin: &Admin, id: &str) -> Result<(), Failure> {
    admin.show("GET", &format!("requests/{}", segment(id)), None, |entry: RefusalEntry| {
        let key = entry.api_key.map(|name| format!(", with the key of {name}")).unwrap_or_default();
        let client = [
            ("Request", entry.request),
            ("Node", entry.node),
            ("Time", entry.time.to_string()),
            ("Client", format!("{}{key}", entry.client)),
        ];
        let rule = entry.rule.map(|rule| ("Rule", rule));
        let outcome =
            [("Route", entry.route.unwrap_or("none".to_owned())), ("Decision", entry.decision), ("Why", entry.why)];
        pairs(client.into_iter().chain(whereabouts(entry.geo)).chain(rule).chain(outcome))
    })
}
