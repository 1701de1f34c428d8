//! The shield in virtual time.

mod calm;
mod cases;
mod crowds;
mod fairness;
mod families;
mod floods;
mod history;
mod ja4;
mod memory;
mod origin;
mod ranks;
mod scenario;
mod simulator;
mod solutions;
mod tokens;

use std::net::{IpAddr, Ipv4Addr};

use super::tokens::solves;
use super::{Class, Keys, PUZZLES, Rank, Shield, Strain, Token, Visitor};
use crate::config::ShieldMode;
use crate::engine::{Micros, Policy, Request, SECOND};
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
    fn with<R>(&self, client: u32, target: &str, headers: &[(&str, &str)], look: impl FnOnce(&Visitor<'_>) -> R) -> R {
        self.with_address(address(client), target, headers, look)
    }

    fn with_address<R>(
        &self,
        address: IpAddr,
        target: &str,
        headers: &[(&str, &str)],
        look: impl FnOnce(&Visitor<'_>) -> R,
    ) -> R {
        let headers: Vec<_> = headers.iter().map(|(name, value)| Header { name, value: value.as_bytes() }).collect();
        let request = Request::new(address, "GET", target.as_bytes(), &headers).unwrap();
        look(&Visitor { policy: &self.policy, request: &request, who: &self.policy.identify(&request), ja4: None })
    }

    /// A page request in calm, and the `Cookie` header that it earns.
    fn visit(&self, client: u32, now: Micros) -> Option<String> {
        let cookie = self.with(client, "/", &[HTML], |visitor| self.shield.observe(visitor, Some(now), now))?;
        Some(format!("tanggul_reader={cookie}"))
    }

    fn set(&self, mode: ShieldMode, now: Micros) {
        self.shield.tick(Strain::default(), mode, now);
    }

    fn rank(&self, client: u32, headers: &[(&str, &str)], now: Micros) -> Rank {
        self.with(client, "/", headers, |visitor| self.shield.rank(visitor, now).rank)
    }

    fn class(&self, client: u32, headers: &[(&str, &str)], now: Micros) -> Class {
        self.rank(client, headers, now).class
    }

    fn challenge(&self, client: u32, id: u64, now: Micros) -> String {
        self.with(client, "/", &[], |visitor| {
            self.shield.challenge(visitor, &self.shield.rank(visitor, now), id, now).puzzle.unwrap().0
        })
    }

    /// The nonces that a browser would find.
    fn solve(&self, challenge: &str) -> String {
        let (bytes, bits) = (hex::decode(challenge).unwrap().try_into().unwrap(), self.policy.shield.challenge_bits.0);
        let nonce = |puzzle| (0..u32::MAX).find(|nonce| solves(&bytes, puzzle, *nonce, bits)).unwrap().to_string();
        (0..PUZZLES as u32).map(nonce).collect::<Vec<_>>().join(".")
    }

    fn redeem(&self, client: u32, challenge: &str, nonces: &str, now: Micros) -> Option<Token> {
        self.with(client, &format!("/.tanggul/pass?challenge={challenge}&nonces={nonces}"), &[], |visitor| {
            self.shield.redeem(visitor, Default::default(), now)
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
