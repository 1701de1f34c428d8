//! The peers that the kernel is to drop: those that are banned or denied, and keep connecting.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use ipnet::IpNet;
use parking_lot::Mutex;

use super::Engine;
use super::addresses::Sighting;
use super::identity::{Listed, NetHasher};
use super::policy::Policy;
use super::table::{Entry, Table};
use super::time::{Micros, SECOND};

/// So many connections in this time are more than a browser opens for a page.
const KNOCKS: (u32, Micros) = (10, 10 * SECOND);
/// After this a peer has to earn its place again. It also bounds what a crash leaves behind.
const LONGEST: Micros = 300 * SECOND;
/// The time that a change may take to reach the kernel.
const DELAY: Micros = SECOND;
const MAX_DROPPED: usize = 65_536;
const MAX_CANDIDATES: usize = 8192;
const MAX_TRACKED: usize = 262_144;

pub struct DropList {
    knocks: Table<Count>,
    hasher: NetHasher,
    candidates: Mutex<HashSet<IpAddr, ahash::RandomState>>,
    dropped: Mutex<HashMap<IpNet, Dropped, ahash::RandomState>>,
}

struct Count {
    count: u32,
    until: Micros,
}

struct Dropped {
    peer: IpAddr,
    since: Micros,
    until: Micros,
}

#[derive(Debug, Default, PartialEq)]
pub struct DropChanges {
    pub removed: Vec<IpNet>,
    /// With the seconds for which each is dropped.
    pub added: Vec<(IpNet, u64)>,
    /// A peer that should be dropped still connects, so the kernel has lost the list.
    pub was_ignored: bool,
}

impl Entry for Count {
    fn worth(&self, now: Micros) -> f32 {
        self.until.saturating_sub(now) as f32
    }
}

impl DropChanges {
    pub fn is_empty(&self) -> bool {
        self.removed.is_empty() && self.added.is_empty()
    }
}

impl Default for DropList {
    fn default() -> Self {
        let (hasher, candidates, dropped) = Default::default();
        DropList { knocks: Table::new(MAX_TRACKED), hasher, candidates, dropped }
    }
}

impl DropList {
    pub fn note_connection(&self, engine: &Engine, policy: &Policy, peer: IpAddr, now: Micros) {
        let Some((net, _)) = due(engine, policy, peer, now) else { return };
        let new = || Count { count: 0, until: now + KNOCKS.1 };
        let has_enough = self.knocks.upsert(self.hasher.slot(net), now, new, |knocks| {
            if now >= knocks.until || knocks.count >= KNOCKS.0 {
                *knocks = new();
            }
            knocks.count += 1;
            knocks.count == KNOCKS.0
        });
        if has_enough == Some(true)
            && let mut candidates = self.candidates.lock()
            && candidates.len() < MAX_CANDIDATES
        {
            candidates.insert(peer);
        }
    }

    /// Takes out whoever is no longer due, and puts in those who have earned it.
    pub fn review(&self, engine: &Engine, policy: &Policy, now: Micros) -> DropChanges {
        let (candidates, mut changes) = (std::mem::take(&mut *self.candidates.lock()), DropChanges::default());
        let mut dropped = self.dropped.lock();
        let is_over = |net: &IpNet, dropped: &mut Dropped| {
            let due = due(engine, policy, dropped.peer, now);
            now + DELAY >= dropped.until || due.is_none_or(|due| due.0 != *net || due.1 < dropped.until)
        };
        changes.removed = dropped.extract_if(is_over).map(|(net, _)| net).collect();
        for peer in candidates {
            let Some((net, until)) = due(engine, policy, peer, now) else { continue };
            if let Some(known) = dropped.get_mut(&net) {
                changes.was_ignored |= now > std::mem::replace(&mut known.since, now) + DELAY;
            } else if dropped.len() < MAX_DROPPED && until >= now + 2 * DELAY {
                let new = dropped.entry(net).or_insert(Dropped { peer, since: now, until: until.min(now + LONGEST) });
                changes.added.push((net, new.seconds(now)));
            }
        }
        changes
    }

    pub fn elements(&self, now: Micros) -> Vec<(IpNet, u64)> {
        self.dropped.lock().iter().map(|(net, dropped)| (*net, dropped.seconds(now))).collect()
    }

    pub fn len(&self) -> usize {
        self.dropped.lock().len()
    }
}

/// What to drop for this peer, and until when. That is its whole client, if every address in it is due.
fn due(engine: &Engine, policy: &Policy, peer: IpAddr, now: Micros) -> Option<(IpNet, Micros)> {
    let (clients, client) = (&policy.clients, policy.clients.group(peer));
    let of = |net: IpNet| match clients.listed(peer) {
        _ if clients.is_trusted(peer) => None,
        Some(Listed::Allow) => None,
        Some(Listed::Deny) => Some((net, Micros::MAX)),
        None => {
            let counts = |ban: &super::Ban| ban.client.contains(&net) && ban.counts(&policy.bans);
            Some((net, engine.bans.covering(peer, now, counts)?))
        }
    };
    let whole = (peer.is_ipv6() && clients.is_uniform(client)).then(|| of(client)).flatten();
    whole.or_else(|| of(peer.into())).filter(|_| !engine.addresses.has_seen(client, Sighting::Reader, now))
}

impl Dropped {
    /// It ends before the ban does, however late the kernel hears of it.
    fn seconds(&self, now: Micros) -> u64 {
        (self.until.saturating_sub(now + DELAY) / SECOND).max(1)
    }
}
