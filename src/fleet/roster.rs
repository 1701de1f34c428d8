//! Who is in the fleet. Each node announces itself in Redis, and remembers whom it has heard of.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use parking_lot::Mutex;
use redis::RedisResult;
use serde::{Deserialize, Serialize};

use super::link::{Lua, within};
use super::publish::PATIENCE;
use super::{Fleet, process};
use crate::engine::{Micros, SECOND};

/// A node that is silent for longer has crashed, or is cut off from Redis.
const LIVE_FOR: Micros = 10 * SECOND;
pub const REMEMBERED_FOR: Micros = 300 * SECOND;
const MAX_MEMBERS: usize = 1024;

/// What a node says of itself. This is format version 1.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Announcement {
    pub name: String,
    pub version: String,
    pub config_digest: String,
    pub state: NodeState,
    pub uptime_seconds: u64,
    /// By which a node on the same machine can tell whether it still runs.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub process: String,
    pub connections: i64,
    pub shield_mode: String,
    pub shield_active: bool,
    pub servers_down: usize,
    /// A second, by decision and by class of status.
    pub rates: BTreeMap<String, f32>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum NodeState {
    Draining,
    Stopped,
    /// No node says these two of itself.
    Silent,
    Crashed,
    #[default]
    #[serde(other)]
    Ready,
}

#[derive(Clone)]
pub struct Member {
    pub id: u64,
    /// On this node's clock.
    pub heard: Micros,
    pub announcement: Announcement,
}

#[derive(Default)]
pub struct Roster {
    own: Mutex<Announcement>,
    others: Mutex<HashMap<u64, Member>>,
}

impl Member {
    pub fn is_live(&self) -> bool {
        !matches!(self.announcement.state, NodeState::Silent | NodeState::Crashed)
    }

    pub fn may_be_serving(&self) -> bool {
        self.announcement.state != NodeState::Crashed
    }
}

impl Roster {
    pub fn has_heard(&self, id: u64, since: Micros) -> bool {
        let is_settled = |member: &Member| member.heard >= since || member.announcement.state == NodeState::Stopped;
        self.others.lock().get(&id).is_some_and(is_settled)
    }
}

impl Fleet {
    pub async fn announce(&self, announcement: Announcement) -> RedisResult<()> {
        *self.roster.own.lock() = Announcement { process: process::own(), ..announcement };
        self.refresh_roster().await
    }

    pub async fn refresh_roster(&self) -> RedisResult<()> {
        static SCRIPT: LazyLock<Lua> = LazyLock::new(|| Lua::new(include_str!("roster.lua")));
        let own = serde_json::to_vec(&*self.roster.own.lock()).unwrap_or_default();
        let arguments = [self.id.to_string().into(), own, REMEMBERED_FOR.to_string().into()];
        let (link, keys) = (self.link_or_error()?, [self.keys.shared("nodes")]);
        let (their_now, entries): (Micros, HashMap<String, Vec<u8>>) =
            within(PATIENCE, link.eval(&SCRIPT, &keys, &arguments)).await?;
        let (now, mut others) = (self.clock.now(), self.roster.others.lock());
        others.retain(|_, member| now.saturating_sub(member.heard) < REMEMBERED_FOR);
        let read = |(id, entry): (String, Vec<u8>)| {
            let (at, announcement): (Micros, _) = serde_json::from_slice(&entry).ok()?;
            Some(Member { id: id.parse().ok()?, heard: now.saturating_sub(their_now.saturating_sub(at)), announcement })
        };
        for member in entries.into_iter().filter_map(read).filter(|member| member.id != self.id) {
            if others.len() < MAX_MEMBERS || others.contains_key(&member.id) {
                others.insert(member.id, member);
            }
        }
        Ok(())
    }

    /// The other nodes, live or not. One that has stopped is left out, and so is one that has started anew.
    pub fn members(&self) -> Vec<Member> {
        let (now, own, others) = (self.clock.now(), self.roster.own.lock(), self.roster.others.lock());
        let is_replaced = |old: &Member| {
            let replaces = |new: &Announcement, heard: Micros| {
                let started = heard.saturating_sub(new.uptime_seconds.saturating_mul(SECOND));
                let has_gone = old.heard < started && old.heard < heard.saturating_sub(SECOND * 3 / 2);
                new.name == old.announcement.name && has_gone
            };
            replaces(&own, now) || others.values().any(|new| replaces(&new.announcement, new.heard))
        };
        let present = others.values().filter(|member| member.announcement.state != NodeState::Stopped);
        let mut members: Vec<Member> = present.filter(|member| !is_replaced(member)).cloned().collect();
        for Member { heard, announcement, .. } in &mut members {
            if process::has_ended(&std::mem::take(&mut announcement.process)) {
                announcement.state = NodeState::Crashed;
            } else if now.saturating_sub(*heard) > LIVE_FOR {
                announcement.state = NodeState::Silent;
            }
        }
        members
    }
}
