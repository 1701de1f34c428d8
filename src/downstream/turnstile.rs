//! Paces a worker's requests to its origins when very many arrive at once.
//!
//! A response for a slow client holds several buffers until it is spooled, and a request that waits here holds next to
//! nothing. So a crowd goes a few at a time, which lets its first responses show who reads slowly, and what. Further
//! requests of those clients, or for the like, then go only as fast as the disk takes their responses.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::account::{Account, Holder};
use crate::engine::{Micros, SECOND};

/// With fewer requests past it than this, nobody waits for a round.
const BUSY_AT: usize = 128;
/// How many pass in one round of the worker's tasks: of any client, and of one with `MANY_STREAMS`.
const IN_A_ROUND: (usize, usize) = (64, 8);
const MANY_STREAMS: usize = 32;
/// Slow clients are paced from the first of these numbers of responses that have lately begun to be spooled, and are
/// held back from the second, or from so many unfinished writes to the disk.
const NEW_SPOOLS: (usize, usize) = (32, 256);
const WRITES: usize = 16;
/// Two of their requests pass in each step, or after so many steps if they are held back.
const STEP: Duration = Duration::from_millis(1);
const MOST_STEPS: usize = 25;
const KINDS: usize = 1024;
const KIND_KEPT_FOR: Micros = 5 * SECOND;
const RETRY_AFTER: Duration = Duration::from_millis(250);

pub struct Turnstile {
    pub(super) passed: AtomicUsize,
    round: Semaphore,
    round_of_streams: Semaphore,
    slow_clients: Semaphore,
    paces_until: AtomicU64,
    /// Until when each kind of path counts as one whose responses are spooled.
    kinds: Vec<AtomicU64>,
    hasher: ahash::RandomState,
}

/// A request at the turnstile.
#[derive(Clone, Copy)]
pub(super) struct Entrant {
    pub holder: Holder,
    pub kind: usize,
    /// For an HTTP/2 stream: how many transfers its client has, and how many spools it may have.
    pub stream: Option<(usize, usize)>,
}

impl Default for Turnstile {
    fn default() -> Self {
        let [round, round_of_streams, slow_clients] = [IN_A_ROUND.0, IN_A_ROUND.1, 2].map(Semaphore::new);
        Turnstile {
            passed: AtomicUsize::new(0),
            round,
            round_of_streams,
            slow_clients,
            paces_until: AtomicU64::new(0),
            kinds: (0..KINDS).map(|_| AtomicU64::new(0)).collect(),
            hasher: ahash::RandomState::new(),
        }
    }
}

impl Entrant {
    fn has_many_streams(self) -> bool {
        self.stream.is_some_and(|(held, _)| held > MANY_STREAMS)
    }
}

impl Turnstile {
    /// Paths are of a kind if they have the same first segment and extension.
    pub(super) fn kind_of(&self, path: &[u8]) -> usize {
        let first = path.split(|byte| *byte == b'/').nth(1);
        let extension = memchr::memrchr2(b'.', b'/', path).map(|at| &path[at..]).filter(|end| end.starts_with(b"."));
        self.hasher.hash_one((first, extension)) as usize % KINDS
    }

    pub(super) fn note_spooled(&self, kind: usize, now: Micros) {
        self.kinds[kind].store(now + KIND_KEPT_FOR, Relaxed);
    }

    pub(super) fn is_open(&self, account: &Account, entrant: Entrant) -> bool {
        self.passed.load(Relaxed) < BUSY_AT
            && self.round.available_permits() > 0
            && self.slow_clients.available_permits() > 0
            && !entrant.has_many_streams()
            && account.new_spools() < NEW_SPOOLS.0
    }

    /// A known reader is not held back for what others ask for.
    pub(super) async fn wait(&self, account: &Account, entrant: Entrant, is_known: bool) {
        {
            let _turn = if entrant.has_many_streams() { &self.round_of_streams } else { &self.round }.acquire().await;
            tokio::task::yield_now().await;
        }
        let is_over_its_share =
            || entrant.stream.is_some_and(|(_, most)| account.is_at_its_bound(entrant.holder, most));
        let is_spooled_kind = || !is_known && account.clock.now() < self.kinds[entrant.kind].load(Relaxed);
        loop {
            while is_over_its_share() {
                sleep(RETRY_AFTER).await;
            }
            let is_slow = account.reads_slowly(entrant.holder);
            if !((is_slow && entrant.has_many_streams()) || ((is_slow || is_spooled_kind()) && self.paces(account))) {
                return;
            }
            let _turn = self.slow_clients.acquire().await;
            if !is_over_its_share() {
                return self.keep_pace(account).await;
            }
        }
    }

    fn paces(&self, account: &Account) -> bool {
        let now = account.clock.now();
        if account.new_spools() >= NEW_SPOOLS.0 || account.space.writes() >= WRITES {
            self.paces_until.store(now + SECOND, Relaxed);
        }
        now < self.paces_until.load(Relaxed)
    }

    async fn keep_pace(&self, account: &Account) {
        if !self.paces(account) {
            return tokio::task::yield_now().await;
        }
        for _ in 0..MOST_STEPS {
            sleep(STEP).await;
            if account.new_spools() < NEW_SPOOLS.1 && account.space.writes() < WRITES {
                return;
            }
        }
    }
}
