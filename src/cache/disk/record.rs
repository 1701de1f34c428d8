//! One record of a segment: a checksum, the length of its head, the head in MessagePack, and the bodies.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64_with_seed};

use crate::cache::content::Content;
use crate::cache::fields::StoredFields;
use crate::cache::key::CacheKey;
use crate::cache::object::{Body, Draft, Object};
use crate::cache::policy::CachePolicy;
use crate::cache::slices::Slices;
use crate::cache::store::Cache;
use crate::cache::tape::Tape;
use crate::compression::Gain;
use crate::message::field_lines;

#[derive(Serialize, Deserialize)]
enum Head {
    Object(Box<ObjectHead>),
    /// The key follows.
    Varies(Vec<String>),
}

/// The key, the fields, the body and its codings follow, with these lengths.
#[derive(Serialize, Deserialize)]
struct ObjectHead {
    status: u16,
    /// On the system's clock.
    policy: CachePolicy,
    gain: Gain,
    /// The ledger's count up to which no purge concerns it.
    checked: u64,
    slices: Option<Slices>,
    lengths: [u32; 6],
}

/// A record on its way to a file.
pub struct Record(Vec<Bytes>);

impl Record {
    pub fn of(object: &Object, drift: i64) -> Option<Self> {
        let mut parts: [Bytes; 6] = Default::default();
        (parts[0], parts[1]) = (Bytes::copy_from_slice(object.key.bytes()), object.fields.lines().clone());
        if let Some(content) = object.content() {
            parts[2] = content.identity.whole()?.clone();
            for (part, tape) in parts[3..].iter_mut().zip(content.encoded()) {
                *part = tape.and_then(|tape| tape.whole().cloned()).unwrap_or_default();
            }
        }
        let head = ObjectHead {
            status: object.status,
            policy: object.policy.clone().shifted(drift),
            gain: object.gain,
            checked: object.watch.checked(),
            slices: object.slices(),
            lengths: parts.each_ref().map(|part| part.len() as u32),
        };
        Record::new(&Head::Object(head.into()), &parts)
    }

    /// The note that the URL with this key varies by `names`.
    pub fn of_variants(key: &CacheKey, names: &[String]) -> Option<Self> {
        Record::new(&Head::Varies(names.to_vec()), &[Bytes::copy_from_slice(key.bytes())])
    }

    fn new(head: &Head, parts: &[Bytes]) -> Option<Self> {
        let head = rmp_serde::to_vec(head).ok()?;
        let start = [&(head.len() as u32).to_le_bytes()[..], &head].concat().into();
        Some(Record([start].into_iter().chain(parts.iter().cloned()).collect()))
    }

    pub fn len(&self) -> u64 {
        8 + self.0.iter().map(|part| part.len() as u64).sum::<u64>()
    }

    pub fn sealed(&self, seed: u64) -> Vec<Bytes> {
        let mut checksum = Xxh3::with_seed(seed);
        self.0.iter().for_each(|part| checksum.update(part));
        [checksum.digest().to_le_bytes().to_vec().into()].into_iter().chain(self.0.iter().cloned()).collect()
    }
}

/// What a record has held.
pub enum Loaded {
    Object(Arc<Object>),
    Varies(Vec<String>),
}

/// `None` if it is damaged, or another key's. `footprint` is the memory that `record` takes.
pub fn open(cache: &Cache, key: &CacheKey, seed: u64, (mut record, footprint): (Bytes, usize)) -> Option<Loaded> {
    if record.try_get_u64_le().ok()? != xxh3_64_with_seed(&record, seed) {
        return None;
    }
    let head_length = record.try_get_u32_le().ok()?;
    let mut take = |length: u32| (length as usize <= record.len()).then(|| record.split_to(length as usize));
    let ObjectHead { status, policy, gain, checked, slices, lengths } =
        match rmp_serde::from_slice(&take(head_length)?).ok()? {
            Head::Object(head) => *head,
            Head::Varies(names) => return (record == key.bytes()).then_some(Loaded::Varies(names)),
        };
    let [own_key, fields, identity, encoded @ ..] = lengths.map(take);
    own_key.filter(|own| own == key.bytes())?;
    let body = match slices {
        Some(slices) => Body::Sliced(slices),
        None => {
            let encoded = encoded.map(|body| body.filter(|body| !body.is_empty()).map(|body| Tape::of(body, 0)));
            Body::Whole(Content::new(Tape::of(identity?, footprint), encoded))
        }
    };
    let (fields, watch) = (StoredFields::new(field_lines(&fields?)), cache.ledger.watch_since(key.url(), checked));
    let draft = Draft { key: key.clone(), status, fields, policy: policy.shifted(-cache.clock.drift()), gain, watch };
    Some(Loaded::Object(draft.complete(body, &cache.memory, 0)))
}
