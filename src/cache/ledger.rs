//! What has been purged. A purge only leaves a numbered mark here, whatever it covers. Each object knows the count
//! at which the origin was asked for it, and is held against the later marks when it is next used.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::fields::StoredFields;
use super::key::CacheKey;
use super::stamps::{Stamp, Stamps};

/// Beyond this many the older half is forgotten, with every object that has not been held against them.
pub(super) const MAX_MARKS: usize = 200_000;
/// Beyond this many marks that the disk has yet to take, it gets the whole ledger anew.
const MAX_UNSAVED: usize = 10_000;

pub(super) struct Ledger {
    /// Where this process's count began. It is the time, so that it lies above all counts of earlier ones.
    pub first: u64,
    count: AtomicU64,
    /// The count at which the marks last changed.
    changed: AtomicU64,
    marks: RwLock<Marks>,
    pub stamps: Stamps,
}

#[derive(Default)]
struct Marks {
    /// The numbers of the last hard and the last soft purge.
    numbers: HashMap<Selector, [u64; 2], ahash::RandomState>,
    prefix_lengths: BTreeSet<u32>,
    /// Marks up to this number may have been forgotten.
    floor: u64,
    /// `None` if there have been too many.
    unsaved: Option<Vec<Mark>>,
}

/// What a purge names, by its hash. A collision only takes another object along.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Selector {
    Url(u64),
    /// With the length of its target.
    Prefix(u64, u32),
    Tag(u64),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Mark {
    pub selector: Selector,
    pub number: u64,
    pub soft: bool,
}

/// Tells whether a response has been purged since the origin was asked for it.
pub struct Watch {
    stamp: Arc<Stamp>,
    since: u64,
    /// It has been held against the marks up to this one.
    checked: AtomicU64,
    softened: AtomicBool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Standing {
    Kept,
    Softened,
    Purged,
}

/// A target on one host, or with an empty one on all. WordPress writes escapes in lower case, and browsers in upper.
pub(super) fn url_hash(host: &[u8], target: &[u8]) -> u64 {
    let mut folded = Cow::Borrowed(target);
    for at in memchr::memchr_iter(b'%', target) {
        folded.to_mut()[at..target.len().min(at + 3)].make_ascii_uppercase();
    }
    xxh3_64_with_seed(&folded, xxh3_64(host))
}

impl Selector {
    pub fn prefix(host: &[u8], target: &[u8]) -> Self {
        Selector::Prefix(url_hash(host, target), target.len() as u32)
    }

    pub fn tag(tag: &[u8]) -> Self {
        Selector::Tag(xxh3_64(&tag.to_ascii_lowercase()))
    }
}

impl Watch {
    pub(super) fn is_softened(&self) -> bool {
        self.softened.load(SeqCst)
    }

    pub(super) fn is_invalidated(&self) -> bool {
        self.stamp.invalidated.load(SeqCst) > self.since
    }

    /// No mark up to this one concerns it, unless it is softened.
    pub(super) fn checked(&self) -> u64 {
        self.checked.load(SeqCst)
    }

    /// For another object of the same response.
    pub(super) fn sibling(&self) -> Watch {
        Watch::new(self.stamp.clone(), self.checked())
    }

    fn new(stamp: Arc<Stamp>, since: u64) -> Self {
        Watch { stamp, since, checked: since.into(), softened: false.into() }
    }
}

impl Ledger {
    pub fn new(first: u64) -> Self {
        Ledger { first, count: first.into(), changed: first.into(), marks: RwLock::default(), stamps: Stamps::new() }
    }

    pub fn watch(&self, url: &[u8]) -> Watch {
        let stamp = self.stamps.get_or_add(url);
        Watch::new(stamp, self.count.load(SeqCst))
    }

    /// For what comes back from the disk.
    pub fn watch_since(&self, url: &[u8], since: u64) -> Watch {
        Watch::new(self.stamps.get_or_add(url), since)
    }

    /// Takes what memory has of a URL, and leaves no mark.
    pub fn invalidate(&self, url: &[u8]) {
        if let Some(stamp) = self.stamps.get(url) {
            stamp.invalidated.fetch_max(self.count.fetch_add(1, SeqCst) + 1, SeqCst);
        }
    }

    pub fn mark(&self, selectors: &[Selector], soft: bool) {
        let mut marks = self.marks.write();
        let number = self.count.fetch_add(1, SeqCst) + 1;
        for &selector in selectors {
            let mark = Mark { selector, number, soft };
            marks.add(mark);
            marks.unsaved.take_if(|unsaved| unsaved.len() == MAX_UNSAVED);
            marks.unsaved.iter_mut().for_each(|unsaved| unsaved.push(mark));
        }
        self.changed.store(number, SeqCst);
    }

    /// Takes in the marks of earlier processes. All that they stored before `floor` is purged.
    pub fn restore(&self, floor: u64, earlier: &[Mark]) {
        for some in earlier.chunks(1024) {
            let mut marks = self.marks.write();
            some.iter().for_each(|mark| marks.add(*mark));
        }
        let mut marks = self.marks.write();
        (marks.floor, marks.unsaved) = (marks.floor.max(floor), None);
    }

    /// The marks since the last call. `None` if it takes a `snapshot` to have them all.
    pub fn take_unsaved(&self) -> Option<Vec<Mark>> {
        self.marks.write().unsaved.replace(Vec::new())
    }

    /// The floor, and every mark.
    pub fn snapshot(&self) -> (u64, Vec<Mark>) {
        let marks = self.marks.read();
        let both = |(&selector, &[hard, soft]): (&Selector, &[u64; 2])| {
            [Mark { selector, number: hard, soft: false }, Mark { selector, number: soft, soft: true }]
        };
        (marks.floor, marks.numbers.iter().flat_map(both).filter(|mark| mark.number > marks.floor).collect())
    }

    #[inline]
    pub fn standing(&self, watch: &Watch, key: &CacheKey, fields: &StoredFields) -> Standing {
        if watch.is_invalidated() || (watch.checked() < self.changed.load(SeqCst) && !self.check(watch, key, fields)) {
            return Standing::Purged;
        }
        if watch.is_softened() { Standing::Softened } else { Standing::Kept }
    }

    /// False if it has been purged.
    fn check(&self, watch: &Watch, key: &CacheKey, fields: &StoredFields) -> bool {
        let (marks, target) = (self.marks.read(), key.target());
        let by_url = [key.host(), b""].into_iter().flat_map(|host| {
            let lengths = marks.prefix_lengths.range(..=target.len() as u32);
            let prefixes = lengths.map(move |length| Selector::prefix(host, &target[..*length as usize]));
            prefixes.chain([Selector::Url(url_hash(host, target))])
        });
        let numbers = by_url.chain(fields.tags().map(Selector::tag)).filter_map(|it| marks.numbers.get(&it));
        let [hard, soft] = numbers.fold([marks.floor, 0], |[hard, soft], next| [hard.max(next[0]), soft.max(next[1])]);
        if hard > watch.checked() {
            return false;
        }
        watch.softened.fetch_or(soft > watch.since, SeqCst);
        watch.checked.fetch_max(self.changed.load(SeqCst), SeqCst);
        true
    }
}

impl Marks {
    fn add(&mut self, Mark { selector, number, soft }: Mark) {
        if self.numbers.len() >= MAX_MARKS {
            let mut last: Vec<u64> = self.numbers.values().map(|[hard, soft]| *hard.max(soft)).collect();
            self.floor = self.floor.max(*last.select_nth_unstable(MAX_MARKS / 2).1);
            self.numbers.retain(|_, [hard, soft]| *hard.max(soft) > self.floor);
            self.unsaved = None;
        }
        if let Selector::Prefix(_, length) = selector {
            self.prefix_lengths.insert(length);
        }
        let last = &mut self.numbers.entry(selector).or_default()[usize::from(soft)];
        *last = number.max(*last);
    }
}
