//! The `cache` section, and a route's `cache`.

use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;

use super::scalar::{CookieName, Period, Size};
use super::value::{At, section};

pub const MIN_CACHE_MEMORY: u64 = 1 << 20;
pub const MIN_CACHE_DISK: u64 = 16 << 20;
const USUAL_MAX_OBJECT: u64 = 8 << 20;

section! {
    pub struct Cache {
        /// The most that bodies, headers, keys and fills in progress may hold together.
        memory: At<Size> = "256MiB",
        /// The largest response that is stored in one piece. At most a sixteenth of `memory`. Default: that, up to 8MiB.
        max_object_size: Option<At<Size>>,
        /// A tier behind the memory, which outlives a restart. Default: none.
        disk: Option<CacheDisk>,
        /// Clients that may send `PURGE` to a public listener.
        purge_from: Vec<IpNet>,
    }

    pub struct CacheDisk or path {
        /// A folder for this node alone.
        path: At<PathBuf>,
        /// The most that its files may hold together.
        size: At<Size> = "1GiB",
    }

    pub struct RouteCache or enabled {
        /// Whether this route's responses are cached.
        enabled: bool = "true",
        /// How long a response is fresh when the origin does not say. Default: it is not stored.
        ttl: Option<Period>,
        /// How long a stale response is served while a new one is fetched, when the origin does not say.
        stale_while_revalidate: Duration = "0s",
        /// How long a stale response is served when the origin fails, when the origin does not say.
        stale_if_error: Duration = "0s",
        /// A request with one of these cookies skips the cache. `*` stands for any text.
        bypass_cookies: Vec<CookieName>,
        /// Query parameters that neither the cache nor the origin sees. `*` stands for any text.
        drop_query: Vec<String>,
        /// The only query parameters that the cache and the origin see. Default: all.
        keep_query: Option<Vec<String>>,
    }
}

impl Cache {
    /// Whether the store would be the same under both.
    pub fn is_built_like(&self, other: &Cache) -> bool {
        (&self.memory, &self.max_object_size, &self.disk) == (&other.memory, &other.max_object_size, &other.disk)
    }

    pub fn object_ceiling(&self) -> u64 {
        self.memory.0 / 16
    }

    pub fn max_object(&self) -> u64 {
        self.max_object_size.as_ref().map_or(USUAL_MAX_OBJECT, |size| size.0).min(self.object_ceiling())
    }
}
