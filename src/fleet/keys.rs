//! The names of keys in Redis. A change to what one of them holds needs a new version here.

use crate::engine::{Digest, RedisCharge};

const VERSION: &str = "v1";
/// The hash tag of what the whole fleet reads.
pub const SHARED_TAG: &str = "fleet";

pub struct Keys(String);

impl Keys {
    pub fn new(prefix: &str) -> Self {
        Keys(format!("{prefix}:{VERSION}"))
    }

    /// The digest is the hash tag, so on a cluster the limits that share a key share a slot.
    pub fn budget(&self, ask: &RedisCharge) -> String {
        let mut tag = [0; 2 * size_of::<Digest>()];
        let _ = hex::encode_to_slice(ask.digest, &mut tag);
        [&self.0, ":limit:", &ask.size.identity, ":{", str::from_utf8(&tag).unwrap_or_default(), "}"].concat()
    }

    /// A key in the slot of the budgets with this digest.
    pub fn probe(&self, digest: Digest) -> String {
        format!("{}:probe:{{{}}}", self.0, hex::encode(digest))
    }

    /// What the whole fleet reads. These lie in one slot.
    pub fn shared(&self, name: &str) -> String {
        format!("{}:{{{SHARED_TAG}}}:{name}", self.0)
    }
}
