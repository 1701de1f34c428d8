//! Purges, which every node must hear of even if it was out of touch when they were made.

use redis::RedisResult;

use super::Fleet;
use crate::cache::Purge;

pub const STREAM: &str = "purges";
/// The stream keeps at least this many, for this long after the last. A node that may have missed
/// more empties its cache.
pub const KEPT: usize = 1000;
pub const KEPT_FOR_MS: u64 = 3_600_000;

impl Fleet {
    pub async fn announce_purge(&self, purge: &Purge) -> RedisResult<()> {
        let link = self.link.borrow().clone().ok_or((redis::ErrorKind::Io, "Redis is unavailable"))?;
        self.append(&link, STREAM, purge, KEPT, KEPT_FOR_MS).await
    }
}
