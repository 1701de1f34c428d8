//! One suite for the five algorithms, run against the node's `Meter` and against `charge.lua` on a
//! real Redis, both in virtual time.

mod examples;
mod model;
#[allow(dead_code)]
#[path = "../../tests/e2e/support/process.rs"]
mod process;
#[allow(dead_code)]
#[path = "../../tests/e2e/support/redis_server.rs"]
mod redis_server;
mod requests;

use std::cell::Cell;

use tokio::runtime::Runtime;

use self::redis_server::RedisServer;
use super::dialer::Dialer;
use super::keys::Keys;
use super::link::{Link, Lua};
use super::script::{Call, SOURCE};
use crate::config::for_test;
use crate::engine::{Meter, Micros, Mode, Policy, Reading, RedisCharge, SECOND};

const ALGORITHMS: [&str; 5] = ["token_bucket", "leaky_bucket", "fixed_window", "sliding_window", "sliding_log"];
/// A midnight in 2027, so that times have as many digits as real ones.
const START: Micros = 1_800_057_600 * SECOND;

const REAL_TIME: &str = "local time = redis.call('TIME')";
/// Takes the time from a key, and lets budgets expire by that time too.
const VIRTUAL_TIME: &str = "
    local real, clock = redis, tonumber(redis.call('GET', 'clock'))
    local time = { 0, clock }
    local redis = {
      pcall = function(get, key)
        return (tonumber(real.call('HGET', 'expiry', key)) or math.huge) > clock and real.pcall(get, key)
      end,
      call = function(set, key, value, _, lifetime)
        real.call('HSET', 'expiry', key, clock + lifetime * 1000)
        real.call(set, key, value)
      end,
    }";

/// The script on a server of its own.
struct Script {
    server: RedisServer,
    runtime: Runtime,
    link: Link,
    lua: Lua,
    keys_made: Cell<u128>,
}

impl Script {
    fn start() -> Self {
        assert!(SOURCE.contains(REAL_TIME));
        let server = RedisServer::start();
        let config =
            for_test(&format!("routes: [{{upstream: site}}]\nredis: {{url: '{}', timeout: 5s}}", server.url()));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let link = runtime.block_on(Dialer::new(&config.redis.unwrap()).dial()).unwrap();
        Script { server, runtime, link, lua: Lua::new(&SOURCE.replace(REAL_TIME, VIRTUAL_TIME)), keys_made: 0.into() }
    }

    /// An ask for one token from an unused budget of `limit`.
    fn ask(&self, limit: &str) -> RedisCharge {
        let config = for_test(&format!("limits: {{quota: {limit}}}\nroutes: [{{upstream: site, limits: [quota]}}]"));
        let digest = self.keys_made.replace(self.keys_made.get() + 1).to_be_bytes();
        RedisCharge { size: Policy::new(&config).limits[0].sizes[0].clone(), digest, tokens: 1, mode: Mode::Enforce }
    }

    /// One call, `at` this long after `START`.
    fn call(&self, at: Micros, requests: &[&[RedisCharge]]) -> Vec<Reading> {
        let mut call = Call::default();
        requests.iter().for_each(|request| call.add(&Keys::new("test"), request.iter()));
        let answers = self.runtime.block_on(async {
            self.link.run::<()>(redis::cmd("SET").arg("clock").arg(START + at)).await?;
            call.send(&self.link, &self.lua).await
        });
        answers.unwrap().iter().map(|answer| answer.reading).collect()
    }

    fn one(&self, at: Micros, ask: &RedisCharge) -> Reading {
        self.call(at, &[std::slice::from_ref(ask)])[0]
    }

    /// An unused budget of `limit` in each store.
    fn both(&self, limit: &str) -> [Budget<'_>; 2] {
        let ask = self.ask(limit);
        let meter = Meter::new(ask.size.quota.algorithm);
        [Store::Node(meter), Store::Redis(self)].map(|store| Budget { store, ask: ask.clone() })
    }
}

enum Store<'a> {
    Node(Meter),
    Redis(&'a Script),
}

/// One key's budget. Times count from `START`.
struct Budget<'a> {
    store: Store<'a>,
    ask: RedisCharge,
}

impl Budget<'_> {
    fn charge(&mut self, tokens: u32, at: Micros) -> Reading {
        match &mut self.store {
            Store::Node(meter) => meter.charge(&self.ask.size.quota, tokens, START + at, true),
            Store::Redis(script) => script.one(at, &RedisCharge { tokens, ..self.ask.clone() }),
        }
    }

    fn refund(&mut self, tokens: u32, charged_at: Micros, at: Micros) {
        match &mut self.store {
            Store::Node(meter) => meter.refund(&self.ask.size.quota, tokens, START + charged_at, START + at),
            Store::Redis(script) => {
                script.one(at, &RedisCharge { tokens, mode: Mode::Refund(START + charged_at), ..self.ask.clone() });
            }
        }
    }

    /// One request at each of these seconds.
    fn at<const N: usize>(&mut self, seconds: [u64; N]) -> [Reading; N] {
        seconds.map(|second| self.charge(1, second * SECOND))
    }
}

impl std::fmt::Display for Budget<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let store = if matches!(self.store, Store::Node(_)) { "the node" } else { "Redis" };
        write!(f, "{:?} in {store}", self.ask.size.quota)
    }
}
