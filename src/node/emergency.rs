//! Rules that an operator adds to a running fleet, for a time.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value as Json;

use super::services::Services;
use super::shield::ShieldController;
use super::snapshot::ConfigSnapshot;
use crate::config::{self, Name, Report};
use crate::engine::{Rule, RuleSet, micros};
use crate::fleet::Revision;
use crate::state::rules::{RuleBook, RuleRecord, RuleSignature};

const MAX_RULES: usize = 256;
const MAX_RULE_BYTES: usize = 16 << 10;
const MAX_LENGTH: Duration = Duration::from_secs(30 * 86_400);
const LOOK_EVERY: Duration = Duration::from_millis(400);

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

/// How far a change has come.
#[derive(Clone, Copy, PartialEq)]
pub enum Spread {
    /// There is no fleet.
    Node,
    Fleet,
    /// It reaches the fleet when Redis is back.
    Pending,
}

pub struct EmergencyRules {
    services: Services,
    shield_controller: Arc<ShieldController>,
    folder: Option<PathBuf>,
    book: Mutex<RuleBook>,
    /// Held while rules are compiled, so that no older set can replace a newer one.
    installing: Mutex<()>,
    /// By name, why a rule cannot be used with this node's configuration.
    faults: Mutex<BTreeMap<String, String>>,
    /// The fleet's revision as last seen, or `None` while this node has something to tell it.
    revision: tokio::sync::Mutex<Option<Revision>>,
}

impl EmergencyRules {
    /// `inherited` is from the process that this one replaces.
    pub(super) async fn start(
        services: Services,
        shield_controller: Arc<ShieldController>,
        inherited: Option<RuleBook>,
    ) -> Arc<Self> {
        let folder = services.snapshot().config.state_dir.clone();
        let saved = folder.as_deref().and_then(RuleBook::open);
        let (book, installing, faults, revision) = Default::default();
        let rules =
            Arc::new(EmergencyRules { services, shield_controller, folder, book, installing, faults, revision });
        rules.take_in(saved.into_iter().chain(inherited).flat_map(|book| book.rules).collect()).await;
        let _ = tokio::time::timeout(LOOK_EVERY, rules.exchange(false)).await;
        tokio::spawn(rules.clone().keep_in_step());
        rules
    }

    pub fn book(&self) -> RuleBook {
        self.book.lock().clone()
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
    ) -> Result<(RuleRecord, Report, Spread), AddError> {
        let (snapshot, now, text) = (self.services.snapshot(), self.services.clock.now(), rule.to_string());
        let others = self.book.lock().in_force(now).filter(|(record, _)| record.name != name.as_str()).count();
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
        let record = self.book.lock().decree(name.as_str(), Some(rule), now + micros(length), now);
        let record = RuleRecord { signature, ..record };
        self.take_in(vec![record.clone()]).await;
        Ok((record, warnings, self.exchange(true).await))
    }

    /// `None` if no such rule is in force.
    pub async fn remove(self: &Arc<Self>, name: &str) -> Option<Spread> {
        let (book, now) = (self.book(), self.services.clock.now());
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

    async fn exchange(self: &Arc<Self>, has_news: bool) -> Spread {
        let Some(fleet) = &self.services.fleet else { return Spread::Node };
        let mut seen = self.revision.lock().await;
        if has_news {
            *seen = None;
        } else if seen.is_some() && fleet.rules_revision().await.is_none_or(|revision| Some(revision) == *seen) {
            return Spread::Fleet;
        }
        let Some((revision, records)) = fleet.exchange_rules(self.book().rules).await else { return Spread::Pending };
        *seen = Some(revision);
        self.take_in(records).await;
        Spread::Fleet
    }

    async fn take_in(self: &Arc<Self>, records: Vec<RuleRecord>) {
        if self.book.lock().merge(records, self.services.clock.now()) {
            self.reinstall().await;
        }
    }

    /// Off the control thread, which must keep reading Redis while rules are compiled and saved.
    async fn reinstall(self: &Arc<Self>) {
        let rules = self.clone();
        let _ = tokio::task::spawn_blocking(move || {
            let _installing = rules.installing.lock();
            rules.install(&rules.services.snapshot());
            if let Some(Err(error)) = rules.folder.as_ref().map(|folder| rules.book().save(folder)) {
                tracing::error!("cannot save the emergency rules in `state_dir`: {error}");
            }
        })
        .await;
        // A challenge that one node sets may be solved at another.
        self.shield_controller.agree_on_secrets().await;
    }

    fn install(&self, snapshot: &ConfigSnapshot) {
        let (book, config, metrics) = (self.book(), &snapshot.config, &self.services.metrics);
        let (mut usable, mut faults) = (Vec::new(), BTreeMap::new());
        for (record, json) in book.in_force(self.services.clock.now()) {
            let name = Name::parse(&record.name).map_err(Report::of);
            match name.and_then(|name| Ok((name, config::parse_rule(&json.to_string(), config)?.0))) {
                Ok((name, rule)) => usable.push((name, rule, record)),
                Err(report) => drop(faults.insert(record.name.clone(), report.to_string())),
            }
        }
        let compile = |(name, rule, record): &(Name, config::Rule, &RuleRecord)| {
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
