//! The segments. Each is a `.data` file of records, and a `.list` file that names them, so that a start need not
//! read the records.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, IoSlice};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::RwLock;

use super::index::{BLOCK, ENTRY_BYTES, Index, Name, Place};
use super::record::Record;

const SEGMENTS: u64 = 64;
/// The index is locked for this many entries at a time.
const ENTRIES_AT_ONCE: usize = 512;
const KINDS: [&str; 2] = ["data", "list"];

pub struct Log<'d> {
    folder: &'d Path,
    index: &'d RwLock<Index>,
    size: u64,
    /// Oldest first.
    segments: VecDeque<Segment>,
    /// The newest segment's files, once it has been written to.
    head: Option<(Arc<File>, File)>,
    next: u32,
}

struct Segment {
    number: u32,
    data_bytes: u64,
    list_bytes: u64,
}

impl<'d> Log<'d> {
    pub fn open(folder: &'d Path, size: u64, index: &'d RwLock<Index>) -> io::Result<Self> {
        let mut numbers = Vec::new();
        for entry in fs::read_dir(folder)? {
            let name = entry?.file_name();
            let stem = name.to_str().and_then(|name| name.strip_prefix("segment-")?.split_once('.'));
            numbers.extend(stem.filter(|(_, kind)| KINDS.contains(kind)).and_then(|(it, _)| it.parse::<u32>().ok()));
        }
        numbers.sort_unstable();
        numbers.dedup();
        let next = numbers.last().map_or(1, |last| last.saturating_add(1));
        let mut log = Log { folder, index, size, segments: VecDeque::new(), head: None, next };
        for number in numbers {
            let [data, list] = log.paths(number).map(|path| fs::metadata(path).map_or(0, |file| file.len()));
            let (data_bytes, list_bytes) = (data.next_multiple_of(BLOCK), list - list % ENTRY_BYTES as u64);
            log.segments.push_back(Segment { number, data_bytes, list_bytes });
        }
        Ok(log)
    }

    /// Lists the records, the newest first, which are the likeliest to be asked for. A segment that cannot be read
    /// only takes room until its turn comes.
    pub fn load(&self, mut between: impl FnMut() -> io::Result<()>) -> io::Result<()> {
        for segment in self.segments.iter().rev() {
            let Ok(data) = File::open(&self.paths(segment.number)[0]) else { continue };
            self.index.write().segments.insert(segment.number, Arc::new(data));
            for some in self.entries(segment).rchunks(ENTRIES_AT_ONCE) {
                let mut index = self.index.write();
                some.iter().rev().for_each(|(name, place)| index.insert_older(*name, *place));
            }
            between()?;
        }
        Ok(())
    }

    pub fn bytes(&self) -> u64 {
        self.segments.iter().map(Segment::bytes).sum()
    }

    /// The first segment that is not among the next to go: the last third of a full log.
    pub fn first_young(&self) -> u32 {
        let mut newer = 0;
        let young = self.segments.iter().rev().take_while(|segment| {
            newer += segment.bytes();
            newer - segment.bytes() < self.size / 3 * 2
        });
        young.last().map_or(1, |segment| segment.number.max(1))
    }

    /// Returns where it now lies. The caller lists it in the index.
    pub fn append(&mut self, name: Name, record: &Record, varies: u32, written: u32) -> io::Result<Place> {
        if self.segments.back().is_none_or(|last| last.data_bytes >= self.size / SEGMENTS) {
            self.segments.push_back(Segment { number: self.next, data_bytes: 0, list_bytes: 0 });
            (self.head, self.next) = (None, self.next.saturating_add(1));
        }
        let (data, list) = match self.head.take() {
            Some(files) => files,
            None => self.open_head()?,
        };
        let Some(segment) = self.segments.back_mut() else { return Err(io::ErrorKind::NotFound.into()) };
        let (block, length) = ((segment.data_bytes / BLOCK) as u32, record.len() as u32);
        let place = Place { segment: segment.number, block, length, written, varies, is_inherited: false };
        let parts = record.sealed(self.index.read().seed);
        write_all_at(&data, &mut parts.iter().map(|part| IoSlice::new(part)).collect::<Vec<_>>(), place.offset())?;
        list.write_all_at(&place.entry(name), segment.list_bytes)?;
        segment.data_bytes += record.len().next_multiple_of(BLOCK);
        segment.list_bytes += ENTRY_BYTES as u64;
        self.head = Some((data, list));
        Ok(place)
    }

    /// False if there is none.
    pub fn drop_oldest(&mut self) -> io::Result<bool> {
        let Some(segment) = self.segments.pop_front() else { return Ok(false) };
        self.head.take_if(|_| self.segments.is_empty());
        let file = self.index.write().segments.remove(&segment.number);
        for some in self.entries(&segment).chunks(ENTRIES_AT_ONCE).filter(|_| file.is_some()) {
            let mut index = self.index.write();
            some.iter().for_each(|(name, place)| index.remove_at(*name, *place));
        }
        for path in self.paths(segment.number) {
            fs::remove_file(path)
                .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
        }
        Ok(true)
    }

    fn open_head(&self) -> io::Result<(Arc<File>, File)> {
        let number = self.segments.back().map_or(self.next, |last| last.number);
        let open = |path| File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path);
        let [data, list] = self.paths(number).map(open);
        let data = Arc::new(data?);
        let _replaced = self.index.write().segments.insert(number, data.clone());
        Ok((data, list?))
    }

    fn entries(&self, segment: &Segment) -> Vec<(Name, Place)> {
        let list = fs::read(&self.paths(segment.number)[1]).unwrap_or_default();
        let entries = list.as_chunks().0.iter().map(|entry| Place::from_entry(entry, segment.number));
        entries.filter(|(_, place)| place.offset() + u64::from(place.length) <= segment.data_bytes).collect()
    }

    fn paths(&self, number: u32) -> [PathBuf; 2] {
        KINDS.map(|kind| self.folder.join(format!("segment-{number:010}.{kind}")))
    }
}

impl Segment {
    fn bytes(&self) -> u64 {
        self.data_bytes + self.list_bytes.next_multiple_of(BLOCK)
    }
}

fn write_all_at(file: &File, mut parts: &mut [IoSlice<'_>], mut offset: u64) -> io::Result<()> {
    while !parts.is_empty() {
        let written = rustix::io::retry_on_intr(|| rustix::io::pwritev(file, parts, offset))?;
        if written == 0 {
            return Err(io::ErrorKind::WriteZero.into());
        }
        IoSlice::advance_slices(&mut parts, written);
        offset += written as u64;
    }
    Ok(())
}
