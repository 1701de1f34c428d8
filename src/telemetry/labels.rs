//! The values of the metrics' labels, which the access log uses too.

use strum::{IntoStaticStr, VariantArray};

/// What the cache did for a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum CacheResult {
    Hit,
    Stale,
    Revalidated,
    Expired,
    Miss,
    Bypass,
}

/// What became of a request that needed the origin while the shield was raised.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum ShieldOutcome {
    Admitted,
    Stale,
    Challenged,
    Shed,
}

/// How a read from the cache's disk ended.
#[derive(Clone, Copy, Debug, PartialEq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum DiskRead {
    Hit,
    Purged,
    Damaged,
    /// The disk was too slow, or memory too short.
    Busy,
}

#[derive(Clone, Copy, Debug, PartialEq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Compression {
    /// Once, for all who get a stored response.
    Stored,
    /// For one client.
    Streamed,
    /// Left undone, to spare the CPU.
    Yielded,
}

impl CacheResult {
    pub fn is_from_cache(self) -> bool {
        matches!(self, CacheResult::Hit | CacheResult::Stale | CacheResult::Revalidated)
    }
}

/// Why the node closed a connection or ended a request by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum CloseReason {
    Denied,
    Banned,
    NodeFull,
    GaveWay,
    PerClient,
    NewPerClient,
    ProxyHeader,
    HandshakeFailed,
    HandshakeTimeout,
    HeaderTimeout,
    HeaderSize,
    Malformed,
    Idle,
    BodySize,
    SlowBody,
    SlowRead,
    H2Resets,
    H2Streams,
}
