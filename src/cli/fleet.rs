//! `tanggul status --fleet` and `reload --fleet`.

use std::collections::BTreeMap;
use std::time::Duration;

use strum::VariantArray;

use super::arguments::Admin;
use super::failure::Failure;
use super::table::{printable_lines, table};
use crate::admin::{FleetReload, FleetStatus};
use crate::engine::Decision;
use crate::fleet::NodeState;

pub fn status(admin: &Admin) -> Result<(), Failure> {
    admin.show("GET", "fleet", None, |fleet: FleetStatus| {
        let rows = fleet.nodes.iter().chain(&fleet.silent).map(|entry| {
            let node = &entry.said;
            let rate = |name: &str| node.rates.get(name).copied().unwrap_or(0.0);
            let requests: f32 = Decision::VARIANTS.iter().map(|decision| rate(decision.into_str())).sum();
            let state = match node.state {
                NodeState::Silent | NodeState::Crashed => {
                    format!("{} for {}s", node.state.into_str().to_uppercase(), entry.heard_seconds_ago)
                }
                state => state.into_str().to_owned(),
            };
            [
                node.name.clone(),
                node.version.clone(),
                node.config_digest.clone(),
                state,
                humantime::format_duration(Duration::from_secs(node.uptime_seconds)).to_string(),
                format!("{}{}", node.shield_mode, if node.shield_active { ", raised" } else { "" }),
                if node.servers_down == 0 { "up".to_owned() } else { format!("{} DOWN", node.servers_down) },
                format!("{requests:.0}"),
                format!("{:.0}", (requests - rate("allowed")).max(0.0)),
                format!("{:.0}", rate("5xx")),
            ]
        });
        let heading = ["NODE", "VERSION", "CONFIG", "STATE", "UP", "SHIELD", "ORIGINS", "REQ/S", "REFUSED/S", "5XX/S"];
        let notes = [
            (fleet.redis == "none", "This node has no `redis` section, so it is the whole fleet."),
            (fleet.redis == "down", "Redis is out of this node's reach, so the other lines may be old."),
            (differ(fleet.nodes.iter().map(|node| &node.said.config_digest)), DIFFERENT),
            (
                fleet.silent.iter().any(|node| node.said.state == NodeState::Silent),
                "A silent node has crashed, or is cut off from Redis.",
            ),
        ];
        let notes = notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| format!("\n\n{note}"));
        table(heading, rows) + &notes.collect::<String>()
    })
}

pub fn reload(admin: &Admin) -> Result<(), Failure> {
    admin.show("POST", "fleet/reload", None, |FleetReload { nodes, .. }| {
        let rows = nodes.iter().map(|node| {
            let restart = node.outcome.needs_restart.join(", ");
            let restart = if restart.is_empty() { restart } else { format!(", but a restart is needed for {restart}") };
            [node.name.clone(), node.config_digest.clone(), format!("{}{restart}", node.result)]
        });
        let mut parts = vec![table(["NODE", "CONFIG", "RESULT"], rows)];
        // Nodes with the same file say the same, which is shown once.
        let mut said: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for node in &nodes {
            said.entry(node.error.as_ref().unwrap_or(&node.outcome.warnings)).or_default().push(&node.name);
        }
        for (words, names) in said.into_iter().filter(|(words, _)| !words.is_empty()) {
            parts.push(printable_lines(&format!("{}: {words}", names.join(", "))).trim_end().to_owned());
        }
        parts.extend(differ(nodes.iter().map(|node| &node.config_digest)).then(|| DIFFERENT.to_owned()));
        parts.join("\n\n")
    })
}

const DIFFERENT: &str = "The nodes' configurations differ.";

fn differ<'a>(mut digests: impl Iterator<Item = &'a String>) -> bool {
    let first = digests.next();
    digests.any(|digest| Some(digest) != first)
}
