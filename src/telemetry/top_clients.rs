//! The clients that have asked most in the last minute or two, estimated from a sample.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use ipnet::IpNet;
use parking_lot::Mutex;

use crate::engine::{Micros, Request, SECOND};

const MAX_CLIENTS: usize = 2048;
const PERIOD: Micros = 60 * SECOND;
/// Up to this rate every request is counted. Above it, one in two, one in four and so on.
const SAMPLES_A_SECOND: u32 = 256;

#[derive(Clone, Default)]
pub struct Activity {
    pub requests: u64,
    pub refused: u64,
    /// Of the last request that was sampled. These are the client's own text.
    pub path: String,
    pub user_agent: String,
}

#[derive(Default)]
pub struct TopClients {
    /// One request in two to this power is sampled.
    thinning: AtomicU32,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// This period's clients, and the last one's.
    periods: [HashMap<IpNet, Activity, ahash::RandomState>; 2],
    period: u64,
    second: u64,
    samples: u32,
}

impl TopClients {
    pub fn note(&self, client: IpNet, request: &Request<'_>, refused: bool, now: Micros) {
        let thinning = self.thinning.load(Relaxed);
        if fastrand::u32(..).trailing_zeros() < thinning {
            return;
        }
        let mut state = self.state.lock();
        state.advance(now, &self.thinning);
        state.samples += 1;
        if state.samples.is_multiple_of(SAMPLES_A_SECOND) {
            self.thinning.store((thinning + 1).min(20), Relaxed);
        }
        let clients = &mut state.periods[0];
        if clients.len() >= MAX_CLIENTS {
            let mut counts: Vec<u64> = clients.values().map(|activity| activity.requests).collect();
            let median = *counts.select_nth_unstable(MAX_CLIENTS / 2).1;
            clients.retain(|_, activity| activity.requests > median);
        }
        let text = |bytes: &[u8]| String::from_utf8_lossy(&bytes[..bytes.len().min(160)]).into_owned();
        let activity = clients.entry(client).or_default();
        activity.requests += 1 << thinning;
        activity.refused += u64::from(refused) << thinning;
        (activity.path, activity.user_agent) =
            (text(&request.path), text(request.header("user-agent").unwrap_or_default()));
    }

    /// The busiest first.
    pub fn top(&self, count: usize, now: Micros) -> Vec<(IpNet, Activity)> {
        let mut state = self.state.lock();
        state.advance(now, &self.thinning);
        let [mut all, before] = state.periods.clone();
        drop(state);
        for (client, earlier) in before {
            all.entry(client)
                .and_modify(|activity| {
                    (activity.requests, activity.refused) =
                        (activity.requests + earlier.requests, activity.refused + earlier.refused)
                })
                .or_insert(earlier);
        }
        let mut all: Vec<_> = all.into_iter().collect();
        all.sort_by_key(|(client, activity)| (std::cmp::Reverse(activity.requests), *client));
        all.truncate(count);
        all
    }
}

impl State {
    fn advance(&mut self, now: Micros, thinning: &AtomicU32) {
        if now / SECOND > self.second {
            // Each quiet second halves the thinning.
            let quiet = now / SECOND - self.second - u64::from(self.samples > SAMPLES_A_SECOND / 4);
            thinning.store(thinning.load(Relaxed).saturating_sub(quiet.min(32) as u32), Relaxed);
            (self.second, self.samples) = (now / SECOND, 0);
        }
        for _ in 0..(now / PERIOD).saturating_sub(self.period).min(2) {
            self.periods = [HashMap::default(), std::mem::take(&mut self.periods[0])];
        }
        self.period = self.period.max(now / PERIOD);
    }
}
