//! Who and what has been asked for most in the last minute or two, estimated from a sample.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use ipnet::IpNet;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::engine::{Micros, Request, SECOND, network_label, subnet};
use crate::networks::Geo;

/// In one dimension and one period.
const MAX_NAMES: usize = 2048;
const MAX_TEXT_BYTES: usize = 160;
const PERIOD: Micros = 60 * SECOND;
/// Up to this rate every request is counted. Above it, one in two, one in four and so on.
const SAMPLES_A_SECOND: u32 = 256;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, VariantArray, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dimension {
    Clients,
    /// A /24 or a /48.
    Networks,
    Countries,
    Paths,
    UserAgents,
    /// What refused.
    Reasons,
}

pub struct Sample<'a> {
    pub client: IpNet,
    pub geo: Geo,
    pub request: &'a Request<'a>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Activity {
    pub requests: u64,
    pub refused: u64,
    /// The rest is only for a client. This is of its last refusal that was sampled.
    pub why: Option<String>,
    /// Of its last request that was sampled. These are the client's own text.
    pub path: String,
    pub user_agent: String,
}

#[derive(Default)]
pub struct Top {
    /// One request in two to this power is sampled.
    thinning: AtomicU32,
    state: Mutex<State>,
}

type Ranking = HashMap<String, Activity, ahash::RandomState>;

#[derive(Default)]
struct State {
    /// This period's rankings, and the last one's.
    periods: [[Ranking; Dimension::VARIANTS.len()]; 2],
    period: u64,
    second: u64,
    samples: u32,
}

impl Activity {
    /// Adds what was seen earlier, or elsewhere.
    pub fn add(&mut self, other: &Activity) {
        self.requests = self.requests.saturating_add(other.requests);
        self.refused = self.refused.saturating_add(other.refused);
        self.why = self.why.take().or_else(|| other.why.clone());
    }
}

impl Top {
    /// Counts a request as it arrives. If it was sampled, returns how many it stands for.
    #[inline]
    pub fn note(&self, sample: Sample<'_>, now: Micros) -> Option<u64> {
        let thinning = self.thinning.load(Relaxed);
        (fastrand::u32(..).trailing_zeros() >= thinning).then(|| self.note_sampled(&sample, thinning, now))
    }

    /// Counts the refusal of a request that was sampled.
    pub fn note_refusal(&self, sample: Sample<'_>, why: &str, weight: u64) {
        let (names, mut state) = (sample.names(), self.state.lock());
        let reason = state.entry(Dimension::Reasons, why.to_owned());
        (reason.requests, reason.refused) = (reason.requests + weight, reason.refused + weight);
        for (dimension, name) in names {
            let activity = state.periods.iter_mut().find_map(|period| period[dimension as usize].get_mut(&name));
            if let Some(activity) = activity {
                activity.refused += weight;
                activity.why = (dimension == Dimension::Clients).then(|| why.to_owned());
            }
        }
    }

    /// The busiest first, among those whose name holds `search`, which is in lower case.
    pub fn list(&self, dimension: Dimension, search: &str, count: usize, now: Micros) -> Vec<(String, Activity)> {
        let mut state = self.state.lock();
        state.advance(now, &self.thinning);
        let [present, before] = state.periods.each_ref().map(|period| &period[dimension as usize]);
        let earlier = |name: &str| before.get(name).filter(|_| present.contains_key(name));
        let all = present.iter().chain(before.iter().filter(|(name, _)| !present.contains_key(*name)));
        let mut all: Vec<_> =
            all.filter(|(name, _)| search.is_empty() || name.to_lowercase().contains(search)).collect();
        all.sort_by_cached_key(|(name, seen)| {
            (std::cmp::Reverse(seen.requests + earlier(name).map_or(0, |it| it.requests)), *name)
        });
        let entry = |(name, seen): (&String, &Activity)| {
            let mut seen = seen.clone();
            seen.add(earlier(name).unwrap_or(&Activity::default()));
            (name.clone(), seen)
        };
        all.into_iter().take(count).map(entry).collect()
    }

    fn note_sampled(&self, sample: &Sample<'_>, thinning: u32, now: Micros) -> u64 {
        let (names, mut state) = (sample.names(), self.state.lock());
        state.advance(now, &self.thinning);
        state.samples += 1;
        if state.samples.is_multiple_of(SAMPLES_A_SECOND) {
            self.thinning.store((thinning + 1).min(20), Relaxed);
        }
        for (dimension, name) in names {
            let activity = state.entry(dimension, name);
            activity.requests += 1 << thinning;
            if dimension == Dimension::Clients {
                (activity.path, activity.user_agent) = (text(&sample.request.path), sample.user_agent());
            }
        }
        1 << thinning
    }
}

impl Sample<'_> {
    fn names(&self) -> Vec<(Dimension, String)> {
        let mut names = vec![
            (Dimension::Clients, network_label(self.client)),
            (Dimension::Networks, subnet(self.client.addr()).to_string()),
            (Dimension::Paths, text(&self.request.path)),
            (Dimension::UserAgents, self.user_agent()),
        ];
        names.extend(self.geo.country.map(|country| (Dimension::Countries, country.as_str().to_owned())));
        names
    }

    fn user_agent(&self) -> String {
        text(self.request.header("user-agent").unwrap_or_default())
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_TEXT_BYTES)]).into_owned()
}

impl State {
    /// When a ranking is full, its quieter half goes.
    fn entry(&mut self, dimension: Dimension, name: String) -> &mut Activity {
        let ranking = &mut self.periods[0][dimension as usize];
        if ranking.len() >= MAX_NAMES {
            let mut counts: Vec<u64> = ranking.values().map(|activity| activity.requests).collect();
            let median = *counts.select_nth_unstable(MAX_NAMES / 2).1;
            ranking.retain(|_, activity| activity.requests > median);
        }
        ranking.entry(name).or_default()
    }

    fn advance(&mut self, now: Micros, thinning: &AtomicU32) {
        if now / SECOND > self.second {
            // Each quiet second halves the thinning.
            let quiet = now / SECOND - self.second - u64::from(self.samples > SAMPLES_A_SECOND / 4);
            thinning.store(thinning.load(Relaxed).saturating_sub(quiet.min(32) as u32), Relaxed);
            (self.second, self.samples) = (now / SECOND, 0);
        }
        for _ in 0..(now / PERIOD).saturating_sub(self.period).min(2) {
            self.periods = [Default::default(), std::mem::take(&mut self.periods[0])];
        }
        self.period = self.period.max(now / PERIOD);
    }
}
