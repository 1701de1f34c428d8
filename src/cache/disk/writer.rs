//! The thread that owns the folder: it opens it, writes purges and records, and keeps it within its size.

use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use xxhash_rust::xxh3::xxh3_64;

use super::Disk;
use super::index::{BLOCK, Name, Place, State};
use super::journal::{self, Contents};
use super::log::Log;
use super::purges::Purges;
use super::record::Record;
use crate::cache::ledger::Standing;
use crate::cache::object::Object;
use crate::cache::store::Cache;
use crate::engine::SECOND;

/// How often the journal is flushed and looked after.
const TICK: Duration = Duration::from_secs(1);
/// When to try again after a failure, and while another process has the folder.
const RETRY: (Duration, Duration) = (Duration::from_secs(5), Duration::from_millis(20));
/// An upgrade takes less than this.
const LOCK_PATIENCE: Duration = Duration::from_secs(15);
/// The same failure is logged again only after the disk has worked for this long.
const NEWS_AFTER: Duration = Duration::from_secs(60);
/// For what only memory has when the process ends.
const LAST_WRITES: Duration = Duration::from_millis(500);
const MAX_RECORD_BYTES: u64 = 1 << 30;

struct Writer<'d> {
    disk: &'d Disk,
    cache: &'d Cache,
    log: Log<'d>,
    purges: Purges<'d>,
    _lock: File,
}

pub fn run(disk: &Disk, cache: &Cache) {
    let (began, mut complaint) = (Instant::now(), None);
    loop {
        let served = Writer::open(disk, cache).and_then(|mut writer| {
            let (opened, served) = (Instant::now(), writer.serve());
            complaint.take_if(|_| opened.elapsed() > NEWS_AFTER);
            served
        });
        disk.wanted_before.store(0, Relaxed);
        cache.metrics.cache_disk_up.set(0);
        let held = disk.index.write().shut(if served.is_ok() { State::Closed } else { State::Unknown });
        let Err(error) = served else { break };
        drop(held);
        let is_locked = error.kind() == ErrorKind::WouldBlock;
        if !(is_locked && began.elapsed() < LOCK_PATIENCE) && complaint.replace(error.kind()) != Some(error.kind()) {
            let why = if is_locked { "another process has it".to_owned() } else { error.to_string() };
            tracing::warn!("the cache goes without its disk until it can use {}: {why}", disk.folder.display());
        }
        if !rest(disk, if is_locked { RETRY.1 } else { RETRY.0 }, is_locked) {
            break;
        }
    }
    disk.progress.send_modify(|progress| progress.is_closed = true);
}

/// Keeps nobody waiting meanwhile. False if the process is ending.
fn rest(disk: &Disk, time: Duration, keeps_objects: bool) -> bool {
    let (until, mut queue) = (Instant::now() + time, disk.queue.lock());
    loop {
        while let Some((object, weight)) = queue.objects.pop_front_if(|_| !keeps_objects) {
            object.segment.store(0, Relaxed);
            queue.room += weight;
        }
        disk.progress.send_modify(|progress| progress.calls_answered = queue.calls);
        if queue.is_closing || disk.woken.wait_until(&mut queue, until).timed_out() {
            return !queue.is_closing;
        }
    }
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

impl<'d> Writer<'d> {
    fn open(disk: &'d Disk, cache: &'d Cache) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(&disk.folder)?;
        let lock = File::open(&disk.folder)?;
        lock.try_lock()?;
        let (mut log, path) = (Log::open(&disk.folder, disk.size, &disk.index)?, disk.folder.join("purges"));
        let (first, is_reopened) = (cache.ledger.first, disk.progress.borrow().inherited.is_some());
        let contents = journal::read(&path)?.and_then(|contents| match contents.first == first {
            false if is_reopened => Err("is another process's"),
            false if contents.marks.iter().map(|mark| mark.number).chain([contents.first]).any(|it| it >= first) => {
                Err("is ahead of the clock")
            }
            _ => Ok(contents),
        });
        let Contents { seed, floor, marks, bookmark, .. } = match contents {
            Ok(contents) => contents,
            Err(why) => {
                if log.bytes() > 0 {
                    tracing::warn!("the cache's disk is emptied, because {} {why}", path.display());
                }
                while log.drop_oldest()? {}
                Contents { seed: fastrand::u64(..), ..Contents::default() }
            }
        };
        cache.ledger.restore(floor, &marks);
        disk.index.write().seed = seed;
        let purges = Purges::new(disk, cache, path, seed, bookmark.clone());
        let mut writer = Writer { disk, cache, log, purges, _lock: lock };
        writer.save_purges()?;
        writer.make_room(0)?;
        disk.progress.send_modify(|progress| {
            progress.inherited.get_or_insert(bookmark);
        });
        writer.log.load(|| writer.purges.save().or_else(|error| writer.purges.void(error)))?;
        disk.index.write().state = State::Complete;
        cache.metrics.cache_disk_up.set(1);
        tracing::debug!("the cache's disk is open, with {} entries", disk.entries());
        Ok(writer)
    }

    /// Returns when the process is ending.
    fn serve(&mut self) -> io::Result<()> {
        let mut tick = Instant::now();
        loop {
            self.disk.wanted_before.store(self.log.first_young().into(), Relaxed);
            self.cache.metrics.cache_disk_bytes.set(self.bytes() as i64);
            let (next, is_closing) = self.next_object(tick);
            self.save_purges()?;
            if is_closing {
                return self.finish(next);
            }
            next.map(|object| self.write(&object)).transpose()?;
            if Instant::now() >= tick {
                self.make_room(0)?;
                self.purges.look_after()?;
                tick = Instant::now() + TICK;
            }
        }
    }

    /// Waits for any work, and tells whether the process is ending.
    fn next_object(&self, until: Instant) -> (Option<Arc<Object>>, bool) {
        let mut queue = self.disk.queue.lock();
        if queue.objects.is_empty() && queue.calls == self.disk.progress.borrow().calls_answered && !queue.is_closing {
            self.disk.woken.wait_until(&mut queue, until);
        }
        let next = queue.objects.pop_front();
        queue.room += next.as_ref().map_or(0, |(_, weight)| *weight);
        (next.map(|(object, _)| object), queue.is_closing)
    }

    /// Writes the queue, and then into free room what has been asked for only once.
    fn finish(&mut self, next: Option<Arc<Object>>) -> io::Result<()> {
        let until = Instant::now() + LAST_WRITES;
        let queued = std::mem::take(&mut self.disk.queue.lock().objects).into_iter().map(|(object, _)| object);
        for object in next.into_iter().chain(queued).take_while(|_| Instant::now() < until) {
            self.write(&object)?;
        }
        for object in self.cache.objects().take_while(|_| Instant::now() < until) {
            if object.segment.load(Relaxed) == 0 && self.bytes() + object.weight() as u64 + 3 * BLOCK <= self.disk.size
            {
                self.write(&object)?;
            }
        }
        self.save_purges()?;
        self.purges.look_after()
    }

    fn write(&mut self, object: &Arc<Object>) -> io::Result<()> {
        let (cache, name) = (self.cache, Name::of(&object.key));
        let (is_kept, weight) = (cache.standing(object) == Standing::Kept, object.weight());
        let record = Record::of(object, cache.clock.drift()).filter(|_| is_kept && !object.watch.is_softened());
        let Some(record) = record.filter(|record| record.len() <= MAX_RECORD_BYTES.min(self.disk.size / 4)) else {
            self.disk.forget(&object.key);
            return Ok(());
        };
        let place = self.append(name, &record, 0)?;
        object.segment.store(place.segment.into(), Relaxed);
        // A write to the URL may have come too early to find the record, and a coding too late to be in it.
        if object.watch.is_invalidated() {
            cache.invalidate_on_disk(name.url);
        } else if object.weight() != weight {
            self.disk.note_growth(object);
        }
        let (names, mut primary) = (&object.policy.vary, object.key.clone());
        primary.vary(&[], &[]);
        let varies = (xxh3_64(names.join(",").as_bytes()) as u32).max(1);
        let is_noted =
            |note: Place| note.varies == varies && note.segment >= self.log.first_young() && !note.is_inherited;
        if !names.is_empty()
            && !self.disk.index.read().get(Name::of(&primary)).is_some_and(is_noted)
            && let Some(note) = Record::of_variants(&primary, names)
        {
            self.append(Name::of(&primary), &note, varies)?;
        }
        Ok(())
    }

    fn append(&mut self, name: Name, record: &Record, varies: u32) -> io::Result<Place> {
        self.make_room(record.len() + 2 * BLOCK)?;
        let written = (self.cache.clock.wall(self.cache.clock.now()) / SECOND) as u32;
        let place = self.with_room(|writer| writer.log.append(name, record, varies, written))?;
        if self.disk.index.write().insert(name, place) {
            self.disk.admission.lock().note_new_record(record.len().next_multiple_of(BLOCK));
        }
        self.cache.metrics.cache_disk_written.inc_by(record.len());
        Ok(place)
    }

    fn save_purges(&mut self) -> io::Result<()> {
        self.with_room(|writer| writer.purges.save()).or_else(|error| self.purges.void(error))
    }

    /// Where the file system is full, the oldest segments give way.
    fn with_room<T>(&mut self, write: impl Fn(&mut Self) -> io::Result<T>) -> io::Result<T> {
        loop {
            match write(self) {
                Err(error) if is_full(&error) && self.log.drop_oldest()? => {}
                done => return done,
            }
        }
    }

    fn make_room(&mut self, bytes: u64) -> io::Result<()> {
        while self.bytes() + bytes > self.disk.size && self.log.drop_oldest()? {}
        Ok(())
    }

    fn bytes(&self) -> u64 {
        self.log.bytes() + self.purges.bytes().next_multiple_of(BLOCK)
    }
}
