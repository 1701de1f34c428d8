//! The tier behind the memory: a log of records in segment files, whose oldest goes when room is needed.
//!
//! One thread does all the writing. A worker only looks into the index, and reads what the kernel has in memory.
//! Any failure shuts the tier until it can be opened again, and costs only hits.

mod admission;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod index;
mod journal;
mod log;
mod purges;
mod reader;
mod record;
mod writer;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, RwLock};
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

use self::admission::{Admission, Seen};
use self::index::{Index, Name, State};
pub use self::journal::Bookmark;
pub use self::reader::READ_THREADS;
use super::key::CacheKey;
use super::object::Object;
use super::store::Cache;
use crate::clock::Clock;
use crate::config::CacheDisk;
use crate::engine::{Micros, SECOND};

/// Objects that wait to be written hold up to this share of the cache's memory.
const QUEUE_SHARE: usize = 10;
/// How long a purge waits for the disk to note it, and a process that ends for its last writes.
const PURGE_PATIENCE: Duration = Duration::from_secs(1);
const CLOSE_PATIENCE: Duration = Duration::from_secs(3);
/// A page that lives for less than the first is written at most once in the second.
const SHORT_LIFE: (Micros, Micros) = (60 * SECOND, 300 * SECOND);
/// As an object's segment: it is not to be offered again.
const SETTLED: u64 = u64::MAX;

pub struct Disk {
    folder: PathBuf,
    size: u64,
    clock: Clock,
    index: RwLock<Index>,
    /// A hit offers an object whose segment lies before this one. Segments count from 1, so 1 is for those that have
    /// none, and 0 for no object at all.
    wanted_before: AtomicU64,
    admission: Mutex<Admission>,
    lately_read: Mutex<Seen>,
    queue: Mutex<Queue>,
    woken: Condvar,
    progress: watch::Sender<Progress>,
    reads: Arc<Semaphore>,
}

/// The writer's work.
#[derive(Default)]
struct Queue {
    /// Each with its weight.
    objects: VecDeque<(Arc<Object>, usize)>,
    room: usize,
    /// How often it has been called to the ledger.
    calls: u64,
    bookmark: Option<Bookmark>,
    is_closing: bool,
}

#[derive(Default)]
struct Progress {
    calls_answered: u64,
    /// Once the folder has been opened: how far the process before had read the fleet's purges.
    inherited: Option<Option<Bookmark>>,
    is_closed: bool,
}

impl Disk {
    pub(super) fn new(config: &CacheDisk, memory: usize, clock: Clock) -> Self {
        Disk {
            folder: config.path.value.clone(),
            size: config.size.0,
            clock,
            index: RwLock::default(),
            wanted_before: AtomicU64::new(0),
            admission: Mutex::new(Admission::new(config.size.0, clock.now())),
            lately_read: Mutex::new(Seen::new((memory as u64 >> 18).max(64))),
            queue: Mutex::default(),
            woken: Condvar::new(),
            progress: watch::Sender::default(),
            reads: Arc::new(Semaphore::new(reader::MAX_READS)),
        }
    }

    /// Opens the folder in the background. What it holds is served only after `trust_inherited`.
    pub(super) fn start(&'static self, cache: &'static Cache) -> std::io::Result<()> {
        cache.metrics.cache_disk_size.set(self.size as i64);
        self.queue.lock().room = cache.memory.limit() / QUEUE_SHARE;
        std::thread::Builder::new().name("cache-disk".to_owned()).spawn(|| writer::run(self, cache)).map(drop)
    }

    /// Waits for the folder to be opened. `None` if the process before was in no fleet.
    pub async fn inherited_bookmark(&self) -> Option<Bookmark> {
        self.progress.subscribe().wait_for(|it| it.inherited.is_some()).await.ok()?.inherited.clone()?
    }

    /// The ledger has every purge since what earlier processes have stored.
    pub fn trust_inherited(&self) {
        self.index.write().trusts_inherited = true;
    }

    /// Purges all that earlier processes have stored.
    pub fn disown_inherited(&self, cache: &Cache) {
        cache.ledger.restore(cache.ledger.first, &[]);
        self.wake();
    }

    /// The ledger has the fleet's purges up to here.
    pub fn note_bookmark(&self, bookmark: Bookmark) {
        self.queue.lock().bookmark = Some(bookmark);
        self.wake();
    }

    /// Returns when the purges so far would outlive a kill, or the disk has been given time enough.
    pub async fn save_purges(&self) {
        let (call, mut progress) = (self.call(), self.progress.subscribe());
        let _ = timeout(PURGE_PATIENCE, progress.wait_for(|it| it.calls_answered >= call || it.is_closed)).await;
    }

    /// Writes what there is time and room for, and leaves the folder to the next process.
    pub(super) async fn close(&self) {
        self.queue.lock().is_closing = true;
        self.wake();
        let _ = timeout(CLOSE_PATIENCE, self.progress.subscribe().wait_for(|it| it.is_closed)).await;
    }

    pub fn entries(&self) -> usize {
        self.index.read().len()
    }

    pub(super) fn wake(&self) {
        self.call();
    }

    pub(super) fn has(&self, key: &CacheKey) -> bool {
        self.index.read().usable(Name::of(key)).is_some()
    }

    pub(super) fn forget(&self, key: &CacheKey) {
        let name = Name::of(key);
        if self.index.read().get(name).is_some() {
            self.index.write().remove(name);
        }
    }

    /// True if the files may hold anything of this URL.
    pub(super) fn forget_url(&self, url: u64) -> bool {
        let (state, is_listed) = {
            let index = self.index.read();
            (index.state, index.names_of(url).next().is_some())
        };
        if is_listed {
            self.index.write().remove_url(url);
        }
        is_listed || state == State::Unknown
    }

    /// `object` has come from its origin.
    pub(super) fn note_fetch(&self, object: &Arc<Object>) {
        let (name, now) = (Name::of(&object.key), self.clock.now());
        let known = self.index.read().get(name);
        let is_short_lived = object.policy.fresh_until.saturating_sub(object.policy.born) < SHORT_LIFE.0;
        if is_short_lived && known.is_some_and(|place| self.clock.wall(now) < place.written_at() + SHORT_LIFE.1) {
            return object.segment.store(SETTLED, Relaxed);
        }
        let is_wanted = known.is_some() || self.admission.lock().admits(name.key, object.weight() as u64, now);
        // What the disk has of it is out of date.
        if !(is_wanted && self.enqueue(object)) && known.is_some() {
            self.index.write().remove(name);
        }
    }

    /// A hit shows that `object` is worth a place, or worth saving from the end of the log.
    #[inline]
    pub(super) fn note_hit(&self, object: &Arc<Object>) {
        let segment = object.segment.load(Relaxed);
        if segment < self.wanted_before.load(Relaxed)
            && (segment == 0 || self.admission.lock().may_rewrite(object.weight() as u64))
        {
            self.enqueue(object);
        }
    }

    /// `object` has gained a coding.
    pub(super) fn note_growth(&self, object: &Arc<Object>) {
        if !matches!(object.segment.load(Relaxed), 0 | SETTLED) {
            self.enqueue(object);
        }
    }

    fn enqueue(&self, object: &Arc<Object>) -> bool {
        let (weight, mut queue) = (object.weight(), self.queue.lock());
        let has_room = weight <= queue.room && !queue.is_closing;
        if has_room && object.segment.swap(SETTLED, Relaxed) != SETTLED {
            queue.room -= weight;
            queue.objects.push_back((object.clone(), weight));
            self.woken.notify_one();
        }
        has_room
    }

    fn call(&self) -> u64 {
        let mut queue = self.queue.lock();
        queue.calls += 1;
        self.woken.notify_one();
        queue.calls
    }
}
