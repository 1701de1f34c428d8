//! Purges, which every node must hear of even if it was out of touch when they were made.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::RedisResult;
use redis::streams::{StreamId, StreamRangeReply};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, mpsc};
use tokio::time::sleep;

use super::link::within;
use super::publish::{PATIENCE, end_of, json, time_of};
use super::roster::REMEMBERED_FOR;
use super::{Fleet, FleetEvent};
use crate::cache::{Bookmark, Purge, PurgeOrder};
use crate::engine::{Micros, micros};

pub const STREAM: &str = "purges";
/// The stream keeps at least this many, for this long after the last. A node that may have missed
/// more empties its cache.
pub const KEPT: usize = 1000;
pub const KEPT_FOR_MS: u64 = 3_600_000;
/// Beyond this many, a node's older purges are remembered as one of everything.
const MAX_OWN: usize = 256;
const CHECK_EVERY: Duration = Duration::from_millis(500);
/// How long the other nodes get to return to a Redis that has lost its data.
const RETURN_WITHIN: Duration = Duration::from_secs(5);

/// The purges that this node has made lately, oldest first. It sends them again if Redis loses them.
#[derive(Default)]
pub struct OwnPurges(Mutex<VecDeque<Own>>);

struct Own {
    order: PurgeOrder,
    made: Instant,
    /// When Redis took it, on Redis's clock.
    stored: Option<Micros>,
}

/// An entry of the stream. A node that knows only the fields of `cover` purges too much, but never too little.
#[derive(Serialize, Deserialize)]
struct Entry {
    #[serde(flatten)]
    cover: Purge,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    order: Option<PurgeOrder>,
}

/// An entry's sender and its order.
pub fn read(entry: &StreamId) -> Option<(u64, PurgeOrder)> {
    json(entry).map(|(sender, Entry { cover, order })| (sender, order.unwrap_or_else(|| cover.into())))
}

impl Fleet {
    /// One that cannot be sent now is sent when Redis is back.
    pub async fn announce_purge(&self, order: PurgeOrder) -> RedisResult<()> {
        let (made, stored) = (Instant::now(), self.store_purge(&order).await);
        let mut own = self.own_purges.0.lock().await;
        own.push_back(Own { order, made, stored: stored.as_ref().ok().copied() });
        if own.len() > MAX_OWN
            && let Some((dropped, next)) = own.pop_front().zip(own.front_mut())
        {
            (next.order, next.stored) = (Purge::everything().into(), next.stored.filter(|_| dropped.stored.is_some()));
        }
        stored.map(drop)
    }

    pub async fn unsent_purges(&self) -> Vec<PurgeOrder> {
        self.own_purges.0.lock().await.iter().filter(|own| own.stored.is_none()).map(|own| own.order.clone()).collect()
    }

    /// The purges after `bookmark`, in no order. `None` if Redis may no longer have them all.
    pub async fn purges_since(&self, bookmark: &Bookmark) -> RedisResult<Option<Vec<PurgeOrder>>> {
        let (link, mut unread) = (self.link_or_error()?, redis::cmd("XREVRANGE"));
        unread.arg(self.keys.shared(STREAM)).arg("+").arg(&bookmark.cursor).arg("COUNT").arg(KEPT);
        let mut entries = within::<StreamRangeReply>(PATIENCE, link.run(&unread)).await?.ids;
        let away = self.clock.wall(self.clock.now()).abs_diff(bookmark.at);
        let is_complete = entries.pop_if(|oldest| oldest.id == bookmark.cursor).is_some()
            || (entries.len() < KEPT && away < KEPT_FOR_MS * 1000);
        let is_same_redis = self.store_bans(&link, &[]).await?.epoch == bookmark.epoch;
        Ok((is_complete && is_same_redis).then(|| entries.iter().filter_map(read).map(|(_, order)| order).collect()))
    }

    async fn store_purge(&self, order: &PurgeOrder) -> RedisResult<Micros> {
        let cover = order.cover();
        let entry = Entry { order: Some(order.clone()).filter(|order| *order != cover.clone().into()), cover };
        Ok(time_of(&self.append(&self.link_or_error()?, STREAM, &entry, KEPT, KEPT_FOR_MS).await?))
    }

    /// Sends what Redis never got, and what it has lost to a failover or an eviction.
    async fn resend_purges(&self) -> RedisResult<()> {
        let mut own = self.own_purges.0.lock().await;
        // A little sooner than the stream expires, which is then no loss.
        let lifetime = Duration::from_millis(KEPT_FOR_MS) - RETURN_WITHIN;
        own.retain(|own| own.stored.is_none() || own.made.elapsed() < lifetime);
        if own.is_empty() {
            return Ok(());
        }
        let end = time_of(&end_of(&self.link_or_error()?, &self.keys.shared(STREAM)).await?);
        own.iter_mut().for_each(|own| own.stored = own.stored.filter(|stored| *stored <= end));
        for own in own.iter_mut().filter(|own| own.stored.is_none()) {
            own.stored = Some(self.store_purge(&own.order).await?);
        }
        Ok(())
    }
}

pub async fn keep_announced(fleet: Arc<Fleet>) {
    loop {
        sleep(CHECK_EVERY).await;
        let _ = fleet.resend_purges().await;
    }
}

/// Redis has lost its data, while this node was out of touch for `away`. Every node sends its purges again, so the
/// cache is emptied only if one of them does not return.
pub async fn recover(fleet: Arc<Fleet>, events: mpsc::Sender<FleetEvent>, away: Duration) {
    let (began, members) = (fleet.clock.now(), fleet.members());
    fleet.own_purges.0.lock().await.iter_mut().for_each(|own| own.stored = None);
    let _ = fleet.resend_purges().await;
    if micros(away + RETURN_WITHIN) < REMEMBERED_FOR {
        sleep(RETURN_WITHIN).await;
        if members.iter().all(|member| fleet.roster.has_heard(member.id, began)) {
            return;
        }
    }
    tracing::warn!("Redis has lost its data, and purges may have been lost with it, so the cache is emptied");
    let _ = events.send(FleetEvent::Purge(Purge::everything().into())).await;
}
