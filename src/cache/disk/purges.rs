//! Keeps the journal in step with the ledger.

use std::path::PathBuf;
use std::{fs, io};

use super::Disk;
use super::journal::{Bookmark, Contents, Journal};
use crate::cache::store::Cache;

pub struct Purges<'d> {
    disk: &'d Disk,
    cache: &'d Cache,
    path: PathBuf,
    journal: Option<Journal>,
    seed: u64,
    bookmark: Option<Bookmark>,
    is_flushed: bool,
}

impl<'d> Purges<'d> {
    /// The first `save` writes the journal anew.
    pub fn new(disk: &'d Disk, cache: &'d Cache, path: PathBuf, seed: u64, bookmark: Option<Bookmark>) -> Self {
        Purges { disk, cache, path, journal: None, seed, bookmark, is_flushed: true }
    }

    pub fn bytes(&self) -> u64 {
        self.journal.as_ref().map_or(0, Journal::bytes)
    }

    pub fn save(&mut self) -> io::Result<()> {
        // The bookmark first: the ledger then has all that it speaks for.
        let (calls, bookmark) = {
            let mut queue = self.disk.queue.lock();
            (queue.calls, queue.bookmark.take())
        };
        if self.journal.is_some() && calls == self.disk.progress.borrow().calls_answered && bookmark.is_none() {
            return Ok(());
        }
        self.bookmark = bookmark.clone().or(self.bookmark.take());
        // After a failure there is no journal, and so the next try writes all anew.
        self.journal = Some(match (self.journal.take(), self.cache.ledger.take_unsaved()) {
            (Some(journal), Some(marks)) if marks.is_empty() && bookmark.is_none() => journal,
            (Some(mut journal), Some(marks)) if !journal.is_overgrown() => {
                self.is_flushed &= marks.is_empty();
                journal.append(&marks, bookmark.as_ref()).map(|()| journal)?
            }
            _ => {
                let ((floor, marks), first) = (self.cache.ledger.snapshot(), self.cache.ledger.first);
                Journal::create(
                    &self.path,
                    &Contents { seed: self.seed, first, floor, marks, bookmark: self.bookmark.clone() },
                )?
            }
        });
        self.disk.progress.send_modify(|progress| progress.calls_answered = calls);
        Ok(())
    }

    pub fn look_after(&mut self) -> io::Result<()> {
        let Some(journal) = &self.journal else { return Ok(()) };
        if !std::mem::replace(&mut self.is_flushed, true) {
            journal.sync().or_else(|error| self.void(error))?;
        }
        journal.check()
    }

    /// A journal that may lack a purge must not be found by the next process.
    pub fn void(&self, error: io::Error) -> io::Result<()> {
        let _ = fs::remove_file(&self.path);
        Err(error)
    }
}
