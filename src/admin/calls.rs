//! Answers the other nodes' questions.

use std::sync::Arc;

use serde_json::{Value as Json, to_value};
use tokio::sync::Semaphore;

use super::question::Question;
use super::{aside, fleet, overview, refusals};
use crate::node::Node;

const MAX_AT_ONCE: usize = 32;

pub async fn keep_answering(node: Arc<Node>) {
    let (mut calls, places) = (node.calls.lock().await, Arc::new(Semaphore::new(MAX_AT_ONCE)));
    while let Ok(place) = places.clone().acquire_owned().await
        && let Some(mut call) = calls.recv().await
    {
        let node = node.clone();
        tokio::spawn(async move {
            if let Ok(question) = serde_json::from_value(call.question.take())
                && let Some((answer, fleet)) = answer(&node, question).await.zip(node.fleet())
            {
                fleet.answer(&call, &answer).await;
            }
            drop(place);
        });
    }
}

async fn answer(node: &Arc<Node>, question: Question) -> Option<Json> {
    match question {
        Question::Confirm => node.catch_up_on_orders().await.then_some(Json::Bool(true)),
        Question::Reload => to_value(fleet::reload_here(node).await).ok(),
        Question::Why(id) => to_value(aside(node, move |node| refusals::here(node, &id)).await.ok()?).ok(),
        Question::Overview(search) => to_value(aside(node, move |node| overview::here(node, &search)).await.ok()?).ok(),
    }
}
