//! The file of purges. Its header says how long it is and sums all of it, so that a lost purge cannot go unnoticed.
//! Without a sound journal, the segments beside it are void.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::cache::ledger::Mark;
use crate::engine::Micros;

const MAGIC: &[u8; 12] = b"tanggulcache";
/// Of the whole folder.
const VERSION: u32 = 1;
const HEADER_BYTES: u64 = 32;
/// It is written anew when it has grown by as much as it began with, and this.
const MIN_GROWTH: u64 = 256 << 10;

/// How far a node has read the fleet's purges.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bookmark {
    /// The last entry of the stream.
    pub cursor: String,
    /// Changes whenever Redis has lost its data.
    pub epoch: String,
    /// When there was no later entry, on the system's clock.
    pub at: Micros,
}

/// The journal's first item. Each further one is an `Addition`.
#[derive(Default, Serialize, Deserialize)]
pub struct Contents {
    pub seed: u64,
    /// Where the count of the process that wrote it began.
    pub first: u64,
    pub floor: u64,
    pub marks: Vec<Mark>,
    pub bookmark: Option<Bookmark>,
}

type Addition = (Vec<Mark>, Option<Bookmark>);

pub struct Journal {
    file: File,
    length: u64,
    first_length: u64,
    checksum: Box<Xxh3>,
}

/// The inner error says why it is void.
pub fn read(path: &Path) -> io::Result<Result<Contents, &'static str>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Err("is missing")),
        Ok(bytes) if bytes.starts_with(MAGIC) && !bytes[MAGIC.len()..].starts_with(&VERSION.to_le_bytes()) => {
            Ok(Err("is of another version"))
        }
        bytes => Ok(parse(&bytes?).ok_or("is damaged")),
    }
}

pub(super) fn parse(bytes: &[u8]) -> Option<Contents> {
    let mut rest = bytes.strip_prefix(MAGIC)?.get(4..)?;
    let (length, checksum) = (rest.try_get_u64_le().ok()?, rest.try_get_u64_le().ok()?);
    let mut items = rest.get(..length as usize).filter(|items| xxh3_64(items) == checksum)?;
    let mut contents: Contents = rmp_serde::from_read(&mut items).ok()?;
    while !items.is_empty() {
        let (marks, bookmark): Addition = rmp_serde::from_read(&mut items).ok()?;
        contents.marks.extend(marks);
        contents.bookmark = bookmark.or(contents.bookmark);
    }
    Some(contents)
}

pub(super) fn header(length: u64, checksum: &Xxh3) -> Vec<u8> {
    let mut header = MAGIC.to_vec();
    header.put_u32_le(VERSION);
    header.put_u64_le(length);
    header.put_u64_le(checksum.digest());
    header
}

impl Journal {
    pub fn create(path: &Path, contents: &Contents) -> io::Result<Self> {
        let (item, mut checksum) = (rmp_serde::to_vec(contents).map_err(io::Error::other)?, Box::new(Xxh3::new()));
        checksum.update(&item);
        let length = item.len() as u64;
        let file = crate::state::file::replace(path, |out| out.write_all(&[header(length, &checksum), item].concat()))?;
        Ok(Journal { file, length, first_length: length, checksum })
    }

    /// A kill in the midst of it leaves the journal as it was.
    pub fn append(&mut self, marks: &[Mark], bookmark: Option<&Bookmark>) -> io::Result<()> {
        let (item, mut checksum) =
            (rmp_serde::to_vec(&(marks, bookmark)).map_err(io::Error::other)?, self.checksum.clone());
        checksum.update(&item);
        let length = self.length + item.len() as u64;
        self.file.write_all_at(&item, HEADER_BYTES + self.length)?;
        self.file.write_all_at(&header(length, &checksum), 0)?;
        (self.length, self.checksum) = (length, checksum);
        Ok(())
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    pub fn bytes(&self) -> u64 {
        HEADER_BYTES + self.length
    }

    pub fn is_overgrown(&self) -> bool {
        self.length > 2 * self.first_length + MIN_GROWTH
    }

    /// An error if somebody has deleted it, as one would to empty the cache.
    pub fn check(&self) -> io::Result<()> {
        if self.file.metadata()?.nlink() == 0 { Err(io::Error::other("its files have been deleted")) } else { Ok(()) }
    }
}
