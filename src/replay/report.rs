//! What a replay found. This is also the JSON that it prints.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use strum::VariantArray;

use super::input::Trouble;
use super::run::{Client, Refused, Run};
use crate::config::Rate;
use crate::engine::{Decision, LimitRef, Rule, network_label};

/// Lists of clients hold at most this many, the most refused first.
const MAX_CLIENTS: usize = 1000;

#[derive(Serialize)]
pub struct Report {
    pub requests: u64,
    pub from: Option<jiff::Timestamp>,
    pub to: Option<jiff::Timestamp>,
    #[serde(flatten)]
    pub trouble: Trouble,
    #[serde(flatten)]
    pub outcome: Outcome,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub against: Option<Comparison>,
}

#[derive(Serialize)]
pub struct Outcome {
    pub decisions: BTreeMap<&'static str, u64>,
    /// Requests that no route takes, which would get a 404.
    pub unrouted: u64,
    /// Requests logged under a trusted proxy's address, with no client named.
    pub from_trusted_proxies: u64,
    pub clients: usize,
    pub clients_refused: usize,
    pub clients_banned: usize,
    pub limits: Vec<LimitRow>,
    pub rules: Vec<RuleRow>,
    pub refused: Vec<ClientRow>,
}

#[derive(Serialize)]
pub struct RuleRow {
    pub name: String,
    pub dry_run: bool,
    pub matches: u64,
    pub clients: usize,
}

#[derive(Serialize)]
pub struct LimitRow {
    pub name: String,
    pub dry_run: bool,
    pub refusals: u64,
    pub clients_refused: usize,
    /// One for the base size and for each tier that the log has requests for.
    pub sizes: Vec<SizeRow>,
}

#[derive(Serialize)]
pub struct SizeRow {
    pub tier: Option<String>,
    pub rate: String,
    /// For a window, this and the two below are its count.
    pub burst: u32,
    pub keys: usize,
    pub burst_to_spare_99: u32,
    pub burst_to_spare_99_9: u32,
}

#[derive(Serialize)]
pub struct ClientRow {
    pub client: String,
    pub requests: u64,
    pub limited: u64,
    pub banned: u64,
    pub denied: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub challenged: Option<u64>,
    pub bans: u32,
    pub highest_step: u32,
    /// Refusals by each limit, dry runs included.
    pub limits: BTreeMap<String, u64>,
    /// Refusals by each rule, dry runs included, and by `access.deny` and `require_key`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub rules: BTreeMap<String, u64>,
    pub claims_to_be: Option<String>,
}

#[derive(Serialize)]
pub struct Comparison {
    #[serde(flatten)]
    pub outcome: Outcome,
    pub changes: Vec<Change>,
    /// Clients that only the second policy refuses, and those that only the first does.
    pub newly_refused: Vec<ClientRow>,
    pub no_longer_refused: Vec<ClientRow>,
}

/// Requests that the two policies decide differently.
#[derive(Serialize)]
pub struct Change {
    pub from: &'static str,
    pub to: &'static str,
    pub requests: u64,
}

impl Run {
    pub(super) fn outcome(&self) -> Outcome {
        let refused = || self.clients.values().filter_map(|seen| seen.refused.as_deref());
        let mut peaks: BTreeMap<(usize, usize), Vec<u32>> = BTreeMap::new();
        for need in self.needs.values() {
            peaks.entry((need.budget.limit, need.budget.size)).or_default().push(need.peak);
        }
        for peaks in peaks.values_mut() {
            peaks.sort_unstable();
        }
        let limits = self.policy.limits.iter().enumerate().map(|(index, limit)| LimitRow {
            name: limit.name.to_string(),
            dry_run: limit.dry_run,
            refusals: self.refusals[index],
            clients_refused: refused().filter(|refused| refused.limits.iter().any(|(own, _)| *own == index)).count(),
            sizes: peaks
                .range((index, 0)..(index + 1, 0))
                .map(|((limit, size), peaks)| {
                    self.size_row(LimitRef { limit: *limit, size: *size, share: crate::engine::Share::Own }, peaks)
                })
                .collect(),
        });
        let rule_row = |rule: &Arc<Rule>| {
            let (matches, clients) =
                self.matches.get(&rule.name).map_or((0, 0), |(count, clients)| (*count, clients.len()));
            RuleRow { name: rule.name.to_string(), dry_run: rule.dry_run, matches, clients }
        };
        Outcome {
            decisions: Decision::VARIANTS
                .iter()
                .map(|&decision| (decision.into_str(), self.decisions[decision as usize]))
                .collect(),
            unrouted: self.unrouted,
            from_trusted_proxies: self.from_silent_proxies,
            clients: self.clients.len(),
            clients_refused: refused().filter(|refused| refused.turned_away() > 0).count(),
            clients_banned: refused().filter(|refused| refused.bans > 0).count(),
            limits: limits.collect(),
            rules: self.policy.rules.all.iter().map(rule_row).collect(),
            refused: self.client_rows(|_, _| true),
        }
    }

    /// The clients that this run turned away and `other` did not.
    pub(super) fn refused_only_here(&self, other: &Run) -> Vec<ClientRow> {
        let also_there = |client: &Client| {
            other
                .clients
                .get(client)
                .and_then(|seen| seen.refused.as_ref())
                .is_some_and(|refused| refused.turned_away() > 0)
        };
        self.client_rows(|client, refused| refused.turned_away() > 0 && !also_there(client))
    }

    fn size_row(&self, budget: LimitRef, peaks: &[u32]) -> SizeRow {
        let size = budget.size(&self.policy);
        let sparing = |per_mille: usize| {
            peaks.get((peaks.len() * per_mille).div_ceil(1000).saturating_sub(1)).copied().unwrap_or(0)
        };
        SizeRow {
            tier: size.tier.as_ref().map(ToString::to_string),
            rate: Rate::from(&size.quota).to_string(),
            burst: size.quota.capacity,
            keys: peaks.len(),
            burst_to_spare_99: sparing(990),
            burst_to_spare_99_9: sparing(999),
        }
    }

    fn client_rows(&self, wanted: impl Fn(&Client, &Refused) -> bool) -> Vec<ClientRow> {
        let label = |client: &Client| match client {
            Client::Network(net) => network_label(*net),
            Client::Key(name) => format!("key:{name}"),
        };
        let all =
            self.clients.iter().filter_map(|(client, seen)| Some((client, seen.requests, seen.refused.as_deref()?)));
        let mut all: Vec<_> = all.filter(|(client, _, refused)| wanted(client, refused)).collect();
        all.sort_by_cached_key(|(client, requests, refused)| {
            (Reverse(refused.turned_away()), Reverse(*requests), label(client))
        });
        let row = |(client, requests, refused): (&Client, u64, &Refused)| ClientRow {
            client: label(client),
            requests,
            limited: refused.decisions[Decision::Limited as usize],
            banned: refused.decisions[Decision::Banned as usize],
            denied: refused.decisions[Decision::Denied as usize],
            challenged: Some(refused.decisions[Decision::Challenged as usize]).filter(|count| *count > 0),
            rules: refused.rules.clone(),
            bans: refused.bans,
            highest_step: refused.highest_step,
            limits: refused
                .limits
                .iter()
                .map(|(limit, count)| (self.policy.limits[*limit].name.to_string(), *count))
                .collect(),
            claims_to_be: refused.crawler.as_ref().map(ToString::to_string),
        };
        all.into_iter().take(MAX_CLIENTS).map(row).collect()
    }
}
