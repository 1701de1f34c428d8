//! Nodes behind round robin, in front of one origin. It drives `Shield` and `ConcurrencyLimiter` as a node does.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use serde::de::DeserializeOwned;
use slab::Slab;
use xxhash_rust::xxh3::xxh3_64;

use super::crowds::{Challenged, Cookies, Crowd};
use super::origin::Workers;
use super::scenario::{Fate, Outcome, Restart, Scenario};
use super::{START, Site};
use crate::engine::shield::{
    Admission, ConcurrencyLimiter, Event, Kind, REPORT_EVERY, RETURN_AFTER, Rank, Report, Rules, Shield, Slot,
    Standing, TICK, Target, Tier, Token, Visitor,
};
use crate::engine::{Micros, SECOND};

/// A person gives up on the challenge page after this many seconds.
const PATIENCE: f64 = 30.0;
const POLL_TAKES: f64 = 20.0;

/// Tells the simulation when a budget drops it, as a dropped channel tells a real request.
struct Waker(Option<usize>, std::sync::mpsc::Sender<usize>);

impl Drop for Waker {
    fn drop(&mut self) {
        if let Some(id) = self.0 {
            let _ = self.1.send(id);
        }
    }
}

struct Node {
    site: Site,
    budget: ConcurrencyLimiter<Waker>,
}

struct Visit {
    crowd: usize,
    client: u32,
    began: f64,
    node: usize,
    slot: Option<Slot>,
    standing: Option<Standing>,
    was_challenged: bool,
    has_left: bool,
}

enum Happening {
    Tick(usize),
    Report(usize),
    Restart,
    /// A crowd's next visit, and whose turn it is.
    Arrive(usize, u32),
    AskAgain(usize),
    Solved(usize),
    Leave(usize, Slot),
    Answer(usize, bool),
}

/// A client's cookies: the reader's, the pass and the ticket.
type Jar = [Option<String>; 3];

struct Simulation<'s> {
    scenario: &'s Scenario,
    /// Those that have been replaced stay, to finish what they have.
    nodes: Vec<Node>,
    serving: Vec<usize>,
    turn: usize,
    /// What Redis holds.
    reports: Vec<(u64, Report, Micros)>,
    workers: Workers,
    random: fastrand::Rng,
    now: Micros,
    agenda: BTreeMap<(Micros, u64), Happening>,
    planned: u64,
    visits: Slab<Visit>,
    jars: HashMap<u32, Jar>,
    dropped: (std::sync::mpsc::Sender<usize>, std::sync::mpsc::Receiver<usize>),
    outcome: Outcome,
}

pub fn run(scenario: &Scenario, seed: u64) -> Outcome {
    let mut simulation = Simulation {
        scenario,
        nodes: Vec::new(),
        serving: Vec::new(),
        turn: 0,
        reports: Vec::new(),
        workers: Workers::new(scenario.origin),
        random: fastrand::Rng::with_seed(seed),
        now: START,
        agenda: BTreeMap::new(),
        planned: 0,
        visits: Slab::new(),
        jars: HashMap::new(),
        dropped: std::sync::mpsc::channel(),
        outcome: Outcome::new(scenario, seed),
    };
    simulation.serving = (0..scenario.nodes).map(|_| simulation.start_node()).collect();
    for (index, crowd) in scenario.crowds.iter().enumerate() {
        simulation.plan(crowd.during.start, Happening::Arrive(index, 0));
    }
    if let Some((at, _)) = scenario.restart {
        simulation.plan(at, Happening::Restart);
    }
    simulation.run_until(scenario.seconds + PATIENCE.max(5.0 * scenario.origin.latency));
    let Simulation { mut outcome, visits, workers, .. } = simulation;
    for (_, visit) in visits.iter().filter(|(_, visit)| !visit.has_left) {
        outcome.note(visit.crowd, visit.began, Fate::Late);
    }
    Outcome { backlog: workers.backlog, ..outcome }
}

impl Simulation<'_> {
    fn run_until(&mut self, end: f64) {
        while self.time() < end {
            let planned = self.agenda.first_key_value().map_or(Micros::MAX, |((at, _), _)| *at);
            match self.workers.next_done().map(|done| START + micros(done) + 1).filter(|done| *done < planned) {
                Some(done) => {
                    self.now = self.now.max(done);
                    let id = self.workers.finish(self.time());
                    self.answer(id, false);
                }
                None => {
                    let ((at, _), happening) = self.agenda.pop_first().unwrap();
                    self.now = at;
                    self.happen(happening);
                }
            }
            while let Ok(id) = self.dropped.1.try_recv() {
                self.turn_away(id);
            }
        }
    }

    fn happen(&mut self, happening: Happening) {
        match happening {
            Happening::Tick(node) => self.tick(node),
            Happening::Report(node) => self.report(node),
            Happening::Restart => self.restart(),
            Happening::Arrive(crowd, turn) => self.arrive(crowd, turn),
            Happening::AskAgain(id) => self.ask(id),
            Happening::Solved(id) => {
                let pass = Token { id: self.random.u64(..), issued: self.now };
                let pass = self.nodes[0].site.shield.keys.load().sign(Kind::Pass, pass);
                self.keep_cookie(id, 1, pass);
                self.ask(id);
            }
            Happening::Leave(id, slot) => {
                if self.visits.get(id).is_some_and(|visit| visit.slot == Some(slot)) {
                    self.release(id);
                    let visit = &mut self.visits[id];
                    visit.has_left = true;
                    self.outcome.note(visit.crowd, visit.began, Fate::Late);
                }
            }
            Happening::Answer(id, has_failed) => self.answer(id, has_failed),
        }
    }

    fn start_node(&mut self) -> usize {
        let (mut budget, node) = (ConcurrencyLimiter::default(), self.nodes.len());
        budget.rules = Rules { adaptive: self.scenario.mode.acts(), has_several_routes: true, ..self.scenario.rules };
        self.nodes.push(Node { site: Site::new(""), budget });
        let phase = self.random.f64() / 10.0;
        self.plan(phase, Happening::Tick(node));
        if self.scenario.nodes > 1 {
            self.plan(phase, Happening::Report(node));
        }
        node
    }

    fn restart(&mut self) {
        let (old, new, now) = (self.serving[0], self.start_node(), self.now);
        if let Some((_, Restart::Upgrade)) = self.scenario.restart {
            let (memory, learned) = (self.nodes[old].site.shield.memory(now), self.nodes[old].budget.learned());
            self.nodes[new].site.shield.restore(through_json(&memory), now);
            self.nodes[new].budget.restore(through_json(&learned), self.scenario.nodes, now);
        }
        for index in 0..self.reports.len() {
            self.hear(new, index);
        }
        self.serving[0] = new;
    }

    fn tick(&mut self, node: usize) {
        let (time, mode, mut woken) = (self.time(), self.scenario.mode, Vec::new());
        let Node { site, budget } = &mut self.nodes[node];
        let strain =
            budget.tick(site.shield.outlook(mode, self.now), self.now, |waker, slot| woken.push((waker, slot)));
        let events = site.shield.tick(strain, mode, self.now);
        let visits = self.visits.iter().take(if budget.has_displaced() { usize::MAX } else { 0 });
        let own = visits.filter(|(_, visit)| visit.node == node).filter_map(|(id, visit)| Some((id, visit.slot?)));
        let displaced: Vec<_> = own.filter(|(_, slot)| budget.is_displaced(*slot)).collect();
        if node == self.serving[0] && time < self.scenario.seconds {
            self.outcome.note_tick(time, budget.limit(self.now), self.workers.len(), events.iter());
        }
        for (id, slot) in displaced {
            self.plan(0.0, Happening::Leave(id, slot));
        }
        for event in events {
            if let Event::Signature { signature, .. } = event {
                self.nodes.iter().for_each(|other| other.site.shield.adopt(&signature, self.now));
            }
        }
        self.wake(woken);
        self.plan(seconds(TICK), Happening::Tick(node));
    }

    fn report(&mut self, node: usize) {
        if !self.serving.contains(&node) {
            return;
        }
        let Node { site, budget } = &self.nodes[node];
        let mut report = site.shield.report(self.now);
        report.load = budget.in_flight();
        report.routes.extend(budget.measured(self.now).map(|(route, learned)| (String::new(), route, learned)));
        self.reports.push((node as u64, report, self.now));
        for other in self.serving.clone().into_iter().filter(|other| *other != node) {
            self.hear(other, self.reports.len() - 1);
        }
        self.plan(seconds(REPORT_EVERY), Happening::Report(node));
    }

    fn hear(&mut self, node: usize, report: usize) {
        let (Node { site, budget }, (sender, report, sent)) = (&mut self.nodes[node], &self.reports[report]);
        site.shield.hear(*sender, report, *sent, self.now);
        for (_, route, learned) in &report.routes {
            budget.adopt(*route, learned, self.now);
        }
    }

    /// A Poisson process, thinned to the crowd's shape.
    fn arrive(&mut self, index: usize, mut turn: u32) {
        let (crowd, began) = (&self.scenario.crowds[index], self.time());
        if began >= crowd.during.end.min(self.scenario.seconds) {
            return;
        }
        if self.random.f64() < crowd.strength(began) {
            turn = (turn + 1) % crowd.clients;
            let client = crowd.number.unwrap_or(index as u32 + 1) << 20 | turn;
            let id = self.visits.insert(Visit {
                crowd: index,
                client,
                began,
                node: 0,
                slot: None,
                standing: None,
                was_challenged: false,
                has_left: false,
            });
            self.ask(id);
        }
        let gap = -(1.0 - self.random.f64()).ln() / crowd.rate;
        self.plan(gap, Happening::Arrive(index, turn));
    }

    fn ask(&mut self, id: usize) {
        self.turn += 1;
        let (node, path, now) = (self.serving[self.turn % self.serving.len()], self.crowd(id).path, self.now);
        (self.visits[id].node, self.visits[id].standing) = (node, None);
        let new_id = self.scenario.mode.acts().then(|| self.random.u64(..));
        let client = self.as_visitor(id, |_, visitor| xxh3_64(visitor.who.client.to_string().as_bytes()));
        let target = Target {
            route: u64::from(path.starts_with("/search")),
            path: xxh3_64(path.as_bytes()),
            client,
            is_safe: true,
        };
        let is_raised = self.nodes[node].site.shield.is_raised();
        if !is_raised && let Some(cookie) = self.as_visitor(id, |shield, visitor| shield.observe(visitor, new_id, now))
        {
            self.keep_cookie(id, 0, cookie);
        }
        if path == "/cached" {
            return self.end(id, Fate::Served);
        }
        if !is_raised && let Some(slot) = self.nodes[node].budget.admit_unranked(target, now) {
            return self.forward(id, slot);
        }
        let standing =
            self.scenario.mode.acts().then(|| self.as_visitor(id, |shield, visitor| shield.rank(visitor, now)));
        self.visits[id].standing = standing;
        let rank = standing.map_or(Rank::STRANGER, |standing| standing.rank);
        match self.nodes[node].budget.request(target, rank, || Waker(Some(id), self.dropped.0.clone()), now) {
            Admission::Now(slot) => self.forward(id, slot),
            Admission::Refused => self.turn_away(id),
            Admission::Wait(_) => {}
        }
    }

    fn as_visitor<R>(&self, id: usize, look: impl FnOnce(&Shield, &Visitor<'_>) -> R) -> R {
        let (Visit { client, node, .. }, crowd) = (&self.visits[id], self.crowd(id));
        let site = &self.nodes[*node].site;
        let mut cookies = String::new();
        if let Cookies::Harvested(count) = crowd.cookies {
            let token = Token { id: (client % count).into(), issued: START - 86_400 * SECOND };
            cookies = format!("tanggul_reader={};", site.shield.keys.load().sign(Kind::Reader, token));
        }
        for (kind, value) in
            [Kind::Reader, Kind::Pass, Kind::Ticket].iter().zip(self.jars.get(client).into_iter().flatten())
        {
            cookies.extend(value.iter().flat_map(|value| [kind.cookie().unwrap(), "=", value, ";"]));
        }
        let mut headers = crowd.headers(*client, self.time());
        headers.push(("Cookie", &cookies));
        let roams = crowd.cookies == Cookies::Roaming && self.time() >= self.scenario.onset;
        site.with_address(crowd.address(client | u32::from(roams) << 19).into(), crowd.path, &headers, |visitor| {
            look(&site.shield, visitor)
        })
    }

    fn keep_cookie(&mut self, id: usize, index: usize, value: String) {
        if matches!(self.crowd(id).cookies, Cookies::Kept | Cookies::Roaming) {
            self.jars.entry(self.visits[id].client).or_default()[index] = Some(value);
        }
    }

    fn turn_away(&mut self, id: usize) {
        let (crowd, random, now) = (self.crowd(id), self.random.u64(..), self.now);
        let standing = self.visits[id].standing.filter(|standing| standing.rank.tier == Tier::Newcomer);
        let Some(standing) = standing.filter(|_| crowd.cookies != Cookies::Ignored) else {
            return self.end(id, Fate::TurnedAway);
        };
        let challenge = self.as_visitor(id, |shield, visitor| shield.challenge(visitor, &standing, random, now));
        self.keep_cookie(id, 2, challenge.ticket);
        // Bots solve for their next request, and do not insist on this one.
        let is_a_person = crowd.clients == 1 << 19;
        let tries_again =
            if is_a_person { self.time() < self.visits[id].began + PATIENCE } else { !self.visits[id].was_challenged };
        self.visits[id].was_challenged = true;
        match (crowd.challenged, challenge.puzzle) {
            (Challenged::Solves(least), Some((_, bits))) if tries_again => {
                let extra = bits - self.nodes[0].site.policy.shield.challenge_bits.0;
                self.plan(least * f64::from(1 << extra), Happening::Solved(id));
            }
            (Challenged::Solves(_) | Challenged::Waits, _) if tries_again && is_a_person => {
                self.plan(seconds(RETURN_AFTER), Happening::AskAgain(id))
            }
            _ => self.end(id, Fate::TurnedAway),
        }
    }

    fn wake(&mut self, woken: Vec<(Waker, Slot)>) {
        for (mut waker, slot) in woken {
            self.forward(waker.0.take().unwrap(), slot);
        }
    }

    fn forward(&mut self, id: usize, slot: Slot) {
        let (crowd, origin, time) = (self.crowd(id), self.scenario.origin, self.time());
        self.visits[id].slot = Some(slot);
        if let Some(standing) = self.visits[id].standing {
            self.nodes[self.visits[id].node].site.shield.charge(&standing, || Some(origin.latency));
        }
        if let Some(after) = crowd.leaves_after {
            // The node waits a while longer, to see when the origin is done.
            let budget = &self.nodes[self.visits[id].node].budget;
            self.plan(
                after + if budget.rules.adaptive { budget.overdue_after(slot) } else { 0.0 },
                Happening::Leave(id, slot),
            );
        }
        match crowd.path {
            _ if time >= origin.hangs.0 && self.random.f64() < origin.hangs.1 => {}
            "/poll" | "/search/poll" => self.plan(POLL_TAKES, Happening::Answer(id, false)),
            "/quick" => self.plan(0.001, Happening::Answer(id, false)),
            path if !self.workers.take(id, origin.time_for(path, time, &mut self.random), time) => {
                self.plan(0.001, Happening::Answer(id, true))
            }
            _ => {}
        }
    }

    fn answer(&mut self, id: usize, has_failed: bool) {
        if self.visits[id].has_left {
            self.visits.remove(id);
            return;
        }
        let (visit, path, mut woken) = (&self.visits[id], self.crowd(id).path, Vec::new());
        self.nodes[visit.node]
            .budget
            .answered(visit.slot.unwrap(), has_failed, self.now, |waker, slot| woken.push((waker, slot)));
        let (took, usual) = (
            self.time() - visit.began,
            if path.ends_with("/poll") { POLL_TAKES } else { self.scenario.origin.usual_time(path) },
        );
        let fate = match visit.was_challenged {
            _ if has_failed => Fate::Failed,
            false if took <= (4.0 * usual).max(1.0) => Fate::Served,
            true if took <= 10.0 => Fate::ServedAfterChallenge,
            _ => Fate::Late,
        };
        self.wake(woken);
        self.release(id);
        self.end(id, fate);
    }

    fn release(&mut self, id: usize) {
        let (visit, mut woken) = (&self.visits[id], Vec::new());
        self.nodes[visit.node].budget.release(visit.slot.unwrap(), self.now, |waker, slot| woken.push((waker, slot)));
        self.wake(woken);
    }

    fn end(&mut self, id: usize, fate: Fate) {
        let visit = self.visits.remove(id);
        self.outcome.note(visit.crowd, visit.began, fate);
    }

    fn time(&self) -> f64 {
        seconds(self.now - START)
    }

    fn plan(&mut self, after: f64, happening: Happening) {
        self.planned += 1;
        self.agenda.insert((self.now + micros(after), self.planned), happening);
    }
}

impl<'s> Simulation<'s> {
    fn crowd(&self, id: usize) -> &'s Crowd {
        &self.scenario.crowds[self.visits[id].crowd]
    }
}

fn through_json<T: Serialize + DeserializeOwned>(value: &T) -> T {
    serde_json::from_slice(&serde_json::to_vec(value).unwrap()).unwrap()
}

fn micros(seconds: f64) -> Micros {
    (seconds * SECOND as f64) as Micros
}

fn seconds(micros: Micros) -> f64 {
    micros as f64 / SECOND as f64
}
