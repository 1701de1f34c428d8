//! The signed cookies and challenges. A token holds a time and an id, which is random or a keyed hash of the
//! account that an origin has vouched for.

use ipnet::IpNet;
use ring::hmac;
use subtle::ConstantTimeEq;

use crate::engine::digest::sha256;
use crate::engine::time::{Micros, SECOND};
use crate::message::cookies::{BROWSER_COOKIE, PASS_COOKIE, READER_COOKIE, TICKET_COOKIE, VOUCHED_COOKIE};

/// A challenge is this many small puzzles, so that its time varies less than one large one's would.
pub const PUZZLES: usize = 8;
const VERSION: u8 = 1;
/// How far ahead of this node's clock another's may be.
const CLOCK_SLACK: Micros = 60 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Reader,
    /// Of a reader whom the origin vouches for.
    Vouched,
    /// Of a browser that has solved a challenge. It has the id of its pass, and outlasts it.
    Browser,
    Pass,
    /// Of a browser that waits its turn.
    Ticket,
    /// Good only for the client that it was set, and at that difficulty.
    Challenge(IpNet, u32),
}

impl Kind {
    pub fn lifetime(self) -> Micros {
        match self {
            Kind::Reader => 30 * 86_400 * SECOND,
            Kind::Vouched | Kind::Browser => 7 * 86_400 * SECOND,
            Kind::Pass => 3600 * SECOND,
            Kind::Ticket => 1800 * SECOND,
            Kind::Challenge(..) => 300 * SECOND,
        }
    }

    /// The name of the cookie that holds it.
    pub fn cookie(self) -> Option<&'static str> {
        match self {
            Kind::Reader => Some(READER_COOKIE),
            Kind::Vouched => Some(VOUCHED_COOKIE),
            Kind::Browser => Some(BROWSER_COOKIE),
            Kind::Pass => Some(PASS_COOKIE),
            Kind::Ticket => Some(TICKET_COOKIE),
            Kind::Challenge(..) => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Token {
    pub id: u64,
    pub issued: Micros,
}

/// The first key signs, and all of them verify.
pub struct Keys {
    keys: Vec<hmac::Key>,
    /// How far the time in a token's text, which other nodes read, is ahead of the engine's.
    drift: i64,
}

impl Keys {
    pub fn new<S: AsRef<[u8]>>(secrets: impl IntoIterator<Item = S>) -> Self {
        let keys = secrets.into_iter().map(|secret| hmac::Key::new(hmac::HMAC_SHA256, secret.as_ref())).collect();
        Keys { keys, drift: 0 }
    }

    pub fn with_drift(self, drift: i64) -> Self {
        Keys { drift, ..self }
    }

    /// 64 hex digits: a version, the time in seven bytes, the id, and half of an HMAC-SHA-256.
    pub fn sign(&self, kind: Kind, token: Token) -> String {
        let mut body = [0; 16];
        body[..8].copy_from_slice(&token.issued.saturating_add_signed(self.drift).to_be_bytes());
        body[0] = VERSION;
        body[8..].copy_from_slice(&token.id.to_be_bytes());
        let (Some(key), mut digits) = (self.keys.first(), vec![0; 64]) else { return String::new() };
        let _ = hex::encode_to_slice([body, tag(key, kind, &body)].as_flattened(), &mut digits);
        String::from_utf8(digits).unwrap_or_default()
    }

    /// An id that stands for `name`, which cannot be told from it.
    pub fn pseudonym(&self, name: &[u8]) -> u64 {
        let of = |key| hmac::sign(key, &[b"account ", &sha256(name)[..]].concat());
        self.keys.first().map_or(0, |key| u64::from_be_bytes(of(key).as_ref().as_chunks().0[0]))
    }

    /// The token, and whether it was signed with the present key.
    pub fn verify(&self, kind: Kind, text: &[u8], now: Micros) -> Option<(Token, bool)> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text, &mut bytes).ok()?;
        let [time, id, ..] = bytes.as_chunks::<8>().0 else { return None };
        let issued = (u64::from_be_bytes(*time) & (u64::MAX >> 8)).saturating_sub_signed(self.drift);
        let token = Token { id: u64::from_be_bytes(*id), issued };
        if bytes[0] != VERSION || token.issued > now + CLOCK_SLACK || now >= token.issued + kind.lifetime() {
            return None;
        }
        let (body, given) = bytes.split_at(16);
        self.keys.iter().position(|key| tag(key, kind, body).ct_eq(given).into()).map(|index| (token, index == 0))
    }
}

fn tag(key: &hmac::Key, kind: Kind, body: &[u8]) -> [u8; 16] {
    let mut context = hmac::Context::with_key(key);
    context.update(body);
    match kind {
        Kind::Reader => context.update(b"reader"),
        Kind::Vouched => context.update(b"vouched"),
        Kind::Browser => context.update(b"browser"),
        Kind::Pass => context.update(b"pass"),
        Kind::Ticket => context.update(b"ticket"),
        Kind::Challenge(client, bits) => context.update(format!("challenge {client} {bits}").as_bytes()),
    }
    context.sign().as_ref().as_chunks().0[0]
}

/// Whether the SHA-256 of the challenge's 32 bytes, the puzzle's number and the nonce, the last two
/// as big-endian 32-bit numbers, starts with `bits` zeros.
pub fn solves(challenge: &[u8; 32], puzzle: u32, nonce: u32, bits: u32) -> bool {
    let digest = sha256(&[&challenge[..], &puzzle.to_be_bytes(), &nonce.to_be_bytes()].concat());
    u32::from_be_bytes(digest.as_chunks().0[0]).leading_zeros() >= bits
}
