//! Redis: the fleet's budgets, bans, purges, orders, roster and certificates.
//!
//! Its tasks run on the control thread. A node whose workers are swamped then still reads Redis's
//! answers in time, and does not take its own load for an outage.

mod acme;
mod batcher;
mod books;
mod breaker;
mod calls;
mod connector;
mod dialer;
mod follow;
mod gather;
mod key_use;
mod keys;
mod link;
mod process;
mod publish;
mod purges;
mod roster;
mod script;
mod sentinels;
mod shard;
mod shield;
#[cfg(test)]
mod tests;
mod watcher;

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::time::Duration;

use futures_util::future::join_all;
use thread_local::ThreadLocal;
use tokio::sync::{Notify, mpsc, watch};

pub use self::acme::Envelope;
use self::batcher::Batch;
pub use self::books::Revision;
pub use self::calls::Call;
use self::dialer::Dialer;
use self::link::{Link, Lua};
pub use self::publish::Notice;
pub use self::roster::{Announcement, Member, NodeState};
use crate::clock::Clock;
use crate::config::Redis;
use crate::engine::{Ban, Engine, RedisCharge, RedisState, Tally};
use crate::telemetry::Metrics;

/// When this many wait to be sent, further requests go by the node's own limits.
const MAX_QUEUED_BATCHES: usize = 4096;
const MAX_QUEUED_BANS: usize = 4096;
/// How long a starting node waits for Redis before it serves without it.
const START_WAIT: Duration = Duration::from_millis(500);
/// The longest that batched spending stays unreported.
const REPORT_EVERY: Duration = Duration::from_millis(100);
const REPORTS_AT_ONCE: usize = 1024;

/// What the other nodes have said.
pub enum FleetEvent {
    /// A record that is already in the engine's table.
    Ban(Ban),
    Violations(Vec<Tally>),
    Purge(crate::cache::PurgeOrder),
    /// Every purge up to here has come before this.
    PurgesRead(crate::cache::Bookmark),
    Signature(crate::engine::shield::Signature),
    /// `sent` is on this node's clock.
    Report {
        node: u64,
        report: Box<crate::engine::shield::Report>,
        sent: crate::engine::Micros,
    },
    ShieldMode(crate::config::ShieldMode),
    SecretsRotated,
    /// It comes after every event that its caller had sent before.
    Call(Call),
}

pub struct Fleet {
    /// Tells this node's notices from the others'.
    id: u64,
    engine: Arc<Engine>,
    metrics: Arc<Metrics>,
    clock: Clock,
    /// How far Redis's clock is ahead of this node's.
    skew: AtomicI64,
    keys: keys::Keys,
    timeout: Duration,
    charge: Lua,
    store_bans: Lua,
    add_notice: Lua,
    roster: roster::Roster,
    own_purges: purges::OwnPurges,
    link: watch::Sender<Option<Link>>,
    breaker: breaker::Breaker,
    gatherings: ThreadLocal<gather::Gathering>,
    batches: mpsc::Sender<Batch>,
    bans: mpsc::Sender<Ban>,
    report_now: Notify,
    out_of_step: Notify,
    caught_up: Notify,
}

impl Fleet {
    pub async fn join(
        config: &Redis,
        engine: Arc<Engine>,
        metrics: Arc<Metrics>,
        clock: Clock,
        events: mpsc::Sender<FleetEvent>,
    ) -> Arc<Self> {
        let (batches, batch_queue) = mpsc::channel(MAX_QUEUED_BATCHES);
        let (bans, ban_queue) = mpsc::channel(MAX_QUEUED_BANS);
        let fleet = Arc::new(Fleet {
            id: fastrand::u64(..),
            skew: AtomicI64::new(0),
            keys: keys::Keys::new(&config.prefix.0),
            timeout: *config.timeout,
            charge: Lua::new(script::SOURCE),
            store_bans: Lua::new(include_str!("bans.lua")),
            add_notice: Lua::new(include_str!("notice.lua")),
            roster: Default::default(),
            own_purges: Default::default(),
            link: watch::Sender::new(None),
            breaker: breaker::Breaker::new(metrics.redis_up.clone()),
            gatherings: ThreadLocal::new(),
            report_now: Notify::new(),
            out_of_step: Notify::new(),
            caught_up: Notify::new(),
            engine,
            metrics,
            clock,
            batches,
            bans,
        });
        let dialer = Dialer::new(config);
        tokio::spawn(batcher::run(fleet.clone(), batch_queue));
        tokio::spawn(follow::run(fleet.clone(), dialer.sibling(), events));
        tokio::spawn(watcher::run(fleet.clone(), dialer));
        tokio::spawn(purges::keep_announced(fleet.clone()));
        tokio::spawn(publish::bans(fleet.clone(), ban_queue));
        tokio::spawn(publish::violations(fleet.clone()));
        tokio::spawn(fleet.clone().keep_reporting());
        let _ = tokio::time::timeout(START_WAIT, fleet.caught_up.notified()).await;
        fleet
    }

    pub fn state(&self) -> RedisState {
        if self.breaker.is_up() { RedisState::Up } else { RedisState::Down }
    }

    /// False also while only part of a cluster is down.
    pub fn is_whole(&self) -> bool {
        self.breaker.is_whole()
    }

    /// Reads the fleet's bans and Redis's clock anew.
    pub fn catch_up(&self) {
        self.out_of_step.notify_one();
    }

    /// Sends refunds and late charges, with nobody waiting for them.
    pub fn tell(&self, asks: Vec<RedisCharge>) {
        if !asks.is_empty() {
            let _ = self.batches.try_send(Batch { requests: vec![asks], reply: None });
        }
    }

    pub fn report_soon(&self) {
        self.report_now.notify_one();
    }

    pub fn publish(&self, ban: Ban) {
        if self.bans.try_send(ban).is_err() {
            self.out_of_step.notify_one();
        }
    }

    /// Sends what is still unsent, before the process ends.
    pub async fn leave(&self) {
        self.report().await;
        tokio::time::sleep(self.timeout.min(REPORT_EVERY)).await;
    }

    /// For the keys that the whole fleet reads.
    fn link(&self) -> Option<Link> {
        self.link.borrow().clone().filter(|_| !self.breaker.has_lost(|| keys::SHARED_TAG.to_owned()))
    }

    fn link_or_error(&self) -> redis::RedisResult<Link> {
        Ok(self.link().ok_or((redis::ErrorKind::Io, "Redis is unavailable"))?)
    }

    async fn keep_reporting(self: Arc<Self>) {
        loop {
            let _ = tokio::time::timeout(REPORT_EVERY, self.report_now.notified()).await;
            if self.breaker.is_up() {
                self.report().await;
            }
        }
    }

    async fn report(&self) {
        for reports in self.engine.limits.reports_due().chunks(REPORTS_AT_ONCE) {
            join_all(reports.iter().map(|report| async move {
                let answer = self.ask(vec![report.ask()]).await.and_then(|answers| answers.first().copied());
                self.engine.limits.reported(report, answer, self.clock.now());
            }))
            .await;
        }
    }
}
