//! Clients, routes, limits, crawlers and bans on one node.

mod bans;
mod bots;
mod clients;
mod drop_list;
mod matching;
mod memory;
mod paths;
mod quotas;
mod readers;
mod redirects;
mod rules;

use std::cell::Cell;
use std::net::Ipv4Addr;

use proptest::test_runner::{Config, RngSeed};

use crate::config;
use crate::engine::{
    Ban, BotStatus, Browser, Circumstances, Decision, Engine, Identity, Micros, Policy, Progress, RedisState, Request,
    Ruling, SECOND, Verdict, sha256,
};
use crate::message::Header;

/// A whole hour, so that windows start with the test.
const START: Micros = 500_000 * 3600 * SECOND;
const CLIENT: &str = "203.0.113.7";

/// One node, with a clock that the test moves.
struct Site {
    policy: Policy,
    engine: Engine,
    now: Cell<Micros>,
}

#[derive(Clone)]
struct Visit<'s> {
    site: &'s Site,
    peer: String,
    method: &'s str,
    target: Vec<u8>,
    headers: Vec<(&'s str, Vec<u8>)>,
    browser: Option<Browser>,
}

impl Site {
    /// `hash-of-gold` and `hash-of-plain` stand for the hashes of the API keys `gold` and `plain`.
    fn new(yaml: &str) -> Self {
        let indent = yaml.strip_prefix('\n').map_or(0, |text| text.len() - text.trim_start().len());
        let mut yaml = yaml.replace(&format!("\n{}", " ".repeat(indent)), "\n");
        for key in ["gold", "plain"] {
            yaml = yaml.replace(&format!("hash-of-{key}"), &hex::encode(sha256(key.as_bytes())));
        }
        let config = config::for_test(&yaml);
        Site { policy: Policy::new(&config), engine: Engine::new(&config, false), now: Cell::new(START) }
    }

    /// Every request meets `limit`. `more` holds other sections.
    fn limited(limit: &str, more: &str) -> Self {
        Site::new(&format!("{more}\nlimits: {{only: {limit}}}\nroutes: [{{upstream: site, limits: [only]}}]"))
    }

    /// Every request that passes `rules` meets one route with no limit.
    fn ruled(rules: &str, more: &str) -> Self {
        Site::new(&format!("{more}\nrules: [{rules}]\nroutes: [{{upstream: site}}]"))
    }

    fn wait(&self, seconds: f64) {
        self.now.set(self.now.get() + (seconds * 1e6).round() as Micros);
    }

    fn get(&self, target: impl AsRef<[u8]>) -> Visit<'_> {
        Visit {
            site: self,
            peer: CLIENT.to_owned(),
            method: "GET",
            target: target.as_ref().into(),
            headers: Vec::new(),
            browser: None,
        }
    }

    /// One request from each of `count` addresses in 10.0.0.0/8. Returns how many were allowed.
    fn flood(&self, count: u32) -> u32 {
        (0..count).map(|n| self.get("/").from(&Ipv4Addr::from_bits(10 << 24 | n).to_string()).passes(1) as u32).sum()
    }
}

impl<'s> Visit<'s> {
    fn from(self, peer: &str) -> Self {
        Visit { peer: peer.to_owned(), ..self }
    }

    fn method(self, method: &'s str) -> Self {
        Visit { method, ..self }
    }

    fn header(mut self, name: &'s str, value: impl AsRef<[u8]>) -> Self {
        self.headers.push((name, value.as_ref().into()));
        self
    }

    /// `None` if the target is not one that is served.
    fn with_request<R>(&self, action: impl FnOnce(&Request<'_>, Identity) -> R) -> Option<R> {
        let headers: Vec<Header<'_>> = self.headers.iter().map(|(name, value)| Header { name, value }).collect();
        let request = Request::new(self.peer.parse().unwrap(), self.method, &self.target, &headers)?;
        Some(action(&request, Identity { browser: self.browser, ..self.site.policy.identify(&request) }))
    }

    fn who(&self) -> Identity {
        self.with_request(|_, who| who).unwrap()
    }

    /// The names of the routes whose limits it meets, the chosen one first.
    fn routes(&self) -> Vec<&'s str> {
        self.who().routes.iter().map(|route| self.site.policy.routes[*route].name.as_str()).collect()
    }

    /// Records what DNS says of its crawler claim, which must be due for a look-up.
    #[track_caller]
    fn dns_says(&self, status: BotStatus) {
        self.site.engine.verdicts.record(self.lookup().expect("no look-up is due"), status, self.site.now.get());
    }

    fn lookup(&self) -> Option<u64> {
        self.site.engine.recall_bot(&self.site.policy, &mut self.who(), self.site.now.get())
    }

    fn classify(&self, request: &Request<'_>, who: &mut Identity) {
        let (Site { policy, engine, .. }, now) = (self.site, self.site.now.get());
        engine.recall_bot(policy, who, now);
        policy.reroute(request, who);
        who.ruling = policy.ruling(request, who, Circumstances::unknown(true, now));
    }

    fn ruling(&self) -> Ruling {
        let ruled = self.with_request(|request, mut who| {
            self.classify(request, &mut who);
            who.ruling
        });
        *ruled.unwrap().unwrap_or_default()
    }

    /// The names of the rules that match it.
    fn rules(&self) -> Vec<String> {
        self.ruling().matched.iter().map(|rule| rule.name.to_string()).collect()
    }

    fn judge(&self) -> (Verdict, Option<Ban>) {
        let (Site { policy, engine, .. }, now) = (self.site, self.site.now.get());
        let judged = self.with_request(|request, mut who| {
            self.classify(request, &mut who);
            let Progress::Done(mut verdict) = engine.decide(policy, request, &who, RedisState::Alone, now) else {
                panic!("a lone node has nobody to ask")
            };
            let ban = engine.conclude(policy, request, &who, &mut verdict, now);
            (verdict, ban)
        });
        judged.unwrap()
    }

    fn send(&self) -> Verdict {
        self.judge().0
    }

    fn decision(&self) -> Decision {
        self.send().decision
    }

    /// How many of `times` requests at one instant are allowed.
    fn passes(&self, times: usize) -> usize {
        (0..times).filter(|_| self.decision() == Decision::Allowed).count()
    }

    /// Sends ten a second for at most 20 s. Returns the length in seconds of the ban that this earns.
    fn hammer(&self) -> Option<u64> {
        (0..200).find_map(|_| {
            self.site.wait(0.1);
            self.judge().1.map(|ban| (ban.until - self.site.now.get()) / SECOND)
        })
    }
}

fn seeded() -> Config {
    Config { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
