//! Rules that an operator adds to a running fleet, for a time.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value as Json;

use super::book::{LOOK_EVERY, SharedBook, Spread};
use super::services::Services;
use super::shield::ShieldController;
use super::snapshot::ConfigSnapshot;
use crate::config::{self, Name, Report};
use crate::engine::{Rule, RuleSet, micros};
use crate::state::book::{BookKind, OrderBook, OrderRecord, RuleSignature};

const MAX_RULES: usize = 256;
const MAX_RULE_BYTES: usize = 16 << 10;
const MAX_LENGTH: Duration = Duration::from_secs(30 * 86_400);

#[derive(Debug, thiserror::Error)]
pub enum AddError {
    #[error("{}", .0.to_string().trim_end())]
    Invalid(Report),
    #[error("a rule in the configuration file has this name")]
    NameTaken,
    #[error("an emergency rule lasts at most 30 days; put a lasting one in the configuration file")]
    TooLong,
    #[error("the rule is larger than {} KiB; put its networks in a list", MAX_RULE_BYTES >> 10)]
    TooLarge,
    #[error("{MAX_RULES} emergency rules are in force already; remove some")]
    TooMany,
}

pub struct EmergencyRules {
    services: Services,
    shield_controller: Arc<ShieldController>,
    pub book: SharedBook,
    /// Held while rules are compiled, so that no older set can replace a newer one.
    installing: Mutex<()>,
    /// By name, why a rule cannot be used with this node's configuration.
    faults: Mutex<BTreeMap<String, String>>,
}

impl EmergencyRules {
    /// `inherited` is from the process that this one replaces.
    pub(super) async fn start(
        services: Services,
        shield_controller: Arc<ShieldController>,
        inherited: Option<OrderBook>,
    ) -> Arc<Self> {
        let book = SharedBook::open(services.clone(), BookKind::Rules, inherited);
        let (installing, faults) = Default::default();
        let rules = Arc::new(EmergencyRules { services, shield_controller, book, installing, faults });
        if !rules.book.is_empty() {
            rules.reinstall().await;
        }
        let _ = tokio::time::timeout(LOOK_EVERY, rules.exchange(false)).await;
        tokio::spawn(rules.clone().keep_in_step());
        rules
    }

    /// Why a rule that another node has added cannot be used with this node's configuration.
    pub fn fault(&self, name: &str) -> Option<String> {
        self.faults.lock().get(name).cloned()
    }

    /// Adds a rule, or replaces the one with its name. Returns the warnings about it too.
    pub async fn add(
        self: &Arc<Self>,
        name: &Name,
        rule: Json,
        signature: Option<RuleSignature>,
        length: Duration,
    ) -> Result<(OrderRecord, Report, Spread), AddError> {
        let (snapshot, now, text) = (self.services.snapshot(), self.services.clock.now(), rule.to_string());
        let others = self.book.copy().in_force(now).filter(|(record, _)| record.name != name.as_str()).count();
        let refusals = [
            (text.len() > MAX_RULE_BYTES, AddError::TooLarge),
            (length > MAX_LENGTH, AddError::TooLong),
            (others >= MAX_RULES, AddError::TooMany),
            (snapshot.policy.rules.all.iter().any(|rule| rule.name == *name), AddError::NameTaken),
        ];
        if let Some((_, error)) = refusals.into_iter().find(|(applies, _)| *applies) {
            return Err(error);
        }
        let (_, warnings) = config::parse_rule(&text, &snapshot.config).map_err(AddError::Invalid)?;
        tracing::info!(target: "tanggul::audit", "operator added the rule {name} for {}", humantime::format_duration(length));
        let record = self.book.copy().decree(name.as_str(), Some(rule), now + micros(length), now);
        let record = OrderRecord { signature, ..record };
        self.take_in(vec![record.clone()]).await;
        Ok((record, warnings, self.exchange(true).await))
    }

    /// `None` if no such rule is in force.
    pub async fn remove(self: &Arc<Self>, name: &str) -> Option<Spread> {
        let (book, now) = (self.book.copy(), self.services.clock.now());
        book.in_force(now).find(|(record, _)| record.name == name)?;
        tracing::info!(target: "tanggul::audit", "operator removed the rule {name}");
        self.take_in(vec![book.decree(name, None, now, now)]).await;
        Some(self.exchange(true).await)
    }

    /// Makes `snapshot` the live one, with the rules already in it.
    pub(super) async fn swap_in(self: &Arc<Self>, snapshot: Arc<ConfigSnapshot>) {
        let rules = self.clone();
        let _ = tokio::task::spawn_blocking(move || {
            let _installing = rules.installing.lock();
            rules.install(&snapshot);
            rules.services.config.store(snapshot);
        })
        .await;
        self.shield_controller.agree_on_secrets().await;
    }

    async fn keep_in_step(self: Arc<Self>) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            self.exchange(false).await;
            let now = self.services.clock.now();
            if self.services.snapshot().policy.emergency_rules.load().all.iter().any(|rule| !rule.is_in_force(now)) {
                self.reinstall().await;
            }
        }
    }

    pub(super) async fn exchange(self: &Arc<Self>, has_news: bool) -> Spread {
        self.book.exchange(has_news, self.reinstall()).await
    }

    async fn take_in(self: &Arc<Self>, records: Vec<OrderRecord>) {
        if self.book.merge(records) {
            self.reinstall().await;
        }
    }

    /// Off the control thread, which must keep reading Redis while rules are compiled and saved.
    async fn reinstall(self: &Arc<Self>) {
        let rules = self.clone();
        let _ = tokio::task::spawn_blocking(move || {
            let _installing = rules.installing.lock();
            rules.install(&rules.services.snapshot());
            rules.book.save();
        })
        .await;
        // A challenge that one node sets may be solved at another.
        self.shield_controller.agree_on_secrets().await;
    }

    fn install(&self, snapshot: &ConfigSnapshot) {
        let (book, config, metrics) = (self.book.copy(), &snapshot.config, &self.services.metrics);
        let (mut usable, mut faults) = (Vec::new(), BTreeMap::new());
        for (record, json) in book.in_force(self.services.clock.now()) {
            let name = Name::parse(&record.name).map_err(Report::of);
            match name.and_then(|name| Ok((name, config::parse_rule(&json.to_string(), config)?.0))) {
                Ok((name, rule)) => usable.push((name, rule, record)),
                Err(report) => drop(faults.insert(record.name.clone(), report.to_string())),
            }
        }
        let compile = |(name, rule, record): &(Name, config::Rule, &OrderRecord)| {
            let fingerprint = record.signature.as_ref().map(|signature| signature.fingerprint);
            Rule::new(name.clone(), rule, config).for_emergency(record.until, fingerprint)
        };
        let set = Arc::new(RuleSet::new(usable.iter().map(|it| (compile(it), &*it.1.r#match)).collect(), config));

        let before = self.services.snapshot().policy.emergency_rules.load_full();
        snapshot.policy.emergency_rules.store(set.clone());
        let mut ended: HashMap<_, _> = before.all.iter().map(|rule| (&rule.name, rule.until)).collect();
        for rule in &set.all {
            metrics.rule_matches.with_label_values(&[rule.name.as_str()]);
            if ended.remove(&rule.name) != Some(rule.until) {
                tracing::info!("the emergency rule {} is in force", rule.name);
            }
        }
        for name in ended.keys() {
            tracing::info!("the emergency rule {name} has ended");
            if snapshot.policy.rules.all.iter().all(|rule| rule.name != **name) {
                let _ = metrics.rule_matches.remove_label_values(&[name.as_str()]);
            }
        }
        metrics.emergency_rules.set(set.all.len() as i64);
        let mut known = self.faults.lock();
        for (name, fault) in faults.iter().filter(|(name, _)| !known.contains_key(*name)) {
            tracing::error!("the emergency rule {name:?} does not fit this node's configuration:\n{fault}");
        }
        *known = faults;
    }
}
