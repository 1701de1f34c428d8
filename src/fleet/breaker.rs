//! Keeps a working link to Redis, and keeps requests away from one that is not.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus::IntGauge;
use redis::{ErrorKind, RedisError, RedisResult};
use tokio::sync::Notify;
use tokio::time::sleep;

use super::Fleet;
use super::link::{Dialer, Link, Lua, within};
use crate::engine::Digest;

const HEARTBEAT: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(250);
/// After an outage Redis must answer this many probes in a row, each in time.
const PROBES_TO_RECOVER: u32 = 3;
const PROBE_GAP: Duration = Duration::from_millis(50);
/// One slow or lost call is mended in silence. This many within `HICCUP_WINDOW` are an outage.
const MAX_HICCUPS: u32 = 5;
const HICCUP_WINDOW: Duration = Duration::from_secs(2);
/// Runs the commands that a charge runs, so that missing rights show before any request meets them.
const PROBE: &str = "redis.call('TIME') redis.call('GET', KEYS[1]) return redis.call('SET', KEYS[1], '1', 'PX', 10000)";

pub struct Breaker {
    up: AtomicBool,
    gauge: IntGauge,
    tripped: Notify,
    /// The slot and the cause of the last failure. Probes go to that slot, since on a cluster the
    /// others may be well.
    failure: Mutex<(Digest, String)>,
}

impl Breaker {
    pub fn new(gauge: IntGauge) -> Self {
        Breaker { up: AtomicBool::new(false), gauge, tripped: Notify::new(), failure: Mutex::default() }
    }

    pub fn is_up(&self) -> bool {
        self.up.load(Relaxed)
    }

    pub fn trip(&self, lane: Digest, error: &RedisError) {
        if self.is_up() {
            *self.failure.lock() = (lane, error.to_string());
            self.set(false);
            self.tripped.notify_one();
        }
    }

    /// Asks for a probe now, without stopping any request.
    pub fn suspect(&self) {
        self.tripped.notify_one();
    }

    fn set(&self, up: bool) {
        self.up.store(up, Relaxed);
        self.gauge.set(up.into());
    }
}

pub async fn run(fleet: Arc<Fleet>, mut dialer: Dialer) {
    let watcher = Watcher { fleet: &fleet, probe: Lua::new(PROBE) };
    let mut first = watcher.connect(&mut dialer, 1).await;
    if first.is_ok() {
        tracing::info!("connected to Redis");
    }
    loop {
        let cause = match first {
            Ok(link) => watcher.keep(link, &mut dialer).await,
            Err(error) => error.to_string(),
        };
        fleet.breaker.set(false);
        fleet.link.send_replace(None);
        tracing::warn!("Redis is unavailable, so this node's own limits apply: {cause}");
        let began = Instant::now();
        first = loop {
            sleep(RETRY).await;
            if let Ok(link) = watcher.connect(&mut dialer, PROBES_TO_RECOVER).await {
                break Ok(link);
            }
        };
        tracing::info!("Redis is back after {:.1} s, and global limits with it", began.elapsed().as_secs_f64());
    }
}

struct Watcher<'a> {
    fleet: &'a Fleet,
    probe: Lua,
}

impl Watcher<'_> {
    /// Dials, probes, and puts the link to use.
    async fn connect(&self, dialer: &mut Dialer, probes: u32) -> RedisResult<Link> {
        let link = dialer.dial().await?;
        // The first call may have to load its script, or reach a further node of a cluster.
        within(self.fleet.timeout.max(HEARTBEAT), self.probe(&link)).await?;
        for probe in 0..probes {
            if probe > 0 {
                sleep(PROBE_GAP).await;
            }
            within(self.fleet.timeout, self.probe(&link)).await?;
        }
        self.fleet.breaker.set(true);
        self.fleet.link.send_replace(Some(link.clone()));
        Ok(link)
    }

    /// Watches a link until there is an outage, and returns its cause.
    async fn keep(&self, mut link: Link, dialer: &mut Dialer) -> String {
        let breaker = &self.fleet.breaker;
        let (mut hiccups, mut since) = (0, Instant::now());
        loop {
            let checked = tokio::select! {
                () = breaker.tripped.notified() => within(self.fleet.timeout, self.probe(&link)).await,
                checked = self.heartbeat(&link, dialer) => checked,
            };
            if checked.is_ok() && breaker.is_up() {
                continue;
            }
            breaker.set(false);
            if since.elapsed() > HICCUP_WINDOW {
                (hiccups, since) = (0, Instant::now());
            }
            hiccups += 1;
            let mended = match checked {
                _ if hiccups > MAX_HICCUPS => return breaker.failure.lock().1.clone(),
                Ok(()) => Ok(link),
                Err(error) if error.is_timeout() => within(self.fleet.timeout, self.probe(&link)).await.map(|()| link),
                Err(_) => self.connect(dialer, 1).await,
            };
            match mended {
                Ok(mended) => link = mended,
                Err(error) => return error.to_string(),
            }
            breaker.set(true);
        }
    }

    /// A write, because a demoted or full Redis still answers a PING.
    async fn heartbeat(&self, link: &Link, dialer: &mut Dialer) -> RedisResult<()> {
        sleep(HEARTBEAT).await;
        if dialer.primary_moved().await {
            tracing::info!("Sentinel names a new Redis primary");
            return Err((ErrorKind::Client, "the primary has moved").into());
        }
        within(self.fleet.timeout, link.run(redis::cmd("SET").arg(self.key()).arg(1).arg("PX").arg(10_000))).await
    }

    async fn probe(&self, link: &Link) -> RedisResult<()> {
        link.eval(&self.probe, &[self.key()], &[]).await
    }

    fn key(&self) -> String {
        self.fleet.keys.probe(self.fleet.breaker.failure.lock().0)
    }
}
