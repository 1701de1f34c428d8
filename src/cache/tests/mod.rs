//! The cache without a network.

mod lifetimes;
mod locks;
mod store;
mod urls;

use std::net::Ipv4Addr;
use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue};

use super::memory::{self, Memory};
use super::object::Draft;
use super::policy::CachePolicy;
use super::store::{Found, PASS_FOR};
use super::*;
use crate::clock::Clock;
use crate::config::{self, RouteCache};
use crate::engine::{Micros, Request, SECOND};
use crate::message::Header;

/// Sun, 13 Sep 2020 12:26:40 GMT.
const NOW: Micros = 1_600_000_000 * SECOND;
const GUEST: Requester = Requester { authorised: false, has_cookies: false };

fn options(yaml: &str) -> RouteCache {
    config::for_test(&format!("routes: [{{upstream: site, cache: {yaml}}}]")).routes[0].cache_options().unwrap().clone()
}

fn fields(lines: &str) -> Vec<Header<'_>> {
    let pairs = lines.lines().map(|line| line.split_once(": ").unwrap());
    pairs.map(|(name, value)| Header { name, value: value.as_bytes() }).collect()
}

fn header_map(fields: &[Header<'_>]) -> HeaderMap {
    let parsed =
        |field: &Header<'_>| Some((HeaderName::try_from(field.name).ok()?, HeaderValue::from_bytes(field.value).ok()?));
    fields.iter().filter_map(parsed).collect()
}

fn policy(status: u16, lines: &str, requester: Requester, yaml: &str) -> Option<CachePolicy> {
    CachePolicy::of(status, &header_map(&fields(lines)), requester, &options(yaml), NOW, NOW)
}

fn key_of(url: &str, headers: &[Header<'_>], options: Option<&RouteCache>) -> CacheKey {
    let url = format!("http://{url}");
    let request = Request::new(Ipv4Addr::LOCALHOST.into(), "GET", url.as_bytes(), headers).unwrap();
    CacheKey::new(&request, Site { is_proxied: true, route: "site", ..Site::default() }, options)
}

fn variant(url: &str, headers: &[Header<'_>], names: &[String]) -> CacheKey {
    let mut key = key_of(url, headers, None);
    key.vary(names, headers);
    key
}

struct Rig {
    cache: &'static Cache,
    policy: CachePolicy,
}

impl Rig {
    fn new() -> Self {
        let config = config::for_test("cache: {memory: 1MiB}\nroutes: [{upstream: site}]");
        let policy = policy(200, "Cache-Control: max-age=60", GUEST, "true").unwrap();
        Rig { cache: Cache::leak(&config.cache, Clock::start()).unwrap(), policy }
    }

    /// An object that the origin has been asked for, but that is not stored yet.
    fn fetch(&self, url: &str, size: usize) -> Arc<Object> {
        let mut buffer = self.cache.memory.buffer(size).unwrap();
        assert!(buffer.append(&vec![0; size], size));
        self.draft(url).complete(buffer.freeze(), &self.cache.memory, NOW)
    }

    fn draft(&self, url: &str) -> Draft {
        let (key, policy) = (key_of(url, &[], None), self.policy.clone());
        let watch = self.cache.purges.watch(key.url());
        Draft { key, status: 200, fields: Default::default(), policy, watch }
    }

    fn put(&self, url: &str, size: usize) {
        self.store(&self.fetch(url, size));
    }

    fn store(&self, object: &Arc<Object>) {
        self.cache.store(object);
    }

    fn find(&self, url: &str, now: Micros) -> Found {
        self.cache.find(&mut key_of(url, &[], None), &[], GUEST, now)
    }

    fn has(&self, url: &str) -> bool {
        matches!(self.find(url, NOW), Found::Object(_))
    }

    fn purge(&self, url: &str, prefix: bool) {
        self.cache.purge(&Purge::parse(url, prefix).unwrap(), [].into_iter());
    }
}
