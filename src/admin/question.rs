//! What one node can ask of the others.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::fleet::Member;
use crate::node::Node;

/// This is format version 1. A node leaves a question that it does not know unanswered.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    /// Whether it has taken in every order that Redis has.
    Confirm,
    Reload,
    /// A refusal, by its request's id.
    Why(String),
    /// With the text to search the clients for.
    Overview(String),
}

/// The other nodes, each with its answer if it gave one. `Err` holds them if Redis could not be asked.
pub type Answers<T> = Result<Vec<(Member, Option<T>)>, Vec<Member>>;

impl Question {
    pub async fn ask<T: DeserializeOwned>(self, node: &Node) -> Answers<T> {
        let Some(fleet) = node.fleet() else { return Ok(Vec::new()) };
        let patience = Duration::from_secs(if matches!(self, Question::Reload) { 15 } else { 2 });
        let is_enough: fn(&serde_json::Value) -> bool =
            if matches!(self, Question::Why(_)) { |found| !found.is_null() } else { |_| false };
        let answers = fleet.call(serde_json::to_value(self).unwrap_or_default(), patience, is_enough).await;
        let read =
            |(member, answer): (Member, Option<_>)| (member, answer.and_then(|it| serde_json::from_value(it).ok()));
        let mut answers: Vec<_> = answers.map_err(|_| fleet.members())?.into_iter().map(read).collect();
        answers.sort_by(|a, b| a.0.announcement.name.cmp(&b.0.announcement.name));
        Ok(answers)
    }
}
