//! Gathers the asks of one thread's requests, so that they cross to the control thread and back together.
//! Waking another thread costs more than all the rest of a charge.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Fleet;
use super::batcher::{Batch, MAX_BATCH};
use crate::engine::{RedisCharge, RedisReply};

/// The requests that are to leave together.
pub type Gathering = Arc<Mutex<Option<Party>>>;

#[derive(Default)]
pub struct Party {
    requests: Vec<Vec<RedisCharge>>,
    waiters: Vec<oneshot::Sender<Vec<RedisReply>>>,
}

impl Fleet {
    /// One answer for each ask, or `None` if there is none within the timeout.
    pub async fn ask(&self, asks: Vec<RedisCharge>) -> Option<Vec<RedisReply>> {
        self.join_party(asks).await.ok()
    }

    fn join_party(&self, asks: Vec<RedisCharge>) -> oneshot::Receiver<Vec<RedisReply>> {
        let (waiter, answers) = oneshot::channel();
        let gathering = self.gatherings.get_or_default();
        let mut open = gathering.lock();
        let party = open.get_or_insert_with(|| {
            let (gathering, batches, timeout) = (gathering.clone(), self.batches.clone(), self.timeout);
            tokio::spawn(async move {
                // Every request that is ready gets its turn first. None is waited for.
                tokio::task::yield_now().await;
                let party = gathering.lock().take().unwrap_or_default();
                let _ = tokio::time::timeout(timeout, party.travel(&batches)).await;
            });
            Party::default()
        });
        party.requests.push(asks);
        party.waiters.push(waiter);
        answers
    }
}

impl Party {
    async fn travel(mut self, batches: &tokio::sync::mpsc::Sender<Batch>) {
        let (mut requests, mut sent) = (self.requests.into_iter(), Vec::new());
        while !self.waiters.is_empty() {
            let (reply, answers) = oneshot::channel();
            let requests: Vec<Vec<RedisCharge>> = requests.by_ref().take(MAX_BATCH).collect();
            sent.push((answers, self.waiters.drain(..requests.len()).collect::<Vec<_>>()));
            let _ = batches.try_send(Batch { requests, reply: Some(reply) });
        }
        for (answers, waiters) in sent {
            for (waiter, answers) in waiters.into_iter().zip(answers.await.unwrap_or_default()) {
                if let Some(answers) = answers {
                    let _ = waiter.send(answers);
                }
            }
        }
    }
}
