//! Books of operators' orders in Redis. Nodes poll for a change, so one that was out of touch needs no catching up.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Fleet;
use super::link::{Lua, within};
use super::publish::PATIENCE;
use crate::state::book::{BookKind, MAX_RECORDS, OrderRecord};

/// The field of the revision. No record can have this name.
const REVISION: &str = "";

/// Changes whenever the fleet's book does. It is empty while the book is.
pub type Revision = Vec<u8>;

impl Fleet {
    /// `None` while Redis is out of reach.
    pub async fn revision(&self, kind: BookKind) -> Option<Revision> {
        self.revision_of(kind.into_str()).await
    }

    /// Offers this node's records, and returns the fleet's. `None` while Redis is out of reach.
    pub async fn exchange_book(&self, kind: BookKind, own: Vec<OrderRecord>) -> Option<(Revision, Vec<OrderRecord>)> {
        let skew = self.skew.load(Relaxed);
        let own: Vec<_> = own.into_iter().map(|record| record.shifted(skew)).collect();
        let (revision, records) = self.exchange(kind.into_str(), &own).await?;
        Some((revision, records.into_iter().map(|record| record.shifted(skew.saturating_neg())).collect()))
    }

    pub(super) async fn revision_of(&self, book: &str) -> Option<Revision> {
        let (link, mut command) = (self.link()?, redis::cmd("HGET"));
        let found = within(PATIENCE, link.run::<Option<Revision>>(command.arg(self.keys.shared(book)).arg(REVISION)));
        found.await.ok().map(Option::unwrap_or_default)
    }

    /// Each record has a `name`, a `stamp` and a `forget_at`.
    pub(super) async fn exchange<T: Serialize + DeserializeOwned>(
        &self,
        book: &str,
        own: &[T],
    ) -> Option<(Revision, Vec<T>)> {
        let (link, script) = (self.link()?, Lua::new(include_str!("book.lua")));
        let mut arguments = vec![format!("r{:016x}", fastrand::u64(..)).into_bytes(), MAX_RECORDS.to_string().into()];
        arguments.extend(own.iter().filter_map(|record| serde_json::to_vec(record).ok()));
        let mut fields: HashMap<String, Vec<u8>> =
            within(PATIENCE, link.eval(&script, &[self.keys.shared(book)], &arguments)).await.ok()?;
        let revision = fields.remove(REVISION).unwrap_or_default();
        Some((revision, fields.values().filter_map(|json| serde_json::from_slice(json).ok()).collect()))
    }
}
