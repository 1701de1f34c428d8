//! The right to work on one record: among the processes of a machine, and among the nodes of a fleet.

use std::io::ErrorKind;
use std::time::Duration;

use tokio::time::sleep;

use super::store::Store;

/// How long the lock of a node that has died holds up the others, and how often a live one renews it.
const LEASE: Duration = Duration::from_secs(6);
const RENEW_EVERY: Duration = Duration::from_secs(1);

pub enum NotLocked {
    Taken,
    NoRedis,
}

/// Runs `work` with the newest record at hand. It is dropped if the lock is lost. `alone` does without Redis.
pub async fn with_lock<T>(
    store: &Store,
    name: &str,
    alone: bool,
    work: impl Future<Output = T>,
) -> Result<T, NotLocked> {
    // A folder that cannot be written is reported by the first write.
    let file = store.folder.lock(name);
    if file.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
        return Err(NotLocked::Taken);
    }
    store.read(name).await;
    let Some(fleet) = &store.services.fleet else { return Ok(work.await) };
    let key = store.key(name);
    match (fleet.lock_acme(&key, LEASE).await, store.share().await) {
        (Some(false), _) => return Err(NotLocked::Taken),
        (None, _) | (_, false) if !alone => return Err(NotLocked::NoRedis),
        _ => {}
    }
    let keep = async {
        while fleet.lock_acme(&key, LEASE).await != Some(false) {
            sleep(RENEW_EVERY).await;
        }
    };
    let done = tokio::select! {
        done = work => done,
        () = keep => return Err(NotLocked::Taken),
    };
    fleet.lock_acme(&key, Duration::ZERO).await;
    Ok(done)
}
