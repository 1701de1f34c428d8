//! A primary, and the hash slots that it holds.

use std::ops::RangeInclusive;

use redis::{ErrorKind, FromRedisValue, RedisResult, Value};

use crate::engine::Digest;

const SLOTS: u16 = 16_384;
/// Enough tries to find a key even for a primary that holds a single slot.
const MAX_TRIES: u128 = 1 << 20;

/// A server's host and port.
pub type Place = (String, u16);

#[derive(Clone, PartialEq)]
pub struct Shard {
    pub primary: Place,
    slots: Vec<RangeInclusive<u16>>,
}

impl Shard {
    /// Of a Redis that is no cluster.
    pub fn whole() -> Self {
        Shard { primary: Place::default(), slots: vec![0..=SLOTS - 1] }
    }

    /// Reads the answer to `CLUSTER SLOTS`.
    pub fn parse_all(answer: Value) -> RedisResult<Vec<Self>> {
        let mut ranges = Vec::new();
        for row in Vec::<Vec<Value>>::from_redis_value(answer.extract_error()?)? {
            let [first, last, Value::Array(primary), ..] = &row[..] else { continue };
            let [host, port, ..] = &primary[..] else { continue };
            let host = Option::<String>::from_redis_value_ref(host)?.unwrap_or_default();
            let primary = (host, u16::from_redis_value_ref(port)?);
            ranges.push((primary, u16::from_redis_value_ref(first)?, u16::from_redis_value_ref(last)?));
        }
        ranges.sort();
        let shard = |own: &[(Place, u16, u16)]| Shard {
            primary: own[0].0.clone(),
            slots: own.iter().map(|(_, first, last)| *first..=*last).collect(),
        };
        let shards: Vec<Shard> = ranges.chunk_by(|a, b| a.0 == b.0).map(shard).collect();
        if shards.is_empty() { Err((ErrorKind::Client, "the cluster has no slots").into()) } else { Ok(shards) }
    }

    /// Whether it holds the keys with this hash tag.
    pub fn holds(&self, tag: &str) -> bool {
        let slot = crc16::State::<crc16::XMODEM>::calculate(tag.as_bytes()) % SLOTS;
        self.slots.iter().any(|range| range.contains(&slot))
    }

    /// A digest whose keys it holds.
    pub fn lane(&self) -> Digest {
        (0..MAX_TRIES).map(u128::to_be_bytes).find(|digest| self.holds(&hex::encode(digest))).unwrap_or_default()
    }
}
