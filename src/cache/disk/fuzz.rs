//! The disk's formats, for `crate::fuzz`.

use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::{journal, record};
use crate::cache::key::CacheKey;
use crate::cache::store::Cache;

/// Reads `bytes` as a record and as a journal. They get a checksum first, or none would get past that.
pub fn files(cache: &Cache, key: &CacheKey, bytes: &[u8]) {
    record::open(cache, key, 0, ([&xxh3_64(bytes).to_le_bytes(), bytes].concat().into(), 0));
    let mut checksum = Xxh3::new();
    checksum.update(bytes);
    journal::parse(&[&journal::header(bytes.len() as u64, &checksum), bytes].concat());
    journal::parse(bytes);
}
