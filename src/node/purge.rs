//! Purges, on this node and in the fleet.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use super::book::Spread;
use super::services::Services;
use crate::cache::{Bookmark, Cache, Disk, PurgeOrder};
use crate::fleet::Fleet;
use crate::state;

/// Sweeps take at most this share of one core's time.
const SWEEP_SHARE: u32 = 20;
const RETRY: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Purger {
    services: Services,
    cache: &'static Cache,
    purged: Arc<Notify>,
    /// How far the fleet's purges have been applied.
    read: watch::Sender<Option<Bookmark>>,
}

impl Purger {
    pub(super) fn start(services: Services, cache: &'static Cache) -> Self {
        let purger = Purger { services, cache, purged: Arc::default(), read: watch::Sender::default() };
        tokio::spawn(purger.clone().keep_sweeping());
        if let (Some(fleet), Some(folder)) = (&purger.services.fleet, &purger.services.snapshot().config.state_dir) {
            tokio::spawn(keep_unsent(fleet.clone(), folder.clone()));
        }
        match (cache.disk(), purger.services.fleet.clone()) {
            (Some(disk), Some(fleet)) => drop(tokio::spawn(purger.clone().keep_disk_in_step(disk, fleet))),
            (Some(disk), None) => disk.trust_inherited(),
            (None, _) => {}
        }
        purger
    }

    /// Purges here, and then in the fleet. It is carried out even if its caller stops waiting.
    pub async fn purge(&self, order: PurgeOrder, by: &str) -> Spread {
        tracing::info!(target: "tanggul::audit", "{by} purged {order}");
        self.purge_here(&order);
        let fleet = self.services.fleet.clone();
        let announced = self.services.control.spawn(async move {
            let Some(fleet) = fleet else { return Spread::Node };
            Spread::of(fleet.announce_purge(order).await)
        });
        if let Some(disk) = self.cache.disk() {
            disk.save_purges().await;
        }
        announced.await.unwrap_or(Spread::Pending)
    }

    pub(super) fn purge_here(&self, order: &PurgeOrder) {
        self.cache.purge(order, self.services.snapshot().caching_routes());
        self.services.metrics.cache_purges.inc();
        self.purged.notify_one();
    }

    pub(super) fn note_read(&self, bookmark: Bookmark) {
        self.read.send_replace(Some(bookmark));
    }

    async fn keep_sweeping(self) {
        loop {
            self.purged.notified().await;
            let began = Instant::now();
            let _ = tokio::task::spawn_blocking(|| self.cache.sweep()).await;
            sleep(began.elapsed() * SWEEP_SHARE).await;
        }
    }

    /// What the disk has from before this process is served only once the purges since then are known.
    async fn keep_disk_in_step(self, disk: &'static Disk, fleet: Arc<Fleet>) {
        let (inherited, mut read) = (disk.inherited_bookmark().await, self.read.subscribe());
        // From then on the fleet's follower brings each purge, so that none falls between the two.
        let _ = read.wait_for(Option::is_some).await;
        let missed = loop {
            let Some(bookmark) = &inherited else { break None };
            match fleet.purges_since(bookmark).await {
                Ok(missed) => break missed,
                Err(_) => sleep(RETRY).await,
            }
        };
        match missed {
            Some(missed) => missed.iter().for_each(|order| self.purge_here(order)),
            None => {
                if inherited.is_some() {
                    tracing::warn!("Redis may lack purges that this node has missed, so the cache's disk is emptied");
                }
                disk.disown_inherited(self.cache);
            }
        }
        disk.trust_inherited();
        loop {
            read.borrow_and_update().iter().for_each(|bookmark| disk.note_bookmark(bookmark.clone()));
            let _ = read.changed().await;
        }
    }
}

/// Keeps a file of the purges that wait for Redis, and sends those that an earlier process has left there.
async fn keep_unsent(fleet: Arc<Fleet>, folder: PathBuf) {
    let mut saved: Vec<PurgeOrder> = state::purges::open(&folder);
    for order in saved.clone() {
        let _ = fleet.announce_purge(order).await;
    }
    loop {
        let purges = fleet.unsent_purges().await;
        if purges != saved {
            let (folder, unsent) = (folder.clone(), purges.clone());
            if let Ok(Ok(())) = tokio::task::spawn_blocking(move || state::purges::save(&folder, unsent)).await {
                saved = purges;
            }
        }
        sleep(RETRY).await;
    }
}
