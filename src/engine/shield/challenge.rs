//! Sets challenges, and checks their solutions.

use ipnet::IpNet;

use super::allowances::Allowance;
use super::ranking::Standing;
use super::tokens::{Kind, PUZZLES, Token, solves};
use super::{Shield, Visitor};
use crate::config::Rate;
use crate::engine::crowds::Crowd;
use crate::engine::time::Micros;

/// Where the challenge page sends its solution.
pub const SOLUTION_PATH: &[u8] = b"/.tanggul/pass";
/// The work doubles when a network's excess passes this many recent requests, and with each doubling after that.
const FREE_EXCESS: f32 = 200.0;
const MAX_EXTRA_BITS: u32 = 3;

/// What a browser that is turned away can do to get in.
pub struct Challenge {
    /// The puzzle and its difficulty. `None` if the browser has a good pass already.
    pub puzzle: Option<(String, u32)>,
    pub ticket: String,
    /// From 1.
    pub place: u32,
}

impl Shield {
    /// `random` is any number that is not used twice.
    pub fn challenge(&self, visitor: &Visitor<'_>, standing: &Standing, random: u64, now: Micros) -> Challenge {
        let (keys, new) = (self.keys.load(), Token { id: random, issued: now });
        let extra_bits = ((2.0 * standing.excess / FREE_EXCESS).max(1.0).log2() as u32).min(MAX_EXTRA_BITS);
        let (bits, ticket) = (visitor.policy.shield.challenge_bits.0 + extra_bits, standing.ticket.unwrap_or(new));
        Challenge {
            puzzle: (!standing.has_pass).then(|| (keys.sign(Kind::Challenge(visitor.who.client, bits), new), bits)),
            ticket: keys.sign(Kind::Ticket, ticket),
            place: self.line.lock().place(ticket.issued, now),
        }
    }

    /// A puzzle of the least difficulty, and that difficulty, for a challenge that has no line to wait in.
    pub fn puzzle(&self, visitor: &Visitor<'_>, random: u64, now: Micros) -> (String, u32) {
        let bits = visitor.policy.shield.challenge_bits.0;
        (self.keys.load().sign(Kind::Challenge(visitor.who.client, bits), Token { id: random, issued: now }), bits)
    }

    /// Checks a solution, for eight hashes and four HMACs a secret at most. Returns the token of the pass that it earns,
    /// which has the challenge's id: redeemed twice, it would still be one pass.
    pub fn redeem(
        &self,
        Visitor { policy, request, who, .. }: &Visitor<'_>,
        crowd: Crowd,
        now: Micros,
    ) -> Option<Token> {
        let (text, nonces, keys) = (request.parameter("challenge")?, request.parameter("nonces")?, self.keys.load());
        // A browser's address may have changed since the challenge was set, so its page names the one that pays.
        let client: IpNet = request.parameter("client").map_or(Some(who.client), |client| client.parse().ok())?;
        let least = policy.shield.challenge_bits.0;
        let (challenge, bits) = (least..=least + MAX_EXTRA_BITS)
            .find_map(|bits| Some((keys.verify(Kind::Challenge(client, bits), text.as_bytes(), now)?.0, bits)))?;
        let mut bytes = [0; 32];
        hex::decode_to_slice(text.as_bytes(), &mut bytes).ok()?;
        let mut nonces = nonces.split('.').map(str::parse);
        let solved = |puzzle| matches!(nonces.next(), Some(Ok(nonce)) if solves(&bytes, puzzle, nonce, bits));
        if !(0..PUZZLES as u32).all(solved) {
            return None;
        }

        let slot = xxhash_rust::xxh3::xxh3_64(&bytes);
        let has_too_many = |rate: Rate| {
            let count = rate.count.saturating_add(crowd.settled);
            !self.allowances.take(&Allowance::PassesFor(client), Rate { count, ..rate }, count, now)
        };
        if self.redeemed.contains(slot) || policy.shield.passes_per_address.is_some_and(has_too_many) {
            return None;
        }
        let expires = challenge.issued + Kind::Challenge(client, bits).lifetime();
        self.redeemed.insert(slot, expires, now).then_some(Token { id: challenge.id, issued: now })
    }
}
