//! The top of the file, and its small sections.

use std::path::PathBuf;

use ipnet::IpNet;

use super::acme::Acme;
use super::bans::Bans;
use super::bots::Bots;
use super::cache::Cache;
use super::clients::{Access, ApiKeys, ClientIp};
use super::connections::Connections;
use super::files::Page;
use super::limits::Limit;
use super::listeners::{Admin, Listener};
use super::lists::{CLOUDFLARE, GeoFiles, List};
use super::matching::values;
use super::pages::Pages;
use super::redis::Redis;
use super::routes::Route;
use super::rules::Rule;
use super::scalar::{Count, Name};
use super::shield::Shield;
use super::upstreams::Upstream;
use super::value::{At, Named, choice, section};
use crate::networks::NetworkList;

section! {
    /// A whole configuration. One that came from `load` has passed every check.
    pub struct Config {
        /// Threads that serve traffic. Default: one for each core.
        threads: Option<Count<1, 1024>>,
        /// A folder in which bans, certificates and the shield's memory outlive a restart. Default: only certificates do, in the user's state folder.
        state_dir: Option<PathBuf>,
        /// How many buckets a node keeps. When the table is full, the fullest buckets go first.
        max_tracked_keys: Count = "1000000",
        /// Where clients connect.
        listeners: Vec<Listener>,
        /// The authority from which the names in `tls.acme` get their certificates.
        acme: Acme = "{}",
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
        /// Sets of networks, by name.
        lists: Named<List>,
        /// Databases of countries and autonomous systems.
        geo: GeoFiles = "{}",
        /// Where the fleet keeps its budgets and bans. Without it one node is the whole fleet.
        redis: Option<At<Redis>>,
        /// Keys that name a client and give it a tier.
        api_keys: ApiKeys = "{}",
        /// Budgets, by name.
        limits: Named<Limit>,
        /// What is done with a request before its route, in order.
        rules: Vec<At<Rule>>,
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
        /// The language of Tanggul's own pages, and HTML files in their place, by status.
        pages: Pages,
        /// Bounds on connections and slow clients.
        connections: Connections = "{}",
        /// Where the cache keeps responses, and who may purge them. Routes turn it on.
        cache: Cache = "{}",
        /// Puts readers first when the origin is under pressure.
        shield: Shield = "{}",
    }
    derived {
        /// The same on nodes with the same policy.
        digest: String,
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
        /// The text in the JSON body and on the page, of at most 1 KiB. Default: built in.
        message: Option<At<String>>,
        /// An HTML file of at most 64 KiB. {{message}}, {{retry_after}}, {{wait}}, {{request_id}} and {{status}} are filled in.
        page: Option<Page>,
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
    /// Each once.
    pub fn acme_names(&self) -> Vec<String> {
        let listed = self.listeners.iter().flat_map(|listener| &listener.tls).flat_map(|tls| &tls.acme);
        listed.map(|name| name.0.clone()).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }

    pub fn workers(&self) -> usize {
        self.threads.map_or_else(|| std::thread::available_parallelism().map_or(1, usize::from), |it| it.get())
    }

    /// The union of the lists with these names.
    pub fn networks_of(&self, names: &[At<Name>]) -> NetworkList {
        let list = |name: &At<Name>| match self.lists.get(name.as_str()) {
            Some(list) => Some(list.networks()),
            None => (name.as_str() == CLOUDFLARE).then(|| List::cloudflare().networks()),
        };
        names.iter().filter_map(list).collect()
    }

    pub fn trusted_proxies(&self) -> NetworkList {
        let written = self.client_ip.trusted_proxies.iter().map(|net| net.value);
        self.networks_of(&self.client_ip.trusted_lists).with(written)
    }

    /// A network of trusted proxies that the list of this name holds some of.
    pub fn proxy_within(&self, name: &At<Name>) -> Option<IpNet> {
        let list = self.networks_of(std::slice::from_ref(name));
        self.trusted_proxies().find(|proxies| list.any(|set| set.overlaps(*proxies)))
    }

    /// The names of the lists whose clients are turned away.
    pub fn block_lists(&self) -> impl Iterator<Item = &At<Name>> {
        let refusing = self.rules.iter().filter(|rule| rule.refuses());
        self.access.deny_lists.iter().chain(refusing.flat_map(|rule| values(&rule.r#match.lists)))
    }

    /// The names of lists in `access`, `client_ip` and `bots`.
    pub(super) fn lists_outside_matches(&self) -> impl Iterator<Item = &At<Name>> {
        let sections = [&self.access.allow_lists, &self.access.deny_lists, &self.client_ip.trusted_lists];
        sections.into_iter().chain(self.bots.verify.iter().map(|bot| &bot.lists)).flatten()
    }

    /// The entries of `lists`, and each crawler's own ranges as `bots/NAME`.
    pub fn every_list(&self) -> Vec<(String, List)> {
        let crawlers = self.bots.verify.iter().filter(|bot| !bot.ranges.is_empty());
        let ranges = crawlers.map(|bot| (format!("bots/{}", bot.name), List::of_ranges(&bot.ranges)));
        self.lists.iter().map(|(name, list)| (name.to_string(), list.clone())).chain(ranges).collect()
    }

    /// Without the sections that can be large, for a copy that is kept only for its settings.
    pub fn without_data(mut self) -> Self {
        (self.lists, self.geo.country, self.geo.asn, self.rules, self.routes) = Default::default();
        (self.api_keys.keys, self.api_keys.file, self.bots.verify) = Default::default();
        self
    }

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
