//! The certificates that the node obtains itself: a renewer for each name that a listener lists.

mod lock;
mod renewer;
mod store;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::renewer::Renewer;
use self::store::Store;
use super::services::Services;
use crate::acme::{now, renewal_time};
use crate::config::Config;
use crate::tls::Obtained;

const TICK: Duration = Duration::from_secs(1);
const MAX_AT_ONCE: usize = 32;

pub struct Acme {
    services: Services,
    pub obtained: Arc<Obtained>,
    /// `None` while no name is listed.
    store: ArcSwapOption<Store>,
    stopped: CancellationToken,
    /// The folder stays where it was at the start.
    state_dir: Option<std::path::PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub struct CertificateStatus {
    pub name: String,
    /// Both `None` while the first certificate is awaited.
    pub expires_at: Option<Timestamp>,
    pub renews_at: Option<Timestamp>,
    /// In a row. The rest is about the last of them.
    pub failures: u32,
    pub error: Option<String>,
    pub fix: Option<String>,
    pub retries_at: Option<Timestamp>,
}

fn time(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX)
}

impl Acme {
    /// Returns with what the disk and the fleet have in force.
    pub(super) async fn load(services: Services, obtained: Arc<Obtained>) -> Arc<Self> {
        let (snapshot, (store, stopped)) = (services.snapshot(), Default::default());
        let acme = Arc::new(Acme { state_dir: snapshot.config.state_dir.clone(), services, obtained, store, stopped });
        for result in ["issued", "failed"] {
            acme.services.metrics.acme_orders.with_label_values(&[result]);
        }
        acme.follow(&snapshot.config).await;
        acme
    }

    /// Call it once the listeners can answer a validation.
    pub fn start(self: &Arc<Self>) {
        tokio::spawn(self.stopped.clone().run_until_cancelled_owned(self.clone().keep_following()));
    }

    /// What is under way is left to the next process, or to another node.
    pub fn stop(&self) {
        self.stopped.cancel();
    }

    pub(super) async fn catch_up(&self) {
        if let Some(store) = self.store.load_full() {
            store.share().await;
        }
    }

    pub fn status(&self) -> Vec<CertificateStatus> {
        let Some(store) = self.store.load_full() else { return Vec::new() };
        let status = |name: String| {
            let record = store.get(&name);
            let (issued, failure) = (record.certificate.as_ref(), record.failure.as_ref());
            CertificateStatus {
                expires_at: self.obtained.get(&name).map(|certificate| time(certificate.not_after)),
                renews_at: issued.map(|issued| time(renewal_time(issued))),
                failures: failure.map_or(0, |failure| failure.count),
                error: failure.map(|failure| failure.reason.clone()),
                fix: failure.map(|failure| failure.fix.clone()),
                retries_at: failure.map(|failure| time(failure.retry_at)),
                name,
            }
        };
        self.services.snapshot().config.acme_names().into_iter().map(status).collect()
    }

    /// Ends the wait after a failure. Returns the names that had one.
    pub async fn retry(&self) -> Vec<String> {
        let Some(store) = self.store.load_full() else { return Vec::new() };
        let names: Vec<_> = self.status().into_iter().filter(|it| it.failures > 0).map(|it| it.name).collect();
        for name in &names {
            let _ = store.change(name, |record| record.failure.iter_mut().for_each(|it| it.retry_at = now())).await;
        }
        names
    }

    async fn keep_following(self: Arc<Self>) {
        let (mut renewers, mut served_by) = (HashMap::new(), None);
        let (places, registering) = (Arc::new(Semaphore::new(MAX_AT_ONCE)), Arc::<Mutex<()>>::default());
        loop {
            let names = self.follow(&self.services.snapshot().config).await;
            let store = self.store.load_full();
            let directory = store.as_ref().map(|store| store.directory.clone());
            let is_same_authority = std::mem::replace(&mut served_by, directory.clone()) == directory;
            renewers.retain(|name, _| is_same_authority && names.contains(name));
            for (store, name) in store.iter().flat_map(|store| names.iter().map(move |name| (store, name))) {
                renewers.entry(name.clone()).or_insert_with(|| {
                    announce(store, name);
                    let (store, name) = (store.clone(), name.clone());
                    let renewer = Renewer { store, name, places: places.clone(), registering: registering.clone() };
                    AbortOnDropHandle::new(tokio::spawn(renewer.run()))
                });
            }
            tokio::time::sleep(TICK).await;
        }
    }

    /// Brings the store in line with the configuration and the fleet. Returns the names that are listed.
    async fn follow(&self, config: &Config) -> Vec<String> {
        let names = config.acme_names();
        self.obtained.end_challenges(now());
        if names.is_empty() {
            self.obtained.retain(&[]);
            self.store.store(None);
            return names;
        }
        let store =
            self.store.load_full().filter(|store| store.directory == config.acme.directory).unwrap_or_else(|| {
                let store = Store::new(
                    self.services.clone(),
                    &config.acme.directory,
                    self.state_dir.clone(),
                    self.obtained.clone(),
                );
                let why = if self.state_dir.is_none() { ", since `state_dir` is not set" } else { "" };
                tracing::info!("certificates are kept in {}{why}", store.folder.0.display());
                if self.services.fleet.is_some() && config.shield.secrets.is_empty() {
                    tracing::warn!(
                        "whoever can read Redis gets the certificates' keys; set `shield.secrets` to encrypt them"
                    );
                }
                store
            });
        store.list(&names).await;
        self.store.store(Some(store.clone()));
        store.share().await;
        self.services.metrics.acme_unsaved.set(store.save_rest().await as i64);
        names
    }
}

fn announce(store: &Store, name: &str) {
    let record = store.get(name);
    if record.certificate.is_none() {
        tracing::info!(
            "waiting for the first certificate for {name}; its DNS must point here, with port 80 or 443 open"
        );
    }
    if let Some(failure) = record.failure {
        let (reason, fix, next) = (failure.reason, failure.fix, time(failure.retry_at));
        tracing::warn!("the last order for {name} failed: {reason}. Likely fix: {fix}. The next try is at {next}");
    }
}
