//! Matches that can never hold, or that an earlier one leaves nothing for.

use super::nginx;
use crate::config::diagnostic::{Fault, Span};
use crate::config::matching::{Match, values};
use crate::config::reader::Reader;
use crate::config::root::Config;
use crate::config::value::Several;
use crate::message::path::matches_prefix;

/// Each route or rule is compared with at most this many before it, which keeps a huge file quick.
pub const SHADOW_WINDOW: usize = 2000;

pub fn lint(condition: &Match, at: Span, config: &Config, reader: &mut Reader<'_>) {
    if let Some((why, help)) = contradiction(condition, config) {
        reader.warn(at, Fault::new(format!("this can never match: {why}"), help));
    }
    for it in condition.with_exceptions() {
        nginx::patterns(it, reader);
    }
    // Such a rule is meant for impostors, and would take the real crawler for one.
    let is_for_unverified = condition.verified_bot.as_ref().is_some_and(|wanted| !wanted.value)
        || values(&condition.not).any(|not| not.verified_bot.as_ref().is_some_and(|wanted| wanted.value));
    for name in values(&condition.bots).filter(|_| is_for_unverified) {
        let crawlers = config.bots.called(name.as_str());
        let unchecked = crawlers.iter().filter(|bot| !is_verified(bot.name.as_str(), config));
        let unchecked: Vec<&str> = unchecked.map(|bot| bot.name.as_str()).collect();
        if !unchecked.is_empty() {
            let message = format!("nothing verifies {}, so the real crawler matches too", unchecked.join(", "));
            reader.warn(name.at, Fault::new(message, "add it to `bots.verify`, or name only crawlers that are there"));
        }
    }
}

fn is_verified(crawler: &str, config: &Config) -> bool {
    config.bots.verify.iter().any(|bot| bot.name.as_str() == crawler && bot.is_verifiable())
}

fn contradiction(it: &Match, config: &Config) -> Option<(&'static str, &'static str)> {
    const BOTH: &str = "every key of a match must hold; for either of two, write two matches";
    let plain_exact = it.exact.as_ref().filter(|exact| exact.iter().all(|path| !path.folded.contains(&b'*')));
    let no_exact =
        |holds: &dyn Fn(&[u8]) -> bool| plain_exact.is_some_and(|all| !all.iter().any(|path| holds(&path.folded)));
    let mut claimed = values(&it.bots).flat_map(|name| config.bots.called(name.as_str()));
    if values(&it.not).any(|not| covers(not, it)) {
        Some(("its `not` excepts all that it takes", "narrow the `not`"))
    } else if it.paths.is_some() && no_exact(&|path| values(&it.paths).any(|start| matches_prefix(&start.folded, path)))
    {
        Some(("no path in `exact` lies under `paths`", BOTH))
    } else if it.extensions.is_some()
        && no_exact(&|path| values(&it.extensions).any(|end| path.ends_with(end.0.as_bytes())))
    {
        Some(("no path in `exact` has one of the `extensions`", BOTH))
    } else if it.verified_bot.as_ref().is_some_and(|wanted| wanted.value)
        && (config.bots.verify.is_empty()
            || (it.bots.is_some() && !claimed.any(|bot| is_verified(bot.name.as_str(), config))))
    {
        Some(("no such crawler is ever verified", "add it to `bots.verify`"))
    } else {
        None
    }
}

/// Whether `wide` surely takes every request that `narrow` would.
pub fn covers(wide: &Match, narrow: &Match) -> bool {
    fn each<T>(wide: Option<&Several<T>>, narrow: Option<&Several<T>>, covers: impl Fn(&T, &T) -> bool) -> bool {
        wide.is_none_or(|wide| narrow.is_some_and(|narrow| narrow.iter().all(|n| wide.iter().any(|w| covers(w, n)))))
    }
    fn among<T: PartialEq>(wide: &Option<Several<T>>, narrow: &Option<Several<T>>) -> bool {
        each(wide.as_ref(), narrow.as_ref(), PartialEq::eq)
    }
    fn same<T: PartialEq>(wide: &Option<T>, narrow: &Option<T>) -> bool {
        wide.is_none() || wide == narrow
    }
    let below =
        |narrow: &Option<_>| each(wide.paths.as_ref(), narrow.as_ref(), |w, n| matches_prefix(&w.folded, &n.folded));
    let holds = |wide: &str, narrow: &str| narrow.to_ascii_lowercase().contains(&wide.to_ascii_lowercase());
    each(wide.hosts.as_ref(), narrow.hosts.as_ref(), |w, n| w.matches(n.0.as_bytes()))
        && (values(&wide.paths).any(|path| path.folded == b"/") || below(&narrow.paths) || below(&narrow.exact))
        && each(wide.exact.as_ref(), narrow.exact.as_ref(), |w, n| w.folded == n.folded)
        && each(wide.methods.as_ref(), narrow.methods.as_ref(), |w, n| w.matches(&n.0))
        && each(wide.networks.as_ref(), narrow.networks.as_ref(), |w, n| w.contains(n))
        && each(wide.user_agents.as_ref(), narrow.user_agents.as_ref(), |w, n| holds(&w.0, &n.0))
        && each(wide.countries.as_deref(), narrow.countries.as_deref(), PartialEq::eq)
        && each(wide.asns.as_deref(), narrow.asns.as_deref(), PartialEq::eq)
        && among(&wide.path_regex, &narrow.path_regex)
        && among(&wide.extensions, &narrow.extensions)
        && among(&wide.query, &narrow.query)
        && among(&wide.lists, &narrow.lists)
        && among(&wide.user_agent_regex, &narrow.user_agent_regex)
        && among(&wide.bots, &narrow.bots)
        && among(&wide.cookies, &narrow.cookies)
        && same(&wide.verified_bot, &narrow.verified_bot)
        && same(&wide.headers, &narrow.headers)
        && same(&wide.not, &narrow.not)
}
