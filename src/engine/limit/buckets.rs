//! The node's own budgets, and the refusals from Redis that it remembers.

use super::spec::TierQuota;
use crate::engine::meter::{Meter, Quota, Reading};
use crate::engine::table::{Entry, Table};
use crate::engine::time::Micros;
use crate::engine::verdict::Layer;

/// A log's hits take a further place for each 12 of them, which is what a place costs in bytes.
const HITS_IN_A_PLACE: usize = 12;

pub struct Buckets(Table<Bucket>);

struct Bucket {
    meter: Meter,
    /// When it will be as good as new, and how fast it gets there, in capacities per microsecond.
    idle_at: Micros,
    recovery: f32,
    /// It has refused since it was last as good as new.
    refused: bool,
    /// Redis refuses `held_cost` or more until then, at the size with this fingerprint.
    held_until: Micros,
    held_cost: u32,
    held_size: u32,
}

impl Entry for Bucket {
    /// The share that is spent, with every bucket that has refused above every one that has not:
    /// forgetting such a bucket is what would free an offender.
    fn worth(&self, now: Micros) -> f32 {
        if now >= self.idle_at.max(self.held_until) {
            return 0.0;
        }
        self.idle_at.saturating_sub(now) as f32 * self.recovery + if self.refused { 2.0 } else { f32::MIN_POSITIVE }
    }

    fn weight(&self) -> usize {
        1 + self.meter.stored_hits().div_ceil(HITS_IN_A_PLACE)
    }
}

impl Bucket {
    fn new(quota: &Quota) -> Self {
        Bucket {
            meter: Meter::new(quota.algorithm),
            idle_at: 0,
            recovery: 0.0,
            refused: false,
            held_until: 0,
            held_cost: 0,
            held_size: 0,
        }
    }

    fn charge(&mut self, size: &TierQuota, cost: u32, now: Micros, global: bool, spend: bool) -> (Reading, Layer) {
        if global && now < self.held_until && cost >= self.held_cost && size.fingerprint == self.held_size {
            let wait = self.held_until - now;
            return (Reading { wait, ..Reading::default() }, Layer::Global);
        }
        let reading = self.meter.charge(&size.quota, cost, now, spend);
        self.refused = !reading.allowed || (self.refused && now < self.idle_at);
        if spend || !reading.allowed {
            self.restate(&size.quota, now);
        }
        (reading, Layer::Local)
    }

    fn restate(&mut self, quota: &Quota, now: Micros) {
        let (spent, left) = self.meter.pressure(quota, now);
        self.idle_at = now.saturating_add(left);
        self.recovery = (spent / left.max(1) as f64) as f32;
    }
}

impl Buckets {
    pub fn new(capacity: usize) -> Self {
        Buckets(Table::new(capacity))
    }

    /// The refusal that a charge would meet. It spends nothing and makes no entry. `global` says
    /// whether remembered refusals count.
    pub fn refusal(
        &self,
        slot: u64,
        size: &TierQuota,
        cost: u32,
        now: Micros,
        global: bool,
    ) -> Option<(Reading, Layer)> {
        self.0
            .with(slot, |bucket| bucket.charge(size, cost, now, global, false))
            .filter(|(reading, _)| !reading.allowed)
    }

    pub fn charge(&self, slot: u64, size: &TierQuota, cost: u32, now: Micros, global: bool) -> (Reading, Layer) {
        let charge = |bucket: &mut Bucket| bucket.charge(size, cost, now, global, true);
        self.0
            .upsert(slot, now, || Bucket::new(&size.quota), charge)
            .unwrap_or_else(|| charge(&mut Bucket::new(&size.quota)))
    }

    /// Takes a charge back, and with it a remembered refusal that it may have caused.
    pub fn refund(&self, slot: u64, quota: &Quota, cost: u32, charged_at: Micros, now: Micros, forget_refusal: bool) {
        self.0.with(slot, |bucket| {
            bucket.meter.refund(quota, cost, charged_at, now);
            bucket.restate(quota, now);
            if forget_refusal {
                bucket.held_until = 0;
            }
        });
    }

    /// Remembers that Redis refuses `cost` until `until`.
    pub fn hold(&self, slot: u64, size: &TierQuota, cost: u32, until: Micros, now: Micros) {
        self.0.upsert(
            slot,
            now,
            || Bucket::new(&size.quota),
            |bucket| {
                (bucket.held_until, bucket.held_cost, bucket.held_size) = (until, cost, size.fingerprint);
                bucket.refused = true;
            },
        );
    }

    /// Lets a bucket show what the whole fleet has spent.
    pub fn raise(&self, slot: u64, quota: &Quota, used: f64, now: Micros) {
        self.0.upsert(
            slot,
            now,
            || Bucket::new(quota),
            |bucket| {
                bucket.meter.raise(quota, used, now);
                bucket.restate(quota, now);
            },
        );
    }

    /// What a charge of nothing would read.
    pub fn balance(&self, slot: u64, quota: &Quota, now: Micros) -> Reading {
        self.0
            .with(slot, |bucket| bucket.meter.clone())
            .unwrap_or_else(|| Meter::new(quota.algorithm))
            .charge(quota, 0, now, true)
    }

    pub fn tracked(&self) -> usize {
        self.0.weight()
    }

    #[cfg(test)]
    pub fn allocated(&self) -> usize {
        self.0.allocated()
    }
}
