//! Sets of networks, and the networks around an address.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use prefix_trie::joint::JointPrefixMap;

/// Networks, looked up by longest prefix.
pub struct Networks<T>(JointPrefixMap<IpNet, T>);

impl<T> Networks<T> {
    #[inline]
    pub fn get(&self, address: IpAddr) -> Option<&T> {
        if self.0.is_empty() { None } else { self.longest(address) }
    }

    /// Whether any of them lies within `net`.
    pub fn has_within(&self, net: IpNet) -> bool {
        self.0.children(&net).any(|(found, _)| found != net)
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
