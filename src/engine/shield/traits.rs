//! What requests can have in common: headers, User-Agent, TLS fingerprint, subnet and route.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::visitor::Visitor;
use crate::engine::identity::subnet;
use crate::engine::request::Request;
use crate::engine::rules::Fingerprint;
use crate::message::is_any_of;

pub const TRAIT_NAMES: [&str; 5] = ["headers", "user_agent", "ja4", "subnet", "route"];
/// Headers that come and go between one client's requests, or that proxies add.
const INCIDENTAL: [&str; 9] = [
    "cookie",
    "referer",
    "if-none-match",
    "if-modified-since",
    "content-length",
    "x-request-id",
    "x-real-ip",
    "forwarded",
    "via",
];
/// A reload adds or changes these, so they would make a challenged browser look rare.
const OF_A_RELOAD: [&str; 3] = ["cache-control", "sec-fetch-user", "sec-fetch-site"];
const MAX_WORD_CHARS: usize = 200;

/// Hashes that are the same on every node, in the order of `TRAIT_NAMES`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Traits(pub [u64; 5]);

/// Ever finer hashes of what a client looks like: its header names, then its User-Agent, then its JA4.
pub type Looks = [u64; 3];

/// A sampled request with its traits in words.
pub struct Sample {
    pub traits: Traits,
    pub words: [String; 5],
}

impl Traits {
    pub fn of(visitor: &Visitor<'_>) -> Self {
        let Visitor { request, who, ja4, .. } = visitor;
        let mut names = smallvec::SmallVec::<[u8; 512]>::new();
        for name in header_names(request) {
            names.extend_from_slice(name.as_bytes());
            names.push(b',');
        }
        let (agent, subnet) = (request.header("user-agent").unwrap_or_default(), subnet(who.address).to_string());
        Traits(
            [&names[..], agent, ja4.unwrap_or_default().as_bytes(), subnet.as_bytes(), route_name(visitor).as_bytes()]
                .map(xxh3_64),
        )
    }

    /// With only the traits that have a bit in `mask`.
    pub fn masked(mut self, mask: u8) -> Self {
        for (_, value) in self.0.iter_mut().enumerate().filter(|(bit, _)| mask & (1 << bit) == 0) {
            *value = 0;
        }
        self
    }
}

pub fn has_fingerprint(visitor: &Visitor<'_>, wanted: &Fingerprint) -> bool {
    Traits::of(visitor).masked(wanted.mask).0 == wanted.traits
}

impl Sample {
    pub fn of(visitor: &Visitor<'_>) -> Self {
        let Visitor { request, who, ja4, .. } = visitor;
        let words = [
            header_names(request).collect::<Vec<_>>().join(","),
            String::from_utf8_lossy(request.header("user-agent").unwrap_or_default()).into_owned(),
            ja4.unwrap_or_default().to_owned(),
            subnet(who.address).to_string(),
            route_name(visitor).to_owned(),
        ];
        Sample { traits: Traits::of(visitor), words: words.map(|word| word.chars().take(MAX_WORD_CHARS).collect()) }
    }
}

pub fn looks(Visitor { request, ja4, .. }: &Visitor<'_>) -> Looks {
    let names = header_names(request).filter(|name| !is_any_of(name, &OF_A_RELOAD));
    let names = names.fold(0, |seed, name| xxh3_64_with_seed(name.as_bytes(), seed));
    let agent = xxh3_64_with_seed(request.header("user-agent").unwrap_or_default(), names);
    [names, agent, xxh3_64_with_seed(ja4.unwrap_or_default().as_bytes(), agent)]
}

fn header_names<'a>(request: &Request<'a>) -> impl Iterator<Item = &'a str> {
    request.headers.iter().map(|header| header.name).filter(|name| !is_any_of(name, &INCIDENTAL))
}

fn route_name<'a>(Visitor { policy, who, .. }: &Visitor<'a>) -> &'a str {
    who.route().map_or("", |route| policy.routes[route].name.as_str())
}
