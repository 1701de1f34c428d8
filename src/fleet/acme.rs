//! The fleet's certificates, and the locks by which one node orders each.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hkdf::{HKDF_SHA256, Salt};
use ring::rand::SystemRandom;
use serde::{Deserialize, Serialize};

use super::link::{Lua, within};
use super::publish::PATIENCE;
use super::{Fleet, Revision};
use crate::engine::{Micros, SECOND};
use crate::state::acme::Record;

const BOOK: &str = "acme";
/// A record outlasts its certificate, and its last change, by this long.
const KEPT_FOR: Micros = 30 * 86_400 * SECOND;

/// A record as Redis has it.
#[derive(Serialize, Deserialize)]
pub struct Envelope {
    pub name: String,
    pub stamp: u64,
    forget_at: Micros,
    /// The record's JSON, or else in base64 a nonce and that JSON under ChaCha20-Poly1305.
    plain: Option<String>,
    sealed: Option<String>,
}

impl Envelope {
    pub fn seal(name: String, record: &Record, secret: Option<&String>, now: Micros) -> Option<Self> {
        let expiry = record.certificate.as_ref().map_or(0, |issued| issued.not_after.clamp(0, 1 << 32) as u64 * SECOND);
        let (json, forget_at) = (serde_json::to_string(record).ok()?, now.max(expiry) + KEPT_FOR);
        let mut envelope = Envelope { name, stamp: record.stamp, forget_at, plain: None, sealed: None };
        let Some(secret) = secret else { return Some(Envelope { plain: Some(json), ..envelope }) };
        let (nonce, mut bytes) =
            (ring::rand::generate::<[u8; NONCE_LEN]>(&SystemRandom::new()).ok()?.expose(), json.into_bytes());
        let (unique, bound) = (Nonce::assume_unique_for_key(nonce), Aad::from(&envelope.name));
        key(secret)?.seal_in_place_append_tag(unique, bound, &mut bytes).ok()?;
        envelope.sealed = Some(BASE64_STANDARD.encode([&nonce[..], &bytes].concat()));
        Some(envelope)
    }

    /// With secrets, only what one of them has sealed. Whoever else can write to Redis could pass a validation.
    pub fn open(&self, secrets: &[String]) -> Option<Record> {
        if secrets.is_empty() {
            return Record::parse(self.plain.as_ref()?.as_bytes()).ok();
        }
        let sealed = BASE64_STANDARD.decode(self.sealed.as_ref()?).ok()?;
        let (nonce, sealed) = sealed.split_first_chunk()?;
        secrets.iter().find_map(|secret| {
            let (unique, mut bytes) = (Nonce::assume_unique_for_key(*nonce), sealed.to_vec());
            Record::parse(key(secret)?.open_in_place(unique, Aad::from(&self.name), &mut bytes).ok()?).ok()
        })
    }
}

fn key(secret: &str) -> Option<LessSafeKey> {
    let secret = Salt::new(HKDF_SHA256, b"tanggul").extract(secret.as_bytes());
    Some(LessSafeKey::new(UnboundKey::from(secret.expand(&[b"acme"], &CHACHA20_POLY1305).ok()?)))
}

impl Fleet {
    /// `None` while Redis is out of reach, here and below.
    pub async fn acme_revision(&self) -> Option<Revision> {
        self.revision_of(BOOK).await
    }

    /// Offers these, and returns all that the fleet has.
    pub async fn exchange_acme(&self, own: &[Envelope]) -> Option<(Revision, Vec<Envelope>)> {
        self.exchange(BOOK, own).await
    }

    /// Whether this node now has the name's lock, for `time`. No time gives it up.
    pub async fn lock_acme(&self, name: &str, time: Duration) -> Option<bool> {
        let (link, script) = (self.link()?, Lua::new(include_str!("lock.lua")));
        let arguments = [self.id.to_string(), time.as_millis().to_string()].map(String::into_bytes);
        within(PATIENCE, link.eval(&script, &[self.keys.shared(&format!("{BOOK}:lock:{name}"))], &arguments)).await.ok()
    }
}
