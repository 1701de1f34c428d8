//! Keeps a working link to Redis, and probes each primary for the breaker.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use redis::{ErrorKind, RedisResult};
use tokio::time::{Instant, sleep, timeout_at};

use super::Fleet;
use super::dialer::Dialer;
use super::link::{Link, Lua, within};
use super::shard::Shard;

const HEARTBEAT: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(250);
/// A primary is down when no probe is answered in time for this long. A few slow calls are no outage.
const SILENCE: Duration = Duration::from_secs(1);
/// After an outage it must answer this many probes in a row, each in time.
const PROBES_TO_RECOVER: u32 = 3;
const PROBE_GAP: Duration = Duration::from_millis(50);
/// Runs the commands that a charge runs, so that missing rights show before any request meets them. It writes,
/// because a demoted or full Redis still answers a PING.
const PROBE: &str = "redis.call('TIME') redis.call('GET', KEYS[1]) return redis.call('SET', KEYS[1], '1', 'PX', 10000)";

pub async fn run(fleet: Arc<Fleet>, dialer: Dialer) {
    let mut watcher = Watcher { fleet: &fleet, dialer, probe: Lua::new(PROBE), shards: Vec::new() };
    let mut first = watcher.connect(false).await;
    if first.is_ok() {
        tracing::info!("connected to Redis");
    }
    loop {
        let Err(cause) = async { watcher.keep(first?).await }.await;
        fleet.breaker.set_down();
        fleet.link.send_replace(None);
        tracing::warn!("Redis is unavailable, so this node's own limits apply: {cause}");
        let began = Instant::now();
        first = loop {
            sleep(RETRY).await;
            if let Ok(link) = watcher.connect(true).await {
                break Ok(link);
            }
        };
        tracing::info!("Redis is back after {:.1} s, and global limits with it", began.elapsed().as_secs_f64());
    }
}

struct Watcher<'a> {
    fleet: &'a Fleet,
    dialer: Dialer,
    probe: Lua,
    shards: Vec<Shard>,
}

impl Watcher<'_> {
    /// Dials, probes, and puts the link to use.
    async fn connect(&mut self, was_down: bool) -> RedisResult<Link> {
        let link = self.dialer.dial().await?;
        self.shards = within(self.patience(), link.shards(None)).await?;
        self.dialer.remember(&self.shards);
        self.check_all(&link, was_down).await?;
        self.fleet.link.send_replace(Some(link.clone()));
        Ok(link)
    }

    /// Watches a link until there is an outage.
    async fn keep(&mut self, mut link: Link) -> RedisResult<std::convert::Infallible> {
        let mut beat = Instant::now() + HEARTBEAT;
        loop {
            let _ = timeout_at(beat, self.fleet.breaker.suspected()).await;
            let mut checked = self.check_all(&link, false).await;
            if checked.is_ok() && Instant::now() >= beat {
                checked = self.look_for_moves(&link).await;
                beat = Instant::now() + HEARTBEAT;
            }
            match checked {
                Ok(()) => sleep(PROBE_GAP).await,
                Err(error) if error.is_timeout() => return Err(error),
                // A lost connection is mended in silence.
                Err(_) => link = self.connect(false).await?,
            }
        }
    }

    /// Fails if the link leads to a primary that has been replaced, and cannot find that out by itself.
    async fn look_for_moves(&mut self, link: &Link) -> RedisResult<()> {
        let lost = self.fleet.breaker.lost();
        let well = self.shards.iter().find(|shard| !lost.contains(shard));
        if let Ok(shards) = within(self.patience(), link.shards(well)).await {
            self.shards = shards;
            self.dialer.remember(&self.shards);
        }
        let is_replaced = |lost: &Shard| self.shards.iter().all(|shard| shard.primary != lost.primary);
        if lost.iter().any(is_replaced) || self.dialer.primary_moved().await {
            tracing::info!("a Redis primary has been replaced");
            return Err((ErrorKind::Client, "the primary has moved").into());
        }
        Ok(())
    }

    /// Tells the breaker which primaries are down. Fails if all are.
    async fn check_all(&self, link: &Link, was_down: bool) -> RedisResult<()> {
        let before = self.fleet.breaker.lost();
        let was_lost = |shard: &Shard| before.iter().any(|lost| lost.primary == shard.primary);
        let mut results = join_all(self.shards.iter().map(|shard| async move {
            let key = [self.fleet.keys.probe(shard.lane())];
            if was_down || was_lost(shard) { self.recover(link, &key).await } else { self.check(link, &key).await }
        }))
        .await;
        if results.iter().all(Result::is_err) {
            return results.pop().unwrap_or(Ok(()));
        }
        let mut lost = Vec::new();
        for (shard @ Shard { primary: (host, port), .. }, result) in self.shards.iter().zip(results) {
            match (&result, was_lost(shard)) {
                (Err(error), false) => tracing::warn!(
                    "the Redis primary {host}:{port} is unavailable, so this node's own limits apply to its keys: {error}"
                ),
                (Ok(()), true) => tracing::info!("the Redis primary {host}:{port} is back"),
                _ => {}
            }
            lost.extend(result.is_err().then(|| shard.clone()));
        }
        self.fleet.breaker.set_up(lost);
        Ok(())
    }

    /// Whether any probe is answered in time.
    async fn check(&self, link: &Link, key: &[String]) -> RedisResult<()> {
        let (deadline, mends_itself) = (Instant::now() + SILENCE, matches!(link, Link::Cluster(_)));
        loop {
            match within(self.fleet.timeout, link.eval(&self.probe, key, &[])).await {
                Err(error) if Instant::now() < deadline && (error.is_timeout() || mends_itself) => {
                    sleep(PROBE_GAP).await
                }
                result => return result,
            }
        }
    }

    async fn recover(&self, link: &Link, key: &[String]) -> RedisResult<()> {
        // The first call may have to load its script, or reach a further node of a cluster.
        within(self.patience(), link.eval::<()>(&self.probe, key, &[])).await?;
        for _ in 0..PROBES_TO_RECOVER {
            sleep(PROBE_GAP).await;
            within(self.fleet.timeout, link.eval::<()>(&self.probe, key, &[])).await?;
        }
        Ok(())
    }

    fn patience(&self) -> Duration {
        self.fleet.timeout.max(HEARTBEAT)
    }
}
