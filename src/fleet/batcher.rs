//! Sends the threads' batches of charges to Redis, in shared calls.

use std::sync::Arc;

use ahash::AHashMap;
use futures_util::future::join_all;
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::Fleet;
use super::link::{Link, within};
use super::script::Call;
use crate::engine::{Digest, Mode, RedisCharge, RedisReply};

/// Requests in one call, which keeps Redis busy for about a millisecond.
pub const MAX_BATCH: usize = 128;
/// More than one, so that a distant Redis costs a request one round trip and not two.
const MAX_BATCHES_IN_FLIGHT: usize = 64;

/// The asks of at most `MAX_BATCH` requests. A request without answers, or a dropped `reply`, means that Redis failed.
pub struct Batch {
    pub requests: Vec<Vec<RedisCharge>>,
    pub reply: Option<oneshot::Sender<Vec<Option<Vec<RedisReply>>>>>,
}

pub async fn run(fleet: Arc<Fleet>, mut queue: mpsc::Receiver<Batch>) {
    let (in_flight, mut next) = (Arc::new(Semaphore::new(MAX_BATCHES_IN_FLIGHT)), None);
    while let Ok(permit) = in_flight.clone().acquire_owned().await {
        if next.is_none() {
            let Some(batch) = queue.recv().await else { return };
            next = Some(batch);
        }
        let (mut batches, mut room) = (Vec::new(), MAX_BATCH);
        while let Some(batch) = next.take_if(|batch| batch.requests.len() <= room) {
            // Requests that have stopped waiting were judged by the node's own limits.
            if batch.reply.as_ref().is_none_or(|reply| !reply.is_closed()) {
                room -= batch.requests.len();
                batches.push(batch);
            }
            next = queue.try_recv().ok();
        }
        let Some(link) = fleet.link.borrow().clone().filter(|_| !batches.is_empty()) else { continue };
        let fleet = fleet.clone();
        tokio::spawn(async move {
            send(&fleet, &link, batches).await;
            drop(permit);
        });
    }
}

async fn send(fleet: &Fleet, link: &Link, batches: Vec<Batch>) {
    // The keys of one call must share a slot on a cluster.
    let lane_of = |ask: &RedisCharge| if matches!(link, Link::Single(_)) { Digest::default() } else { ask.digest };
    let mut calls: AHashMap<Digest, Call> = AHashMap::new();
    for asks in batches.iter().flat_map(|batch| &batch.requests) {
        for (at, lane) in asks.iter().map(lane_of).enumerate() {
            if !asks[..at].iter().any(|earlier| lane_of(earlier) == lane) {
                calls.entry(lane).or_default().add(&fleet.keys, asks.iter().filter(|ask| lane_of(ask) == lane));
            }
        }
    }
    calls.retain(|lane, _| !fleet.breaker.has_lost(|| hex::encode(lane)));
    fleet.metrics.redis_calls.inc_by(calls.len() as u64);
    let replies = join_all(calls.into_iter().map(|(lane, call)| async move {
        let reply = within(fleet.timeout, call.send(link, &fleet.charge)).await;
        reply.map(|answers| (lane, answers.into_iter())).map_err(|error| fleet.breaker.note_failure(&error)).ok()
    }));
    let mut replies: AHashMap<Digest, _> = replies.await.into_iter().flatten().collect();

    let mut answer = |asks: &Vec<RedisCharge>| {
        let answers: Vec<RedisReply> = asks.iter().filter_map(|ask| replies.get_mut(&lane_of(ask))?.next()).collect();
        if answers.len() < asks.len() {
            return None;
        }
        // A slot that passed the request cannot know that another refused it, so it is refunded.
        let asked = || asks.iter().zip(&answers);
        let refused: Vec<Digest> = asked()
            .filter(|(ask, answer)| ask.mode == Mode::Enforce && !answer.reading.allowed)
            .map(|(ask, _)| lane_of(ask))
            .collect();
        if !refused.is_empty() {
            let spent = asked().filter(|(ask, answer)| answer.reading.allowed && !refused.contains(&lane_of(ask)));
            fleet.tell(
                spent.map(|(ask, answer)| RedisCharge { mode: Mode::Refund(answer.at), ..ask.clone() }).collect(),
            );
        }
        Some(answers)
    };
    for Batch { requests, reply } in batches {
        let answers = requests.iter().map(&mut answer).collect();
        if let Some(reply) = reply {
            let _ = reply.send(answers);
        }
    }
}
