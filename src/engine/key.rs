//! The bytes that say whose budget a request spends.

use std::net::IpAddr;

use ipnet::IpNet;
use smallvec::SmallVec;

use super::client::{sha256, subnet};
use super::policy::{Identity, Policy};
use super::request::Request;
use crate::config::KeyPart;

/// Names a key in Redis: the same on every node, with none of the client's text in it.
pub type Digest = [u8; 16];

/// Each part is tagged and measured, so no text can pass for another part or for an address.
#[derive(Clone, Default)]
pub struct Key(SmallVec<[u8; 40]>);

impl Key {
    pub fn of(parts: &[KeyPart], policy: &Policy, request: &Request<'_>, who: &Identity) -> Self {
        let mut key = Key::default();
        for part in parts {
            match part {
                KeyPart::All => key.0.push(b'*'),
                KeyPart::Ip => key.network(who.client),
                KeyPart::Subnet => key.network(subnet(who.address)),
                KeyPart::Client => {
                    key.text(b'k', policy.holder(who).map(|holder| holder.name.as_str().as_bytes()), who)
                }
                KeyPart::Header(name) => key.text(b'h', request.header(name.as_str()), who),
                KeyPart::Cookie(name) => key.text(b'c', request.cookie(name), who),
                KeyPart::Query(name) => key.text(b'q', request.parameter(name).as_deref().map(str::as_bytes), who),
            }
        }
        key
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn digest(&self) -> Digest {
        let mut digest = Digest::default();
        digest.copy_from_slice(&sha256(&self.0)[..size_of::<Digest>()]);
        digest
    }

    /// Without the text, the client's address stands in.
    fn text(&mut self, tag: u8, text: Option<&[u8]>, who: &Identity) {
        let Some(text) = text.filter(|text| !text.is_empty()) else { return self.network(who.client) };
        self.0.push(tag);
        self.0.extend_from_slice(&(text.len() as u32).to_be_bytes());
        self.0.extend_from_slice(text);
    }

    fn network(&mut self, net: IpNet) {
        match net.addr() {
            IpAddr::V4(address) => {
                self.0.extend_from_slice(&[b'4', net.prefix_len()]);
                self.0.extend_from_slice(&address.octets());
            }
            IpAddr::V6(address) => {
                self.0.extend_from_slice(&[b'6', net.prefix_len()]);
                self.0.extend_from_slice(&address.octets());
            }
        }
    }
}
