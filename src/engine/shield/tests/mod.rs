//! The shield in virtual time.

mod calm;
mod crowds;
mod floods;
mod ja4;
mod ranks;
mod simulator;
mod solutions;
mod tokens;

use std::net::{IpAddr, Ipv4Addr};

use super::tokens::solves;
use super::{Keys, PUZZLES, Shield, Token};
use crate::engine::{Identity, Micros, Policy, Request, SECOND};
use crate::message::Header;

/// When every test begins.
const START: Micros = 1_800_000_000 * SECOND;
const ROUTES: &str =
    "routes: [{name: search, match: {paths: [/search]}, upstream: site}, {name: site, upstream: site}]";
const HTML: (&str, &str) = ("Accept", "text/html");

/// A shield and its policy.
struct Site {
    policy: Policy,
    shield: Shield,
}

impl Site {
    fn new(yaml: &str) -> Self {
        let policy = Policy::new(&crate::config::for_test(&format!("{ROUTES}\n{yaml}")));
        Site { policy, shield: Shield::new(Keys::new(["a secret for the tests"])) }
    }

    /// Shows `look` a GET from the client with this number.
    fn with<R>(
        &self,
        client: u32,
        target: &str,
        headers: &[(&str, &str)],
        look: impl FnOnce(&Request<'_>, &Identity) -> R,
    ) -> R {
        let headers: Vec<_> = headers.iter().map(|(name, value)| Header { name, value: value.as_bytes() }).collect();
        let request = Request::new(address(client), "GET", target.as_bytes(), &headers).unwrap();
        look(&request, &self.policy.identify(&request))
    }

    fn challenge(&self, client: u32, id: u64, now: Micros) -> String {
        self.shield.challenge(&self.policy.shield, address(client).into(), id, now)
    }

    /// The nonces that a browser would find.
    fn solve(&self, challenge: &str) -> String {
        let (bytes, bits) = (hex::decode(challenge).unwrap().try_into().unwrap(), self.policy.shield.challenge_bits.0);
        let nonce = |puzzle| (0..u32::MAX).find(|nonce| solves(&bytes, puzzle, *nonce, bits)).unwrap().to_string();
        (0..PUZZLES as u32).map(nonce).collect::<Vec<_>>().join(".")
    }

    fn redeem(&self, client: u32, challenge: &str, nonces: &str, now: Micros) -> Option<Token> {
        self.with(client, &format!("/.tanggul/pass?challenge={challenge}&nonces={nonces}"), &[], |request, who| {
            self.shield.redeem(&self.policy.shield, request, who.client, now)
        })
    }
}

/// Each client has a /24 of its own.
fn address(client: u32) -> IpAddr {
    Ipv4Addr::from_bits(client << 8 | 1).into()
}

fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(6),
        failure_persistence: None,
        ..Default::default()
    }
}
