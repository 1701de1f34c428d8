//! `sync: batched` on a network that delays, reorders and loses.

use std::collections::BTreeMap;

use super::{CLIENT, Fleet, START};
use crate::engine::limit::Pending;
use crate::engine::limit::Report;
use crate::engine::{Decision, Micros, Progress, RedisCharge, RedisReply, SECOND};

const TICK: Micros = SECOND / 1000;
const REPORT_EVERY: u64 = 100;

enum Waiter {
    Request(Box<Pending>),
    Report(Report),
}

enum Message {
    Call(Vec<RedisCharge>),
    Reply(Option<Vec<RedisReply>>),
}

struct Simulation {
    fleet: Fleet,
    random: fastrand::Rng,
    /// The longest that a message takes, in ticks, and the share of them that is lost.
    delay: u64,
    loss: f64,
    under_way: BTreeMap<Micros, Vec<(usize, Waiter, Message)>>,
    admitted: u64,
    waited: u64,
}

impl Simulation {
    fn new(fleet: Fleet, seed: u64, delay: u64, loss: f64) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        Simulation { fleet, random, delay, loss, under_way: BTreeMap::new(), admitted: 0, waited: 0 }
    }

    /// One millisecond, in which the client sends `requests` to nodes at random.
    fn tick(&mut self, requests: usize) {
        self.fleet.now += TICK;
        for (node, waiter, message) in self.under_way.remove(&self.fleet.now).unwrap_or_default() {
            self.deliver(node, waiter, message);
        }
        for _ in 0..requests {
            let node = self.random.usize(..self.fleet.nodes.len());
            match self.fleet.begin(node, (CLIENT, "/", &[])).1 {
                Progress::Done(verdict) => self.admitted += u64::from(verdict.decision == Decision::Allowed),
                Progress::DoneAndReport(_) => {
                    self.admitted += 1;
                    self.report(node);
                }
                Progress::AskRedis(pending, asks) => {
                    self.waited += 1;
                    self.send(node, Waiter::Request(pending), Message::Call(asks));
                }
            }
        }
        let node = (self.fleet.now / TICK % REPORT_EVERY) as usize;
        if node < self.fleet.nodes.len() {
            self.report(node);
        }
    }

    fn report(&mut self, node: usize) {
        for report in self.fleet.nodes[node].limits.reports_due() {
            let call = Message::Call(vec![report.ask()]);
            self.send(node, Waiter::Report(report), call);
        }
    }

    /// A lost message shows as a timeout.
    fn send(&mut self, node: usize, waiter: Waiter, message: Message) {
        let (ticks, message) = match self.random.f64() < self.loss {
            true => (2 * self.delay, Message::Reply(None)),
            false => (self.random.u64(1..=self.delay), message),
        };
        self.under_way.entry(self.fleet.now + ticks * TICK).or_default().push((node, waiter, message));
    }

    fn deliver(&mut self, node: usize, waiter: Waiter, message: Message) {
        let Fleet { nodes, store, policy, now, ahead, .. } = &mut self.fleet;
        match (waiter, message) {
            (waiter, Message::Call(asks)) => {
                let reply = Message::Reply(Some(store.call(&asks, *now)));
                self.send(node, waiter, reply);
            }
            (Waiter::Request(pending), Message::Reply(answers)) => {
                let verdict = nodes[node].limits.settle(policy, *pending, answers.as_deref(), *now + ahead[node]);
                self.admitted += u64::from(verdict.decision == Decision::Allowed);
            }
            (Waiter::Report(report), Message::Reply(answers)) => {
                nodes[node].limits.reported(&report, answers.map(|answers| answers[0]), *now + ahead[node]);
            }
        }
    }
}

#[test]
fn thirty_nodes_never_pass_the_burst_the_rate_and_one_allowance_each() {
    for seed in 0..27 {
        let (rate, burst, allowance) = [(100, 100, 10), (20, 5, 1), (500, 1000, 3)][seed % 3];
        let (delay, loss) = ([2, 40, 300][seed / 3 % 3], [0.0, 0.05, 0.4][seed / 9]);
        // With `refuse`, a request whose own call is lost is not admitted on the node's word alone.
        let limit = format!("rate: {rate}/s, burst: {burst}, allowance: {allowance}, on_redis_failure: refuse");
        let mut fleet = Fleet::new(30, &format!("limits: {{quota: {{sync: batched, {limit}}}}}"));
        fleet.ahead = (0..30).map(|node| node * SECOND / 7).collect();
        let mut simulation = Simulation::new(fleet, seed as u64, delay, loss);

        for _ in 0..8000 {
            simulation.tick(3);

            let bound = burst + rate * (simulation.fleet.now - START) / SECOND + 30 * allowance;
            assert!(simulation.admitted <= bound, "seed {seed}: {} admitted of {bound}", simulation.admitted);
        }
        let due = if loss == 0.0 { (burst + rate * 8) * 9 / 10 } else { (burst + rate * 8) / 4 };
        assert!(simulation.admitted >= due, "seed {seed}: only {} admitted", simulation.admitted);
    }
}

#[test]
fn a_client_within_its_quota_is_never_refused_and_never_waits_for_a_distant_redis() {
    let fleet = Fleet::new(30, "limits: {quota: {rate: 2000/s, sync: batched}}");
    let mut simulation = Simulation::new(fleet, 1, 150, 0.01);

    (0..10_000).for_each(|_| simulation.tick(1));

    assert_eq!((simulation.admitted, simulation.waited), (10_000, 0));
}

#[test]
fn one_key_at_ten_thousand_a_second_costs_a_node_under_one_call_in_a_hundred_requests() {
    let mut simulation = Simulation::new(Fleet::new(1, "limits: {quota: {rate: 20000/s, sync: batched}}"), 1, 2, 0.0);

    (0..3000).for_each(|_| simulation.tick(10));

    assert_eq!((simulation.admitted, simulation.waited), (30_000, 0));
    assert!(simulation.fleet.store.calls < 300, "{} calls", simulation.fleet.store.calls);
}

#[test]
fn beyond_its_allowance_a_request_waits_as_an_exact_one_does() {
    let mut fleet = Fleet::new(1, "limits: {quota: {rate: 50/h, sync: batched}}");

    assert_eq!((fleet.in_turn(5, 0), fleet.store.calls), (5, 0));
    assert_eq!((fleet.in_turn(2, 0), fleet.store.calls), (2, 2));
}
