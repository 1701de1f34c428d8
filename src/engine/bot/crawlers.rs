//! Crawlers: who claims to be one, and what DNS has said about the claim.

use std::net::IpAddr;

use aho_corasick::AhoCorasick;

use crate::config::{Bot, Config, Domain, List, Name};
use crate::engine::table::{Entry, Table};
use crate::engine::time::{Micros, SECOND};
use crate::message::path::glob;
use crate::networks::NetworkList;

const MAX_VERDICTS: usize = 65_536;
/// How long each kind of answer is believed before DNS is asked again.
const VERIFIED_FOR: Micros = 6 * 3600 * SECOND;
const FAILED_FOR: Micros = 600 * SECOND;
const UNKNOWN_FOR: Micros = 5 * SECOND;
/// How long a good verdict stands while DNS gives no answer.
const GOOD_VERDICT_STANDS: Micros = 7 * 86_400 * SECOND;
/// Crawlers name themselves well within this much of a User-Agent.
const AGENT_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum BotStatus {
    Verified,
    Failed,
    /// DNS has not answered or has not been asked yet, or the ranges have yet to be downloaded.
    Unknown,
}

pub struct Crawler {
    pub name: Name,
    pub domains: Vec<Domain>,
    ranges: NetworkList,
}

pub struct Crawlers {
    pub all: Vec<Crawler>,
    tokens: Option<AhoCorasick>,
    /// The crawler of each token.
    owners: Vec<usize>,
}

impl Crawlers {
    pub fn new(bots: Vec<Bot>, config: &Config) -> Self {
        let (owners, tokens): (Vec<usize>, Vec<&str>) = bots
            .iter()
            .enumerate()
            .flat_map(|(at, bot)| bot.user_agents.iter().map(move |token| (at, token.0.as_str())))
            .unzip();
        let tokens =
            AhoCorasick::builder().ascii_case_insensitive(true).build(tokens).ok().filter(|_| !owners.is_empty());
        let all = bots.into_iter().map(|bot| Crawler {
            ranges: [List::of_ranges(&bot.ranges).networks(), config.networks_of(&bot.lists)].into_iter().collect(),
            name: bot.name,
            domains: bot.domains,
        });
        Crawlers { all: all.collect(), tokens, owners }
    }

    /// The crawler that a User-Agent names, with as much as can be said without DNS.
    pub fn claim<'a>(&self, agent: impl FnOnce() -> Option<&'a [u8]>, address: IpAddr) -> Option<(usize, BotStatus)> {
        let (tokens, agent) = (self.tokens.as_ref()?, agent()?);
        let token = tokens.find(&agent[..agent.len().min(AGENT_BYTES)])?;
        let index = *self.owners.get(token.pattern().as_usize())?;
        let crawler = &self.all[index];
        let status = match crawler.ranges.contains(address) {
            true => BotStatus::Verified,
            false if crawler.domains.is_empty() && crawler.ranges.is_whole() => BotStatus::Failed,
            false => BotStatus::Unknown,
        };
        Some((index, status))
    }
}

/// Whether a DNS name, given as labels from the left, lies under one of `domains`.
pub fn lies_under(labels: &[&[u8]], domains: &[Domain]) -> bool {
    domains.iter().any(|domain| {
        let mut labels = labels.iter().rev();
        domain
            .0
            .rsplit('.')
            .all(|wanted| labels.next().is_some_and(|label| glob(wanted.as_bytes(), &label.to_ascii_lowercase())))
    })
}

/// What DNS has said, by a hash of the crawler and the address.
pub struct Verdicts(Table<Verdict>);

struct Verdict {
    status: BotStatus,
    ask_again_at: Micros,
    keep_until: Micros,
}

impl Entry for Verdict {
    /// A flood of false claims pushes out only other false claims.
    fn worth(&self, now: Micros) -> f32 {
        match self.status {
            _ if now >= self.keep_until => 0.0,
            BotStatus::Verified => 2.0,
            _ => (self.keep_until - now) as f32 / FAILED_FOR as f32,
        }
    }
}

impl Verdicts {
    pub fn new() -> Self {
        Verdicts(Table::new(MAX_VERDICTS))
    }

    /// The status to go by, and whether DNS should be asked.
    pub fn get(&self, slot: u64, now: Micros) -> (BotStatus, bool) {
        let kept = self
            .0
            .with(slot, |verdict| (now < verdict.keep_until).then_some((verdict.status, now >= verdict.ask_again_at)));
        kept.flatten().unwrap_or((BotStatus::Unknown, true))
    }

    pub fn record(&self, slot: u64, status: BotStatus, now: Micros) {
        let (fresh, kept) = match status {
            BotStatus::Verified => (VERIFIED_FOR, GOOD_VERDICT_STANDS),
            BotStatus::Failed => (FAILED_FOR, FAILED_FOR),
            BotStatus::Unknown => (UNKNOWN_FOR, UNKNOWN_FOR),
        };
        self.0.upsert(
            slot,
            now,
            || Verdict { status, ask_again_at: 0, keep_until: 0 },
            |verdict| {
                verdict.ask_again_at = now + fresh;
                if !(status == BotStatus::Unknown && verdict.status == BotStatus::Verified && now < verdict.keep_until)
                {
                    (verdict.status, verdict.keep_until) = (status, now + kept);
                }
            },
        );
    }
}
