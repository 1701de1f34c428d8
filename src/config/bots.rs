//! The `bots` section.

use super::address::Resolver;
use super::crawlers::{BuiltIn, CRAWLERS, Purpose};
use super::diagnostic::{Fault, quoted};
use super::lists::{Download, RangeSource};
use super::reader::Reader;
use super::scalar::{Name, Period};
use super::value::{At, scalar, section};

section! {
    pub struct Bots {
        /// The crawlers to verify: built-in names and groups, or custom entries.
        verify: Vec<At<Bot>>,
        /// Whether the ranges that vendors publish for the built-in crawlers in `verify` are downloaded.
        fetch_ranges: bool = "false",
        /// DNS servers to ask. Default: the system's.
        resolvers: Vec<Resolver>,
        /// The longest that one verification may take.
        timeout: Period = "2s",
    }

    pub struct Bot or name {
        /// A built-in crawler or group, or a name of your own.
        name: Name,
        /// Text in a User-Agent that claims to be this crawler.
        user_agents: Vec<AgentToken>,
        /// Domains under which its PTR names lie.
        domains: Vec<Domain>,
        /// Files or URLs of its published ranges.
        ranges: Vec<RangeSource>,
        /// Entries of `lists` that hold its ranges.
        lists: Vec<At<Name>>,
    }
}

impl Bot {
    pub fn is_verifiable(&self) -> bool {
        !(self.domains.is_empty() && self.ranges.is_empty() && self.lists.is_empty())
    }

    /// The built-in crawler that this entry adds to. Only a search engine's name is taken for one when the
    /// entry has tokens of its own, so that a new built-in never changes what a custom entry means.
    fn built_in(&self) -> Option<&'static BuiltIn> {
        let found = CRAWLERS.iter().find(|crawler| crawler.has_name(self.name.as_str()));
        found.filter(|crawler| self.user_agents.is_empty() || crawler.purpose == Purpose::Search)
    }

    fn named(name: &str) -> Self {
        let (user_agents, domains, ranges, lists) = Default::default();
        Bot { name: Name(name.into()), user_agents, domains, ranges, lists }
    }

    fn completed(mut self, fetch_ranges: bool) -> Self {
        if let Some(crawler) = self.built_in() {
            self.name = Name(crawler.name.into());
            self.user_agents.extend(crawler.tokens.iter().map(|token| AgentToken((*token).to_owned())));
            self.domains.extend(crawler.domains.iter().map(|domain| Domain((*domain).to_owned())));
            let url = crawler.ranges.filter(|_| fetch_ranges && self.ranges.is_empty() && self.lists.is_empty());
            self.ranges.extend(url.and_then(|url| Download::parse(url).ok()).map(RangeSource::Download));
        }
        self
    }
}

impl Bots {
    /// Fills in what is built in, and replaces each group with those of its crawlers that can be verified.
    pub(super) fn complete(&mut self, reader: &mut Reader<'_>) {
        let members = |entry: &Bot| {
            let name = entry.name.clone();
            CRAWLERS.iter().filter(move |crawler| crawler.is_in_group(name.as_str()))
        };
        let is_group =
            |entry: &At<Bot>| entry.value == Bot::named(entry.name.as_str()) && members(entry).next().is_some();
        let (groups, single): (Vec<_>, Vec<_>) = std::mem::take(&mut self.verify).into_iter().partition(is_group);
        self.verify =
            single.into_iter().map(|At { value, at }| At { value: value.completed(self.fetch_ranges), at }).collect();
        for group in groups {
            let mut needing_ranges = Vec::new();
            for crawler in members(&group) {
                let bot = Bot::named(crawler.name).completed(self.fetch_ranges);
                match self.verify.iter().any(|listed| listed.name == bot.name) {
                    false if bot.is_verifiable() => self.verify.push(At { value: bot, at: group.at }),
                    false if crawler.ranges.is_some() => needing_ranges.push(crawler.name),
                    _ => {}
                }
            }
            if !needing_ranges.is_empty() {
                let message = format!("only published ranges can verify {}", needing_ranges.join(", "));
                reader.warn(group.at, Fault::new(message, "add `fetch_ranges: true`, or name the others one by one"));
            }
        }
    }

    /// The crawlers that a name in `match.bots` stands for, each with its tokens.
    pub fn called(&self, name: &str) -> Vec<Bot> {
        let listed = |name: &str| self.verify.iter().find(|bot| bot.name.as_str().eq_ignore_ascii_case(name));
        if let Some(bot) = listed(name) {
            return vec![bot.value.clone()];
        }
        let built_in = CRAWLERS.iter().filter(|crawler| crawler.has_name(name) || crawler.is_in_group(name));
        let entry = |crawler: &BuiltIn| listed(crawler.name).map(|bot| bot.value.clone());
        built_in.map(|crawler| entry(crawler).unwrap_or_else(|| Bot::named(crawler.name).completed(false))).collect()
    }

    pub fn every_built_in() -> Vec<Bot> {
        CRAWLERS.iter().map(|crawler| Bot::named(crawler.name).completed(false)).collect()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct AgentToken(pub String);

/// A DNS name in lower case with no dot at either end. Its first label may hold a `*`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Domain(pub String);

scalar!(AgentToken, |text| match text.len() {
    3..=256 => Ok(AgentToken(text.to_owned())),
    _ => Err(Fault::new(
        format!("{} cannot tell a crawler from a browser", quoted(text)),
        "use 3 to 256 characters of its User-Agent"
    )),
});
scalar!(Domain, |text| {
    let name = text.trim_start_matches("*.").trim_matches('.').to_ascii_lowercase();
    let legal = name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.*".contains(&b));
    match name.split_once('.') {
        Some((_, parent)) if legal && !parent.contains('*') && !name.contains("..") => Ok(Domain(name)),
        _ => Err(Fault::new(format!("{} is not a crawler's domain", quoted(text)), "write it like crawl.example.com")),
    }
});
