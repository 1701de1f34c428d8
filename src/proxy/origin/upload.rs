//! A request's body: held to its least rate and its largest size, and kept from the origin while it is slow.

use std::future::poll_fn;
use std::ops::ControlFlow::{Break, Continue};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use pingora::ErrorType;
use tokio::time::{Instant, Sleep, sleep};

use super::failure::Failure;
use crate::config::Protocol;
use crate::downstream::{Accounted, ConnectionHandle, ConnectionState, Downstream, Spool};
use crate::message::Chunk;
use crate::proxy::answer::Step;
use crate::proxy::context::RequestContext;
use crate::proxy::response::grpc;
use crate::proxy::semaphore::{SemaphorePermit, Semaphores};

/// The start of a body, which is handed to Pingora with the head. What follows is spooled.
const FIRST_BYTES: usize = 16 << 10;
/// After this much, a pause may be the origin's doing.
const PRELUDE_BYTES: u64 = 48 << 10;
/// A body arrives fast if this much of it is here, and the rest will be within this time at the same rate. The rest
/// of one that states no length is taken to be the third.
const FAST: (u64, Duration, u64) = (256 << 10, Duration::from_secs(2), 16 << 20);
/// Any of them can turn slow, so only a few reach origins before they are whole.
const MAX_FAST_UPLOADS: usize = 4;

pub enum RequestBody {
    /// All of it came with the head. For most requests it is empty.
    Whole(Bytes),
    /// What has come so far, and the means to read the rest.
    Upload(Chunk, Box<Upload>),
}

pub struct Upload {
    connection: Arc<ConnectionHandle>,
    received: u64,
    max_bytes: u64,
    /// `None` for a gRPC call, whose stream of messages may pause for as long as it likes.
    pace: Option<Pace>,
    /// Its place among those that reach an origin before they are whole.
    streaming: Option<SemaphorePermit>,
    /// What has come and is not passed on yet.
    spool: Option<Spool>,
    is_whole: bool,
}

/// Only time spent waiting for the client counts against it.
struct Pace {
    bytes_a_second: u64,
    window: Duration,
    /// How much longer a pause may be after the prelude.
    later_grace: Duration,
    /// Each byte adds to it, up to a window.
    time_left: Duration,
    waiting: Option<Pin<Box<Sleep>>>,
}

/// Waits for as much of the body as the origin is to get at once.
pub async fn receive_body(
    ctx: &mut RequestContext<'_>,
    client: &mut Accounted<'_, impl Downstream>,
    route: usize,
    semaphores: &Semaphores,
) -> Step<RequestBody> {
    if ctx.head().body_length == Some(0) {
        return Continue(RequestBody::Whole(Bytes::new()));
    }
    if let Some(body) = client.take_whole_body() {
        return Continue(RequestBody::Whole(body));
    }
    let mut upload = Box::new(Upload::new(ctx, client.connection(), route));
    upload.streaming =
        semaphores.streamed_uploads.try_acquire(ctx.snapshot().config.connections.streamed_uploads.get());
    let options = ctx.snapshot().route(route);
    let may_stream = upload.streaming.is_some() || !options.spool || options.long_lived || is_grpc_stream(ctx, route);
    // A body that need not be waited for is not invited before the request has been admitted.
    if may_stream && ctx.head().expects_continue {
        return Continue(RequestBody::Upload(Chunk::default(), upload));
    }
    // No origin is at work on it yet, so it gives way as readily as an unfinished head.
    client.set_state(ConnectionState::Arriving);
    let first = Box::pin(async {
        let first = upload.gather_first(client, may_stream).await?;
        if !first.is_last && !may_stream {
            upload.spool_rest(client, ctx.head().body_length, semaphores).await?;
        }
        Ok::<_, Failure>(first)
    })
    .await;
    client.set_state(ConnectionState::Busy);
    match first {
        Ok(first) => Continue(RequestBody::Upload(first, upload)),
        Err(failure) => Break(failure.into_answer(ctx, client)),
    }
}

/// Any client can claim to speak gRPC, so that counts only where the origin could answer it.
pub fn is_grpc_stream(ctx: &RequestContext<'_>, route: usize) -> bool {
    ctx.snapshot().pool(route).config.protocol == Protocol::Http2 && grpc::is_call(ctx)
}

impl Upload {
    fn new(ctx: &RequestContext<'_>, connection: &Arc<ConnectionHandle>, route: usize) -> Self {
        let (snapshot, limits) = (ctx.snapshot(), &ctx.snapshot().config.connections);
        let pace = (!is_grpc_stream(ctx, route)).then(|| Pace {
            bytes_a_second: limits.min_body_rate.0,
            window: *limits.rate_window,
            later_grace: *snapshot.pool(route).config.write_timeout,
            time_left: *limits.rate_window,
            waiting: None,
        });
        connection.set_stuck(pace.is_some());
        Upload {
            connection: connection.clone(),
            received: 0,
            max_bytes: snapshot.max_body_size(route),
            pace,
            streaming: None,
            spool: None,
            is_whole: false,
        }
    }

    pub fn poll_read(&mut self, client: &mut impl Downstream, cx: &mut Context<'_>) -> Poll<Result<Chunk, Failure>> {
        let Some(spool) = &mut self.spool else { return self.poll_client(client, cx) };
        let data = ready!(spool.poll_next(cx)).map_err(|error| {
            tracing::warn!("cannot read a spooled upload: {error}");
            Failure::Internal(ErrorType::FileReadError)
        })?;
        let is_drained = self.spool.take_if(|spool| spool.is_empty()).is_some();
        match data {
            None if !self.is_whole => self.poll_client(client, cx),
            data => Poll::Ready(Ok(Chunk { data: data.unwrap_or_default(), is_last: is_drained && self.is_whole })),
        }
    }

    fn poll_client(&mut self, client: &mut impl Downstream, cx: &mut Context<'_>) -> Poll<Result<Chunk, Failure>> {
        let Poll::Ready(chunk) = client.poll_read_body(cx)? else {
            let Some(pace) = &mut self.pace else { return Poll::Pending };
            ready!(pace.waiting.get_or_insert_with(|| Box::pin(sleep(pace.time_left))).as_mut().poll(cx));
            return Poll::Ready(Err(Failure::SlowBody));
        };
        self.received += chunk.data.len() as u64;
        if self.received > self.max_bytes {
            return Poll::Ready(Err(Failure::BodyTooLarge));
        }
        if chunk.is_last {
            (self.is_whole, self.streaming) = (true, None);
        }
        if let Some(pace) = &mut self.pace {
            pace.credit(chunk.data.len(), self.received > PRELUDE_BYTES);
            if chunk.is_last || chunk.data.len() as u64 >= pace.bytes_a_second {
                self.connection.set_stuck(!chunk.is_last);
            }
        }
        Poll::Ready(Ok(chunk))
    }

    /// If the body `may_stream`, this takes only what is here already.
    async fn gather_first(&mut self, client: &mut impl Downstream, may_stream: bool) -> Result<Chunk, Failure> {
        let (mut data, mut is_last) = (BytesMut::new(), false);
        while !is_last && data.len() < FIRST_BYTES {
            let read = poll_fn(|cx| match self.poll_client(client, cx) {
                Poll::Pending if may_stream => Poll::Ready(None),
                read => read.map(Some),
            });
            let Some(chunk) = read.await.transpose()? else { break };
            data.extend_from_slice(&chunk.data);
            is_last = chunk.is_last;
        }
        Ok(Chunk { data: data.freeze(), is_last })
    }

    /// Returns when the body is whole, or arrives fast, or the spool has no room for more of it.
    async fn spool_rest(
        &mut self,
        client: &mut Accounted<'_, impl Downstream>,
        length: Option<u64>,
        semaphores: &Semaphores,
    ) -> Result<(), Failure> {
        let (mut spool, began) = (client.new_spool().without_patience(), Instant::now());
        while !self.is_whole && self.streaming.is_none() && poll_fn(|cx| spool.poll_room(cx)).await {
            let read = poll_fn(|cx| {
                spool.settle(cx);
                client.note_file(&spool);
                self.poll_client(client, cx)
            });
            let chunk = read.await?;
            if self.received % FIRST_BYTES as u64 <= chunk.data.len() as u64 {
                // It has moved, so on a full node its wait begins anew.
                client.set_state(ConnectionState::Busy);
                client.set_state(ConnectionState::Arriving);
            }
            spool.push(chunk.data);
            let left = length.map_or(FAST.2, |length| length.saturating_sub(self.received));
            if !self.is_whole
                && self.received >= FAST.0
                && began.elapsed().as_secs_f64() * left as f64 <= FAST.1.as_secs_f64() * self.received as f64
            {
                self.streaming = semaphores.fast_uploads.try_acquire(MAX_FAST_UPLOADS);
            }
        }
        self.spool = Some(spool);
        Ok(())
    }
}

impl Pace {
    fn credit(&mut self, bytes: usize, is_past_prelude: bool) {
        if let Some(timer) = self.waiting.take() {
            self.time_left = timer.deadline().saturating_duration_since(Instant::now());
        }
        let most = if is_past_prelude { self.window + self.later_grace } else { self.window };
        let earned = Duration::try_from_secs_f64(bytes as f64 / self.bytes_a_second as f64).unwrap_or(most);
        self.time_left = self.time_left.saturating_add(earned).min(most);
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if self.pace.is_some() {
            self.connection.set_stuck(false);
        }
    }
}
