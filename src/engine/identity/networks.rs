//! The networks around an address.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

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
