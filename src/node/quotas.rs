//! Clients' present quotas, and API keys' use.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::key_use;
use super::services::Services;
use super::snapshot::ConfigSnapshot;
use crate::config::{KeyPart, Rate};
use crate::engine::{Identity, Micros, RedisState, SECOND, seconds_up};

/// A key's holder sets off at most one look at Redis in this time.
const HOLDER_ASKS_EVERY: Micros = SECOND / 20;
const REPORT_EVERY: Duration = Duration::from_millis(500);
const KEYS_IN_A_CALL: usize = 256;

#[derive(Serialize, Deserialize)]
pub struct QuotaEntry {
    pub limit: String,
    pub rate: String,
    /// The burst, or the window's count.
    pub capacity: u32,
    pub remaining: u32,
    /// Until more quota arrives. 0 when none is spent.
    pub reset_seconds: u64,
    /// `fleet` if Redis gave the figure, and `node` if it is this node's own.
    pub source: String,
    pub dry_run: bool,
}

#[derive(Serialize, Deserialize)]
pub struct KeyEntry {
    pub name: String,
    pub tier: Option<String>,
    pub allowed: u64,
    pub refused: u64,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub revoked: bool,
    pub quotas: Vec<QuotaEntry>,
}

#[derive(Clone)]
pub struct QuotaReader {
    pub(super) services: Services,
}

impl QuotaReader {
    /// An anonymous client's quotas in every limit that needs no more than its address.
    pub async fn of_address(&self, snapshot: &ConfigSnapshot, address: IpAddr) -> Vec<QuotaEntry> {
        self.quotas(snapshot, &snapshot.policy.anonymous(address), |part| !part.client_chooses(), true).await
    }

    /// A key's use and its own quotas. `by_holder` bounds what the asking can cost Redis.
    pub async fn of_key(&self, snapshot: &ConfigSnapshot, key: usize, by_holder: bool) -> KeyEntry {
        let (holder, used, now) =
            (&snapshot.policy.clients.holders[key], &snapshot.key_use[key], self.services.clock.now());
        let may_ask = !by_holder
            || used
                .next_look
                .fetch_update(Relaxed, Relaxed, |next| (next < now + SECOND).then(|| next.max(now) + HOLDER_ASKS_EVERY))
                .is_ok();
        let who = Identity { key: Some(key), ..snapshot.policy.anonymous(Ipv4Addr::UNSPECIFIED.into()) };
        let counted = async {
            if let Some(fleet) = self.services.fleet.as_ref().filter(|_| may_ask) {
                key_use::exchange(fleet, &[(holder.name.as_str(), used)]).await;
            }
        };
        let quotas = self.quotas(snapshot, &who, |part| matches!(part, KeyPart::Client | KeyPart::Reader), may_ask);
        let ((), quotas) = tokio::join!(counted, quotas);
        let [allowed, refused] = used.counts();
        KeyEntry {
            name: holder.name.to_string(),
            tier: holder.tier.as_ref().map(ToString::to_string),
            revoked: snapshot.policy.clients.is_revoked(key),
            allowed,
            refused,
            quotas,
        }
    }

    /// The most used keys first.
    pub async fn busiest_keys(&self, snapshot: &ConfigSnapshot, count: usize) -> Vec<KeyEntry> {
        let (holders, mut seen) = (&snapshot.policy.clients.holders, HashSet::new());
        let in_fleet = match self.services.fleet.as_ref().filter(|_| holders.len() > count) {
            Some(fleet) => fleet.busiest_keys(count).await.into_iter().flatten().collect(),
            None => HashSet::new(),
        };
        let mut keys: Vec<usize> =
            (0..holders.len()).filter(|key| seen.insert((&holders[*key].name, &holders[*key].tier))).collect();
        keys.sort_by_cached_key(|key| {
            let [allowed, refused] = snapshot.key_use[*key].counts();
            std::cmp::Reverse((in_fleet.contains(holders[*key].name.as_str()), allowed.saturating_add(refused)))
        });
        let mut entries = join_all(keys.into_iter().take(count).map(|key| self.of_key(snapshot, key, false))).await;
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.allowed.saturating_add(entry.refused)));
        entries
    }

    pub(super) async fn keep_reporting(self) {
        loop {
            tokio::time::sleep(REPORT_EVERY).await;
            self.report_key_use().await;
        }
    }

    pub(super) async fn report_key_use(&self) {
        let (Some(fleet), snapshot) = (&self.services.fleet, self.services.snapshot()) else { return };
        let all = snapshot.policy.clients.holders.iter().zip(&snapshot.key_use);
        let due: Vec<_> =
            all.filter(|(_, used)| used.has_news()).map(|(holder, used)| (holder.name.as_str(), &**used)).collect();
        for keys in due.chunks(KEYS_IN_A_CALL) {
            key_use::exchange(fleet, keys).await;
        }
    }

    async fn quotas(
        &self,
        snapshot: &ConfigSnapshot,
        who: &Identity,
        known: fn(&KeyPart) -> bool,
        may_ask: bool,
    ) -> Vec<QuotaEntry> {
        let balances = self.services.engine.limits.balances(&snapshot.policy, who, known, self.services.clock.now());
        let asks: Vec<_> = balances.iter().filter_map(|balance| balance.ask.clone()).collect();
        let answers = match self
            .services
            .fleet
            .as_ref()
            .filter(|fleet| may_ask && fleet.state() == RedisState::Up && !asks.is_empty())
        {
            Some(fleet) => fleet.ask(asks).await,
            None => None,
        };
        let mut answers = answers.into_iter().flatten();
        let entry = |balance: crate::engine::Balance| {
            let (limit, quota) = (balance.budget.limit(&snapshot.policy), balance.budget.size(&snapshot.policy).quota);
            let global = balance.ask.and_then(|_| answers.next());
            let reading = global.map_or(balance.reading, |answer| answer.reading);
            QuotaEntry {
                limit: limit.name.to_string(),
                rate: Rate::from(&quota).to_string(),
                capacity: quota.capacity,
                remaining: reading.remaining,
                reset_seconds: seconds_up(reading.wait),
                source: if global.is_some() { "fleet" } else { "node" }.to_owned(),
                dry_run: limit.dry_run,
            }
        };
        balances.into_iter().map(entry).collect()
    }
}
