//! One policy's way through a log.

use std::collections::{BTreeMap, HashMap, HashSet};

use ipnet::IpNet;
use smallvec::SmallVec;
use strum::VariantArray;

use super::line::{Field, Logged};
use crate::config::{Algorithm, Config, Name};
use crate::engine::{
    Answered, BotStatus, Cause, Circumstances, Decision, Engine, Identity, LimitRef, Meter, Micros, Policy, Progress,
    Quota, RedisState, Request, SECOND, Share, Verdict,
};
use crate::message::Header;

/// A capacity that no client reaches, at which a meter shows how much it would have needed.
const BOTTOMLESS: u32 = 1 << 24;
/// The same for a sliding log, which keeps every hit. It is well above any count that one may have.
const BOTTOMLESS_LOG: u32 = 10_000;
/// What nginx and Tanggul log when the client hung up. Live, that gives no reservation back.
const HUNG_UP: u16 = 499;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Client {
    Network(IpNet),
    Key(Name),
}

/// Kept only for a client that was refused, or would have been but for a dry run.
#[derive(Default)]
pub struct Refused {
    pub decisions: [u64; Decision::VARIANTS.len()],
    /// By the limit's index.
    pub limits: SmallVec<[(usize, u64); 2]>,
    /// By name, with `access.deny` and `require_key`.
    pub rules: BTreeMap<String, u64>,
    pub bans: u32,
    pub highest_step: u32,
    pub crawler: Option<Name>,
    last_limited: Option<Micros>,
}

#[derive(Default)]
pub struct Seen {
    pub requests: u64,
    pub refused: Option<Box<Refused>>,
}

/// The most that one key has needed of one budget.
pub struct Need {
    pub budget: LimitRef,
    pub peak: u32,
    meter: Meter,
}

pub struct Run {
    pub policy: Policy,
    engine: Engine,
    keys: HashMap<Name, usize>,
    trust_crawlers: bool,
    pub decisions: [u64; Decision::VARIANTS.len()],
    pub unrouted: u64,
    pub from_silent_proxies: u64,
    pub refusals: Vec<u64>,
    /// By rule: its requests, and the hashes of their clients.
    pub matches: HashMap<Name, (u64, HashSet<u64>)>,
    pub clients: HashMap<Client, Seen, ahash::RandomState>,
    pub needs: HashMap<u64, Need, ahash::RandomState>,
}

impl Run {
    pub fn new(config: &Config, trust_crawlers: bool) -> Self {
        let policy = Policy::new(config);
        Run {
            engine: Engine::new(config, false),
            keys: policy
                .clients
                .holders
                .iter()
                .enumerate()
                .map(|(index, holder)| (holder.name.clone(), index))
                .collect(),
            refusals: vec![0; policy.limits.len()],
            decisions: Default::default(),
            unrouted: 0,
            from_silent_proxies: 0,
            matches: HashMap::new(),
            clients: HashMap::default(),
            needs: HashMap::default(),
            policy,
            trust_crawlers,
        }
    }

    /// `claim` names the crawler that a User-Agent claims to be, whether or not the policy verifies it.
    pub fn replay(
        &mut self,
        logged: &Logged,
        host: &[u8],
        claim: impl Fn(&[u8]) -> Option<Name>,
        now: Micros,
    ) -> Decision {
        let header = self.policy.clients.header().clone();
        let host = Some(logged.field(Field::Host)).filter(|own| !own.is_empty()).unwrap_or(host);
        let headers = [
            ("host", host),
            ("user-agent", logged.field(Field::UserAgent)),
            (header.as_str(), logged.field(Field::Forwarded)),
        ];
        let headers = headers.map(|(name, value)| Header { name, value });
        let Some(request) = Request::new(logged.peer, logged.method(), logged.field(Field::Target), &headers) else {
            return Decision::Allowed;
        };
        let mut who = self.policy.identify(&request);
        who.key = str::from_utf8(logged.field(Field::ApiKey))
            .ok()
            .filter(|name| !name.is_empty())
            .and_then(|name| self.keys.get(&Name(name.into())).copied());
        // Left unknown, a claim would keep an impostor's bans at the first step, as only a DNS outage does.
        if let Some((_, status @ BotStatus::Unknown)) = &mut who.bot {
            let vouched_for = self.trust_crawlers || !logged.field(Field::Bot).is_empty();
            *status = if vouched_for { BotStatus::Verified } else { BotStatus::Failed };
        }

        self.policy.reroute(&request, &mut who);
        // No log has the scheme. Taking it for HTTPS keeps a redirect to HTTPS from matching every line.
        who.ruling = self.policy.ruling(&request, &who, Circumstances::unknown(true, now));
        if self.policy.asks_for_usage(&request) || who.is_answered_by_rule() {
            who.routes.clear();
        } else {
            self.unrouted += u64::from(who.route().is_none() && !who.is_refused_by_rule());
        }
        for rule in who.matched_rules() {
            let (count, clients) = self.matches.entry(rule.name.clone()).or_default();
            *count += 1;
            clients.insert(self.engine.client_hash(&who));
        }

        self.note_needs(&request, &who, logged.status, now);
        let mut verdict = match self.engine.decide(&self.policy, &request, &who, RedisState::Alone, now) {
            Progress::Done(verdict) | Progress::DoneAndReport(verdict) => verdict,
            Progress::AskRedis(pending, _) => self.engine.limits.settle(&self.policy, *pending, None, now),
        };
        let client =
            self.policy.holder(&who).map_or(Client::Network(who.client), |holder| Client::Key(holder.name.clone()));
        let seen = self.clients.entry(client).or_default();
        seen.requests += 1;
        if verdict.decision == Decision::Limited && logged.at.is_multiple_of(SECOND) {
            // By whole seconds, every client seems to wait out a Retry-After of 1, and none would be
            // banned. One that is refused twice in a second is taken to have asked until its end.
            let last = seen.refused.get_or_insert_default().last_limited.replace(now);
            verdict.retry_at += if last == Some(now) { SECOND } else { 0 };
        }
        let ban = self.engine.conclude(&self.policy, &request, &who, &mut verdict, now);
        if logged.status != HUNG_UP {
            self.engine.limits.release(&self.policy, &mut verdict, Answered::with_status(logged.status), now);
        }

        self.decisions[verdict.decision as usize] += 1;
        self.from_silent_proxies += u64::from(who.source == crate::engine::Source::SilentProxy);
        let by_rule = who
            .matched_rules()
            .iter()
            .filter(|rule| rule.refuses && (rule.dry_run || verdict.cause == Some(Cause::Rule)));
        let other = match (verdict.decision, verdict.cause) {
            (Decision::Denied, None) => Some("access.deny"),
            (_, Some(Cause::NoKey)) => Some("require_key"),
            _ => None,
        };
        let causes: Vec<&str> = by_rule.map(|rule| rule.name.as_str()).chain(other).collect();
        if verdict.decision != Decision::Allowed || !verdict.refusals.is_empty() || !causes.is_empty() {
            let refused = seen.refused.get_or_insert_default();
            for cause in causes {
                *refused.rules.entry(cause.to_owned()).or_default() += 1;
            }
            refused.note(&verdict, ban.map(|ban| ban.step));
            refused.crawler = refused
                .crawler
                .take()
                .or_else(|| who.bot.map(|(crawler, _)| self.policy.crawlers.all[crawler].name.clone()))
                .or_else(|| claim(logged.field(Field::UserAgent)));
            for (limit, ..) in &verdict.refusals {
                self.refusals[*limit] += 1;
            }
        }
        verdict.decision
    }

    /// Spends from a twin of each budget that never refuses.
    fn note_needs(&mut self, request: &Request<'_>, who: &Identity, status: u16, now: Micros) {
        for charge in self
            .engine
            .limits
            .charges(&self.policy, request, who)
            .iter()
            .filter(|charge| charge.budget.share == Share::Own && who.listed.is_none() && !who.is_refused_by_rule())
        {
            let spends = status == HUNG_UP || !Answered::with_status(status).is_free(charge.budget.limit(&self.policy));
            let quota = charge.budget.size(&self.policy).quota;
            let capacity = if quota.algorithm == Algorithm::SlidingLog { BOTTOMLESS_LOG } else { BOTTOMLESS };
            let quota = Quota { capacity, ..quota };
            let need = self.needs.entry(charge.slot).or_insert_with(|| Need {
                budget: charge.budget,
                peak: 0,
                meter: Meter::new(quota.algorithm),
            });
            let reading = need.meter.charge(&quota, charge.cost, now, spends);
            need.peak = need.peak.max(capacity - reading.remaining);
        }
    }
}

impl Refused {
    pub fn turned_away(&self) -> u64 {
        self.decisions.iter().sum::<u64>() - self.decisions[Decision::Allowed as usize]
    }

    fn note(&mut self, verdict: &Verdict, ban_step: Option<u32>) {
        self.decisions[verdict.decision as usize] += 1;
        self.bans += u32::from(ban_step.is_some());
        self.highest_step = self.highest_step.max(ban_step.unwrap_or(0));
        for (limit, ..) in &verdict.refusals {
            match self.limits.iter_mut().find(|(own, _)| own == limit) {
                Some((_, count)) => *count += 1,
                None => self.limits.push((*limit, 1)),
            }
        }
    }
}
