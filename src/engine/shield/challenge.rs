//! Which requests may be challenged, and the checking of solutions.

use ipnet::IpNet;

use super::Shield;
use super::readers::Holder;
use super::tokens::{Kind, PUZZLES, Token, solves};
use crate::config;
use crate::config::path::{segments, unescaped};
use crate::engine::request::Request;
use crate::engine::table::Entry;
use crate::engine::time::Micros;

/// Where the challenge page sends its solution.
pub const SOLUTION_PATH: &[u8] = b"/.tanggul/pass";
/// Programs read these, whatever they claim to accept.
const PROGRAM_SEGMENTS: [&[u8]; 8] =
    [b"api", b"feed", b"feeds", b"rss", b"atom", b"graphql", b"wp-json", b".well-known"];
const PROGRAM_ENDINGS: [&[u8]; 6] = [b".txt", b".xml", b".rss", b".atom", b".json", b".ics"];

/// A challenge that has been redeemed, kept until it would have expired. In a full table the oldest go first,
/// so that filling it shuts nobody out.
pub(super) struct Redeemed(Micros);

impl Entry for Redeemed {
    fn worth(&self, now: Micros) -> f32 {
        self.0.saturating_sub(now) as f32
    }
}

/// Whether a person's browser is asking for a page to show.
pub fn is_page_request(request: &Request<'_>) -> bool {
    if request.method != "GET"
        || !request.prefers_html()
        || request.header("sec-fetch-dest").is_some_and(|wanted| !matches!(wanted, b"document" | b"iframe"))
    {
        return false;
    }
    let path = unescaped(&request.path);
    !(segments(&path).any(|segment| PROGRAM_SEGMENTS.contains(&segment))
        || PROGRAM_ENDINGS.iter().any(|ending| path.ends_with(ending))
        || request.parameter("feed").is_some()
        || request.header("authorization").is_some())
}

impl Shield {
    /// `random` is any number that is not used twice.
    pub fn challenge(&self, rules: &config::Shield, client: IpNet, random: u64, now: Micros) -> String {
        self.keys.load().sign(Kind::Challenge(client, rules.challenge_bits.0), Token { id: random, issued: now })
    }

    /// Checks a solution, for one HMAC and at most eight hashes. Returns the token of the pass that it
    /// earns, which has the challenge's id: redeemed twice, it would still be one pass with one quota.
    pub fn redeem(&self, rules: &config::Shield, request: &Request<'_>, client: IpNet, now: Micros) -> Option<Token> {
        let (text, nonces, bits) =
            (request.parameter("challenge")?, request.parameter("nonces")?, rules.challenge_bits.0);
        let kind = Kind::Challenge(client, bits);
        let (challenge, _) = self.keys.load().verify(kind, text.as_bytes(), now)?;
        let mut bytes = [0; 32];
        hex::decode_to_slice(text.as_bytes(), &mut bytes).ok()?;
        let mut nonces = nonces.split('.').map(str::parse);
        (0..PUZZLES as u32)
            .all(|puzzle| matches!(nonces.next(), Some(Ok(nonce)) if solves(&bytes, puzzle, nonce, bits)))
            .then_some(())?;

        let slot = xxhash_rust::xxh3::xxh3_64(&bytes);
        self.redeemed.with(slot, |_| ()).is_none().then_some(())?;
        let rate = rules.passes_per_address;
        self.readers.spend(&Holder::PassesFor(client), rate, rate.count, now).1.then_some(())?;
        let first = self.redeemed.upsert(
            slot,
            now,
            || Redeemed(0),
            |redeemed| std::mem::replace(&mut redeemed.0, challenge.issued + kind.lifetime()) == 0,
        )?;
        first.then_some(Token { id: challenge.id, issued: now })
    }
}
