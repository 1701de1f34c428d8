//! The engine, as `benches/engine.rs` drives it.

use std::net::IpAddr;

use crate::config;
use crate::engine::{Circumstances, Decision, Engine, Policy, Progress, RedisState, Request};
use crate::message::Header;

pub struct Decider {
    engine: Engine,
    policy: Policy,
}

impl Decider {
    pub fn new(yaml: &str) -> Result<Self, String> {
        let config = config::parse("bench", yaml, "".as_ref(), &|_| None).map_err(|report| report.to_string())?.config;
        Ok(Decider { engine: Engine::new(&config, false), policy: Policy::new(&config) })
    }

    /// One whole local decision on a GET, from its path to its ban count. True if it has a route and is allowed.
    pub fn allows(&self, peer: IpAddr, target: &str, now_micros: u64) -> bool {
        let headers =
            [Header { name: "Host", value: b"news.example" }, Header { name: "User-Agent", value: b"Mozilla/5.0" }];
        let Some(request) = Request::new(peer, "GET", target.as_bytes(), &headers) else { return false };
        let mut who = self.policy.identify(&request);
        who.ruling = self.policy.ruling(&request, &who, Circumstances::unknown(true, now_micros));
        let Progress::Done(mut verdict) =
            self.engine.decide(&self.policy, &request, &who, RedisState::Alone, now_micros)
        else {
            return false;
        };
        self.engine.conclude(&self.policy, &request, &who, &mut verdict, now_micros);
        verdict.decision == Decision::Allowed && who.route().is_some()
    }
}
