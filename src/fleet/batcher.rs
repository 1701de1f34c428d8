//! Gathers concurrent charges into shared calls.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::join_all;
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::Fleet;
use super::link::{Link, within};
use super::script::Call;
use crate::engine::{Answer, Ask, Digest, Mode};

/// Requests in one call, which keeps Redis busy for about a millisecond.
const MAX_BATCH: usize = 128;
/// More than one, so that a distant Redis costs a request one round trip and not two.
const MAX_BATCHES_IN_FLIGHT: usize = 64;

/// One request's asks. Dropping `reply` tells it that Redis failed.
pub struct Job {
    pub asks: Vec<Ask>,
    pub reply: Option<oneshot::Sender<Vec<Answer>>>,
}

pub async fn run(fleet: Arc<Fleet>, mut queue: mpsc::Receiver<Job>) {
    let in_flight = Arc::new(Semaphore::new(MAX_BATCHES_IN_FLIGHT));
    while let Ok(permit) = in_flight.clone().acquire_owned().await {
        let mut jobs = Vec::new();
        if queue.recv_many(&mut jobs, MAX_BATCH).await == 0 {
            return;
        }
        // A request that has stopped waiting was judged by the node's own limits.
        jobs.retain(|job| job.reply.as_ref().is_none_or(|reply| !reply.is_closed()));
        let Some(link) = fleet.link().filter(|_| !jobs.is_empty()) else { continue };
        let fleet = fleet.clone();
        tokio::spawn(async move {
            send(&fleet, &link, jobs).await;
            drop(permit);
        });
    }
}

async fn send(fleet: &Fleet, link: &Link, jobs: Vec<Job>) {
    // The keys of one call must share a slot on a cluster.
    let lane_of = |ask: &Ask| if matches!(link, Link::Cluster(_)) { ask.digest } else { Digest::default() };
    let mut calls: HashMap<Digest, Call> = HashMap::new();
    for job in &jobs {
        for (at, lane) in job.asks.iter().map(lane_of).enumerate() {
            if !job.asks[..at].iter().any(|earlier| lane_of(earlier) == lane) {
                calls.entry(lane).or_default().add(&fleet.keys, job.asks.iter().filter(|ask| lane_of(ask) == lane));
            }
        }
    }
    fleet.metrics.redis_calls.inc_by(calls.len() as u64);
    let replies = join_all(calls.into_iter().map(|(lane, call)| async move {
        let reply = within(fleet.timeout, call.send(link, &fleet.charge)).await;
        reply.map(|answers| (lane, answers.into_iter())).map_err(|error| fleet.breaker.trip(lane, &error)).ok()
    }));
    let mut replies: HashMap<Digest, _> = replies.await.into_iter().flatten().collect();

    for job in jobs {
        let answers: Vec<Answer> = job.asks.iter().filter_map(|ask| replies.get_mut(&lane_of(ask))?.next()).collect();
        if answers.len() < job.asks.len() {
            continue;
        }
        // A slot that passed the request cannot know that another refused it, so it is refunded.
        let asked = || job.asks.iter().zip(&answers);
        let refused: Vec<Digest> = asked()
            .filter(|(ask, answer)| ask.mode == Mode::Enforce && !answer.reading.allowed)
            .map(|(ask, _)| lane_of(ask))
            .collect();
        if !refused.is_empty() {
            let spent = asked().filter(|(ask, answer)| answer.reading.allowed && !refused.contains(&lane_of(ask)));
            fleet.tell(spent.map(|(ask, answer)| Ask { mode: Mode::Refund(answer.at), ..ask.clone() }).collect());
        }
        if let Some(reply) = job.reply {
            let _ = reply.send(answers);
        }
    }
}
