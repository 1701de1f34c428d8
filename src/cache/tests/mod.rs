//! The cache without a network.

mod disk;
mod lifetimes;
mod locks;
mod store;
mod tape;
mod urls;

use std::net::Ipv4Addr;
use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue};

use super::content::Content;
use super::fields::StoredFields;
use super::memory::{self, Memory};
use super::object::{Body, Draft};
use super::policy::CachePolicy;
use super::store::{PASS_FOR, Uncacheable};
use super::tape::Tape;
use super::*;
use crate::clock::Clock;
use crate::compression::Gain;
use crate::config::{self, RouteCache};
use crate::engine::{Micros, Request, SECOND};
use crate::message::Header;
use crate::telemetry::Metrics;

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
        Rig::with("{memory: 1MiB}")
    }

    fn with(cache: &str) -> Self {
        let config = config::for_test(&format!("cache: {cache}\nroutes: [{{upstream: site}}]"));
        let policy = policy(200, "Cache-Control: max-age=60", GUEST, "true").unwrap();
        Rig { cache: Cache::leak(&config.cache, 1, Clock::start(), Metrics::new().unwrap().into()).unwrap(), policy }
    }

    /// An object that the origin has been asked for, but that is not stored yet.
    fn fetch(&self, url: &str, size: usize) -> Arc<Object> {
        self.fetch_with(url, &vec![0; size], "")
    }

    fn fetch_with(&self, url: &str, body: &[u8], lines: &str) -> Arc<Object> {
        let tape = Tape::new(self.cache.memory.buffer(body.len()), None);
        tape.push(body, body.len());
        assert!(tape.finish());
        self.object(url, tape, lines)
    }

    fn object(&self, url: &str, tape: Arc<Tape>, lines: &str) -> Arc<Object> {
        let (key, policy) = (key_of(url, &[], None), self.policy.clone());
        let (watch, fields) = (self.cache.ledger.watch(key.url()), StoredFields::new(fields(lines).into_iter()));
        let draft = Draft { key, status: 200, fields, policy, gain: Gain::None, watch };
        draft.complete(Body::Whole(Content::new(tape, Default::default())), &self.cache.memory, NOW)
    }

    fn put(&self, url: &str, size: usize) {
        self.store(&self.fetch(url, size));
    }

    fn store(&self, object: &Arc<Object>) {
        self.cache.store(object);
    }

    fn find(&self, url: &str, now: Micros) -> Result<Option<Arc<Object>>, Uncacheable> {
        self.cache.find(&mut key_of(url, &[], None), &[], now)
    }

    fn has(&self, url: &str) -> bool {
        matches!(self.find(url, NOW), Ok(Some(_)))
    }

    fn purge(&self, url: &str, prefix: bool) {
        self.cache.purge(&Purge::parse(url, prefix).unwrap().into(), [].into_iter());
    }

    fn purge_tag(&self, tag: &str, soft: bool) {
        self.cache.purge(&PurgeOrder::parse(&[], false, &[tag.to_owned()], soft).unwrap(), [].into_iter());
    }
}
