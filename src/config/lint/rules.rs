//! Warnings about rules.

use super::matches::{self, SHADOW_WINDOW, covers};
use super::nginx;
use crate::config::diagnostic::Fault;
use crate::config::reader::Reader;
use crate::config::root::Config;
use crate::config::rules::{Action, Rule};
use crate::config::value::At;

pub fn lint_all(config: &Config, reader: &mut Reader<'_>) {
    let always_ends = |rule: &Rule| {
        !rule.dry_run
            && rule.endings() > 0
            && rule.action.as_ref().is_none_or(|action| action.value != Action::Challenge)
    };
    let endings = config.rules.iter().enumerate().filter(|(_, rule)| always_ends(rule));
    let endings: Vec<_> = endings.take(SHADOW_WINDOW).collect();
    for (index, rule) in config.rules.iter().enumerate() {
        let mut earlier = endings.iter().take_while(|(other, _)| *other < index);
        if let Some((other_index, other)) = earlier.find(|(_, other)| covers(&other.r#match, &rule.r#match)) {
            let (name, other_name, line) = (rule.label(index), other.label(*other_index), other.at.line);
            let message =
                format!("rule `{name}` can never match: `{other_name}` on line {line} takes all its requests");
            reader.warn(rule.at, Fault::new(message, "rules are tried in order, so move the narrower one up"));
        }
        lint(rule, config, reader);
    }
}

pub fn lint(rule: &At<Rule>, config: &Config, reader: &mut Reader<'_>) {
    matches::lint(&rule.r#match, rule.at, config, reader);
    let tiers = || config.limits.iter().flat_map(|(_, limit)| limit.tiers.names());
    if let Some(tier) = rule.tier.as_ref().filter(|tier| !tiers().any(|known| known == tier.as_str())) {
        let help = Fault::unknown("tier", tier.as_str(), tiers()).help;
        reader.warn(
            tier.at,
            Fault::new(format!("no limit lists the tier `{}`, so it changes nothing", tier.value), help),
        );
    }
    if let Some(redirect) = &rule.redirect {
        nginx::variables_in_redirect(&redirect.to.written, redirect.to.at, reader);
    }
    if let Some(respond) = &rule.respond {
        if let Some(body) = &respond.body {
            nginx::variables(body, body.at, reader);
        }
        for (name, value) in respond.headers.iter() {
            nginx::variables(&String::from_utf8_lossy(value.as_bytes()), name.at, reader);
        }
    }
}
