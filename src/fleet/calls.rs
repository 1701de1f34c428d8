//! A question to every node, and their answers. Nodes need no way to each other but Redis.

use std::time::Duration;

use redis::RedisResult;
use redis::streams::StreamReadReply;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use tokio::time::{Instant, sleep};

use super::Fleet;
use super::link::within;
use super::publish::{PATIENCE, json};
use super::roster::Member;
use crate::engine::{Micros, micros};

pub const STREAM: &str = "calls";
const KEPT: usize = 1000;
const KEPT_FOR_MS: u64 = 60_000;
const ANSWERS_KEPT_FOR_MS: u64 = 5_000;
/// The first and the longest pause between two looks for answers.
const PAUSES: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(50));

/// This is format version 1.
#[derive(Serialize, Deserialize)]
pub struct Call {
    id: u64,
    to: Vec<u64>,
    patience: Micros,
    pub question: Json,
}

impl Call {
    /// Whether its caller still waits for this node. A node that was out of touch must not act on it late.
    pub(super) fn awaits(&self, node: u64, age: Micros) -> bool {
        self.to.contains(&node) && age <= self.patience
    }

    fn answers(&self) -> String {
        format!("answers:{:016x}", self.id)
    }
}

impl Fleet {
    /// Each other node that may be serving, with its answer if that came in time. It asks no silent node, and waits
    /// for none once an answer `is_enough`.
    pub async fn call(
        &self,
        question: Json,
        patience: Duration,
        is_enough: fn(&Json) -> bool,
    ) -> RedisResult<Vec<(Member, Option<Json>)>> {
        self.refresh_roster().await?;
        let mut members: Vec<(Member, Option<Json>)> =
            self.members().into_iter().filter(Member::may_be_serving).map(|it| (it, None)).collect();
        if members.is_empty() {
            return Ok(members);
        }
        let to = members.iter().filter(|(member, _)| member.is_live()).map(|(member, _)| member.id).collect();
        let call = Call { id: fastrand::u64(..), to, patience: micros(patience), question };
        let link = self.link_or_error()?;
        self.append(&link, STREAM, &call, KEPT, KEPT_FOR_MS).await?;
        let (deadline, mut pause, mut cursor) = (Instant::now() + patience, PAUSES.0, "0-0".to_owned());
        while Instant::now() < deadline
            && members.iter().any(|(member, answer)| member.is_live() && answer.is_none())
            && !members.iter().any(|(_, answer)| answer.as_ref().is_some_and(is_enough))
        {
            sleep(pause).await;
            pause = (pause * 2).min(PAUSES.1);
            let read = redis::cmd("XREAD").arg("STREAMS").arg(self.keys.shared(&call.answers())).arg(&cursor).clone();
            let reply: Option<StreamReadReply> = within(PATIENCE, link.run(&read)).await?;
            for entry in reply.unwrap_or_default().keys.into_iter().flat_map(|stream| stream.ids) {
                if let Some((node, answer)) = json::<(u64, Json)>(&entry)
                    && let Some((_, place)) = members.iter_mut().find(|(member, _)| member.id == node)
                {
                    *place = Some(answer);
                }
                cursor = entry.id;
            }
        }
        Ok(members)
    }

    /// Returns when every node has taken in all that Redis has, or has had time enough.
    pub async fn await_confirmations(&self) {
        let _ = self.call("confirm".into(), PATIENCE, |_| false).await;
    }

    /// The caller counts an answer that cannot be sent as missing.
    pub async fn answer(&self, call: &Call, answer: &Json) {
        if let Some(link) = self.link() {
            let _ = self.append(&link, &call.answers(), answer, call.to.len(), ANSWERS_KEPT_FOR_MS).await;
        }
    }
}
