//! Who is asking: the client's address, its place on the access lists, and its API key.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};

use http::HeaderName;
use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use prefix_trie::joint::JointPrefixMap;

use super::request::{Request, strip_prefix_any_case};
use crate::config::{Config, Name};

/// How far a forwarding chain is followed.
const MAX_HOPS: usize = 32;
/// A longer value is no key of ours, and is not worth hashing.
const MAX_KEY_BYTES: usize = 1024;

/// Networks, looked up by longest prefix.
pub struct Networks<T>(JointPrefixMap<IpNet, T>);

impl<T> Networks<T> {
    #[inline]
    pub fn get(&self, address: IpAddr) -> Option<&T> {
        if self.0.is_empty() { None } else { self.longest(address) }
    }

    #[inline(never)]
    fn longest(&self, address: IpAddr) -> Option<&T> {
        self.0.get_lpm(&IpNet::from(address)).map(|(_, value)| value)
    }
}

impl<T> FromIterator<(IpNet, T)> for Networks<T> {
    fn from_iter<I: IntoIterator<Item = (IpNet, T)>>(entries: I) -> Self {
        let mut map = JointPrefixMap::new();
        for (net, value) in entries {
            map.insert(net, value);
        }
        Networks(map)
    }
}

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
    trusted: Networks<()>,
    header: HeaderName,
    ipv6_prefix: u8,
    lists: Networks<Listed>,
    key_header: HeaderName,
    keys: HashMap<[u8; 32], usize, ahash::RandomState>,
    pub holders: Vec<KeyHolder>,
}

impl Clients {
    pub fn new(config: &Config) -> Self {
        let allow = config.access.allow.iter().map(|net| (*net, Listed::Allow));
        // Last, so that a network on both lists is denied.
        let deny = config.access.deny.iter().map(|net| (*net, Listed::Deny));
        let keys = || config.api_keys.all();
        Clients {
            trusted: config.client_ip.trusted_proxies.iter().map(|net| (net.value, ())).collect(),
            header: config.client_ip.header.clone(),
            ipv6_prefix: config.client_ip.ipv6_prefix.0 as u8,
            lists: allow.chain(deny).collect(),
            key_header: config.api_keys.header.clone(),
            keys: keys().enumerate().map(|(index, key)| (key.sha256.0, index)).collect(),
            holders: keys()
                .map(|key| KeyHolder { name: key.name.clone(), tier: key.tier.as_ref().map(|tier| tier.value.clone()) })
                .collect(),
        }
    }

    pub fn is_trusted(&self, address: IpAddr) -> bool {
        self.trusted.get(address).is_some()
    }

    pub fn listed(&self, address: IpAddr) -> Option<Listed> {
        self.lists.get(address).copied()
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
            let node = if forwarded { forwarded_for(hop) } else { Some(hop) };
            match node.and_then(parse_node) {
                Some(address) if self.is_trusted(address) => continue,
                Some(address) => found = (address, Source::Header),
                None => {}
            }
            break;
        }
        found
    }

    /// The index in `holders` of the request's key, if it is listed.
    pub fn key(&self, request: &Request<'_>) -> Option<usize> {
        if self.keys.is_empty() {
            return None;
        }
        let value = request.header(self.key_header.as_str()).filter(|value| value.len() <= MAX_KEY_BYTES)?;
        let key = strip_prefix_any_case(value, "bearer ").map_or(value, <[u8]>::trim_ascii);
        self.keys.get(&sha256(key)).copied()
    }
}

pub fn sha256(bytes: &[u8]) -> [u8; 32] {
    let mut digest = [0; 32];
    digest.copy_from_slice(ring::digest::digest(&ring::digest::SHA256, bytes).as_ref());
    digest
}

/// The /24 or /48 around an address.
pub fn subnet(address: IpAddr) -> IpNet {
    network_of(address, 24, 48)
}

#[inline]
pub fn network_of(address: IpAddr, v4_prefix: u8, v6_prefix: u8) -> IpNet {
    match address {
        IpAddr::V4(address) => Ipv4Net::new(address, v4_prefix).map_or(address.into(), |net| net.trunc()).into(),
        IpAddr::V6(address) => Ipv6Net::new(address, v6_prefix).map_or(address.into(), |net| net.trunc()).into(),
    }
}

/// Finds a network's place in a table. It is seeded at random, so that clients cannot make places collide.
#[derive(Default)]
pub struct NetHasher(ahash::RandomState);

impl NetHasher {
    /// As whole numbers, which is several times quicker than `IpNet`'s own `Hash`.
    #[inline]
    pub fn slot(&self, net: IpNet) -> u64 {
        match net {
            IpNet::V4(net) => self.0.hash_one(u64::from(net.addr().to_bits()) << 8 | u64::from(net.prefix_len())),
            IpNet::V6(net) => self.0.hash_one((net.addr().to_bits(), net.prefix_len())),
        }
    }
}

/// A network as people write it: a single address has no `/32`.
pub fn network_label(net: IpNet) -> String {
    if net.prefix_len() == net.max_prefix_len() { net.addr().to_string() } else { net.to_string() }
}

/// The `for=` of one element of a `Forwarded` header.
fn forwarded_for(element: &[u8]) -> Option<&[u8]> {
    element.rsplit(|b| *b == b';').find_map(|pair| strip_prefix_any_case(pair.trim_ascii(), "for="))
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
