//! A shortcut into a large table that is sorted by IPv4 address.
//!
//! A binary search over a million entries misses the processor's cache about ten times, and this about twice.

use std::ops::Range;

/// A smaller table stays in the cache.
const MIN_ENTRIES: usize = 4096;

/// For each /16, how many entries start before it. It is empty for a small table.
#[derive(Default)]
pub struct Buckets(Vec<u32>);

impl Buckets {
    pub fn new<T>(entries: &[T], start: impl Fn(&T) -> u32) -> Self {
        let before = |bucket: u32| entries.partition_point(|entry| start(entry) >> 16 < bucket) as u32;
        Buckets(if entries.len() < MIN_ENTRIES { Vec::new() } else { (0..=1 << 16).map(before).collect() })
    }

    /// The index of the last entry that starts at or before `address`.
    #[inline]
    pub fn find<T>(&self, entries: &[T], start: impl Fn(&T) -> u32, address: u32) -> Option<usize> {
        let bucket = (address >> 16) as usize;
        let within: Range<usize> = match self.0.get(bucket..bucket + 2) {
            Some(&[from, to]) => from as usize..to as usize,
            _ => 0..entries.len(),
        };
        let (skipped, entries) = (within.start, &entries[within]);
        let is_before = |entry: &T| start(entry) <= address;
        // Counting asks for all of a few cache lines at once, where a search waits for each in turn.
        let count = if entries.len() <= 32 {
            entries.iter().filter(|it| is_before(it)).count()
        } else {
            entries.partition_point(is_before)
        };
        (skipped + count).checked_sub(1)
    }
}
