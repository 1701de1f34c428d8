//! Which requests may be challenged, and the checking of solutions.

use ipnet::IpNet;

use super::readers::{Holder, Readers};
use super::tokens::{Keys, Kind, PUZZLES, Token, solves};
use crate::config;
use crate::engine::request::Request;
use crate::engine::table::{Entry, Table};
use crate::engine::time::Micros;
use crate::message::path::{segments, unescaped};

/// Where the challenge page sends its solution.
pub const SOLUTION_PATH: &[u8] = b"/.tanggul/pass";
/// Programs read these, whatever they claim to accept.
const PROGRAM_SEGMENTS: [&[u8]; 8] =
    [b"api", b"feed", b"feeds", b"rss", b"atom", b"graphql", b"wp-json", b".well-known"];
const PROGRAM_ENDINGS: [&[u8]; 6] = [b".txt", b".xml", b".rss", b".atom", b".json", b".ics"];
const MAX_REDEEMED: usize = 131_072;

/// A challenge that has been redeemed, kept until it would have expired. In a full table the oldest go first,
/// so that filling it shuts nobody out.
struct Redeemed(Micros);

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

pub struct Challenges {
    redeemed: Table<Redeemed>,
}

impl Challenges {
    pub fn new() -> Self {
        Challenges { redeemed: Table::new(MAX_REDEEMED) }
    }

    /// Checks a solution, for one HMAC and at most eight hashes. Returns the token of the pass that it
    /// earns, which has the challenge's id: redeemed twice, it would still be one pass with one quota.
    pub fn redeem(
        &self,
        keys: &Keys,
        readers: &Readers,
        rules: &config::Shield,
        request: &Request<'_>,
        client: IpNet,
        now: Micros,
    ) -> Option<Token> {
        let (text, nonces, bits) =
            (request.parameter("challenge")?, request.parameter("nonces")?, rules.challenge_bits.0);
        let kind = Kind::Challenge(client, bits);
        let (challenge, _) = keys.verify(kind, text.as_bytes(), now)?;
        let mut bytes = [0; 32];
        hex::decode_to_slice(text.as_bytes(), &mut bytes).ok()?;
        let mut nonces = nonces.split('.').map(str::parse);
        let solved = |puzzle| matches!(nonces.next(), Some(Ok(nonce)) if solves(&bytes, puzzle, nonce, bits));
        if !(0..PUZZLES as u32).all(solved) {
            return None;
        }

        let slot = xxhash_rust::xxh3::xxh3_64(&bytes);
        let rate = rules.passes_per_address;
        if self.redeemed.with(slot, |_| ()).is_some()
            || !readers.spend(&Holder::PassesFor(client), rate, rate.count, now).1
        {
            return None;
        }
        let first = self.redeemed.upsert(
            slot,
            now,
            || Redeemed(0),
            |redeemed| std::mem::replace(&mut redeemed.0, challenge.issued + kind.lifetime()) == 0,
        )?;
        first.then_some(Token { id: challenge.id, issued: now })
    }
}
