//! What each client did in calm, and the standing that this has earned it.
//!
//! Standing is the number of times that a client came back, but at most the base-2 logarithm of the seconds over
//! which it did. So one visit earns nothing, a burst earns little, and a month of reading earns about 21.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::floods::Floods;
use super::tick::since;
use super::tokens::Kind;
use super::usage::Usage;
use crate::engine::table::{Entry, Table};
use crate::engine::time::{Micros, SECOND};

const MAX_READERS: usize = 500_000;
const ADDRESS_KEPT_FOR: Micros = 86_400 * SECOND;
/// Requests closer together than this are one visit.
const VISIT_GAP: Micros = SECOND;
/// Another node's word of a visit is this much late at most. An older one has been counted already.
const HEARSAY_DELAY: Micros = 5 * SECOND;
/// A client with one visit is fresh for this many seconds.
const FRESH_FOR: f32 = 3600.0;

#[derive(Clone, Copy, Debug, PartialEq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Reader {
    Address(IpNet),
    /// By its id.
    Cookie(u64),
}

/// Clients that are alike in how little they have earned. Each such group keeps only its usual part of the traffic.
#[derive(Clone, Copy, Debug, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Familiarity {
    /// Never seen, or only on one recent visit.
    Fresh,
    /// Seen on one visit, long ago.
    Aged,
    Returning,
}

#[derive(Clone, Copy)]
pub struct Reputation {
    pub standing: f32,
    pub familiarity: Familiarity,
    /// It was first seen too long ago to be a scout of this hour.
    pub is_old: bool,
    /// Its recent requests, over as many as it has earned. Above 1 it is spending its standing.
    pub spent: f32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct History {
    reader: Reader,
    first: Micros,
    last: Micros,
    returns: u16,
    /// The highest usage that it showed in calm, lately.
    habit: f32,
    #[serde(skip)]
    usage: Usage,
}

impl Entry for History {
    fn worth(&self, now: Micros) -> f32 {
        let kept_for = match self.reader {
            Reader::Address(_) => ADDRESS_KEPT_FOR,
            Reader::Cookie(_) => Kind::Reader.lifetime(),
        };
        match self.last.saturating_add(kept_for).saturating_sub(now) {
            0 => 0.0,
            left => self.standing(self.returns) + left as f32 / kept_for as f32,
        }
    }
}

impl History {
    fn new(reader: Reader, first: Micros) -> Self {
        History { reader, first, last: first, returns: 0, habit: 0.0, usage: Usage::default() }
    }

    fn standing(&self, returns: u16) -> f32 {
        f32::from(returns).min((1.0 + since(self.first, self.last) as f32).log2())
    }

    /// False if it is part of the last visit.
    fn visit(&mut self, at: Micros, floods: &Floods) -> bool {
        if at.abs_diff(self.last) < VISIT_GAP || at.saturating_add(HEARSAY_DELAY) < self.last {
            return false;
        }
        if floods.contain(self.first) {
            *self = History::new(self.reader, at);
        } else {
            self.returns = self.returns.saturating_add(u16::from(!floods.contain(self.last)));
            (self.first, self.last, self.habit) = (self.first.min(at), self.last.max(at), self.habit * 0.9);
        }
        true
    }

    fn reputation(&self, floods: &Floods, now: Micros) -> Reputation {
        // A flood is noticed only after its first requests, so the last visit may have been one of them.
        let is_tainted = floods.contain(self.last);
        let (standing, age) =
            (self.standing(self.returns.saturating_sub(is_tainted.into())), since(self.first, now) as f32);
        let (familiarity, allowance) = match standing {
            0.0 if age < FRESH_FOR => (Familiarity::Fresh, 8.0),
            0.0 => (Familiarity::Aged, 32.0),
            _ => (Familiarity::Returning, (4.0 * standing).max(2.0 * self.habit)),
        };
        Reputation { standing, familiarity, is_old: age >= FRESH_FOR, spent: self.usage.at(now) / allowance }
    }
}

pub struct Readers {
    histories: Table<History>,
    hasher: ahash::RandomState,
    pub floods: Floods,
}

impl Readers {
    pub fn new() -> Self {
        Readers { histories: Table::new(MAX_READERS), hasher: ahash::RandomState::new(), floods: Floods::default() }
    }

    /// Notes a request in calm, from a client first seen at `first` unless it is known. Returns what it was
    /// before, and whether this is a visit that other nodes should hear of.
    pub fn see(&self, reader: Reader, first: Micros, now: Micros) -> (Familiarity, bool) {
        let seen = self.upsert(reader, first, now, |history| {
            let (before, is_first) = (history.reputation(&self.floods, now), history.habit == 0.0);
            // Once the time is what bounds a standing, most visits add nothing to it.
            let adds_something = before.standing >= f32::from(history.returns) || history.returns % 8 == 0;
            let is_news = (history.visit(now, &self.floods) || is_first) && adds_something;
            history.habit = history.habit.max(history.usage.note(now));
            (before.familiarity, is_news)
        });
        seen.unwrap_or((Familiarity::Fresh, false))
    }

    /// Notes a visit to another node.
    pub fn hear(&self, reader: Reader, first: Micros, at: Micros, now: Micros) {
        self.upsert(reader, first.min(at), now, |history| history.visit(at, &self.floods));
    }

    /// Counts a request under pressure. `None` for a client that was not seen in calm. A cookie shows by
    /// itself when it was `issued`.
    pub fn spend(&self, reader: Reader, issued: Option<Micros>, now: Micros) -> Option<Reputation> {
        let spend = |history: &mut History| {
            history.usage.note(now);
            (history.worth(now) > 0.0 && !self.floods.contain(history.first))
                .then(|| history.reputation(&self.floods, now))
        };
        match issued {
            Some(issued) => self.upsert(reader, issued, now, spend)?,
            None => self.histories.with(self.hasher.hash_one(reader), spend)?,
        }
    }

    pub fn familiarity(&self, reader: Reader, now: Micros) -> Option<Familiarity> {
        self.histories.with(self.hasher.hash_one(reader), |history| history.reputation(&self.floods, now).familiarity)
    }

    pub fn all(&self, now: Micros) -> Vec<History> {
        let mut all = Vec::new();
        self.histories.visit(now, |history| all.push(*history));
        all
    }

    pub fn restore(&self, saved: History, now: Micros) {
        self.upsert(saved.reader, saved.first, now, |history| *history = saved);
    }

    fn upsert<R>(
        &self,
        reader: Reader,
        first: Micros,
        now: Micros,
        action: impl FnOnce(&mut History) -> R,
    ) -> Option<R> {
        self.histories.upsert(self.hasher.hash_one(reader), now, || History::new(reader, first), action)
    }
}
