//! Whom an automatic ban falls on, and what it closes.

use std::net::Ipv6Addr;
use std::sync::Arc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// The discard-only block 100::/64 (RFC 6666), in which no client has an address.
const STAND_INS: u128 = 0x100 << 112;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offender {
    /// Where it was when it offended.
    pub address: IpNet,
    /// With one, the ban follows this browser, and spares the rest of the address.
    pub browser: Option<u64>,
    /// With one, the ban closes only the routes that have this limit.
    pub limit: Option<Arc<str>>,
}

impl Offender {
    pub fn is_whole_address(&self) -> bool {
        self.browser.is_none() && self.limit.is_none()
    }

    /// What its bans and violations are filed under. For less than a whole address that is a stand-in, so a release
    /// that knows only bans of networks passes the record on and stops nobody by it.
    pub fn filed_under(&self) -> IpNet {
        if self.is_whole_address() {
            return self.address;
        }
        let seed = self.limit.as_deref().map_or(0, |limit| xxh3_64(limit.as_bytes()));
        let hash = match (self.browser, self.address) {
            (Some(id), _) => xxh3_64_with_seed(&id.to_be_bytes(), seed),
            (None, IpNet::V4(net)) => xxh3_64_with_seed(&net.addr().octets(), seed),
            (None, IpNet::V6(net)) => xxh3_64_with_seed(&net.addr().octets(), seed),
        };
        IpNet::V6(Ipv6Addr::from_bits(STAND_INS | u128::from(hash)).into())
    }
}

impl From<IpNet> for Offender {
    fn from(address: IpNet) -> Self {
        Offender { address, browser: None, limit: None }
    }
}
