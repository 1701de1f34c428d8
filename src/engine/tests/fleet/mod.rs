//! Algorithms, rules, and several engines as one fleet.

mod bans;
mod batched;
mod rules;

use std::collections::HashMap;

use crate::config::for_test;
use crate::engine::{
    Ban, Decision, Digest, Engine, Identity, Micros, Mode, Policy, Progress, Reading, RedisCharge, RedisReply,
    RedisState, Request, SECOND, Verdict,
};
use crate::message::Header;

const START: Micros = 1_800_000_000 * SECOND;
const CLIENT: &str = "203.0.113.7";

/// Stands in for Redis, with token buckets only. The script itself is tested in `crate::fleet`.
#[derive(Default)]
struct Store {
    buckets: HashMap<(String, Digest), (f64, Micros)>,
    calls: usize,
}

impl Store {
    fn call(&mut self, asks: &[RedisCharge], now: Micros) -> Vec<RedisReply> {
        self.calls += 1;
        let fits =
            |ask: &RedisCharge, used: f64| used + f64::from(ask.tokens) <= f64::from(ask.size.quota.capacity) + 1e-9;
        let passes = asks.iter().all(|ask| ask.mode != Mode::Enforce || fits(ask, *self.used(ask, now)));
        let answer = |ask: &RedisCharge| {
            let (used, quota) = (self.used(ask, now), ask.size.quota);
            let allowed = matches!(ask.mode, Mode::Force | Mode::Refund(_)) || fits(ask, *used);
            match ask.mode {
                Mode::Refund(_) => *used = (*used - f64::from(ask.tokens)).max(0.0),
                _ if allowed && passes => *used += f64::from(ask.tokens),
                _ => {}
            }
            let room = f64::from(quota.capacity) - *used;
            let remaining = (room + 1e-9) as u32;
            let wait = quota.time_for(f64::from(if allowed { remaining + 1 } else { ask.tokens }) - room).ceil();
            RedisReply { reading: Reading { allowed, remaining, wait: wait as Micros, hold: 0 }, at: now }
        };
        asks.iter().map(answer).collect()
    }

    fn used(&mut self, ask: &RedisCharge, now: Micros) -> &mut f64 {
        let (used, at) = self.buckets.entry((ask.size.identity.clone(), ask.digest)).or_insert((0.0, now));
        *used = (*used - (now - std::mem::replace(at, now)) as f64 / ask.size.quota.time_for(1.0)).max(0.0);
        used
    }
}

/// Engines around one store, which answers at once.
struct Fleet {
    policy: Policy,
    nodes: Vec<Engine>,
    store: Store,
    reach: RedisState,
    /// The store's clock, and how far each node's is ahead of it.
    now: Micros,
    ahead: Vec<Micros>,
    issued: Vec<Ban>,
}

/// A client's address, a target and headers.
type Visit<'a> = (&'a str, &'a str, &'a [(&'a str, &'a str)]);

impl Fleet {
    /// Unless `yaml` has routes, there is one, with the limit `quota`.
    fn new(nodes: usize, yaml: &str) -> Self {
        let route = if yaml.contains("routes:") { "" } else { "routes: [{upstream: site, limits: [quota]}]" };
        let config = for_test(&yaml.lines().map(str::trim).chain([route]).collect::<Vec<_>>().join("\n"));
        Fleet {
            policy: Policy::new(&config),
            nodes: (0..nodes).map(|_| Engine::new(&config, true)).collect(),
            store: Store::default(),
            reach: RedisState::Up,
            now: START,
            ahead: vec![0; nodes],
            issued: Vec::new(),
        }
    }

    fn begin(&self, node: usize, (client, target, headers): Visit<'_>) -> (Identity, Progress) {
        let headers: Vec<_> = headers.iter().map(|(name, value)| Header { name, value: value.as_bytes() }).collect();
        let request = Request::new(client.parse().unwrap(), "GET", target.as_bytes(), &headers).unwrap();
        let who = self.policy.identify(&request);
        let step = self.nodes[node].decide(&self.policy, &request, &who, self.reach, self.now + self.ahead[node]);
        (who, step)
    }

    fn visit(&mut self, node: usize, visit: Visit<'_>) -> Verdict {
        let ((who, step), now) = (self.begin(node, visit), self.now + self.ahead[node]);
        let mut verdict = match step {
            Progress::Done(verdict) | Progress::DoneAndReport(verdict) => verdict,
            Progress::AskRedis(pending, asks) => {
                self.nodes[node].limits.settle(&self.policy, *pending, Some(&self.store.call(&asks, self.now)), now)
            }
        };
        let request = Request::new(who.address, "GET", visit.1.as_bytes(), &[]).unwrap();
        let ban = self.nodes[node].conclude(&self.policy, &request, &who, &mut verdict, now);
        self.spread(ban);
        verdict
    }

    fn get(&mut self, node: usize) -> Verdict {
        self.visit(node, (CLIENT, "/", &[]))
    }

    /// How many of `requests` are allowed, sent to the nodes in turn with a pause after each.
    fn in_turn(&mut self, requests: usize, pause: Micros) -> usize {
        let allowed = |turn: &usize| {
            let verdict = self.get(turn % self.nodes.len());
            self.now += pause;
            verdict.decision == Decision::Allowed
        };
        (0..requests).filter(allowed).count()
    }

    /// One node's report of violations reaches all the others.
    fn report_violations(&mut self, from: usize) {
        for tally in self.nodes[from].tallies() {
            for to in (0..self.nodes.len()).filter(|to| *to != from) {
                self.spread(self.nodes[to].absorb(&self.policy, tally, self.now));
            }
        }
    }

    fn spread(&mut self, ban: Option<Ban>) {
        if let Some(ban) = ban {
            self.nodes.iter().for_each(|node| _ = node.bans.merge(&ban, self.now));
            self.issued.push(ban);
        }
    }
}
