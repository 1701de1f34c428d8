//! A book of operators' orders that is kept on disk, and in step with the fleet's.

use std::path::PathBuf;
use std::time::Duration;

use parking_lot::Mutex;

use super::services::Services;
use crate::fleet::Revision;
use crate::state::book::{BookKind, OrderBook, OrderRecord};

/// How often the fleet's book is looked at.
pub const LOOK_EVERY: Duration = Duration::from_millis(400);

/// How far a change has come.
#[derive(Clone, Copy, PartialEq)]
pub enum Spread {
    /// There is no fleet.
    Node,
    /// Redis has it.
    Fleet,
    /// It reaches the fleet when Redis is back.
    Pending,
}

pub struct SharedBook {
    services: Services,
    kind: BookKind,
    /// The lock is held during a save.
    path: Mutex<Option<PathBuf>>,
    book: Mutex<OrderBook>,
    /// The fleet's revision as last seen, or `None` while this node has something to tell it.
    revision: tokio::sync::Mutex<Option<Revision>>,
}

impl Spread {
    pub(super) fn of(sent: redis::RedisResult<()>) -> Self {
        if sent.is_ok() { Spread::Fleet } else { Spread::Pending }
    }
}

impl SharedBook {
    /// `inherited` is from the process that this one replaces.
    pub fn open(services: Services, kind: BookKind, inherited: Option<OrderBook>) -> Self {
        let path = services.snapshot().config.state_dir.as_ref().map(|folder| kind.path(folder));
        let saved = path.as_deref().and_then(OrderBook::open);
        let (book, revision) = Default::default();
        let shared = SharedBook { services, kind, path: Mutex::new(path), book, revision };
        shared.merge(saved.into_iter().chain(inherited).flat_map(|book| book.rules).collect());
        shared
    }

    pub fn is_empty(&self) -> bool {
        self.book.lock().rules.is_empty()
    }

    pub fn copy(&self) -> OrderBook {
        self.book.lock().clone()
    }

    /// With the times of the system's clock, for another process.
    pub fn export(&self) -> OrderBook {
        let (mut book, drift) = (self.copy(), self.services.clock.drift());
        book.rules = book.rules.into_iter().map(|record| record.shifted(drift)).collect();
        book
    }

    /// True if any of them was news.
    pub fn merge(&self, records: Vec<OrderRecord>) -> bool {
        self.book.lock().merge(records, self.services.clock.now())
    }

    /// Blocks. An empty book makes no file.
    pub fn save(&self) {
        let (path, book) = (self.path.lock(), self.export());
        if let Some(path) = path.as_ref().filter(|path| !book.rules.is_empty() || path.exists())
            && let Err(error) = book.save(path)
        {
            tracing::error!("cannot write {}, so its orders would not outlive a restart: {error}", path.display());
        }
    }

    /// Tells the fleet this node's news, and takes in the fleet's. If there is any, `apply` runs before
    /// another exchange can begin.
    pub async fn exchange(&self, has_news: bool, apply: impl Future<Output = ()>) -> Spread {
        let Some(fleet) = &self.services.fleet else { return Spread::Node };
        let mut seen = self.revision.lock().await;
        if has_news {
            *seen = None;
        } else if seen.is_some() {
            match fleet.revision(self.kind).await {
                None => return Spread::Pending,
                revision if revision == *seen => return Spread::Fleet,
                _ => {}
            }
        }
        let Some((revision, records)) = fleet.exchange_book(self.kind, self.copy().rules).await else {
            return Spread::Pending;
        };
        *seen = Some(revision);
        if self.merge(records) {
            apply.await;
        }
        Spread::Fleet
    }
}
