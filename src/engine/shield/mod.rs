//! The shield: under pressure, the origin's budget goes to readers before strangers.

mod budget;
mod capacity;
mod challenge;
mod ja4;
mod pressure;
mod readers;
mod signatures;
#[cfg(test)]
mod tests;
mod tick;
mod tokens;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use arc_swap::ArcSwap;
pub use budget::{Admission, ConcurrencyLimiter, Rules, Slot, Strain, Turn};
pub use challenge::{SOLUTION_PATH, is_page_request};
use ipnet::IpNet;
pub use ja4::{Hello, read_hello};
use parking_lot::Mutex;
use pressure::Pressure;
pub use readers::{Class, Rank};
use readers::{Holder, Readers};
pub use signatures::Signature;
use signatures::{Baseline, MAX_SIGNATURES, SIGNATURE_LIFETIME, Sample, Traits};
pub use tick::TICK;
pub use tokens::{Keys, Kind, PUZZLES, Token};

use super::identity::Listed;
use super::policy::{Identity, Policy};
use super::request::Request;
use super::time::Micros;
use crate::config::{self, ShieldMode};
use crate::message::cookies::{PASS_COOKIE, READER_COOKIE};

/// Samples taken in a tick: of calm traffic until the baseline is full and after that, and of a flood.
const FIRST_SAMPLES: u32 = 20;
const LATER_SAMPLES: u32 = 2;
const FLOOD_SAMPLES: u32 = 100;
/// Signatures are looked for as soon as there are this many samples, or after this many ticks.
const ENOUGH_SAMPLES: usize = 200;
const LONGEST_GATHERING: u32 = 20;

pub struct Shield {
    pub keys: ArcSwap<Keys>,
    raised: AtomicBool,
    readers: Readers,
    challenges: challenge::Challenges,
    signatures: ArcSwap<Vec<Signature>>,
    samples_wanted: AtomicU32,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    pressure: Pressure,
    baseline: Baseline,
    present: Vec<Sample>,
    /// The ticks in which `present` was gathered, and the demand in them.
    gathered: (u32, u32),
}

/// What a tick has to tell.
#[derive(Debug, PartialEq)]
pub enum Event {
    Raised,
    StoodDown,
    /// Newly found, or found again half way through its life. The fleet should hear of both.
    Signature {
        signature: Signature,
        is_new: bool,
    },
}

impl Shield {
    pub fn new(keys: Keys) -> Self {
        Shield {
            keys: ArcSwap::from_pointee(keys),
            raised: AtomicBool::new(false),
            readers: Readers::new(),
            challenges: challenge::Challenges::new(),
            signatures: ArcSwap::default(),
            samples_wanted: AtomicU32::new(FIRST_SAMPLES),
            state: Mutex::default(),
        }
    }

    pub fn is_raised(&self) -> bool {
        self.raised.load(Relaxed)
    }

    pub fn is_under_pressure(&self) -> bool {
        self.state.lock().pressure.is_raised()
    }

    pub fn signatures(&self) -> Arc<Vec<Signature>> {
        self.signatures.load_full()
    }

    /// Learns from an allowed request. While the shield is raised it learns nothing.
    pub fn observe(&self, policy: &Policy, request: &Request<'_>, who: &Identity, ja4: Option<&str>, now: Micros) {
        if !self.is_raised() {
            self.readers.see(who.client, now);
            if self.wants_sample() {
                let traits = Traits::of(policy, request, who, ja4);
                self.state.lock().baseline.note(traits, now);
            }
        }
    }

    /// A reader's cookie for a page request that lacks a good one. None is handed out under pressure.
    pub fn reader_cookie(
        &self,
        policy: &Policy,
        request: &Request<'_>,
        who: &Identity,
        random: u64,
        now: Micros,
    ) -> Option<String> {
        if self.is_raised() || who.key.is_some() || who.bot.is_some() || !is_page_request(request) {
            return None;
        }
        let (keys, rate) = (self.keys.load(), policy.shield.cookies_per_address);
        let held = request.cookie(READER_COOKIE).and_then(|text| keys.verify(Kind::Reader, text, now));
        let token = match held.filter(|(token, _)| !self.readers.in_a_flood(token.issued)) {
            Some((_, true)) => return None,
            // Signed anew after a rotation, with its age kept.
            Some((token, false)) => token,
            None => self
                .readers
                .spend(&Holder::CookiesFor(who.client), rate, rate.count, now)
                .1
                .then_some(Token { id: random, issued: now })?,
        };
        Some(keys.sign(Kind::Reader, token))
    }

    /// The place of a request that needs the origin while the shield is raised, and whether it holds a pass.
    pub fn rank(
        &self,
        policy: &Policy,
        request: &Request<'_>,
        who: &Identity,
        ja4: Option<&str>,
        now: Micros,
    ) -> (Rank, bool) {
        if self.wants_sample() {
            let sample = Sample::of(policy, request, who, ja4);
            self.state.lock().present.push(sample);
        }
        let spend =
            |holder: Holder| self.readers.spend(&holder, policy.shield.reader_rate, policy.shield.reader_burst.0, now);
        let within =
            |class, holder| Some(spend(holder)).filter(|(_, within)| *within).map(|(usage, _)| Rank { class, usage });
        // Their own limits, or the operator's word, are their quota.
        match (who.key, who.listed) {
            (Some(key), _) => return (Rank { class: Class::Known, usage: spend(Holder::Key(key)).0 }, false),
            (_, Some(Listed::Allow)) => {
                return (Rank { class: Class::Known, usage: spend(Holder::Address(who.client)).0 }, false);
            }
            _ if who.is_verified_bot() => {
                return (Rank { class: Class::Vouched, usage: spend(Holder::Address(who.client)).0 }, false);
            }
            _ => {}
        }
        let (keys, signatures) = (self.keys.load(), self.signatures.load());
        let token =
            |kind, name| request.cookie(name).and_then(|text| keys.verify(kind, text, now)).map(|(token, _)| token);
        let traits = (!signatures.is_empty()).then(|| Traits::of(policy, request, who, ja4));
        let suspect = traits.is_some_and(|traits| signatures.iter().any(|signature| signature.matches(traits)));
        let cookie = token(Kind::Reader, READER_COOKIE).filter(|cookie| !self.readers.in_a_flood(cookie.issued));
        let known = (cookie.and_then(|cookie| within(Class::Known, Holder::Token(cookie.id)))).or_else(|| {
            self.readers.knows(who.client, now).then(|| within(Class::Known, Holder::Address(who.client)))?
        });
        let pass = token(Kind::Pass, PASS_COOKIE);
        // A known client that looks like the flood may be either, so it goes between the two.
        let rank = (known.filter(|_| !suspect))
            .or_else(|| within(Class::Vouched, Holder::Token(pass?.id)))
            .or(known.map(|known| Rank { class: Class::Stranger, usage: known.usage.saturating_add(1) }))
            .unwrap_or(if suspect { Rank { class: Class::Suspect, usage: 0 } } else { Rank::STRANGER });
        (rank, pass.is_some())
    }

    /// `random` is any number that is not used twice.
    pub fn challenge(&self, rules: &config::Shield, client: IpNet, random: u64, now: Micros) -> String {
        self.keys.load().sign(Kind::Challenge(client, rules.challenge_bits.0), Token { id: random, issued: now })
    }

    /// The token of the pass that a solution earns.
    pub fn redeem(&self, rules: &config::Shield, request: &Request<'_>, client: IpNet, now: Micros) -> Option<Token> {
        self.challenges.redeem(&self.keys.load(), &self.readers, rules, request, client, now)
    }

    /// `strain` is the sum over every upstream.
    pub fn tick(&self, strain: Strain, mode: ShieldMode, now: Micros) -> Vec<Event> {
        let (mut state, mut events) = (self.state.lock(), Vec::new());
        let onset = state.pressure.tick(strain, now);
        let raised = mode == ShieldMode::Always || (mode != ShieldMode::Disabled && state.pressure.is_raised());
        match (self.raised.swap(raised, Relaxed), raised) {
            (false, true) => {
                let onset = onset.unwrap_or(now);
                self.readers.flood_began(onset);
                state.baseline.flood_began(onset);
                (state.present, state.gathered) = Default::default();
                events.push(Event::Raised);
            }
            (true, false) => {
                self.readers.flood_ended(now);
                events.push(Event::StoodDown);
            }
            (true, true) => events.extend(self.look_for_signatures(&mut state, strain.demand, now)),
            (false, false) => {}
        }
        if self.signatures.load().iter().any(|signature| now >= signature.until) {
            self.signatures
                .rcu(|all| all.iter().filter(|signature| now < signature.until).cloned().collect::<Vec<_>>());
        }
        let calm_samples = if state.baseline.is_full() { LATER_SAMPLES } else { FIRST_SAMPLES };
        self.samples_wanted.store(if raised { FLOOD_SAMPLES } else { calm_samples }, Relaxed);
        events
    }

    /// Takes in a signature, this node's or another's. When there are too many, the oldest goes.
    pub fn adopt(&self, signature: &Signature, now: Micros) {
        let mut signature = signature.clone();
        signature.until = signature.until.min(now + SIGNATURE_LIFETIME);
        self.signatures.rcu(|all| {
            let others = all.iter().filter(|other| !other.is_same_as(&signature));
            std::iter::once(&signature).chain(others).take(MAX_SIGNATURES).cloned().collect::<Vec<_>>()
        });
    }

    fn look_for_signatures(&self, state: &mut State, demand: u32, now: Micros) -> Vec<Event> {
        state.gathered = (state.gathered.0 + 1, state.gathered.1.saturating_add(demand));
        if state.present.len() < ENOUGH_SAMPLES && state.gathered.0 < LONGEST_GATHERING {
            return Vec::new();
        }
        let (present, (ticks, demand)) = (std::mem::take(&mut state.present), std::mem::take(&mut state.gathered));
        let excess = if state.pressure.is_raised() {
            1.0 - state.pressure.usual_demand * f64::from(ticks) / f64::from(demand.max(1))
        } else {
            0.0
        };
        let known = self.signatures();
        let event = |signature: Signature| {
            let before = known.iter().find(|other| other.is_same_as(&signature));
            before.is_none_or(|before| before.until < now + SIGNATURE_LIFETIME / 2).then(|| {
                self.adopt(&signature, now);
                Event::Signature { is_new: before.is_none(), signature }
            })
        };
        state.baseline.explain(&present, excess, &known, now).into_iter().filter_map(event).collect()
    }

    /// The first requests of each tick are the sample, which costs the others one read.
    fn wants_sample(&self) -> bool {
        self.samples_wanted.fetch_update(Relaxed, Relaxed, |wanted| wanted.checked_sub(1)).is_ok()
    }
}
