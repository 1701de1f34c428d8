//! `/api/v1/overview` and `/api/v1/history`: the whole fleet's traffic, for the dashboard.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::clients::{self, TopEntry};
use super::fleet::{self, FleetStatus};
use super::question::Question;
use super::status::{self, Status};
use super::{aside, json};
use crate::engine::{Micros, SECOND};
use crate::node::Node;
use crate::plain_http::Response;
use crate::telemetry::{Activity, Dimension, SERIES, Traffic};

/// Each node names more than are shown, so that what is spread over the fleet still adds up.
const FROM_A_NODE: usize = 50;
const SHOWN: usize = 20;
const MAX_SEARCH_CHARS: usize = 100;

/// One node's part. This is format version 1.
#[derive(Serialize, Deserialize)]
pub struct Part {
    status: Status,
    top: BTreeMap<Dimension, Vec<(String, Activity)>>,
}

#[derive(Serialize)]
struct Overview {
    #[serde(flatten)]
    fleet: FleetStatus,
    /// Of the nodes that answered, this one first, each with its busiest routes alone.
    statuses: Vec<Status>,
    /// The nodes that did not.
    missed: Vec<String>,
    clients: Vec<TopEntry>,
    top: BTreeMap<Dimension, Vec<Ranked>>,
}

#[derive(Serialize)]
struct Ranked {
    name: String,
    requests: u64,
    refused: u64,
}

#[derive(Serialize)]
pub struct History {
    series: Traffic<&'static str>,
    /// A time in seconds that never steps, and a rate for each series.
    samples: Vec<(u64, Traffic<f32>)>,
    now: u64,
}

pub fn here(node: &Node, search: &str) -> Part {
    let (mut status, now) = (status::status(node), node.clock.now());
    status.routes.sort_by_key(|route| std::cmp::Reverse(route.decisions.values().sum::<u64>()));
    status.routes.truncate(FROM_A_NODE);
    let list = |dimension| {
        node.top.list(dimension, if dimension == Dimension::Clients { search } else { "" }, FROM_A_NODE, now)
    };
    Part { status, top: Dimension::VARIANTS.iter().map(|dimension| (*dimension, list(*dimension))).collect() }
}

pub async fn of_fleet(node: &Arc<Node>, search: &str) -> Result<Response, Response> {
    let search: String = search.chars().take(MAX_SEARCH_CHARS).collect();
    let question = Question::Overview(search.clone());
    let (own, answers) = tokio::join!(aside(node, move |node| here(node, &search)), question.ask::<Part>(node));
    let answers = answers.unwrap_or_else(|members| members.into_iter().map(|member| (member, None)).collect());
    let missed =
        answers.iter().filter(|(_, part)| part.is_none()).map(|(it, _)| it.announcement.name.clone()).collect();
    let parts: Vec<Part> = std::iter::once(own?).chain(answers.into_iter().filter_map(|(_, part)| part)).collect();

    let ranked = |(name, seen): (String, Activity)| Ranked { name, requests: seen.requests, refused: seen.refused };
    let others = Dimension::VARIANTS.iter().filter(|dimension| **dimension != Dimension::Clients);
    let overview = Overview {
        fleet: fleet::as_last_heard(node),
        clients: clients::entries(node, merged(&parts, Dimension::Clients)),
        top: others
            .map(|dimension| (*dimension, merged(&parts, *dimension).into_iter().map(ranked).collect()))
            .collect(),
        statuses: parts.into_iter().map(|part| part.status).collect(),
        missed,
    };
    Ok(json(200, &overview))
}

pub fn history(node: &Node, since: Option<u64>) -> History {
    let samples = node.presence.history.since(since.map_or(0, |it| it.saturating_add(1).saturating_mul(SECOND) - 1));
    let rounded = |(at, rates): (Micros, Traffic<f32>)| (at / SECOND, rates.map(|rate| (rate * 10.0).round() / 10.0));
    History { series: SERIES, samples: samples.into_iter().map(rounded).collect(), now: node.clock.now() / SECOND }
}

fn merged(parts: &[Part], dimension: Dimension) -> Vec<(String, Activity)> {
    let mut sums: BTreeMap<String, Activity> = BTreeMap::new();
    for (name, seen) in parts.iter().filter_map(|part| part.top.get(&dimension)).flatten() {
        sums.entry(name.clone()).and_modify(|sum| sum.add(seen)).or_insert_with(|| seen.clone());
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_by_key(|(_, seen)| std::cmp::Reverse(seen.requests));
    sums.truncate(SHOWN);
    sums
}
