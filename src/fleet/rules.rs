//! Emergency rules in Redis. Nodes poll for a change, so one that was out of touch needs no catching up.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use super::Fleet;
use super::link::{Lua, within};
use super::publish::PATIENCE;
use crate::state::rules::{MAX_RECORDS, RuleRecord};

const KEY: &str = "rules";
/// The field of the revision. No rule can have this name.
const REVISION: &str = "";

/// Changes whenever the fleet's rules do. It is empty while there are none.
pub type Revision = Vec<u8>;

impl Fleet {
    /// `None` while Redis is out of reach.
    pub async fn rules_revision(&self) -> Option<Revision> {
        let (link, mut command) = (self.link()?, redis::cmd("HGET"));
        let found = within(PATIENCE, link.run::<Option<Revision>>(command.arg(self.keys.shared(KEY)).arg(REVISION)));
        found.await.ok().map(Option::unwrap_or_default)
    }

    /// Offers this node's records, and returns the fleet's. `None` while Redis is out of reach.
    pub async fn exchange_rules(&self, own: Vec<RuleRecord>) -> Option<(Revision, Vec<RuleRecord>)> {
        let (link, script, skew) = (self.link()?, Lua::new(include_str!("rules.lua")), self.skew.load(Relaxed));
        let mut arguments = vec![format!("r{:016x}", fastrand::u64(..)).into_bytes(), MAX_RECORDS.to_string().into()];
        arguments.extend(own.into_iter().filter_map(|record| serde_json::to_vec(&shifted(record, skew)).ok()));
        let mut fields: HashMap<String, Vec<u8>> =
            within(PATIENCE, link.eval(&script, &[self.keys.shared(KEY)], &arguments)).await.ok()?;
        let revision = fields.remove(REVISION).unwrap_or_default();
        let records = fields.values().filter_map(|json| serde_json::from_slice(json).ok());
        Some((revision, records.map(|record| shifted(record, skew.saturating_neg())).collect()))
    }
}

fn shifted(record: RuleRecord, by: i64) -> RuleRecord {
    let (until, forget_at) = (record.until.saturating_add_signed(by), record.forget_at.saturating_add_signed(by));
    RuleRecord { until, forget_at, ..record }
}
