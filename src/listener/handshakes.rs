//! Holds a worker's TLS handshakes to a share of its time, so that established connections keep the rest.
//!
//! Every step of a handshake takes a turn, since a client can choose which of them is the dear one.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::future::poll_fn;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use ipnet::IpNet;
use parking_lot::Mutex;
use prometheus::IntGauge;
use tokio::runtime::Handle;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use crate::engine::{network_of, subnet};

const SHARE: f64 = 2.0 / 3.0;
/// In seconds: the most that handshakes may take in a row, and the least that a step is taken to cost until it has run.
const BURST: f64 = 0.005;
const LEAST_STEP: f64 = 0.0002;
/// An address loses its priority beyond this `crowd`, which is 56 handshakes at once.
const CROWD: u32 = 2;

/// In the order in which they go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// A trusted proxy or an allowed network, however many handshakes it has.
    Listed,
    /// Readers have come back from its address.
    Known,
    /// It offers a ticket of ours.
    Resuming,
    /// Its address has been served lately.
    Seen,
    Other,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    priority: Priority,
    /// How many handshakes its address or subnet had, in doublings.
    crowd: u32,
    /// Work that is begun is finished first.
    is_first_step: bool,
    /// The newest first, since its client is still waiting.
    number: Reverse<u64>,
}

pub struct Handshakes {
    state: Mutex<State>,
    queued: Notify,
    waiting: IntGauge,
}

struct State {
    /// The seconds that handshakes may take now.
    credit: f64,
    at: Instant,
    /// The seconds of the dearest step lately.
    step: f64,
    queue: BTreeMap<Place, oneshot::Sender<()>>,
    by_network: HashMap<IpNet, u32, ahash::RandomState>,
    numbered: u64,
}

/// One handshake, which leaves the queue when it is dropped.
pub struct Ticket<'a> {
    handshakes: &'a Handshakes,
    network: IpNet,
    place: Place,
}

impl Handshakes {
    pub fn start(runtime: &Handle, waiting: IntGauge) -> Arc<Self> {
        let (queue, by_network, numbered) = Default::default();
        let state = Mutex::new(State { credit: BURST, at: Instant::now(), step: BURST, queue, by_network, numbered });
        let handshakes = Arc::new(Handshakes { state, queued: Notify::new(), waiting });
        runtime.spawn(handshakes.clone().give_turns());
        handshakes
    }

    pub fn enter(&self, peer: IpAddr, priority: Priority) -> Ticket<'_> {
        let State { by_network, numbered, .. } = &mut *self.state.lock();
        // A stranger's addresses are cheap within one subnet.
        let network = if priority == Priority::Other { subnet(peer) } else { network_of(peer, 32, 64) };
        let count = by_network.entry(network).or_default();
        (*count, *numbered) = (*count + 1, *numbered + 1);
        // A page opens several connections at once.
        let crowd = (*count / 8 + 1).ilog2();
        let priority = if crowd > CROWD && priority != Priority::Listed { Priority::Other } else { priority };
        Ticket {
            handshakes: self,
            network,
            place: Place { priority, crowd, is_first_step: true, number: Reverse(*numbered) },
        }
    }

    fn queue_unless_free(&self, place: Place) -> Option<oneshot::Receiver<()>> {
        let mut state = self.state.lock();
        if state.refill() > 0.0 && state.queue.is_empty() {
            return None;
        }
        let (give, turn) = oneshot::channel();
        state.queue.insert(place, give);
        self.waiting.inc();
        self.queued.notify_one();
        Some(turn)
    }

    async fn give_turns(self: Arc<Self>) {
        loop {
            let (credit, is_waited_for) = {
                let mut state = self.state.lock();
                let (credit, is_waited_for) = (state.refill(), !state.queue.is_empty());
                let turns = (credit / state.step).ceil() as usize;
                for (_, give) in std::iter::from_fn(|| state.queue.pop_first()).take(turns) {
                    self.waiting.dec();
                    let _ = give.send(());
                }
                (credit, is_waited_for)
            };
            match is_waited_for {
                false => self.queued.notified().await,
                true if credit > 0.0 => tokio::task::yield_now().await,
                true => tokio::time::sleep(Duration::try_from_secs_f64(-credit / SHARE).unwrap_or_default()).await,
            }
        }
    }
}

impl Ticket<'_> {
    /// `None` if it may take a step at once.
    pub fn turn(&self) -> Option<oneshot::Receiver<()>> {
        self.handshakes.queue_unless_free(self.place)
    }

    /// Call it when its first turn has come.
    pub async fn run<T>(mut self, handshake: impl Future<Output = T>) -> T {
        let (mut handshake, mut turn) = (pin!(handshake), None);
        poll_fn(|cx| {
            if !std::mem::replace(&mut self.place.is_first_step, false) {
                turn = turn.take().or_else(|| self.turn());
            }
            if let Some(turn) = &mut turn {
                let _ = ready!(Pin::new(turn).poll(cx));
            }
            turn = None;
            let began = Instant::now();
            let step: Poll<T> = handshake.as_mut().poll(cx);
            let (took, mut state) = (began.elapsed().as_secs_f64(), self.handshakes.state.lock());
            (state.credit, state.step) = (state.credit - took, took.max(state.step * 0.95).max(LEAST_STEP));
            step
        })
        .await
    }
}

impl State {
    fn refill(&mut self) -> f64 {
        let now = Instant::now();
        self.credit = (self.credit + (now - self.at).as_secs_f64() * SHARE).min(BURST);
        self.at = now;
        self.credit
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let mut state = self.handshakes.state.lock();
        if state.queue.remove(&self.place).is_some() {
            self.handshakes.waiting.dec();
        }
        if let Entry::Occupied(mut count) = state.by_network.entry(self.network) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use futures_util::future::join_all;

    use super::*;

    /// A handshake that takes 2 ms of virtual time.
    async fn shake(handshakes: &Handshakes, peer: [u8; 4], priority: Priority) -> Instant {
        let work = async {
            tokio::time::advance(Duration::from_millis(2)).now_or_never();
            Instant::now()
        };
        let ticket = handshakes.enter(peer.into(), priority);
        if let Some(turn) = ticket.turn() {
            turn.await.unwrap();
        }
        ticket.run(work).await
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_gets_its_share_and_readers_go_before_it() {
        let (waiting, began) = (IntGauge::new("a", "a").unwrap(), Instant::now());
        let handshakes = Handshakes::start(&Handle::current(), waiting.clone());
        let flood = |from| (0..150).map(move |host| ([10, 0, from, host], Priority::Other));
        let readers = [Priority::Known, Priority::Resuming, Priority::Seen].map(|priority| ([10, 0, 0, 200], priority));
        let all = flood(0).chain(readers).chain([([10, 9, 9, 9], Priority::Other)]).chain(flood(1));

        let tasks = all.map(|(peer, priority)| {
            let handshakes = handshakes.clone();
            tokio::spawn(async move { shake(&handshakes, peer, priority).await })
        });
        let done: Vec<_> = join_all(tasks).await.into_iter().map(|at| (at.unwrap() - began).as_millis()).collect();

        assert!(done[150..154].is_sorted() && done[153] < 60, "{:?}", &done[150..154]);
        assert!((880..1000).contains(done.iter().max().unwrap()), "{:?}", done.iter().max());
        assert_eq!(waiting.get(), 0);
        assert!(handshakes.state.lock().by_network.is_empty());
    }
}
