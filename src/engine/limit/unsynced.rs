//! For `sync: batched`: what this node has admitted and Redis has not yet confirmed.
//!
//! A key's unconfirmed tokens never pass its allowance, and a node whose report left the bucket in
//! debt admits nothing more until that debt has drained. So each node has at most one allowance
//! outstanding, in the debt or on its way there, and the fleet admits at most
//! burst + rate × time + nodes × allowance.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::spec::TierQuota;
use crate::engine::digest::Digest;

const SHARDS: usize = 16;
/// When a shard is full, requests for further keys wait for Redis as exact ones do.
const SHARD_CAPACITY: usize = 1024;

pub struct UnsyncedUsage([Mutex<HashMap<u64, Account, ahash::RandomState>>; SHARDS]);

struct Account {
    size: Arc<TierQuota>,
    digest: Digest,
    /// Not yet sent. Below zero when a sent charge was taken back.
    unsent: i64,
    /// Sent, and not yet answered.
    in_flight: i64,
}

/// Tokens to add to one key in Redis, whether they fit or not.
#[derive(Clone)]
pub struct Report {
    pub slot: u64,
    pub size: Arc<TierQuota>,
    pub digest: Digest,
    pub tokens: i64,
}

#[derive(Debug, PartialEq)]
pub enum Credit {
    Granted,
    /// Granted, and half the allowance is waiting to be sent: report now, and nobody need wait.
    RunningLow,
    Exhausted,
}

impl UnsyncedUsage {
    pub fn new() -> Self {
        UnsyncedUsage(std::array::from_fn(|_| Mutex::default()))
    }

    pub fn draw(&self, slot: u64, size: &Arc<TierQuota>, cost: u32, digest: impl FnOnce() -> Digest) -> Credit {
        let (cost, allowance) = (i64::from(cost), i64::from(size.allowance));
        let mut shard = self.shard(slot).lock();
        if cost > allowance || (shard.len() >= SHARD_CAPACITY && !shard.contains_key(&slot)) {
            return Credit::Exhausted;
        }
        let account = shard.entry(slot).or_insert_with(|| Account {
            size: size.clone(),
            digest: digest(),
            unsent: 0,
            in_flight: 0,
        });
        if account.unsent + account.in_flight.max(0) + cost > allowance {
            return Credit::Exhausted;
        }
        if !Arc::ptr_eq(&account.size, size) {
            account.size = size.clone();
        }
        account.unsent += cost;
        if account.unsent * 2 >= allowance { Credit::RunningLow } else { Credit::Granted }
    }

    pub fn undo(&self, slot: u64, cost: u32) {
        if let Some(account) = self.shard(slot).lock().get_mut(&slot) {
            account.unsent -= i64::from(cost);
        }
    }

    /// The reports to send: one for each key that has something unsent and nothing in flight.
    pub fn due(&self) -> Vec<Report> {
        let mut reports = Vec::new();
        for shard in &self.0 {
            shard.lock().retain(|slot, account| {
                if account.in_flight == 0 && account.unsent != 0 {
                    account.in_flight = std::mem::take(&mut account.unsent);
                    reports.push(Report {
                        slot: *slot,
                        size: account.size.clone(),
                        digest: account.digest,
                        tokens: account.in_flight,
                    });
                }
                account.in_flight != 0
            });
        }
        reports
    }

    /// Ends a report, and returns what is still unsent. One that may not have arrived is sent
    /// again: counting it twice admits too few, never too many.
    pub fn close(&self, slot: u64, arrived: bool) -> i64 {
        self.shard(slot).lock().get_mut(&slot).map_or(0, |account| {
            let sent = std::mem::take(&mut account.in_flight);
            if !arrived {
                account.unsent += sent.max(0);
            }
            account.unsent
        })
    }

    fn shard(&self, slot: u64) -> &Mutex<HashMap<u64, Account, ahash::RandomState>> {
        &self.0[slot as usize % SHARDS]
    }
}
