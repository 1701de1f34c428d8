//! Streaks of violations: when a client's refusals, here and on other nodes, add up to a ban.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ipnet::IpNet;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::offender::Offender;
use crate::config;
use crate::engine::identity::NetHasher;
use crate::engine::table::{Entry, Table};
use crate::engine::time::{Micros, SECOND, micros};

const MAX_RUNS: usize = 131_072;
/// Clients waiting for the next report, and how many of them it takes. Every node reads every
/// report, so this bounds the fleet's traffic; the heaviest offenders go first.
const MAX_QUEUED: usize = 4096;
const MAX_REPORTED: usize = 256;
/// How late another node's report can be.
const REPORT_LAG: Micros = 3 * SECOND;
/// How far the news of allowed requests can trail that of refusals: a node reports them only once
/// it has heard of the streak.
const ALLOWED_LAG: Micros = 2 * SECOND;

/// Consecutive violations, or one node's new share of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Streak {
    pub started: Micros,
    pub last: Micros,
    /// When the last `Retry-After` runs out, and the streak with it.
    pub ends: Micros,
    pub refused: u32,
    pub allowed: u32,
}

impl Streak {
    fn touches(&self, other: &Streak) -> bool {
        self.started < other.ends && other.started < self.ends
    }

    fn join(&mut self, other: &Streak) {
        self.started = self.started.min(other.started);
        (self.last, self.ends) = (self.last, self.ends).max((other.last, other.ends));
        self.refused = self.refused.saturating_add(other.refused);
        self.allowed = self.allowed.saturating_add(other.allowed);
    }

    /// A streak that is `spread` over nodes is credited with the allowed requests that are likely still on their way.
    fn earns_ban(&self, rules: &config::Bans, spread: bool) -> bool {
        let (length, allowed) = (self.last.saturating_sub(self.started), u64::from(self.allowed));
        let unheard = if spread { (allowed * ALLOWED_LAG).div_ceil(length.max(ALLOWED_LAG)) } else { 0 };
        self.refused > rules.after.0
            && u64::from(self.refused) > allowed + unheard
            && length >= micros(rules.sustained_for)
    }
}

/// One line of a node's report to the fleet.
pub type Tally = (IpNet, Streak);

/// The violation that this node saw last.
#[derive(Clone)]
pub struct Violation {
    pub at: Micros,
    pub offender: Offender,
    pub limit: Arc<str>,
    /// The client may be a crawler that DNS could not vouch for.
    pub first_step_only: bool,
}

#[derive(Default)]
struct Record {
    streak: Streak,
    /// The streak before, kept because a late report may show that the two were one.
    previous: Streak,
    own: Option<Violation>,
    unreported_refused: u32,
    unreported_allowed: u32,
    queued: bool,
    /// Another node has reported this client.
    spread: bool,
    /// When requests were last allowed outside any known streak. If another node then reports a streak,
    /// these count toward it; otherwise the fleet would see a busy shared address's refusals
    /// without its allowed requests, and ban it.
    recently_allowed: [Micros; 4],
}

impl Entry for Record {
    fn worth(&self, now: Micros) -> f32 {
        match () {
            _ if now < self.streak.ends + REPORT_LAG => 1.0 + self.streak.refused as f32,
            _ if now < self.recently_allowed[0] + REPORT_LAG => 0.5,
            _ => 0.0,
        }
    }
}

impl Record {
    fn add(&mut self, part: Streak) {
        if part.touches(&self.streak) {
            self.streak.join(&part);
        } else if part.started >= self.streak.started {
            self.previous = std::mem::replace(&mut self.streak, part);
            (self.unreported_refused, self.unreported_allowed) = (0, 0);
        } else if part.touches(&self.previous) {
            self.previous.join(&part);
        } else if part.started > self.previous.started {
            self.previous = part;
        }
        if self.previous.touches(&self.streak) {
            self.streak.join(&std::mem::take(&mut self.previous));
        }
        for at in self.recently_allowed.iter_mut().filter(|at| **at > self.streak.started) {
            *at = 0;
            self.streak.allowed = self.streak.allowed.saturating_add(1);
            self.unreported_allowed = self.unreported_allowed.saturating_add(1);
        }
    }

    /// Only the node that saw the streak's last violation bans, so that the fleet bans once.
    fn verdict(&mut self, rules: &config::Bans) -> Option<Violation> {
        let violation =
            self.own.take_if(|own| own.at >= self.streak.last && self.streak.earns_ban(rules, self.spread))?;
        *self = Record::default();
        Some(violation)
    }
}

pub struct ViolationStreaks {
    table: Table<Record>,
    hasher: NetHasher,
    /// No streak lasts beyond this second.
    last_ends: AtomicU64,
    /// Clients with something to report. `None` on a node with no fleet.
    queue: Option<Mutex<Vec<IpNet>>>,
}

impl ViolationStreaks {
    pub fn new(in_fleet: bool) -> Self {
        ViolationStreaks {
            table: Table::new(MAX_RUNS),
            hasher: NetHasher::default(),
            last_ends: AtomicU64::new(0),
            queue: in_fleet.then(Mutex::default),
        }
    }

    pub fn allowed(&self, client: IpNet, now: Micros) {
        let count = |record: &mut Record| {
            if now < record.streak.ends {
                record.streak.allowed = record.streak.allowed.saturating_add(1);
                record.unreported_allowed = record.unreported_allowed.saturating_add(1);
                self.enqueue(client, record);
            } else if self.queue.is_some() {
                record.recently_allowed.rotate_right(1);
                record.recently_allowed[0] = now;
            }
        };
        if self.queue.is_some() {
            self.table.upsert(self.hasher.slot(client), now, Record::default, count);
        } else if now / SECOND <= self.last_ends.load(Relaxed) {
            self.table.with(self.hasher.slot(client), count);
        }
    }

    /// Counts a violation whose `Retry-After` ends at `ends`, and returns it if it earns a ban.
    /// A streak that began before `clean_since` has been answered by a ban already.
    pub fn violated(
        &self,
        client: IpNet,
        violation: Violation,
        ends: Micros,
        clean_since: Micros,
        rules: &config::Bans,
    ) -> Option<Violation> {
        let now = violation.at;
        self.change(client, clean_since, rules, now, |record| {
            record.add(Streak { started: now, last: now, ends, refused: 1, allowed: 0 });
            record.unreported_refused = record.unreported_refused.saturating_add(1);
            record.own = Some(Violation { at: now.max(record.streak.last), ..violation });
        })
    }

    /// Counts another node's tally, and returns this node's last violation if the sum earns a ban.
    pub fn absorb(
        &self,
        (client, part): Tally,
        clean_since: Micros,
        rules: &config::Bans,
        now: Micros,
    ) -> Option<Violation> {
        if part.started < clean_since {
            return None;
        }
        self.change(client, clean_since, rules, now, |record| {
            record.spread = true;
            record.add(part);
        })
    }

    /// What this node has counted since its last report.
    pub fn tallies(&self) -> Vec<Tally> {
        let queued = self.queue.as_ref().map(|queue| std::mem::take(&mut *queue.lock())).unwrap_or_default();
        let weigh = |client: IpNet| {
            self.table.with(self.hasher.slot(client), |record| {
                record.queued = false;
                (record.streak.refused, client)
            })
        };
        let mut weighed: Vec<(u32, IpNet)> = queued.into_iter().filter_map(weigh).collect();
        weighed.sort_unstable_by(|a, b| b.cmp(a));
        let take = |(_, client): (u32, IpNet)| {
            self.table.with(self.hasher.slot(client), |record| {
                let (refused, allowed) =
                    (std::mem::take(&mut record.unreported_refused), std::mem::take(&mut record.unreported_allowed));
                (client, Streak { refused, allowed, ..record.streak })
            })
        };
        weighed
            .into_iter()
            .take(MAX_REPORTED)
            .filter_map(take)
            .filter(|(_, streak)| streak.refused > 0 || streak.allowed > 0)
            .collect()
    }

    fn change(
        &self,
        client: IpNet,
        clean_since: Micros,
        rules: &config::Bans,
        now: Micros,
        change: impl FnOnce(&mut Record),
    ) -> Option<Violation> {
        self.table.upsert(self.hasher.slot(client), now, Record::default, |record| {
            if record.streak.refused > 0 && record.streak.started < clean_since {
                *record = Record::default();
            }
            change(record);
            if record.streak.ends / SECOND > self.last_ends.load(Relaxed) {
                self.last_ends.fetch_max(record.streak.ends / SECOND, Relaxed);
            }
            self.enqueue(client, record);
            record.verdict(rules)
        })?
    }

    fn enqueue(&self, client: IpNet, record: &mut Record) {
        if let Some(queue) = self
            .queue
            .as_ref()
            .filter(|_| !record.queued && (record.unreported_refused > 0 || record.unreported_allowed > 0))
        {
            let mut queue = queue.lock();
            record.queued = queue.len() < MAX_QUEUED;
            if record.queued {
                queue.push(client);
            }
        }
    }
}
