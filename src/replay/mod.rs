//! Runs access logs through the engine of live traffic, in the logs' own time and with no network.

mod formats;
mod input;
mod line;
mod report;
mod run;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

pub use formats::LogFormat;
#[cfg(feature = "fuzz")]
pub use formats::Parser;
pub use input::Log;
use report::{Change, Comparison};
pub use report::{ClientRow, Outcome, Report};
use run::Run;

use crate::config::{Bots, Config};
use crate::engine::{Crawlers, micros, timestamp};

pub struct Options<'a> {
    /// How far out of order a line may be.
    pub window: Duration,
    /// For lines that name none.
    pub host: &'a str,
    /// Take every claim to be a crawler as verified.
    pub trust_crawlers: bool,
}

pub fn replay(config: &Config, against: Option<&Config>, logs: Vec<Log>, options: &Options<'_>) -> Report {
    let (mut first, mut second) =
        (Run::new(config, options.trust_crawlers), against.map(|other| Run::new(other, options.trust_crawlers)));
    let crawlers = Crawlers::new(Bots::every_built_in(), config);
    let claim = |agent: &[u8]| {
        crawlers
            .claim(|| Some(agent), Ipv4Addr::UNSPECIFIED.into())
            .map(|(crawler, _)| crawlers.all[crawler].name.clone())
    };
    let (mut span, mut changes) = (None, BTreeMap::new());
    let trouble = input::in_order(logs, micros(options.window), |logged, now| {
        let (from, to) = span.unwrap_or((logged.at, logged.at));
        span = Some((logged.at.min(from), logged.at.max(to)));
        let decision = first.replay(logged, options.host.as_bytes(), claim, now);
        if let Some(other) = second
            .as_mut()
            .map(|second| second.replay(logged, options.host.as_bytes(), claim, now))
            .filter(|other| *other != decision)
        {
            *changes.entry((decision, other)).or_insert(0) += 1;
        }
    });
    let against = second.map(|second| Comparison {
        outcome: second.outcome(),
        changes: changes
            .into_iter()
            .map(|((from, to), requests)| Change { from: from.into_str(), to: to.into_str(), requests })
            .collect(),
        newly_refused: second.refused_only_here(&first),
        no_longer_refused: first.refused_only_here(&second),
    });
    let (from, to) = span.map(|(from, to)| (timestamp(from), timestamp(to))).unzip();
    Report { requests: first.decisions.iter().sum(), from, to, trouble, outcome: first.outcome(), against }
}
