//! The bytes that say whose budget a request spends.

use std::net::IpAddr;

use ipnet::IpNet;
use smallvec::SmallVec;

use crate::config::KeyPart;
use crate::engine::digest::{Digest, sha256};
use crate::engine::identity::Clients;
use crate::engine::identity::subnet;
use crate::engine::request::Request;
use crate::engine::who::Identity;

/// Each part is tagged and measured, so no text can pass for another part or for an address.
#[derive(Clone, Debug, Default)]
pub struct Key(SmallVec<[u8; 24]>);

impl Key {
    pub fn of(parts: &[KeyPart], clients: &Clients, request: &Request<'_>, who: &Identity) -> Self {
        let mut key = Key::default();
        key.add(parts, clients, request, who, who.browser.map(|browser| browser.id));
        key
    }

    /// `browser` is the one that counts as the reader.
    pub(super) fn add(
        &mut self,
        parts: &[KeyPart],
        clients: &Clients,
        request: &Request<'_>,
        who: &Identity,
        browser: Option<u64>,
    ) {
        for part in parts {
            match part {
                KeyPart::All => self.0.push(b'*'),
                KeyPart::Ip => self.network(who.client),
                KeyPart::Subnet => self.network(subnet(who.address)),
                KeyPart::Country => self.text(b'g', who.geo.country.as_ref().map(|code| code.as_str().as_bytes()), who),
                KeyPart::Asn => self.text(b'a', who.geo.asn.map(u32::to_be_bytes).as_ref().map(|asn| &asn[..]), who),
                KeyPart::Reader if let Some(id) = browser.filter(|_| who.key.is_none()) => {
                    self.text(b'b', Some(&id.to_be_bytes()), who)
                }
                KeyPart::Reader | KeyPart::Client => {
                    let holder = who.key.and_then(|key| clients.holders.get(key));
                    self.text(b'k', holder.map(|holder| holder.name.as_str().as_bytes()), who)
                }
                KeyPart::Header(name) => self.text(b'h', request.header(name.as_str()), who),
                KeyPart::Cookie(name) => self.text(b'c', request.origins_cookie(name), who),
                KeyPart::Query(name) => self.text(b'q', request.parameter(name).as_deref().map(str::as_bytes), who),
            }
        }
    }

    /// Makes it the key of a side budget.
    pub(super) fn set_aside(&mut self) {
        self.0.push(b's');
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
                let [a, b, c, d] = address.octets();
                self.0.extend([b'4', net.prefix_len(), a, b, c, d]);
            }
            IpAddr::V6(address) => {
                self.0.extend_from_slice(&[b'6', net.prefix_len()]);
                self.0.extend_from_slice(&address.octets());
            }
        }
    }
}
