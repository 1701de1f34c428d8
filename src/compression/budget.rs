//! Bounds the time and the memory that compression takes. Past either, responses leave as they are.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Each holds up to about 2 MiB.
const MAX_ENCODERS: usize = 128;
/// The time that may be spent in one burst.
const BURST_SECONDS: f64 = 1.0;
/// What is set aside for a body of known length before it is compressed.
const SECONDS_PER_BYTE: f64 = 20e-9;

pub struct Budget {
    cores: f64,
    state: Mutex<State>,
}

struct State {
    seconds: f64,
    at: Instant,
    encoders: usize,
}

/// One encoder's place, given back when it is dropped.
pub struct Permit {
    budget: Arc<Budget>,
    prepaid: f64,
}

impl Budget {
    /// Half a core for each worker. Time is taken from the wall, so a machine that is short of CPU spends it sooner.
    pub fn for_workers(workers: usize) -> Arc<Self> {
        let cores = workers as f64 / 2.0;
        Arc::new(Budget { cores, state: Mutex::new(State { seconds: BURST_SECONDS, at: Instant::now(), encoders: 0 }) })
    }

    pub(super) fn try_acquire(self: &Arc<Self>, length: Option<u64>, now: Instant) -> Option<Permit> {
        let mut state = self.state.lock();
        let earned = now.saturating_duration_since(state.at).as_secs_f64() * self.cores;
        (state.seconds, state.at) = ((state.seconds + earned).min(BURST_SECONDS), now.max(state.at));
        if state.seconds <= 0.0 || state.encoders == MAX_ENCODERS {
            return None;
        }
        let prepaid = (length.unwrap_or(0) as f64 * SECONDS_PER_BYTE).min(BURST_SECONDS / 4.0);
        state.seconds -= prepaid;
        state.encoders += 1;
        Some(Permit { budget: self.clone(), prepaid })
    }
}

impl Permit {
    pub fn charge(&mut self, time: Duration) {
        self.prepaid -= time.as_secs_f64();
        if self.prepaid < 0.0 {
            self.budget.state.lock().seconds += std::mem::take(&mut self.prepaid);
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = self.budget.state.lock();
        state.seconds += self.prepaid;
        state.encoders -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_demand_gets_the_budgets_share_of_the_time() {
        let (budget, start, job) = (Budget::for_workers(1), Instant::now(), Duration::from_millis(10));

        let offers = (0..100_000).map(|millis| start + Duration::from_millis(millis));
        let done = offers.filter_map(|now| budget.try_acquire(Some(60_000), now)).map(|mut it| it.charge(job)).count();

        assert!((5090..5110).contains(&done), "{done} jobs of 10 ms in 100 s");
    }

    #[test]
    fn encoders_are_bounded_in_number_and_by_the_work_that_they_have_before_them() {
        let (budget, now) = (Budget::for_workers(2), Instant::now());
        let at_once = |length| std::iter::from_fn(|| budget.try_acquire(length, now)).collect::<Vec<_>>().len();

        assert_eq!([at_once(None), at_once(Some(8 << 20)), at_once(None)], [MAX_ENCODERS, 6, MAX_ENCODERS]);
    }
}
