//! An upstream's budget, for requests that can wait their turn.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::oneshot;

use crate::clock::Clock;
use crate::engine::shield::{Admission, ConcurrencyLimiter, Rank, Rules, Slot, Strain, Turn};

type Waker = oneshot::Sender<Permit>;

/// It is kept by its upstream's name across reloads.
pub struct OriginBudget {
    budget: Mutex<ConcurrencyLimiter<Waker>>,
    clock: Clock,
}

/// A place in flight, given back when it is dropped.
pub struct Permit {
    budget: Arc<OriginBudget>,
    slot: Slot,
}

/// A place in the queue, left when it is dropped.
struct Queued<'a>(&'a OriginBudget, Turn);

#[derive(Clone, Copy)]
pub struct BudgetState {
    pub limit: Option<usize>,
    pub in_flight: usize,
    pub waiting: usize,
}

impl OriginBudget {
    pub fn new(clock: Clock) -> Arc<Self> {
        Arc::new(OriginBudget { budget: Mutex::default(), clock })
    }

    /// `None` if the request is refused, or its turn does not come within `patience`.
    pub async fn acquire(self: &Arc<Self>, route: u64, rank: Rank, raised: bool, patience: Duration) -> Option<Permit> {
        let mut turn_comes = None;
        let waker = || {
            let (waker, woken) = oneshot::channel();
            turn_comes = Some(woken);
            waker
        };
        let admission = self.budget.lock().request(route, rank, raised, waker, self.clock.now());
        match admission {
            Admission::Now(slot) => Some(Permit { budget: self.clone(), slot }),
            Admission::Refused => None,
            Admission::Wait(turn) => {
                let _queued = Queued(self, turn);
                if patience.is_zero() {
                    return None;
                }
                Box::pin(tokio::time::timeout(patience, turn_comes?)).await.ok()?.ok()
            }
        }
    }

    pub fn set_rules(&self, rules: Rules) {
        self.budget.lock().rules = rules;
    }

    pub fn tick(self: &Arc<Self>, calm: bool) -> Strain {
        let mut woken = SmallVec::new();
        let strain = self.budget.lock().tick(calm, self.clock.now(), |waker, slot| woken.push((waker, slot)));
        self.wake(woken);
        strain
    }

    pub fn state(&self) -> BudgetState {
        let budget = self.budget.lock();
        BudgetState { limit: budget.reported_limit(), in_flight: budget.in_flight(), waiting: budget.waiting() }
    }

    /// Outside the lock, which the permit of a request that has just given up takes as it is dropped.
    fn wake(self: &Arc<Self>, woken: SmallVec<[(Waker, Slot); 2]>) {
        for (waker, slot) in woken {
            let _ = waker.send(Permit { budget: self.clone(), slot });
        }
    }
}

impl Permit {
    /// Notes whether the client is still sending its body.
    pub fn uploading(&self, uploading: bool) {
        self.budget.budget.lock().uploading(self.slot, uploading);
    }

    /// Gives the place back, having sent the origin nothing.
    pub fn release_unused(self) {
        self.budget.budget.lock().unused(self.slot, self.budget.clock.now());
    }

    /// `timed` is false where the client had a hand in how long the answer took.
    pub fn answered(&self, failed: bool, timed: bool) {
        self.budget.budget.lock().answered(self.slot, failed, timed, self.budget.clock.now());
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut woken = SmallVec::new();
        self.budget.budget.lock().release(self.slot, self.budget.clock.now(), |waker, slot| woken.push((waker, slot)));
        self.budget.wake(woken);
    }
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.0.budget.lock().give_up(self.1);
    }
}
