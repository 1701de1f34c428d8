//! Follows the fleet's bans and notices, and catches up whenever it may have missed a ban.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redis::RedisResult;
use redis::streams::{StreamId, StreamRangeReply, StreamReadReply};
use tokio::sync::mpsc;

use super::dialer::Dialer;
use super::link::{Link, within};
use super::publish::{BANS_IN_A_CALL, Notice, PATIENCE, Standing, end_of, json, shift_tally, time_of};
use super::{Call, Fleet, FleetEvent, calls, purges, shield};
use crate::cache::Purge;
use crate::config::ShieldMode;
use crate::engine::{Ban, Micros};

const BLOCK: Duration = Duration::from_secs(1);
const ENTRIES_IN_A_READ: usize = 100;
/// How often the node learns that it has missed no purge, when there are none.
const TELL_EVERY: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_millis(200);
/// A smaller difference between the clocks is the round trip's noise.
const MIN_SKEW: u64 = 100_000;

pub async fn run(fleet: Arc<Fleet>, mut dialer: Dialer, events: mpsc::Sender<FleetEvent>) {
    let mut links = fleet.link.subscribe();
    let mut complained = false;
    let read = Mutex::default();
    while links.wait_for(Option::is_some).await.is_ok() {
        let follow = async {
            // A blocking read needs a connection of its own.
            Follower { fleet: &fleet, link: dialer.dial().await?, events: &events, read: &read }.follow().await
        };
        let result = tokio::select! {
            result = follow => result,
            _ = links.changed() => continue,
            () = fleet.out_of_step.notified() => Ok(()),
        };
        match result {
            Err(error) if error.is_io_error() => fleet.breaker.suspect(),
            Err(error)
                if !complained
                    && (error.code() == Some("NOPERM") || error.to_string().contains("can't run this command")) =>
            {
                complained = true;
                tracing::error!("bans cannot be shared, because the Redis user lacks a right: {error}");
            }
            Err(error) => tracing::debug!("cannot follow the fleet: {error}"),
            Ok(()) => {}
        }
        tokio::time::sleep(RETRY).await;
    }
}

struct Follower<'a> {
    fleet: &'a Arc<Fleet>,
    link: Link,
    events: &'a mpsc::Sender<FleetEvent>,
    read: &'a Mutex<Option<Bookmark>>,
}

/// The streams, in the order in which they are read.
const STREAMS: [&str; 5] = ["bans:feed", "notices", purges::STREAM, shield::REPORTS, calls::STREAM];
const BANS: usize = 0;
const NOTICES: usize = 1;
const PURGES: usize = 2;
const REPORTS: usize = 3;
const CALLS: usize = 4;

/// The last entry that was read of each stream, when they last were, and from which Redis. It outlives a connection.
#[derive(Clone)]
struct Bookmark {
    cursors: [String; STREAMS.len()],
    at: Instant,
    epoch: String,
}

impl Follower<'_> {
    /// Returns when it must catch up again.
    async fn follow(&self) -> RedisResult<()> {
        let streams = STREAMS.map(|name| self.fleet.keys.shared(name));
        // The cursors come first, so that nothing falls between the snapshot and the stream.
        let mut cursors = self.resume(&streams).await?;
        let mut standing = self.catch_up().await?;
        self.fleet.caught_up.notify_one();
        let mut checked = Instant::now();
        let mut told = self.tell_purges_read(&cursors[PURGES], &standing).await;
        loop {
            let mut read = redis::cmd("XREAD");
            read.arg("COUNT").arg(ENTRIES_IN_A_READ).arg("BLOCK").arg(BLOCK.as_millis() as u64);
            read.arg("STREAMS").arg(&streams).arg(&cursors);
            let reply: Option<StreamReadReply> = within(BLOCK + PATIENCE, self.link.run(&read)).await?;
            let mut is_behind = false;
            for stream in reply.unwrap_or_default().keys {
                let Some(index) = streams.iter().position(|name| *name == stream.key) else { continue };
                // A call may ask whether an order has arrived, so it waits until all before it has.
                if index == CALLS && is_behind {
                    break;
                }
                is_behind |= stream.ids.len() == ENTRIES_IN_A_READ;
                for entry in stream.ids {
                    match index {
                        BANS if !self.take_bans(&entry, &mut standing).await => return Ok(()),
                        NOTICES => self.take_notice(&entry).await,
                        PURGES => self.take_purge(&entry).await,
                        REPORTS => self.take_report(&entry).await,
                        CALLS => self.take_call(&entry).await,
                        _ => {}
                    }
                    cursors[index] = entry.id;
                }
            }
            if let Some(bookmark) = &mut *self.read.lock() {
                (bookmark.cursors, bookmark.at) = (cursors.clone(), Instant::now());
            }
            if checked.elapsed() >= BLOCK / 2 {
                let epoch: Option<String> =
                    self.ask(redis::cmd("HGET").arg(self.fleet.keys.shared("bans")).arg("#epoch")).await?;
                if epoch.as_ref() != Some(&standing.epoch) {
                    return Ok(());
                }
                checked = Instant::now();
                if !is_behind && (told.0 != cursors[PURGES] || told.1.elapsed() >= TELL_EVERY) {
                    told = self.tell_purges_read(&cursors[PURGES], &standing).await;
                }
            }
        }
    }

    /// Returns what it has told, and when.
    async fn tell_purges_read(&self, cursor: &str, standing: &Standing) -> (String, Instant) {
        let (clock, epoch) = (self.fleet.clock, standing.epoch.clone());
        let bookmark = crate::cache::Bookmark { cursor: cursor.to_owned(), epoch, at: clock.wall(clock.now()) };
        let _ = self.events.send(FleetEvent::PurgesRead(bookmark)).await;
        (cursor.to_owned(), Instant::now())
    }

    /// Takes every record that Redis has, then gives it those that it lacks. Lifts are records too,
    /// and outrank the bans that they lifted, so an empty Redis is refilled without those.
    async fn catch_up(&self) -> RedisResult<Standing> {
        let fleet = self.fleet;
        fleet.store_bans(&self.link, &[]).await?;
        // Timed on the second call, which has no script to load.
        let asked_at = fleet.clock.now();
        let standing = fleet.store_bans(&self.link, &[]).await?;
        let skew = standing.now as i64 - asked_at.midpoint(fleet.clock.now()) as i64;
        let noise = MIN_SKEW.max(fleet.clock.now() - asked_at);
        fleet.skew.store(if skew.unsigned_abs() < noise { 0 } else { skew }, Relaxed);

        let mut theirs = HashMap::new();
        let mut cursor = 0;
        loop {
            let scan = redis::cmd("HSCAN").arg(fleet.keys.shared("bans")).arg(cursor).arg("COUNT").arg(500).clone();
            let (next, page): (u64, HashMap<Vec<u8>, Vec<u8>>) = self.ask(&scan).await?;
            for ban in page.values().filter_map(|json| serde_json::from_slice::<Ban>(json).ok()) {
                theirs.insert(ban.client, ban.version());
                self.take_ban(ban).await;
            }
            cursor = next;
            if cursor == 0 {
                break;
            }
        }
        let mut missing = fleet.engine.bans.records(fleet.clock.now());
        missing.retain(|ban| theirs.get(&ban.client).is_none_or(|version| ban.version() > *version));
        missing.sort_by_key(|ban| (ban.is_automatic(), ban.until));
        for batch in missing.chunks(BANS_IN_A_CALL) {
            fleet.store_bans(&self.link, batch).await?;
        }
        Ok(standing)
    }

    /// False if an announcement was trimmed away before this node read it.
    async fn take_bans(&self, entry: &StreamId, standing: &mut Standing) -> bool {
        let Some((number, bans)) = json::<(u64, Vec<Ban>)>(entry) else { return true };
        for ban in bans {
            self.take_ban(ban).await;
        }
        let in_step = number <= standing.announcements + 1;
        standing.announcements = standing.announcements.max(number);
        in_step
    }

    async fn take_ban(&self, ban: Ban) {
        let ban = ban.shifted(-self.fleet.skew.load(Relaxed));
        if self.fleet.engine.bans.merge(&ban, self.fleet.clock.now()) {
            let _ = self.events.send(FleetEvent::Ban(ban)).await;
        }
    }

    /// A kind of notice that this version does not know is skipped.
    async fn take_notice(&self, entry: &StreamId) {
        let Some((_, notice)) = json::<(u64, Notice)>(entry).filter(|(sender, _)| *sender != self.fleet.id) else {
            return;
        };
        let skew = self.fleet.skew.load(Relaxed);
        let events = match notice {
            Notice::Signature(mut signature) => {
                signature.until = signature.until.saturating_add_signed(-skew);
                FleetEvent::Signature(signature)
            }
            Notice::ShieldMode(word) => match ShieldMode::parse(&word) {
                Ok(mode) => FleetEvent::ShieldMode(mode),
                Err(_) => return,
            },
            Notice::SecretsRotated => FleetEvent::SecretsRotated,
            Notice::Violations(tallies) => {
                FleetEvent::Violations(tallies.into_iter().map(|tally| shift_tally(tally, -skew)).collect())
            }
        };
        let _ = self.events.send(events).await;
    }

    async fn take_purge(&self, entry: &StreamId) {
        if let Some((_, order)) = purges::read(entry).filter(|(sender, _)| *sender != self.fleet.id) {
            let _ = self.events.send(FleetEvent::Purge(order)).await;
        }
    }

    async fn take_report(&self, entry: &StreamId) {
        if let Some((node, report)) = json(entry).filter(|(sender, _)| *sender != self.fleet.id) {
            let _ = self.events.send(FleetEvent::Report { node, report, sent: self.time_of(entry) }).await;
        }
    }

    async fn take_call(&self, entry: &StreamId) {
        let age = self.fleet.clock.now().saturating_sub(self.time_of(entry));
        if let Some((_, call)) = json::<(u64, Call)>(entry).filter(|(_, call)| call.awaits(self.fleet.id, age)) {
            let _ = self.events.send(FleetEvent::Call(call)).await;
        }
    }

    /// On this node's clock.
    fn time_of(&self, entry: &StreamId) -> Micros {
        time_of(&entry.id).saturating_add_signed(-self.fleet.skew.load(Relaxed))
    }

    /// Where to read on from. A node that may have missed some purges purges everything.
    async fn resume(&self, streams: &[String; STREAMS.len()]) -> RedisResult<[String; STREAMS.len()]> {
        let (epoch, last) = (self.fleet.store_bans(&self.link, &[]).await?.epoch, self.read.lock().clone());
        let mut cursors = last.as_ref().map_or(STREAMS.map(|_| "0-0".to_owned()), |last| last.cursors.clone());
        cursors[BANS] = end_of(&self.link, &streams[BANS]).await?;
        match last {
            // A node that starts learns its readers from the reports that Redis still has.
            None => {
                for index in [NOTICES, PURGES] {
                    cursors[index] = end_of(&self.link, &streams[index]).await?;
                }
            }
            Some(last) => {
                let mut unread = redis::cmd("XREVRANGE");
                unread.arg(&streams[PURGES]).arg("+").arg(&cursors[PURGES]).arg("COUNT").arg(purges::KEPT);
                let unread: StreamRangeReply = self.ask(&unread).await?;
                if unread.ids.len() == purges::KEPT || last.at.elapsed() >= Duration::from_millis(purges::KEPT_FOR_MS) {
                    cursors[PURGES] = end_of(&self.link, &streams[PURGES]).await?;
                    let _ = self.events.send(FleetEvent::Purge(Purge::everything().into())).await;
                }
                if epoch != last.epoch {
                    tokio::spawn(purges::recover(self.fleet.clone(), self.events.clone(), last.at.elapsed()));
                }
            }
        }
        *self.read.lock() = Some(Bookmark { cursors: cursors.clone(), at: Instant::now(), epoch });
        Ok(cursors)
    }

    async fn ask<T: redis::FromRedisValue>(&self, command: &redis::Cmd) -> RedisResult<T> {
        within(PATIENCE, self.link.run(command)).await
    }
}
