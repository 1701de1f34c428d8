//! Crawlers: who claims to be one, and what would confirm it.

use std::net::IpAddr;

use aho_corasick::AhoCorasick;

use crate::config::{Bot, Config, Domain, List, Name};
use crate::message::path::glob;
use crate::networks::NetworkList;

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
