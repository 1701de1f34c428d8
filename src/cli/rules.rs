//! `tanggul rules`.

use serde_json::{Map, Value as Json};

use super::arguments::{Admin, NewRule, RulesCommand};
use super::client::segment;
use super::failure::Failure;
use super::reach;
use super::table::{printable_lines, table, time_left};
use crate::admin::{RuleChange, RuleEntry, RuleRequest};

pub fn run(admin: &Admin, command: RulesCommand) -> Result<(), Failure> {
    match command {
        RulesCommand::List => admin.show("GET", "rules", None, |rules: Vec<RuleEntry>| match rules.len() {
            0 => "No emergency rules are in force.".to_owned(),
            _ => listing(rules),
        }),
        RulesCommand::Add(new) => {
            admin.show("POST", "rules", serde_json::to_value(request(new)).ok(), |change: RuleChange| {
                let restart = if change.stored { "" } else { " With no `state_dir`, a restart ends it." };
                let (warnings, reach) = (printable_lines(&change.warnings), reach(change.fleet));
                format!("{warnings}{}\n\nIn force {reach}.{restart}", listing(change.added.into_iter().collect()))
            })
        }
        RulesCommand::Remove { name } => {
            admin.show("DELETE", &format!("rules/{}", segment(&name)), None, |change: RuleChange| {
                format!("Removed {}.", reach(change.fleet))
            })
        }
    }
}

fn request(NewRule { name, length, condition, signature, action, dry_run }: NewRule) -> RuleRequest {
    let mut rule = match action {
        Json::Object(keys) => keys,
        word => Map::from_iter([("action".to_owned(), word)]),
    };
    rule.extend(condition.map(|condition| ("match".to_owned(), condition)));
    rule.extend(dry_run.then(|| ("dry_run".to_owned(), Json::Bool(true))));
    RuleRequest { name, length, signature, rule }
}

fn listing(rules: Vec<RuleEntry>) -> String {
    let faults = rules.iter().filter_map(|rule| Some((&rule.name, rule.error.as_ref()?)));
    let faults: String = faults.map(|(name, error)| format!("\n\nThis node cannot use {name}:\n{error}")).collect();
    let row = |entry: RuleEntry| {
        let signature = entry.signature.map(|signature| format!(" with {signature}")).unwrap_or_default();
        [entry.name, time_left(entry.expires_at), entry.matches.to_string(), format!("{}{signature}", entry.rule)]
    };
    table(["NAME", "LEFT", "MATCHES", "RULE"], rules.into_iter().map(row)) + printable_lines(&faults).trim_end()
}
