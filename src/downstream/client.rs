//! What the pipeline can do with a client, whichever protocol it speaks.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::HeaderMap;

use super::connection::{ConnectionHandle, ConnectionState};
use crate::message::{Chunk, FieldSink};

/// Writes are gathered up to this size, so that a head and a small body leave in one packet.
pub(super) const GATHER_BYTES: usize = 16 << 10;

/// The names are those of the access log's `error` field.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(const_into_str)]
pub enum ClientError {
    ConnectionClosed,
    /// The stream was reset, or its connection has ended.
    H2Error,
    WriteError,
    /// It read more slowly than `min_read_rate`.
    WriteTimedout,
    InvalidChunk,
    /// It had stalled, and held what others needed.
    GaveWay,
}

/// What a protocol needs to know of a final response to frame it.
pub struct ResponseStart<'a> {
    pub status: u16,
    /// Empty for the usual one.
    pub reason: &'a str,
    /// The `Content-Length`.
    pub length: Option<u64>,
    /// False if the response ends with its head.
    pub has_body: bool,
}

/// One request's client. The `write_` methods only queue, and `poll_flush` sends.
pub trait Downstream: Send {
    type Fields: FieldSink;
    /// Whether it shares its connection with other requests.
    const IS_STREAM: bool;

    fn connection(&self) -> &Arc<ConnectionHandle>;

    /// Says what this request is doing, which decides how readily its connection gives way on a full node.
    fn set_state(&mut self, state: ConnectionState);

    /// The body, if it has a length and all of it came with the head.
    fn take_whole_body(&mut self) -> Option<Bytes>;

    /// The next piece of the body, or after a 101 of the tunnel. A client that waits for
    /// `100 Continue` is sent it.
    fn poll_read_body(&mut self, cx: &mut Context<'_>) -> Poll<Result<Chunk, ClientError>>;

    /// Passes over as much of the body as has come.
    fn discard_body(&mut self);

    /// A 1xx response other than 101. A client that cannot take one is sent nothing.
    fn write_interim(&mut self, status: u16, reason: &str, fields: impl FnOnce(&mut Self::Fields));

    /// The fields that frame the body and describe the connection are added here.
    fn write_head(&mut self, start: &ResponseStart<'_>, fields: impl FnOnce(&mut Self::Fields));

    fn write_body(&mut self, data: Bytes);

    /// A response that is never ended breaks off in a way that the client can tell.
    fn write_end(&mut self, trailers: Option<HeaderMap>);

    /// Whether so much is queued that it should be flushed before more is written.
    fn is_backlogged(&self) -> bool;

    /// The bytes that are queued.
    fn unsent(&self) -> usize;

    /// Ready when more of the body may be written.
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ClientError>> {
        if self.is_backlogged() { self.poll_flush(cx) } else { Poll::Ready(Ok(())) }
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ClientError>>;

    /// Ready when the client has gone.
    fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<ClientError>;

    /// Resets the connection or the stream, and drops what is queued.
    fn abort(&mut self);

    /// Makes this the last request of an HTTP/1 connection.
    fn close_after_response(&mut self);

    /// The same for a client that has run out of time, which is not waited for to stop sending.
    fn close_without_lingering(&mut self);

    async fn flush(&mut self) -> Result<(), ClientError> {
        poll_fn(|cx| self.poll_flush(cx)).await
    }

    /// Waits for `work`, unless the client goes first.
    async fn unless_closed<T>(&mut self, work: impl Future<Output = T>) -> Result<T, ClientError> {
        tokio::select! {
            biased;
            done = work => Ok(done),
            error = poll_fn(|cx| self.poll_closed(cx)) => Err(error),
        }
    }
}
