//! Sends this node's bans and violations to the fleet.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use redis::RedisResult;
use redis::streams::{StreamId, StreamRangeReply};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::Fleet;
use super::link::{Link, within};
use crate::engine::{Ban, Micros, Tally};

/// No request waits for these calls, so they get longer than a charge does.
pub const PATIENCE: Duration = Duration::from_secs(3);
pub const BANS_IN_A_CALL: usize = 128;
const NOTICES_KEPT: usize = 300;
const NOTICES_KEPT_FOR_MS: u64 = 60_000;
const TALLY_EVERY: Duration = Duration::from_secs(1);

/// What a node tells the others and nobody needs to catch up on. Times are on Redis's clock.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notice {
    Violations(Vec<Tally>),
    Signature(crate::engine::shield::Signature),
    ShieldMode(String),
    SecretsRotated,
}

/// Where Redis's record of bans stands.
pub struct Standing {
    /// Changes whenever Redis has lost the record.
    pub epoch: String,
    pub announcements: u64,
    pub now: Micros,
}

pub fn shift_tally((client, mut streak): Tally, by: i64) -> Tally {
    for time in [&mut streak.started, &mut streak.last, &mut streak.ends] {
        *time = time.saturating_add_signed(by);
    }
    (client, streak)
}

impl Fleet {
    pub(super) async fn store_bans(&self, link: &Link, bans: &[Ban]) -> RedisResult<Standing> {
        let keys = ["bans", "bans:order", "bans:feed"].map(|name| self.keys.shared(name));
        let mut arguments =
            vec![format!("{:016x}", fastrand::u64(..)).into_bytes(), self.engine.bans.most().to_string().into_bytes()];
        arguments.extend(
            bans.iter().filter_map(|ban| serde_json::to_vec(&ban.clone().shifted(self.skew.load(Relaxed))).ok()),
        );
        let (epoch, announcements, now) = within(PATIENCE, link.eval(&self.store_bans, &keys, &arguments)).await?;
        Ok(Standing { epoch, announcements, now })
    }

    /// An operator's bans or lifts. Those that cannot be sent now go with the next catch-up.
    pub async fn announce_bans(&self, bans: &[Ban]) -> RedisResult<()> {
        let send = async {
            for batch in bans.chunks(BANS_IN_A_CALL) {
                self.store_bans(&self.link_or_error()?, batch).await?;
            }
            Ok(())
        };
        send.await.inspect_err(|_| self.catch_up())
    }

    pub(super) async fn notify(&self, link: &Link, notice: &Notice) -> RedisResult<()> {
        self.append(link, "notices", notice, NOTICES_KEPT, NOTICES_KEPT_FOR_MS).await.map(drop)
    }

    /// Adds to a stream that keeps at least `kept` entries, for `for_ms` after the last. Returns the entry's id.
    pub(super) async fn append(
        &self,
        link: &Link,
        stream: &str,
        entry: &impl Serialize,
        kept: usize,
        for_ms: u64,
    ) -> RedisResult<String> {
        let json = serde_json::to_vec(&(self.id, entry)).unwrap_or_default();
        let arguments = [json, kept.to_string().into(), for_ms.to_string().into()];
        within(PATIENCE, link.eval(&self.add_notice, &[self.keys.shared(stream)], &arguments)).await
    }
}

/// What a node has put in a stream's entry.
pub fn json<T: DeserializeOwned>(entry: &StreamId) -> Option<T> {
    serde_json::from_slice(&entry.get::<Vec<u8>>("json")?).ok()
}

/// The id of a stream's last entry. A stream that is missing reads as an empty one.
pub async fn end_of(link: &Link, stream: &str) -> RedisResult<String> {
    let question = redis::cmd("XREVRANGE").arg(stream).arg("+").arg("-").arg("COUNT").arg(1).clone();
    let last: StreamRangeReply = within(PATIENCE, link.run(&question)).await?;
    Ok(last.ids.into_iter().next().map_or_else(|| "0-0".to_owned(), |entry| entry.id))
}

/// An entry's id starts with its time in milliseconds, on Redis's clock.
pub fn time_of(id: &str) -> Micros {
    id.split('-').next().and_then(|millis| millis.parse::<u64>().ok()).unwrap_or(0).saturating_mul(1000)
}

/// A ban that cannot be sent is not lost: it is in the table, and the next catch-up restores it.
pub async fn bans(fleet: Arc<Fleet>, mut queue: mpsc::Receiver<Ban>) {
    let mut batch = Vec::new();
    while queue.recv_many(&mut batch, BANS_IN_A_CALL).await > 0 {
        let link = fleet.link.borrow().clone();
        if let Some(link) = link
            && fleet.store_bans(&link, &batch).await.is_err()
        {
            fleet.out_of_step.notify_one();
        }
        batch.clear();
    }
}

pub async fn violations(fleet: Arc<Fleet>) {
    loop {
        tokio::time::sleep(TALLY_EVERY).await;
        let tallies: Vec<Tally> =
            fleet.engine.tallies().into_iter().map(|tally| shift_tally(tally, fleet.skew.load(Relaxed))).collect();
        if let Some(link) = fleet.link().filter(|_| !tallies.is_empty()) {
            let _ = fleet.notify(&link, &Notice::Violations(tallies)).await;
        }
    }
}
