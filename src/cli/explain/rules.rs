//! What the rules make of the request.

use std::sync::Arc;
use std::time::Duration;

use crate::config::Config;
use crate::engine::{Ending, Identity, Policy, Request, Rule};

/// Of the rules or routes that do not match, this many have their reason shown.
pub const MAX_PASSED_OVER: usize = 20;

pub fn rules(config: &Config, policy: &Policy, request: &Request<'_>, who: &Identity) -> Vec<(&'static str, String)> {
    let all = &policy.rules.all;
    let last = who.ended_by().and_then(|last| all.iter().position(|rule| Arc::ptr_eq(rule, last)));
    let tried = last.map_or(all.len(), |last| last + 1);
    let fact = |(index, rule): (usize, &Arc<Rule>)| {
        let named = format!("{} (line {})", rule.name, config.rules[index].at.line);
        if let Some(matched) = who.matched_rules().iter().find(|matched| matched.name == rule.name) {
            return Some(("Rule", format!("{named}: {}", effects(matched, policy, Some(index) == last))));
        }
        let why =
            match (index + MAX_PASSED_OVER >= tried).then(|| policy.rules.mismatch(index, &who.subject(request)))? {
                Some(key) => why_not(key),
                None if rule.refuses => "no list shuts out a trusted proxy".to_owned(),
                None => "it would redirect to this same URL".to_owned(),
            };
        Some(("Not met", format!("{named}: {why}")))
    };
    all.iter().enumerate().take(tried).filter_map(fact).collect()
}

/// Puts in words the key of a `match` that the request failed.
pub fn why_not(key: &str) -> String {
    if key == "not" { "its `not` holds".to_owned() } else { format!("not among its `{key}`") }
}

fn effects(rule: &Rule, policy: &Policy, ends: bool) -> String {
    let ending = rule.ending.as_ref().map(|ending| match ending {
        Ending::Allow => "allow".to_owned(),
        Ending::Deny => "deny".to_owned(),
        Ending::Challenge if ends || rule.dry_run => "challenge".to_owned(),
        Ending::Challenge => "challenge, which this client need not solve".to_owned(),
        Ending::Redirect { .. } => "redirect".to_owned(),
        Ending::Respond(_) => "respond".to_owned(),
        Ending::Ban(length) => format!("ban for {}", humantime::format_duration(Duration::from_micros(*length))),
    });
    let tier = rule.tier.as_ref().map(|tier| format!("tier {tier}"));
    let limits = rule.limits.iter().map(|limit| format!("limit {}", policy.limits[*limit].name));
    let dry_run = rule.dry_run.then(|| "but only as a dry run".to_owned());
    ending.into_iter().chain(tier).chain(limits).chain(dry_run).collect::<Vec<_>>().join(", ")
}

/// The answer of the rule that ended the search, unless the request goes on to a route.
pub fn ending(request: &Request<'_>, who: &Identity) -> Option<String> {
    Some(match who.ending()? {
        Ending::Allow => return None,
        Ending::Ban(_) if who.can_be_trapped(request) => "It gets a 429, and its address is banned.".to_owned(),
        Ending::Deny | Ending::Ban(_) => "It is denied with a 403, before any limit.".to_owned(),
        Ending::Challenge => "Without a pass, a browser is set a challenge and a program gets a 403.".to_owned(),
        Ending::Redirect { status, .. } => {
            let location = String::from_utf8_lossy(&who.ruling.as_ref()?.location);
            format!("It is redirected with a {} to {location}", status.unwrap_or(request.redirect_status()))
        }
        Ending::Respond(respond) => format!("The node answers it with a {}.", respond.status.0),
    })
}
