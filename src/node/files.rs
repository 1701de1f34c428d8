//! Reads list files and geo databases again when they change.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::services::Services;
use super::snapshot::ConfigSnapshot;
use crate::config::WatchedFile;
use crate::networks::{Edition, FileStamp, FromFile};

const LOOK_EVERY: Duration = Duration::from_millis(500);

/// By path, the files that differ from what is in use.
type Changes = HashMap<PathBuf, Change>;

#[derive(Default)]
pub struct FileWatcher(Mutex<Changes>);

#[derive(Clone, Copy)]
struct Change {
    /// `None` for a file that has gone.
    stamp: Option<FileStamp>,
    is_unusable: bool,
}

impl FileWatcher {
    /// Whether what is in use is what the file holds, or is about to be.
    pub fn is_healthy(&self, path: &Path) -> bool {
        self.0.lock().get(path).is_none_or(|change| !change.is_unusable)
    }

    pub async fn keep_watching(self: Arc<Self>, services: Services) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let (watcher, snapshot) = (self.clone(), services.snapshot());
            let _ = tokio::task::spawn_blocking(move || watcher.look(&snapshot)).await;
        }
    }

    fn look(&self, snapshot: &ConfigSnapshot) {
        let (before, mut after, geo) = (self.0.lock().clone(), Changes::new(), &snapshot.config.geo);
        for (name, list) in snapshot.config.every_list() {
            if list.files.iter().filter(|file| renew(file, &before, &mut after)).count() > 0 {
                snapshot.warn_of_covered_proxy(&name);
            }
        }
        if let Some(file) = &geo.country {
            renew(file, &before, &mut after);
        }
        if let Some(file) = &geo.asn {
            renew(file, &before, &mut after);
        }
        *self.0.lock() = after;
    }
}

/// True if it was read. A file is read once it has stayed the same between two looks, since until then it may be
/// half written.
fn renew<T: FromFile>(file: &WatchedFile<T>, before: &Changes, after: &mut Changes) -> bool {
    let (path, stamp) = (&file.path, FileStamp::of(&file.path));
    if file.latest.edition().is_some_and(|edition| edition.stamp == stamp) {
        return false;
    }
    let is_unusable = match before.get(path).filter(|seen| seen.stamp == stamp) {
        None => false,
        Some(Change { is_unusable: true, .. }) => true,
        // That is what a failed `curl > FILE` leaves, and an empty list of proxies would make all readers one client.
        Some(_) if stamp.is_some_and(|stamp| stamp.size == 0) => {
            tracing::warn!("{} is empty, so what it last held stands; reload if that is meant", path.display());
            true
        }
        Some(_) => match Edition::<T>::read(path) {
            Ok(edition) => {
                match edition.value.warning() {
                    Some(warning) => tracing::warn!("{} was read again: {warning}", path.display()),
                    None => tracing::info!("{} was read again", path.display()),
                }
                file.latest.replace(Arc::new(edition));
                return true;
            }
            Err(error) => {
                tracing::warn!("cannot use {}, so what it last held stands: {error}", path.display());
                true
            }
        },
    };
    after.insert(path.clone(), Change { stamp, is_unusable });
    false
}
