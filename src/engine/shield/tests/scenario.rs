//! What is simulated, and how it went.

use std::fmt;

use super::crowds::{Crowd, ONSET};
use super::origin::Origin;
use super::simulator;
use crate::config::ShieldMode;
use crate::engine::shield::{Event, Rules, Signature};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Restart {
    Upgrade,
    /// With nothing but its secrets, and what Redis holds.
    Cold,
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub origin: Origin,
    pub nodes: usize,
    pub mode: ShieldMode,
    pub rules: Rules,
    pub crowds: Vec<Crowd>,
    pub onset: f64,
    pub seconds: f64,
    /// When the first node is replaced, and how.
    pub restart: Option<(f64, Restart)>,
}

impl Scenario {
    pub fn new(origin: Origin, crowds: impl Into<Vec<Crowd>>, seconds: f64) -> Self {
        Scenario {
            origin,
            nodes: 1,
            mode: ShieldMode::Auto,
            rules: Rules::default(),
            crowds: crowds.into(),
            onset: ONSET,
            seconds,
            restart: None,
        }
    }

    pub fn capped(&self, max_concurrent: Option<usize>) -> Self {
        Scenario { rules: Rules { max_concurrent, ..self.rules }, ..self.clone() }
    }

    /// A run for each seed, with `max_concurrent` unset for the even ones and the origin's workers for the odd.
    pub fn capped_and_not(&self, seeds: u64) -> impl Iterator<Item = Outcome> {
        (0..seeds).map(|seed| simulator::run(&self.capped((seed % 2 == 1).then_some(self.origin.workers)), seed))
    }

    pub fn runs(&self, seeds: u64) -> impl Iterator<Item = Outcome> {
        (0..seeds).map(|seed| simulator::run(self, seed))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// A 200 within a second, or four times the page's usual time.
    Served,
    /// A 200 within ten seconds, by way of the challenge page.
    ServedAfterChallenge,
    Late,
    TurnedAway,
    Failed,
}

#[derive(Default)]
pub struct Outcome {
    pub label: String,
    pub onset: f64,
    /// For each crowd, when each visit began and how it ended.
    pub fates: Vec<Vec<(f32, Fate)>>,
    /// The most requests that the origin had beyond its workers.
    pub backlog: usize,
    /// At each second: the first node's budget, and what the origin had.
    pub limits: Vec<usize>,
    pub loads: Vec<usize>,
    pub rises: Vec<f64>,
    pub falls: Vec<f64>,
    pub signatures: Vec<Signature>,
}

impl Outcome {
    pub fn new(scenario: &Scenario, seed: u64) -> Self {
        let label = format!("seed {seed}, max_concurrent {:?}", scenario.rules.max_concurrent);
        Outcome { label, onset: scenario.onset, fates: vec![Vec::new(); scenario.crowds.len()], ..Outcome::default() }
    }

    pub fn note(&mut self, crowd: usize, began: f64, fate: Fate) {
        self.fates[crowd].push((began as f32, fate));
    }

    pub fn note_tick<'e>(&mut self, time: f64, limit: usize, load: usize, events: impl Iterator<Item = &'e Event>) {
        self.limits.resize(time as usize + 1, limit);
        self.loads.resize(time as usize + 1, load);
        for event in events {
            match event {
                Event::Raised => self.rises.push(time),
                Event::StoodDown => self.falls.push(time),
                Event::Signature { signature, is_new } => self.signatures.extend(is_new.then(|| signature.clone())),
            }
        }
    }

    /// Of the visits that a crowd began from this time on, the share that met one of these fates.
    pub fn share(&self, crowd: usize, from: f64, fates: &[Fate]) -> f64 {
        let visits = || self.fates[crowd].iter().filter(|(began, _)| f64::from(*began) >= from);
        visits().filter(|(_, fate)| fates.contains(fate)).count() as f64 / visits().count() as f64
    }

    /// Scored from five seconds into the flood.
    pub fn served(&self, crowd: usize) -> f64 {
        self.share(crowd, self.onset + 5.0, &[Fate::Served])
    }

    pub fn let_in(&self, crowd: usize) -> f64 {
        self.share(crowd, self.onset + 5.0, &[Fate::Served, Fate::ServedAfterChallenge])
    }

    pub fn turned_away(&self) -> usize {
        self.fates
            .iter()
            .flatten()
            .filter(|(_, fate)| matches!(fate, Fate::TurnedAway | Fate::ServedAfterChallenge))
            .count()
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Scenario { nodes, onset, restart, .. }, Origin { workers, latency, overload, .. }) = (self, self.origin);
        write!(out, "{workers} workers at {latency:.3} s, {overload:?}, {nodes} nodes, onset {onset}, {restart:.0?}")?;
        let first = &self.crowds[0];
        write!(out, "; {:.1}/s, cookies {:?}", first.rate, first.cookies)?;
        for Crowd { rate, path, shape, look, networks, challenged, leaves_after, .. } in self.crowds.iter().skip(1) {
            write!(out, "; {rate:.1}/s {path} {shape:.0?} {look:?} {networks:?} {challenged:?} {leaves_after:?}")?;
        }
        Ok(())
    }
}

/// What is needed to make sense of a failure.
impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Outcome { label, rises, falls, backlog, .. } = self;
        let served: Vec<f64> = (0..self.fates.len()).map(|crowd| self.served(crowd)).collect();
        let missed = [Fate::Late, Fate::TurnedAway, Fate::Failed].map(|fate| self.share(0, self.onset + 5.0, &[fate]));
        let (away, signatures, shown) = (self.turned_away(), self.signatures.len(), self.limits.len().min(60));
        write!(out, "{label}: served {served:.3?}, first crowd late, away, failed {missed:.3?}, {away} turned away, ")?;
        write!(out, "backlog {backlog}, rose {rises:.1?}, fell {falls:.1?}, {signatures} signatures, ")?;
        write!(out, "limits {:?}, loads {:?}", &self.limits[..shown], &self.loads[..shown])
    }
}

/// Shows every run for which the expectation does not hold.
#[track_caller]
pub fn assert_all(runs: impl Iterator<Item = Outcome>, holds: impl Fn(&Outcome) -> bool) {
    let misses: Vec<String> = runs.filter(|run| !holds(run)).map(|run| run.to_string()).collect();
    assert!(misses.is_empty(), "\n{}", misses.join("\n"));
}
