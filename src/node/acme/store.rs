//! One authority's records: in memory, on disk, in the fleet, and in force on the listeners.
//!
//! Whichever copy has the greatest stamp stands, so each place is restored from the others.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use xxhash_rust::xxh3::xxh3_64;

use crate::acme::now;
use crate::config::{Certificate, Directory};
use crate::fleet::{Envelope, Revision};
use crate::node::services::Services;
use crate::state::acme::{ACCOUNT, Folder, Record};
use crate::tls::Obtained;

pub struct Store {
    pub services: Services,
    pub directory: Directory,
    pub folder: Folder,
    /// Names its folder, and sets its records apart in Redis.
    authority: String,
    obtained: Arc<Obtained>,
    /// The account's, and those of the names that are listed.
    records: Mutex<HashMap<String, Record>>,
    /// Those that the disk has not taken.
    unsaved: tokio::sync::Mutex<HashSet<String>>,
    shared: tokio::sync::Mutex<Shared>,
}

/// What is known of Redis.
#[derive(Default)]
struct Shared {
    revision: Option<Revision>,
    stamps: HashMap<String, u64>,
    /// Those that have been looked at under the present secret. Twice would make nodes with different ones take turns.
    resealed: HashSet<String>,
    secret: Option<String>,
}

impl Store {
    pub fn new(
        services: Services,
        directory: &Directory,
        state_dir: Option<PathBuf>,
        obtained: Arc<Obtained>,
    ) -> Arc<Self> {
        let directory = directory.clone();
        let host = directory.0.domain().unwrap_or("authority");
        let authority = format!("{host}-{:08x}", xxh3_64(directory.0.as_str().as_bytes()) as u32);
        // Nobody can write to the last, so no order is placed that a restart would forget.
        let state = state_dir.or_else(Folder::usual).unwrap_or_else(|| "/dev/null".into());
        let (folder, (records, unsaved, shared)) = (Folder(state.join("acme").join(&authority)), Default::default());
        Arc::new(Store { services, directory, folder, authority, obtained, records, unsaved, shared })
    }

    pub fn get(&self, name: &str) -> Record {
        self.records.lock().get(name).cloned().unwrap_or_default()
    }

    pub fn look<R>(&self, name: &str, look: impl FnOnce(&Record) -> R) -> Option<R> {
        self.records.lock().get(name).map(look)
    }

    pub fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.authority)
    }

    /// From now on it has these names alone. The files of others stay, so that listing one again orders nothing.
    pub async fn list(&self, names: &[String]) {
        self.records.lock().retain(|name, _| name == ACCOUNT || names.contains(name));
        self.obtained.retain(names);
        for name in names.iter().map(String::as_str).chain([ACCOUNT]) {
            if self.look(name, |_| ()).is_none() {
                self.records.lock().insert(name.to_owned(), Record::default());
                self.read(name).await;
                self.fall_back(name).await;
                self.shared.lock().await.revision = None;
            }
        }
    }

    /// After a change of authority, the last one's certificate is shown until the new one has given its own.
    async fn fall_back(&self, name: &str) {
        let (folder, own) = (self.folder.clone(), name.to_owned());
        if self.obtained.get(name).is_none()
            && let Ok(Some(issued)) = spawn_blocking(move || folder.any_certificate(&own)).await
            && let Ok(certificate) = Certificate::parse(name, &issued.chain, &issued.key)
        {
            self.obtained.insert(name, certificate);
        }
    }

    /// Whether the fleet has a newer record, under a secret that this node lacks.
    pub async fn is_unreadable(&self, name: &str) -> bool {
        self.shared.lock().await.stamps.get(name).is_some_and(|stamp| *stamp > self.get(name).stamp)
    }

    /// Takes in what another process has written.
    pub async fn read(&self, name: &str) {
        let (folder, own) = (self.folder.clone(), name.to_owned());
        if let Ok(Some(record)) = spawn_blocking(move || folder.read(&own)).await {
            self.take(name, record);
        }
    }

    /// An error if it is only in memory.
    pub async fn change(&self, name: &str, change: impl FnOnce(&mut Record)) -> io::Result<()> {
        self.take(name, self.get(name).changed(change));
        let saved = self.save(name).await;
        if self.share().await { Ok(()) } else { saved }
    }

    /// Tries again what the disk has not taken.
    pub async fn save_rest(&self) -> usize {
        let names = self.unsaved.lock().await.clone();
        for name in names {
            let _ = self.save(&name).await;
        }
        self.unsaved.lock().await.len()
    }

    /// Exchanges records with Redis, where either side has changed. False if there is no Redis to be had.
    pub async fn share(&self) -> bool {
        let Some(fleet) = &self.services.fleet else { return false };
        let mut shared = self.shared.lock().await;
        let snapshot = self.services.snapshot();
        let secrets: Vec<String> = snapshot.config.shield.secrets.iter().map(|secret| secret.0.clone()).collect();
        if shared.secret.as_ref() != secrets.first() {
            *shared = Shared { secret: secrets.first().cloned(), ..Shared::default() };
        }
        // The second time it offers what the first has shown to be missing.
        for _ in 0..2 {
            let Some(revision) = fleet.acme_revision().await else { return false };
            let offer = self.offer(&shared);
            if offer.is_empty() && shared.revision == Some(revision) {
                break;
            }
            let Some((revision, envelopes)) = fleet.exchange_acme(&offer).await else { return false };
            (shared.revision, shared.stamps) = (Some(revision), HashMap::new());
            for envelope in envelopes {
                self.receive(&envelope, &secrets, &mut shared).await;
            }
        }
        true
    }

    fn offer(&self, shared: &Shared) -> Vec<Envelope> {
        let (records, now) = (self.records.lock(), now() as u64 * crate::engine::SECOND);
        let newer =
            records.iter().filter(|(name, record)| record.stamp > shared.stamps.get(*name).copied().unwrap_or(0));
        newer.filter_map(|(name, record)| Envelope::seal(self.key(name), record, shared.secret.as_ref(), now)).collect()
    }

    async fn receive(&self, envelope: &Envelope, secrets: &[String], shared: &mut Shared) {
        let Some(name) = envelope.name.strip_prefix(&self.key("")) else { return };
        let Some(own_stamp) = self.look(name, |record| record.stamp) else { return };
        shared.stamps.insert(name.to_owned(), envelope.stamp);
        let newer = (envelope.stamp > own_stamp).then(|| envelope.open(secrets));
        let mut is_changed = newer.clone().flatten().is_some_and(|record| self.take(name, record));
        if shared.resealed.insert(name.to_owned()) && envelope.open(&secrets[..secrets.len().min(1)]).is_none() {
            is_changed |= own_stamp > 0 && self.take(name, self.get(name).changed(|_| {}));
        }
        if newer.is_some_and(|opened| opened.is_none()) {
            tracing::warn!("cannot read the fleet's record of {name}; give every node the same `shield.secrets`");
        }
        if is_changed {
            let _ = self.save(name).await;
        }
    }

    /// True if it is newer than what was known.
    fn take(&self, name: &str, mut record: Record) -> bool {
        let mut records = self.records.lock();
        let Some(known) = records.get_mut(name).filter(|known| known.stamp < record.stamp) else { return false };
        let chain = |record: &Record| record.certificate.as_ref().map(|issued| issued.chain.clone());
        if let Some(issued) = record.certificate.as_ref().filter(|_| chain(&record) != chain(known)) {
            match Certificate::parse(name, &issued.chain, &issued.key) {
                Ok(certificate) => self.obtained.insert(name, certificate),
                Err(error) => {
                    tracing::warn!("a stored certificate is passed over: {error}");
                    record.certificate = known.certificate.clone();
                }
            }
        }
        self.obtained.set_challenge(name, record.challenge.as_ref());
        *known = record;
        true
    }

    async fn save(&self, name: &str) -> io::Result<()> {
        let mut unsaved = self.unsaved.lock().await;
        let (folder, own, record) = (self.folder.clone(), name.to_owned(), self.get(name));
        let saved =
            if record.stamp == 0 { Ok(()) } else { spawn_blocking(move || folder.write(&own, &record)).await? };
        match &saved {
            Ok(()) => drop(unsaved.remove(name)),
            Err(error) if unsaved.insert(name.to_owned()) => {
                tracing::error!("cannot write the record of {name} to {}: {error}", self.folder.0.display());
            }
            Err(_) => {}
        }
        saved
    }
}
