//! The top of the file, and its small sections.

use std::path::PathBuf;

use super::bots::Bots;
use super::cache::Cache;
use super::clients::{Access, ApiKeys, ClientIp};
use super::files::TextFile;
use super::limits::{Bans, Limit};
use super::network::{Admin, Connections, Listener, Upstream};
use super::redis::Redis;
use super::routes::Route;
use super::scalar::Count;
use super::shield::Shield;
use super::value::{At, Named, choice, section};

section! {
    /// A whole configuration. One that came from `load` has passed every check.
    pub struct Config {
        /// Threads that serve traffic. Default: one for each core.
        threads: Option<Count<1, 1024>>,
        /// A folder in which bans and the shield's memory outlive a restart. Default: memory only.
        state_dir: Option<PathBuf>,
        /// How many buckets a node keeps. When the table is full, the fullest buckets go first.
        max_tracked_keys: Count = "1000000",
        /// Where clients connect.
        listeners: Vec<Listener>,
        /// The operator's listener.
        admin: Admin = "{}",
        /// One JSON line for each request. Default: none.
        access_log: Option<AccessLog>,
        /// Pools of origin servers, by name.
        upstreams: Named<Upstream>,
        /// How the client's address is found.
        client_ip: ClientIp = "{}",
        /// Networks that are always let in or kept out.
        access: Access = "{}",
        /// Where the fleet keeps its budgets and bans. Without it one node is the whole fleet.
        redis: Option<At<Redis>>,
        /// Keys that name a client and give it a tier.
        api_keys: ApiKeys = "{}",
        /// Budgets, by name.
        limits: Named<Limit>,
        /// The first route that matches takes the request. With none it is a 404.
        routes: Vec<At<Route>>,
        /// Crawlers whose claims are verified.
        bots: Bots = "{}",
        /// What repeated violations earn.
        bans: Bans = "{}",
        /// The rate-limit headers on answers.
        headers: Headers = "{}",
        /// The body of a 429.
        refusal: Refusal = "{}",
        /// Bounds on connections and slow clients.
        connections: Connections = "{}",
        /// The size of the cache. Routes turn it on.
        cache: Cache = "{}",
        /// Puts readers first when the origin is under pressure.
        shield: Shield = "{}",
    }

    pub struct AccessLog or path {
        /// A file, or "-" for standard output.
        path: PathBuf,
    }

    pub struct Headers {
        /// Which family of headers is sent.
        style: HeaderStyle = "x_ratelimit",
        /// Whether X-RateLimit-Reset is seconds from now or a Unix time.
        reset: ResetStyle = "seconds",
    }

    pub struct Refusal {
        /// The text in the JSON body and on the page, of at most 1 KiB. Default: built in, in English.
        message: Option<At<String>>,
        /// An HTML file of at most 64 KiB. {{message}}, {{retry_after}}, {{wait}}, {{request_id}} and {{status}} are filled in.
        page: Option<At<TextFile>>,
    }
}

choice! {
    pub enum HeaderStyle {
        XRatelimit,
        Ietf,
        Both,
        None,
    }

    pub enum ResetStyle {
        Seconds,
        Epoch,
    }
}

impl Config {
    /// /tmp is no default, since it is often memory.
    pub fn spool_folder(&self) -> PathBuf {
        let from_environment = || std::env::var_os("TMPDIR").filter(|path| !path.is_empty()).map(PathBuf::from);
        let chosen = self
            .connections
            .spool
            .path
            .as_ref()
            .map(|path| path.value.clone())
            .or_else(from_environment)
            .or_else(|| self.state_dir.clone());
        chosen.unwrap_or_else(|| "/var/tmp".into())
    }
}

/// Keys that must be written. They are optional to the reader so that a file without one still has
/// the rest of it checked.
pub const REQUIRED: [(&str, &str); 3] = [
    ("listeners", "listeners: [{address: 0.0.0.0:8080}]"),
    ("upstreams", "upstreams: {site: {servers: [http://127.0.0.1:3000]}}"),
    ("routes", "routes: [{name: site, upstream: site}]"),
];
