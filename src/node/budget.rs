//! An upstream's budget, for requests that can wait their turn.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::{Notify, oneshot};

use crate::clock::Clock;
use crate::engine::Micros;
use crate::engine::shield::{
    Admission, ConcurrencyLimiter, Learned, Outlook, Rank, Rules, SavedRoute, Slot, Strain, Target, Turn,
};

type Waker = oneshot::Sender<Permit>;
type Limiter = ConcurrencyLimiter<Waker>;

/// It is kept by its upstream's name across reloads.
pub struct OriginBudget {
    limiter: Mutex<Limiter>,
    displacements: Notify,
    clock: Clock,
}

/// A place in flight, given back when it is dropped.
pub struct Permit(PermitHandle);

/// Speaks for a permit without holding it. It does nothing once the permit is given back.
#[derive(Clone)]
pub struct PermitHandle {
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
        Arc::new(OriginBudget { limiter: Mutex::default(), displacements: Notify::new(), clock })
    }

    /// A place, if there is one for anybody.
    pub fn try_acquire(self: &Arc<Self>, target: Target) -> Option<Permit> {
        let slot = self.limiter.lock().admit_unranked(target, self.clock.now())?;
        Some(self.permit(slot))
    }

    /// `None` if the request is turned away, at once or after a wait.
    pub async fn acquire(self: &Arc<Self>, target: Target, rank: Rank) -> Option<Permit> {
        let mut turn_comes = None;
        let waker = || {
            let (waker, woken) = oneshot::channel();
            turn_comes = Some(woken);
            waker
        };
        let (admission, max_wait) = {
            let mut limiter = self.limiter.lock();
            (limiter.request(target, rank, waker, self.clock.now()), limiter.rules.max_wait)
        };
        let _queued = match admission {
            Admission::Now(slot) => return Some(self.permit(slot)),
            Admission::Refused => return None,
            Admission::Wait(turn) => Queued(self, turn),
        };
        // The limiter ends waits at its ticks, which is too coarse for a short one that the file asks for.
        match max_wait {
            Some(max_wait) => {
                Box::pin(tokio::time::timeout(Duration::from_micros(max_wait), turn_comes?)).await.ok()?.ok()
            }
            None => turn_comes?.await.ok(),
        }
    }

    pub fn set_rules(&self, rules: Rules) {
        self.limiter.lock().rules = rules;
    }

    pub fn tick(self: &Arc<Self>, outlook: Outlook) -> Strain {
        let (strain, has_displaced) =
            self.waking(|limiter, now, wake| (limiter.tick(outlook, now, wake), limiter.has_displaced()));
        if has_displaced {
            self.displacements.notify_waiters();
        }
        strain
    }

    /// `is_watched` says that the shield is on, so that there is a limit even with no `max_concurrent`.
    pub fn state(&self, is_watched: bool) -> BudgetState {
        let limiter = self.limiter.lock();
        let limit = if is_watched { Some(limiter.limit(self.clock.now())) } else { limiter.rules.max_concurrent };
        BudgetState { limit, in_flight: limiter.in_flight(), waiting: limiter.waiting() }
    }

    /// The same across reloads.
    pub fn id(self: &Arc<Self>) -> usize {
        Arc::as_ptr(self).addr()
    }

    /// How many requests wait for a place, or for an origin that has fallen silent.
    pub fn starved(&self) -> usize {
        self.limiter.lock().starved(self.clock.now())
    }

    /// In seconds, once the route has had an answer.
    pub fn usual_time(&self, route: u64) -> Option<f64> {
        self.limiter.lock().usual_time(route)
    }

    pub fn measured(&self) -> Vec<(u64, Learned)> {
        self.limiter.lock().measured(self.clock.now()).collect()
    }

    pub fn adopt(&self, route: u64, learned: &Learned) {
        self.limiter.lock().adopt(route, learned, self.clock.now());
    }

    pub fn learned(&self) -> Vec<SavedRoute> {
        self.limiter.lock().learned()
    }

    pub fn restore(&self, learned: Vec<SavedRoute>, nodes: usize) {
        self.limiter.lock().restore(learned, nodes, self.clock.now());
    }

    fn permit(self: &Arc<Self>, slot: Slot) -> Permit {
        Permit(PermitHandle { budget: self.clone(), slot })
    }

    /// Wakes those whom `action` admits outside the lock, which the permit of a request that has just given up
    /// takes as it is dropped.
    fn waking<R>(self: &Arc<Self>, action: impl FnOnce(&mut Limiter, Micros, &mut dyn FnMut(Waker, Slot)) -> R) -> R {
        let mut woken = SmallVec::<[_; 2]>::new();
        let result = action(&mut self.limiter.lock(), self.clock.now(), &mut |waker, slot| woken.push((waker, slot)));
        for (waker, slot) in woken {
            if let Err(permit) = waker.send(self.permit(slot)) {
                permit.release_unused();
            }
        }
        result
    }
}

impl Permit {
    pub fn handle(&self) -> PermitHandle {
        self.0.clone()
    }

    /// Notes whether the client is still sending its body.
    pub fn uploading(&self, is_uploading: bool) {
        let PermitHandle { budget, slot } = &self.0;
        budget.limiter.lock().uploading(*slot, is_uploading, budget.clock.now());
    }

    /// Gives the place back, having sent the origin nothing.
    pub fn release_unused(self) {
        let PermitHandle { budget, slot } = &self.0;
        budget.limiter.lock().unused(*slot, budget.clock.now());
    }

    pub fn answered(&self, has_failed: bool) {
        self.0.budget.waking(|limiter, now, wake| limiter.answered(self.0.slot, has_failed, now, wake));
    }
}

impl PermitHandle {
    /// Notes that nobody waits for the answer, though the origin may still be working on it.
    pub fn abandon(&self) {
        self.budget.limiter.lock().abandon(self.slot);
    }

    /// Returns if the request has to give its place to another.
    pub async fn displaced(self) {
        loop {
            let displacement = self.budget.displacements.notified();
            if self.budget.limiter.lock().is_displaced(self.slot) {
                return;
            }
            displacement.await;
        }
    }

    /// Returns well after the origin usually has answered.
    pub async fn overdue(&self) {
        let seconds = self.budget.limiter.lock().overdue_after(self.slot);
        tokio::time::sleep(Duration::try_from_secs_f64(seconds).unwrap_or_default()).await;
    }

    /// Whether the answer is to be awaited even if its client leaves. Otherwise a flood that hangs up would hide
    /// from the budget how its origin fares.
    pub fn outlasts_its_client(&self) -> bool {
        let limiter = self.budget.limiter.lock();
        limiter.rules.adaptive && limiter.awaits_answer(self.slot)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.budget.waking(|limiter, now, wake| limiter.release(self.0.slot, now, wake));
    }
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.0.limiter.lock().give_up(self.1, self.0.clock.now());
    }
}
