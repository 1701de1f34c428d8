//! One node in front of one origin. It drives `Shield` and `ConcurrencyLimiter` as the proxy and the node do.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fmt;

use super::crowds::{Cookies, Crowd, ONSET, Origin};
use super::{START, Site};
use crate::config::ShieldMode;
use crate::engine::shield::{
    Admission, Class, ConcurrencyLimiter, Event, Kind, Rank, Rules, Signature, Slot, TICK, Token, Turn,
};
use crate::engine::{Micros, SECOND};
use crate::message::cookies::{PASS_COOKIE, READER_COOKIE};

const MAX_WAIT: Micros = SECOND;
const STRANGERS_WAIT: Micros = SECOND * 2 / 5;
const TIME_TO_SOLVE: Micros = SECOND;

#[derive(Clone)]
pub struct Scenario {
    pub origin: Origin,
    pub max_concurrent: Option<usize>,
    pub crowds: Vec<Crowd>,
    pub seconds: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// A 200 within a second.
    Served,
    /// The same, for the request that followed a solution.
    ServedAfterChallenge,
    Late,
    TurnedAway,
    Failed,
}

struct Visit {
    crowd: usize,
    client: u32,
    began: f64,
    asked: Micros,
    may_be_challenged: bool,
    solved: bool,
    waiting: Option<Turn>,
    fate: Fate,
}

enum Happening {
    Tick,
    RedisCharge(usize),
    LosePatience(usize),
    Solve(usize),
    RedisReply(usize, Slot, Fate),
}

pub struct Run {
    label: String,
    scenario: Scenario,
    site: Site,
    budget: ConcurrencyLimiter<usize>,
    random: fastrand::Rng,
    now: Micros,
    agenda: BTreeMap<(Micros, u64), Happening>,
    planned: u64,
    visits: Vec<Visit>,
    jars: HashMap<u32, String>,
    busy_workers: usize,
    backlog: VecDeque<(usize, Slot)>,
    /// The budget at each second, or 0.
    pub limits: Vec<usize>,
    pub rises: Vec<f64>,
    pub falls: Vec<f64>,
    pub signatures: Vec<Signature>,
}

impl Scenario {
    /// A run for each seed, with `max_concurrent` unset for the even ones and the origin's workers for the odd.
    pub fn capped_and_not(&self, seeds: u64) -> impl Iterator<Item = Run> {
        (0..seeds).map(|seed| {
            Scenario { max_concurrent: (seed % 2 == 1).then_some(self.origin.workers), ..self.clone() }.run(seed)
        })
    }

    pub fn runs(&self, seeds: u64) -> impl Iterator<Item = Run> {
        (0..seeds).map(|seed| self.run(seed))
    }

    fn run(&self, seed: u64) -> Run {
        let mut run = Run {
            label: format!("seed {seed}, max_concurrent {:?}", self.max_concurrent),
            scenario: self.clone(),
            site: Site::new("shield: {challenge_bits: 4}"),
            budget: ConcurrencyLimiter::default(),
            random: fastrand::Rng::with_seed(seed),
            now: START,
            agenda: BTreeMap::new(),
            planned: 0,
            visits: Vec::new(),
            jars: HashMap::new(),
            busy_workers: 0,
            backlog: VecDeque::new(),
            limits: Vec::new(),
            rises: Vec::new(),
            falls: Vec::new(),
            signatures: Vec::new(),
        };
        run.budget.rules = Rules { max_concurrent: self.max_concurrent, adaptive: true, has_several_routes: true };
        let phase = run.random.u64(..TICK);
        run.plan(phase, Happening::Tick);
        self.crowds.iter().enumerate().for_each(|(index, crowd)| run.plan_visits(index, crowd));
        // Long enough for the last visitor to solve a challenge and be answered.
        let end = START + micros(self.seconds + 3.0);
        while let Some(((now, _), happening)) = run.agenda.pop_first().filter(|((at, _), _)| *at < end) {
            run.now = now;
            run.happen(happening);
        }
        run
    }
}

impl Run {
    /// Of the visits that a crowd began from this time on, the share that met one of these fates.
    pub fn share(&self, crowd: usize, from: f64, fates: &[Fate]) -> f64 {
        let visits = || self.visits.iter().filter(|visit| visit.crowd == crowd && visit.began >= from);
        visits().filter(|visit| fates.contains(&visit.fate)).count() as f64 / visits().count() as f64
    }

    /// Scored from five seconds into the flood.
    pub fn served(&self, crowd: usize) -> f64 {
        self.share(crowd, ONSET + 5.0, &[Fate::Served])
    }

    pub fn turned_away(&self) -> usize {
        self.visits.iter().filter(|visit| visit.solved || visit.fate == Fate::TurnedAway).count()
    }

    fn time(&self) -> f64 {
        (self.now - START) as f64 / SECOND as f64
    }

    fn plan(&mut self, after: Micros, happening: Happening) {
        self.planned += 1;
        self.agenda.insert((self.now + after, self.planned), happening);
    }

    /// A Poisson process, thinned to the crowd's shape.
    fn plan_visits(&mut self, index: usize, crowd: &Crowd) {
        let (mut began, mut turn) = (crowd.during.start, 0);
        while began < crowd.during.end.min(self.scenario.seconds) {
            if self.random.f64() < crowd.strength(began) {
                turn = (turn + 1) % crowd.clients;
                self.plan(micros(began), Happening::RedisCharge(self.visits.len()));
                self.visits.push(Visit {
                    crowd: index,
                    client: (index as u32 + 1) << 20 | turn,
                    began,
                    asked: 0,
                    may_be_challenged: false,
                    solved: false,
                    waiting: None,
                    fate: Fate::Late,
                });
            }
            began -= (1.0 - self.random.f64()).ln() / crowd.rate;
        }
    }

    fn happen(&mut self, happening: Happening) {
        match happening {
            Happening::Tick => self.tick(),
            Happening::RedisCharge(id) => self.ask(id),
            Happening::LosePatience(id) => {
                if let Some(turn) = self.visits[id].waiting.take() {
                    self.budget.give_up(turn);
                    self.turn_away(id);
                }
            }
            Happening::Solve(id) => self.solve(id),
            Happening::RedisReply(id, slot, fate) => self.answer(id, slot, fate),
        }
    }

    fn tick(&mut self) {
        let (calm, mut woken) = (!self.site.shield.is_under_pressure(), Vec::new());
        let strain = self.budget.tick(calm, self.now, |id, slot| woken.push((id, slot)));
        woken.into_iter().for_each(|(id, slot)| self.forward(id, slot));
        for event in self.site.shield.tick(strain, ShieldMode::Auto, self.now) {
            match event {
                Event::Raised => self.rises.push(self.time()),
                Event::StoodDown => self.falls.push(self.time()),
                Event::Signature { signature, is_new } => self.signatures.extend(is_new.then_some(signature)),
            }
        }
        self.limits.resize(self.time() as usize + 1, self.budget.limit().unwrap_or(0));
        self.plan(TICK, Happening::Tick);
    }

    fn ask(&mut self, id: usize) {
        let (client, crowd, now) = (self.visits[id].client, &self.scenario.crowds[self.visits[id].crowd], self.now);
        let Site { policy, shield } = &self.site;
        let cookie = match crowd.cookies {
            Cookies::Harvested(count) => Some(&*self.jars.entry(client % count).or_insert_with(|| {
                let token = Token { id: (client % count).into(), issued: START - 3600 * SECOND };
                format!("{READER_COOKIE}={}", shield.keys.load().sign(Kind::Reader, token))
            })),
            _ => self.jars.get(&client),
        };
        let cookie = cookie.cloned();
        let mut headers = crowd.headers(client, self.time());
        headers.extend(cookie.as_deref().map(|cookie| ("Cookie", cookie)));
        let roams = crowd.cookies == Cookies::Roaming && self.time() >= ONSET;
        let (handed, standing) =
            self.site.with(client | u32::from(roams) << 19, crowd.path, &headers, |request, who| {
                shield.observe(policy, request, who, None, now);
                let handed = shield.reader_cookie(policy, request, who, self.random.u64(..), now);
                (handed, shield.is_raised().then(|| shield.rank(policy, request, who, None, now)))
            });
        if let Some(cookie) = handed.filter(|_| crowd.cookies != Cookies::Ignored) {
            self.jars.insert(client, format!("{READER_COOKIE}={cookie}"));
        }
        let (rank, has_pass) = standing.unwrap_or((Rank::STRANGER, false));
        let hurried = standing.is_some() && rank.class >= Class::Stranger;
        (self.visits[id].asked, self.visits[id].may_be_challenged) = (now, hurried && !has_pass);
        match self.budget.request(u64::from(crowd.path == "/search"), rank, standing.is_some(), || id, now) {
            Admission::Now(slot) => self.forward(id, slot),
            Admission::Refused => self.turn_away(id),
            Admission::Wait(turn) => {
                self.visits[id].waiting = Some(turn);
                self.plan(if hurried { STRANGERS_WAIT } else { MAX_WAIT }, Happening::LosePatience(id));
            }
        }
    }

    fn turn_away(&mut self, id: usize) {
        self.visits[id].fate = Fate::TurnedAway;
        if self.visits[id].may_be_challenged && self.crowd(id).solves {
            self.plan(TIME_TO_SOLVE, Happening::Solve(id));
        }
    }

    fn solve(&mut self, id: usize) {
        let client = self.visits[id].client;
        let challenge = self.site.challenge(client, self.random.u64(..), self.now);
        let pass = self.site.redeem(client, &challenge, &self.site.solve(&challenge), self.now).unwrap();
        self.jars.insert(client, format!("{PASS_COOKIE}={}", self.site.shield.keys.load().sign(Kind::Pass, pass)));
        self.visits[id].solved = true;
        self.ask(id);
    }

    fn forward(&mut self, id: usize, slot: Slot) {
        self.visits[id].waiting = None;
        if self.busy_workers < self.scenario.origin.workers {
            self.work_on(id, slot);
        } else if self.scenario.origin.queues {
            self.backlog.push_back((id, slot));
        } else {
            self.plan(SECOND / 1000, Happening::RedisReply(id, slot, Fate::Failed));
        }
        if self.crowd(id).hangs_up {
            self.release(slot);
        }
    }

    fn work_on(&mut self, id: usize, slot: Slot) {
        self.busy_workers += 1;
        let (path, time) = (self.crowd(id).path, self.time());
        let takes = self.scenario.origin.time_for(path, time, &mut self.random);
        self.plan(micros(takes), Happening::RedisReply(id, slot, Fate::Served));
    }

    fn answer(&mut self, id: usize, slot: Slot, fate: Fate) {
        if fate != Fate::Failed {
            self.busy_workers -= 1;
            self.backlog.pop_front().into_iter().for_each(|(id, slot)| self.work_on(id, slot));
        }
        let visit = &mut self.visits[id];
        visit.fate = match fate {
            Fate::Served if self.now > visit.asked + SECOND => Fate::Late,
            Fate::Served if visit.solved => Fate::ServedAfterChallenge,
            fate => fate,
        };
        if !self.crowd(id).hangs_up {
            self.budget.answered(slot, fate == Fate::Failed, true, self.now);
            self.release(slot);
        }
    }

    fn release(&mut self, slot: Slot) {
        let mut woken = Vec::new();
        self.budget.release(slot, self.now, |id, slot| woken.push((id, slot)));
        woken.into_iter().for_each(|(id, slot)| self.forward(id, slot));
    }

    fn crowd(&self, id: usize) -> &Crowd {
        &self.scenario.crowds[self.visits[id].crowd]
    }
}

/// What is needed to make sense of a failure.
impl fmt::Display for Run {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Run { label, rises, falls, limits, .. } = self;
        let served: Vec<f64> = (0..self.scenario.crowds.len()).map(|crowd| self.served(crowd)).collect();
        let (away, signatures) = (self.turned_away(), self.signatures.len());
        write!(out, "{label}: served {served:.3?}, {away} turned away, rose {rises:.1?}, fell {falls:.1?}, ")?;
        write!(out, "{signatures} signatures, limits {limits:?}")
    }
}

fn micros(seconds: f64) -> Micros {
    (seconds * SECOND as f64) as Micros
}

/// Shows every run for which the expectation does not hold.
#[track_caller]
pub fn assert_all(runs: impl Iterator<Item = Run>, holds: impl Fn(&Run) -> bool) {
    let misses: Vec<String> = runs.filter(|run| !holds(run)).map(|run| run.to_string()).collect();
    assert!(misses.is_empty(), "\n{}", misses.join("\n"));
}
