//! Purges, which every node must hear of even if it was out of touch when they were made.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::RedisResult;
use tokio::sync::{Mutex, mpsc};
use tokio::time::sleep;

use super::publish::{end_of, time_of};
use super::roster::REMEMBERED_FOR;
use super::{Fleet, FleetEvent};
use crate::cache::Purge;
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
    purge: Purge,
    made: Instant,
    /// When Redis took it, on Redis's clock.
    stored: Option<Micros>,
}

impl Fleet {
    /// One that cannot be sent now is sent when Redis is back.
    pub async fn announce_purge(&self, purge: &Purge) -> RedisResult<()> {
        let (made, stored) = (Instant::now(), self.store_purge(purge).await);
        let mut own = self.own_purges.0.lock().await;
        own.push_back(Own { purge: purge.clone(), made, stored: stored.as_ref().ok().copied() });
        if own.len() > MAX_OWN
            && let Some((dropped, next)) = own.pop_front().zip(own.front_mut())
        {
            (next.purge, next.stored) = (Purge::everything(), next.stored.filter(|_| dropped.stored.is_some()));
        }
        stored.map(drop)
    }

    async fn store_purge(&self, purge: &Purge) -> RedisResult<Micros> {
        Ok(time_of(&self.append(&self.link_or_error()?, STREAM, purge, KEPT, KEPT_FOR_MS).await?))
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
            own.stored = Some(self.store_purge(&own.purge).await?);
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
    let _ = events.send(FleetEvent::Purge(Purge::everything())).await;
}
