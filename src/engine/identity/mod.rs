//! Who is asking: the client's address, its place on the access lists, and its API key.

mod networks;

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use http::HeaderName;
use ipnet::IpNet;
pub use networks::{NetHasher, network_label, network_of, subnet};

use crate::config::{Config, GeoFiles, Name};
use crate::engine::digest::sha256;
use crate::engine::request::Request;
use crate::message::strip_prefix_any_case;
use crate::networks::{Geo, NetworkList};

/// How far a forwarding chain is followed.
const MAX_HOPS: usize = 32;
/// A longer value is no key of ours, and is not worth hashing.
const MAX_KEY_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Listed {
    Allow,
    Deny,
}

/// The holder of a listed API key.
#[derive(Clone, Debug)]
pub struct KeyHolder {
    pub name: Name,
    pub tier: Option<Name>,
}

/// Where a client's address came from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    /// An untrusted peer, which speaks only for itself.
    Peer,
    /// A trusted proxy's header.
    Header,
    /// A trusted proxy that named nobody, so the proxy stands in.
    SilentProxy,
}

pub struct Clients {
    trusted: NetworkList,
    header: HeaderName,
    ipv6_prefix: u8,
    allowed: NetworkList,
    denied: NetworkList,
    geo: GeoFiles,
    key_header: HeaderName,
    keys: HashMap<[u8; 32], usize, ahash::RandomState>,
    pub holders: Vec<KeyHolder>,
    /// For each holder.
    revoked: Vec<AtomicBool>,
}

impl Clients {
    pub fn new(config: &Config) -> Self {
        let (access, keys) = (&config.access, || config.api_keys.all());
        Clients {
            trusted: config.trusted_proxies(),
            header: config.client_ip.header.clone(),
            ipv6_prefix: config.client_ip.ipv6_prefix.0 as u8,
            allowed: config.networks_of(&access.allow_lists).with(access.allow.iter().copied()),
            denied: config.networks_of(&access.deny_lists).with(access.deny.iter().map(|net| net.value)),
            geo: config.geo.clone(),
            key_header: config.api_keys.header.clone(),
            keys: keys().enumerate().map(|(index, key)| (key.sha256.0, index)).collect(),
            revoked: keys().map(|_| AtomicBool::new(false)).collect(),
            holders: keys()
                .map(|key| KeyHolder { name: key.name.clone(), tier: key.tier.as_ref().map(|tier| tier.value.clone()) })
                .collect(),
        }
    }

    pub fn is_trusted(&self, address: IpAddr) -> bool {
        self.trusted.contains(address)
    }

    /// The longest prefix wins, and a network on both lists is denied. A trusted proxy never is.
    pub fn listed(&self, address: IpAddr) -> Option<Listed> {
        match (self.allowed.longest_prefix(address), self.denied.longest_prefix(address)) {
            (None, None) => None,
            (allowed, denied) if allowed > denied => Some(Listed::Allow),
            _ => (!self.is_trusted(address)).then_some(Listed::Deny),
        }
    }

    pub fn locate(&self, address: IpAddr) -> Geo {
        Geo {
            country: self.geo.country.as_ref().and_then(|file| file.latest.read(|it| it.country(address))?),
            asn: self.geo.asn.as_ref().and_then(|file| file.latest.read(|it| it.asn(address))?),
        }
    }

    pub fn has_geo(&self) -> bool {
        self.geo.country.is_some() || self.geo.asn.is_some()
    }

    /// Whether the lists say the same of every address in `net`.
    pub fn is_uniform(&self, net: IpNet) -> bool {
        ![&self.trusted, &self.allowed, &self.denied].iter().any(|list| list.any(|set| set.has_within(net)))
    }

    /// The header in which trusted proxies name the client.
    pub fn header(&self) -> &HeaderName {
        &self.header
    }

    /// The network that counts as one client.
    pub fn group(&self, address: IpAddr) -> IpNet {
        network_of(address, 32, self.ipv6_prefix)
    }

    pub fn address(&self, request: &Request<'_>) -> (IpAddr, Source) {
        if !self.is_trusted(request.peer) {
            return (request.peer, Source::Peer);
        }
        let forwarded = self.header == http::header::FORWARDED;
        let mut found = (request.peer, Source::SilentProxy);
        // Only the right end is vouched for, so the walk stops at the first hop that it cannot
        // read: whatever lies beyond may be the client's own invention.
        for hop in request.header_items(self.header.as_str()).rev().take(MAX_HOPS) {
            let node = if forwarded { forwarded_parameter(hop, "for=") } else { Some(hop) };
            match node.and_then(parse_node) {
                Some(address) if self.is_trusted(address) => continue,
                Some(address) => found = (address, Source::Header),
                None => {}
            }
            break;
        }
        found
    }

    /// The element of `Forwarded` that a trusted proxy wrote about the client's own request.
    pub fn forwarded_element<'a>(&self, request: &Request<'a>) -> Option<&'a [u8]> {
        let mut found = None;
        for hop in request.header_items("forwarded").rev().take(MAX_HOPS) {
            found = Some(hop);
            if !forwarded_parameter(hop, "for=").and_then(parse_node).is_some_and(|address| self.is_trusted(address)) {
                break;
            }
        }
        found
    }

    /// Listed or not.
    pub fn shows_a_key(&self, request: &Request<'_>) -> bool {
        request.header(self.key_header.as_str()).is_some()
    }

    /// The index in `holders` of the request's key, if it is listed and not revoked.
    pub fn key(&self, request: &Request<'_>) -> Option<usize> {
        if self.keys.is_empty() {
            return None;
        }
        let value = request.header(self.key_header.as_str()).filter(|value| value.len() <= MAX_KEY_BYTES)?;
        let key = strip_prefix_any_case(value, "bearer ").map_or(value, <[u8]>::trim_ascii);
        self.keys.get(&sha256(key)).copied().filter(|key| !self.is_revoked(*key))
    }

    pub fn is_revoked(&self, key: usize) -> bool {
        self.revoked[key].load(Relaxed)
    }

    /// Makes the keys with these hashes count as unlisted, and no others.
    pub fn set_revoked(&self, hashes: &HashSet<[u8; 32]>) {
        for (hash, key) in &self.keys {
            self.revoked[*key].store(hashes.contains(hash), Relaxed);
        }
    }
}

/// A parameter of one element of a `Forwarded` header (RFC 7239 §4). `name` ends with its `=`.
pub fn forwarded_parameter<'a>(element: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let value = element.rsplit(|b| *b == b';').find_map(|pair| strip_prefix_any_case(pair.trim_ascii(), name))?;
    Some(value.strip_prefix(b"\"").and_then(|inner| inner.strip_suffix(b"\"")).unwrap_or(value))
}

/// An address with or without quotes, brackets, a port or a zone.
pub fn parse_node(node: &[u8]) -> Option<IpAddr> {
    let node = str::from_utf8(node).ok()?.trim_matches('"');
    let unzoned = |text: &str| text.split('%').next()?.parse::<IpAddr>().ok();
    let address = match node.strip_prefix('[') {
        Some(inside) => unzoned(inside.split_once(']')?.0),
        None => {
            unzoned(node).or_else(|| node.parse::<SocketAddr>().ok().map(|with_port| with_port.ip())).or_else(|| {
                // An obfuscated port, or the port that some balancers append to bare IPv6.
                unzoned(node.rsplit_once(':')?.0)
            })
        }
    };
    address.map(|address| address.to_canonical())
}
