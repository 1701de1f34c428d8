//! The record of a ban, and the rule by which two copies of one become one.

use std::sync::Arc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::offender::Offender;
use crate::config;
use crate::engine::table::Entry;
use crate::engine::time::{Micros, micros};

/// Starts the reason of a rule's ban. No limit's name holds a colon.
pub(super) const BY_RULE: &str = "rule:";

/// The last word on one client: a ban in force, one that has ended and marks the client's place on
/// the ladder, or a lift. This is format version 1 in Redis and in `state_dir`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ban {
    pub client: IpNet,
    /// The rung of the ladder, from 1. An operator's ban or lift has 0.
    pub step: u32,
    pub reason: Arc<str>,
    pub until: Micros,
    pub forget_at: Micros,
    /// Rises with each ban or lift by an operator. Automatic bans inherit it, so a node that missed
    /// a lift can never bring the lifted ban back.
    pub generation: u64,
    /// `until` as first written. Within a generation the later one wins, so no ban is cut short.
    pub stamp: u64,
    /// For a ban on less than a whole address, whose `client` is a stand-in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offender: Option<Box<Offender>>,
}

impl Ban {
    pub fn is_automatic(&self) -> bool {
        self.step > 0
    }

    /// The network that it is shown and lifted under.
    pub fn address(&self) -> IpNet {
        self.offender.as_ref().map_or(self.client, |offender| offender.address)
    }

    /// What it covers of that network, if not all.
    pub fn scope(&self) -> Option<String> {
        let Offender { browser, limit, .. } = self.offender.as_deref()?;
        let routes = limit.as_ref().map(|limit| format!("routes with the limit {limit}"));
        Some(browser.map(|_| "one browser".to_owned()).into_iter().chain(routes).collect::<Vec<_>>().join(", on "))
    }

    /// The rule that issued it.
    pub fn rule(&self) -> Option<&str> {
        self.reason.strip_prefix(BY_RULE).filter(|_| self.is_automatic())
    }

    /// With `bans.enabled: false`, only those for violations stop counting.
    pub fn counts(&self, rules: &config::Bans) -> bool {
        rules.enabled || !self.is_automatic() || self.rule().is_some()
    }

    /// The rungs of the ladder that still count.
    pub(super) fn climbed(&self, rules: &config::Bans, now: Micros) -> usize {
        if now < self.until.saturating_add(micros(rules.forget_after)) { self.step as usize } else { 0 }
    }

    /// For a clock that is ahead by `by`.
    pub fn shifted(self, by: i64) -> Self {
        Ban { until: self.until.saturating_add_signed(by), forget_at: self.forget_at.saturating_add_signed(by), ..self }
    }

    /// Of two records for one client, every node and Redis keep the one that is greater here.
    pub fn version(&self) -> (u64, u64) {
        (self.generation, self.stamp)
    }
}

impl Entry for Ban {
    fn worth(&self, now: Micros) -> f32 {
        match self.step {
            _ if now < self.until => f32::INFINITY,
            _ if now >= self.forget_at => 0.0,
            // A lift: without it, a stale copy of the ban could return.
            0 => f32::MAX,
            step => step as f32,
        }
    }
}
