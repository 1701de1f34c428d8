//! Brings a record into memory, without ever making a worker wait for the disk.

use std::io::IoSliceMut;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::io::{ReadWriteFlags, preadv2};
use tokio::time::timeout;

use super::Disk;
use super::index::{Name, Place};
use super::record::{self, Loaded};
use crate::cache::key::CacheKey;
use crate::cache::object::{Freshness, Object};
use crate::cache::store::Cache;
use crate::compression::Gain;
use crate::engine::SECOND;
use crate::telemetry::DiskRead;

pub const READ_THREADS: usize = 16;
/// Beyond this many that wait for the disk, or after this long, a read is a miss.
pub const MAX_READS: usize = 256;
const READ_PATIENCE: Duration = Duration::from_secs(1);
/// Up to this size, a worker itself copies a record that the kernel has in memory. A change of thread costs more.
const MAX_INLINE_BYTES: u32 = 256 << 10;
const MIN_PASSING_BYTES: usize = 32 << 10;

impl Disk {
    /// What it has under `key`. `None` if that is the note of what the URL varies by.
    pub(in crate::cache) async fn load(
        &self,
        cache: &'static Cache,
        key: &CacheKey,
    ) -> Result<Option<Arc<Object>>, DiskRead> {
        let name = Name::of(key);
        let place = self.index.read().usable(name).ok_or(DiskRead::Purged)?.0;
        let loaded = self.read(cache, key, name, place).await.and_then(|loaded| match loaded {
            Loaded::Varies(names) => {
                cache.note_variants(key, &names);
                Ok(None)
            }
            Loaded::Object(object) if cache.is_purged(&object) => Err(DiskRead::Purged),
            Loaded::Object(object) => {
                object.segment.store(place.segment.into(), Relaxed);
                if self.is_worth_memory(cache, &object, name) {
                    cache.insert(&object);
                }
                Ok(Some(object))
            }
        });
        if matches!(loaded, Err(DiskRead::Purged | DiskRead::Damaged)) {
            self.index.write().remove_at(name, place);
            self.admission.lock().seen.has_seen(name.key);
        }
        cache.metrics.disk_reads(loaded.as_ref().map_or_else(|why| *why, |_| DiskRead::Hit)).inc();
        loaded
    }

    /// Once memory is short, a large body that can be sent as it is gets a place there only by being read again soon.
    fn is_worth_memory(&self, cache: &Cache, object: &Object, name: Name) -> bool {
        cache.bytes() < cache.memory.limit() / 2
            || object.weight() < MIN_PASSING_BYTES
            || object.gain != Gain::None
            || object.freshness(self.clock.now() + SECOND) != Freshness::Fresh
            || self.lately_read.lock().has_seen(name.key)
    }

    async fn read(&self, cache: &'static Cache, key: &CacheKey, name: Name, place: Place) -> Result<Loaded, DiskRead> {
        let mut buffer = cache.memory.buffer_to_fill(place.length as usize).ok_or(DiskRead::Busy)?;
        // Under the lock, or the worker could be the one to close a deleted file, which takes long.
        let (seed, unread) = {
            let index = self.index.read();
            let file = index.usable(name).filter(|(listed, _)| *listed == place).ok_or(DiskRead::Busy)?.1;
            let is_read = place.length <= MAX_INLINE_BYTES
                && preadv2(file, &mut [IoSliceMut::new(buffer.as_mut())], place.offset(), ReadWriteFlags::NOWAIT)
                    == Ok(place.length as usize);
            let permit = (!is_read).then(|| self.reads.clone().try_acquire_owned());
            (index.seed, permit.transpose().map_err(|_| DiskRead::Busy)?.map(|permit| (file.clone(), permit)))
        };
        let Some((file, permit)) = unread else {
            return record::open(cache, key, seed, buffer.freeze()).ok_or(DiskRead::Damaged);
        };
        let key = key.clone();
        let read = cache.background.spawn_blocking(move || {
            let _permit = permit;
            file.read_exact_at(buffer.as_mut(), place.offset()).ok()?;
            record::open(cache, &key, seed, buffer.freeze())
        });
        timeout(READ_PATIENCE, read).await.map_err(|_| DiskRead::Busy)?.ok().flatten().ok_or(DiskRead::Damaged)
    }
}
