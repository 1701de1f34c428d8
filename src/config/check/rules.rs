//! Errors in rules.

use std::collections::HashMap;

use http::HeaderName;

use super::references::check_match;
use crate::config::diagnostic::Fault;
use crate::config::files::MAX_PAGE_BYTES;
use crate::config::limits::MAX_ROUTE_LIMITS;
use crate::config::matching::{Match, values};
use crate::config::reader::Reader;
use crate::config::redirect::UrlPart;
use crate::config::root::Config;
use crate::config::rules::{Redirect, Respond, Rule};
use crate::config::value::At;
use crate::message::is_hop_by_hop;

/// Headers that frame a message: changing one would let two parties disagree on where it ends.
const FRAMING: [&str; 4] = ["content-length", "transfer-encoding", "connection", "upgrade"];

pub fn check_all(config: &Config, reader: &mut Reader<'_>) {
    let mut names = HashMap::new();
    let is_whole = reader.report.error_count() == 0;
    for (index, rule) in config.rules.iter().enumerate() {
        let at = rule.name.as_ref().map_or(rule.at, |name| name.at);
        if let Some(first) = names.insert(rule.label(index), at) {
            let help = format!("the rule on line {} has this name; rename one", first.line);
            reader.error(at, Fault::new(format!("duplicate rule name `{}`", rule.label(index)), help));
        }
        check(rule, is_whole, config, reader);
    }
}

/// `is_whole` says that no key of the rule was left out for an error of its own.
pub fn check(rule: &At<Rule>, is_whole: bool, config: &Config, reader: &mut Reader<'_>) {
    check_match(&rule.r#match, config, reader);
    if rule.endings() > 1 {
        let message = "a rule takes only one of `action`, `redirect`, `respond` and `ban`";
        reader.error(rule.at, Fault::new(message, "keep one; `ban` refuses the request too"));
    } else if is_whole && rule.endings() == 0 && rule.tier.is_none() && rule.limits.is_empty() {
        let help = "add `action`, `redirect`, `respond`, `ban`, `tier` or `limits`";
        reader.error(rule.at, Fault::new("this rule does nothing", help));
    }
    for name in rule.limits.iter().filter(|name| !config.limits.names().any(|known| known == name.as_str())) {
        reader.error(name.at, Fault::unknown("limit", name.as_str(), config.limits.names()));
    }
    if let Some(extra) = rule.limits.get(MAX_ROUTE_LIMITS) {
        reader.error(extra.at, Fault::new(format!("a rule takes at most {MAX_ROUTE_LIMITS} limits"), "remove some"));
    }
    if let Some(it) = rule.redirect.as_ref().filter(|_| is_whole) {
        redirect(it, &rule.r#match, reader);
    }
    if let Some(it) = &rule.respond {
        respond(it, reader);
    }
}

pub fn check_framing<'a>(names: impl Iterator<Item = &'a At<HeaderName>>, reader: &mut Reader<'_>) {
    for name in names.filter(|name| FRAMING.contains(&name.as_str())) {
        reader.error(name.at, Fault::new(format!("`{}` frames the message", name.as_str()), "leave it to the proxy"));
    }
}

fn redirect(Redirect { to, status }: &Redirect, condition: &Match, reader: &mut Reader<'_>) {
    if let Some(status) = status.as_ref().filter(|status| !matches!(status.0, 301..=303 | 307 | 308)) {
        reader.error(status.at, Fault::new("this status is no redirect", "use 301, 302, 303, 307 or 308"));
    }
    let groups = values(&condition.path_regex).map(|regex| regex.same_case.captures_len() - 1).min().unwrap_or(0);
    let has_fixed_hosts = condition.hosts.as_ref().is_some_and(|hosts| hosts.iter().all(|host| host.0 != "*"));
    for part in to.parts() {
        match part {
            UrlPart::Group(number) if *number > groups => {
                let help = "put the text to keep in parentheses, in each `path_regex` of the rule";
                reader.error(to.at, Fault::new(format!("the match has no group {{{number}}}"), help));
            }
            UrlPart::Host if !has_fixed_hosts => {
                let help = "name your sites in `match.hosts`, or write the host out";
                reader.error(to.at, Fault::new("with {host} any client could choose where this leads", help));
            }
            _ => {}
        }
    }
}

fn respond(Respond { status, body, page, headers }: &Respond, reader: &mut Reader<'_>) {
    if (300..400).contains(&status.0) {
        reader.error(status.at, Fault::new("this status is a redirect", "write redirect: {to: URL, status: N}"));
    }
    let content = body.as_ref().map(|body| body.at).or(page.as_ref().map(|page| page.at));
    if let Some(at) = content.filter(|_| matches!(status.0, 204 | 205)) {
        reader.error(at, Fault::new(format!("a {} has no body", status.0), "remove it, or use status 200"));
    }
    if let Some(at) = content.filter(|_| body.is_some() && page.is_some()) {
        reader.error(at, Fault::new("`body` and `page` are both given", "keep one"));
    }
    if let Some(body) = body.as_ref().filter(|body| body.len() > MAX_PAGE_BYTES) {
        reader.error(body.at, Fault::new("the body is larger than 64 KiB", "let the origin serve it"));
    }
    for (name, _) in headers.iter().filter(|(name, _)| is_hop_by_hop(name.as_str()) || FRAMING.contains(&name.as_str()))
    {
        reader.error(
            name.at,
            Fault::new(format!("`{}` is about the connection", name.as_str()), "leave it to the proxy"),
        );
    }
}
