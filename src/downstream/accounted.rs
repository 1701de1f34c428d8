//! A request's client as the pipeline sees it. A wait for it is entered in the account, and what the origin sends
//! faster than it reads is spooled.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use tokio::time::timeout;

use super::account::{Account, Holder, Posting};
use super::client::{ClientError, Downstream, ResponseStart};
use super::connection::{ConnectionHandle, ConnectionState};
use super::shortage::Holds;
use super::spool::{PIECE_BYTES, Spool};
use super::turnstile::{Entrant, Turnstile};
use crate::config::Config;
use crate::engine::{Micros, SECOND};
use crate::message::Chunk;

/// A client has moved when it has sent or taken this much: alone, and while an origin waits for it.
const MOVE_BYTES: (usize, usize) = (16 << 10, 256 << 10);
const SPOOL_IS_NEW_FOR: Micros = 2 * SECOND;
const MAX_WAIT_FOR_A_TURN: Duration = Duration::from_secs(20);

pub struct Accounted<'a, D> {
    inner: &'a mut D,
    account: &'a Account,
    config: &'a Config,
    holder: Holder,
    /// While it counts among those past the turnstile, with the kind of its path.
    passed: Option<(&'a Turnstile, usize)>,
    exchange: Option<Exchange>,
    /// The client may be silent for as long as it likes.
    is_tunnel: bool,
    /// Most requests never wait, and have none.
    state: Option<Box<State<'a>>>,
}

/// What a request does with an origin.
#[derive(Clone, Copy)]
pub struct Exchange {
    /// The upstream that a slow client would keep waiting. `None` if it is meant to wait.
    pub origin: Option<usize>,
    pub spools: bool,
    /// The client's messages come when it likes.
    pub is_stream: bool,
}

struct State<'a> {
    spool: Option<Spool>,
    /// The response's end, with its trailers, while it waits behind the spool.
    end: Option<Option<HeaderMap>>,
    holds: Holds,
    writing: Wait,
    reading: Wait,
    posting: Posting<'a>,
}

/// The time for which the client has kept the node waiting since it last moved.
#[derive(Default)]
struct Wait {
    /// While it is waited for: when that would have begun, had the waits been one.
    since: Option<Micros>,
    waited: Micros,
    moved: usize,
}

impl<'a, D: Downstream> Accounted<'a, D> {
    pub fn new(inner: &'a mut D, account: &'a Account, config: &'a Config, holder: Holder) -> Self {
        Accounted { inner, account, config, holder, passed: None, exchange: None, is_tunnel: false, state: None }
    }

    /// Waits for its turn to go to an origin. False if that does not come in time.
    pub async fn pass(
        &mut self,
        turnstile: &'a Turnstile,
        path: &[u8],
        is_known: impl FnOnce() -> bool,
    ) -> Result<bool, ClientError> {
        let stream = D::IS_STREAM.then(|| (self.state().posting.held, self.config.connections.per_client.get()));
        let (account, entrant) = (self.account, Entrant { holder: self.holder, kind: turnstile.kind_of(path), stream });
        if !turnstile.is_open(account, entrant)
            && Box::pin(self.unless_closed(timeout(MAX_WAIT_FOR_A_TURN, turnstile.wait(account, entrant, is_known()))))
                .await?
                .is_err()
        {
            account.note_refusal();
            return Ok(false);
        }
        turnstile.passed.fetch_add(1, Relaxed);
        self.passed = Some((turnstile, entrant.kind));
        Ok(true)
    }

    /// False if it is an HTTP/2 stream for which the node has no room.
    pub fn has_room_at_origin(&mut self) -> bool {
        !D::IS_STREAM || self.state().posting.has_room_at_origin()
    }

    /// It lasts until the origin's response has been written.
    pub fn begin_exchange(&mut self, exchange: Exchange) {
        if self.exchange.replace(exchange).is_none() {
            self.account.exchanges.fetch_add(1, Relaxed);
        }
        self.is_tunnel = exchange.is_stream;
    }

    /// One that is charged to this client.
    pub fn new_spool(&mut self) -> Spool {
        let (space, config) = (self.account.space.clone(), self.config);
        Spool::new(space, self.state().posting.share(config))
    }

    /// Drops what is spooled of the response, and returns how much that was.
    pub fn discard_spool(&mut self) -> u64 {
        self.state.as_mut().and_then(|state| state.spool.take()).map_or(0, |spool| spool.len())
    }

    fn state(&mut self) -> &mut State<'a> {
        self.state.get_or_insert_with(|| {
            let (spool, end, holds, writing, reading) = Default::default();
            Box::new(State { spool, end, holds, writing, reading, posting: self.account.enter(self.holder) })
        })
    }

    /// For an upload's.
    pub fn note_file(&mut self, spool: &Spool) {
        let state = self.state();
        state.hold(Holds { upload: spool.uses_disk(), ..state.holds });
    }

    /// A spool that stays in memory is only a fast client's short lag, and does not count.
    fn note_spool(&mut self) {
        let Some(state) = self.state.as_deref_mut() else { return };
        let Some(spool) = state.spool.as_ref().filter(|spool| spool.uses_disk() || state.holds.overflows) else {
            return;
        };
        let is_new_spool = self.exchange.is_some() && spool.age() < SPOOL_IS_NEW_FOR;
        if let Some((turnstile, kind)) = self.passed.filter(|_| is_new_spool) {
            turnstile.note_spooled(kind, self.account.clock.now());
        }
        state.hold(Holds { spool: spool.uses_disk(), is_new_spool, ..state.holds });
    }

    fn spools(&self) -> bool {
        self.exchange.is_some_and(|exchange| exchange.spools)
    }

    fn has_spooled(&self) -> bool {
        self.state.as_ref().and_then(|state| state.spool.as_ref()).is_some_and(|spool| !spool.is_empty())
    }

    fn poll_flush_inner(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ClientError>> {
        let before = if self.state.is_some() { self.inner.unsent() } else { 0 };
        let flushed = self.inner.poll_flush(cx)?;
        if flushed.is_ready() && self.state.as_ref().is_none_or(|state| state.writing.is_clear()) {
            return Poll::Ready(Ok(()));
        }
        let (moved, now) = (before.saturating_sub(self.inner.unsent()), self.account.clock.now());
        let state = self.state();
        state.posting.note_taken(moved);
        state.writing.note(moved, state.holds, flushed.is_pending(), now);
        self.poll_cut(flushed, cx)
    }

    /// Publishes the request's waits, and ends the one for `awaited` if it has to give way.
    fn poll_cut<T>(&mut self, awaited: Poll<T>, cx: &mut Context<'_>) -> Poll<Result<T, ClientError>> {
        let State { writing, reading, posting: Posting { transfer, .. }, .. } = self.state();
        transfer.waiting_since.store(writing.since.into_iter().chain(reading.since).min().unwrap_or(0), Relaxed);
        if awaited.is_pending() && transfer.is_cut(cx) {
            self.inner.abort();
            return Poll::Ready(Err(ClientError::GaveWay));
        }
        awaited.map(Ok)
    }
}

impl<D> Accounted<'_, D> {
    pub fn end_exchange(&mut self) {
        if let Some((turnstile, _)) = self.passed.take() {
            turnstile.passed.fetch_sub(1, Relaxed);
        }
        if self.exchange.take().is_some() {
            self.account.exchanges.fetch_sub(1, Relaxed);
        }
        if let Some(state) = &mut self.state {
            state.hold(Holds { spool: state.holds.spool, ..Holds::default() });
        }
    }
}

impl<D> Drop for Accounted<'_, D> {
    fn drop(&mut self) {
        self.end_exchange();
    }
}

impl State<'_> {
    fn hold(&mut self, holds: Holds) {
        if std::mem::replace(&mut self.holds, holds) != holds {
            self.posting.hold(holds);
        }
    }
}

impl Wait {
    fn is_clear(&self) -> bool {
        self.since.is_none() && self.waited == 0
    }

    fn note(&mut self, moved: usize, holds: Holds, is_waiting: bool, now: Micros) {
        self.waited = self.since.map_or(self.waited, |since| now.saturating_sub(since));
        self.moved += moved;
        if self.moved >= if holds.origin.is_some() { MOVE_BYTES.1 } else { MOVE_BYTES.0 } {
            (self.waited, self.moved) = (0, 0);
        }
        self.since = is_waiting.then(|| now.saturating_sub(self.waited));
    }
}

impl<D: Downstream> Downstream for Accounted<'_, D> {
    type Fields = D::Fields;
    const IS_STREAM: bool = D::IS_STREAM;

    fn connection(&self) -> &Arc<ConnectionHandle> {
        self.inner.connection()
    }

    fn set_state(&mut self, state: ConnectionState) {
        self.inner.set_state(state);
    }

    fn take_whole_body(&mut self) -> Option<Bytes> {
        self.inner.take_whole_body()
    }

    fn poll_read_body(&mut self, cx: &mut Context<'_>) -> Poll<Result<Chunk, ClientError>> {
        let read = self.inner.poll_read_body(cx)?;
        if self.is_tunnel || (read.is_ready() && self.state.is_none()) {
            return read.map(Ok);
        }
        let (now, origin) = (self.account.clock.now(), self.exchange.and_then(|exchange| exchange.origin));
        let state = self.state();
        match &read {
            Poll::Pending => state.hold(Holds { origin, ..state.holds }),
            Poll::Ready(Chunk { is_last: true, .. }) => state.hold(Holds { origin: None, ..state.holds }),
            Poll::Ready(_) => {}
        }
        let moved = if let Poll::Ready(chunk) = &read { chunk.data.len() } else { 0 };
        state.reading.note(moved, state.holds, read.is_pending(), now);
        self.poll_cut(read, cx)
    }

    fn discard_body(&mut self) {
        self.inner.discard_body();
    }

    fn write_interim(&mut self, status: u16, reason: &str, fields: impl FnOnce(&mut Self::Fields)) {
        self.inner.write_interim(status, reason, fields);
    }

    #[inline]
    fn write_head(&mut self, start: &ResponseStart<'_>, fields: impl FnOnce(&mut Self::Fields)) {
        if start.status == 101 {
            self.begin_exchange(Exchange { origin: None, spools: false, is_stream: true });
        }
        self.inner.write_head(start, fields);
    }

    fn write_body(&mut self, data: Bytes) {
        let is_blocked = self.state.as_ref().is_some_and(|state| state.writing.since.is_some());
        if !(self.has_spooled() || (self.spools() && (is_blocked || data.len() > PIECE_BYTES))) {
            return self.inner.write_body(data);
        }
        let mut spool = self.state().spool.take().unwrap_or_else(|| self.new_spool());
        spool.push(data);
        self.state().spool = Some(spool);
    }

    fn write_end(&mut self, trailers: Option<HeaderMap>) {
        self.end_exchange();
        match self.has_spooled() {
            true => self.state().end = Some(trailers),
            false => self.inner.write_end(trailers),
        }
    }

    fn is_backlogged(&self) -> bool {
        self.inner.is_backlogged() || self.has_spooled()
    }

    fn unsent(&self) -> usize {
        self.inner.unsent()
    }

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ClientError>> {
        if !self.is_backlogged() || self.poll_flush(cx)?.is_ready() {
            return Poll::Ready(Ok(()));
        }
        let (spools, origin) = (self.spools(), self.exchange.and_then(|exchange| exchange.origin));
        let state = self.state();
        let room = state.spool.as_mut().map_or(Poll::Ready(spools), |spool| spool.poll_room(cx));
        state.hold(match room {
            Poll::Ready(false) => Holds { origin, overflows: spools, awaits_disk: false, ..state.holds },
            _ => Holds { awaits_disk: room.is_pending(), ..state.holds },
        });
        self.note_spool();
        if room == Poll::Ready(true) { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ClientError>> {
        loop {
            let flushed = self.poll_flush_inner(cx)?;
            let Some(State { spool: Some(spool), end, .. }) = self.state.as_deref_mut() else { return flushed.map(Ok) };
            if flushed.is_pending() {
                spool.settle(cx);
                self.note_spool();
                return Poll::Pending;
            }
            match ready!(spool.poll_next(cx)) {
                Ok(Some(data)) => self.inner.write_body(data),
                Ok(None) => match end.take() {
                    Some(trailers) => self.inner.write_end(trailers),
                    None => return Poll::Ready(Ok(())),
                },
                Err(error) => {
                    tracing::warn!("cannot read a spooled response: {error}");
                    self.discard_spool();
                    self.inner.abort();
                    return Poll::Ready(Err(ClientError::WriteError));
                }
            }
        }
    }

    /// Meanwhile the client is sent what there is.
    fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<ClientError> {
        match self.poll_flush(cx) {
            Poll::Ready(Err(error)) => Poll::Ready(error),
            _ => self.inner.poll_closed(cx),
        }
    }

    fn abort(&mut self) {
        self.inner.abort();
    }

    fn close_after_response(&mut self) {
        self.inner.close_after_response();
    }

    fn close_without_lingering(&mut self) {
        self.inner.close_without_lingering();
    }
}
