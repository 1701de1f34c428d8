//! One stream of an HTTP/2 connection, and the one writer of HTTP/2 responses.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use http::header::{CONTENT_LENGTH, HOST};
use http::request::Parts;
use http::{HeaderMap, Response, StatusCode, Version};
use parking_lot::Mutex;
use prometheus::IntCounter;
use tokio::time::{Sleep, sleep, timeout};

use super::client::{ClientError, Downstream, GATHER_BYTES, ResponseStart};
use super::connection::{ConnectionHandle, ConnectionState, MinReadRate};
use super::request::{BadRequest, RequestHead};
use crate::message::{Chunk, Header};

/// A client can stall a stream by its window alone, which the socket never sees. So each piece of a
/// body of this size has a deadline.
const PIECE_BYTES: usize = 64 << 10;
const MAX_QUEUED_PIECES: usize = 16;
const USUAL_FIELDS: usize = 16;
const LINGER: Duration = Duration::from_millis(500);

/// What the streams of one connection share.
pub struct Http2Connection {
    handle: Arc<ConnectionHandle>,
    min_read_rate: MinReadRate,
    slow_reads: IntCounter,
    streams: Mutex<Streams>,
}

#[derive(Default)]
struct Streams {
    open: u32,
    tarpitted: u32,
    /// Those that wait for the client, or in the tarpit.
    waiting: u32,
}

impl Streams {
    fn change(&mut self, was: ConnectionState, is: ConnectionState) {
        use ConnectionState::{Busy, Tarpitted};
        self.tarpitted = self.tarpitted + u32::from(is == Tarpitted) - u32::from(was == Tarpitted);
        self.waiting = self.waiting + u32::from(is != Busy) - u32::from(was != Busy);
    }
}

impl Http2Connection {
    pub fn new(handle: Arc<ConnectionHandle>, min_read_rate: MinReadRate, slow_reads: IntCounter) -> Arc<Self> {
        Arc::new(Http2Connection { handle, min_read_rate, slow_reads, streams: Mutex::default() })
    }

    pub fn open_streams(&self) -> u32 {
        self.streams.lock().open
    }

    fn recount(&self, change: impl FnOnce(&mut Streams)) {
        let mut streams = self.streams.lock();
        change(&mut streams);
        self.handle.set(match streams.open {
            0 => ConnectionState::Idle,
            open if open == streams.tarpitted => ConnectionState::Tarpitted,
            open if open == streams.waiting => ConnectionState::Stalled,
            _ => ConnectionState::Busy,
        });
    }
}

pub struct Http2 {
    connection: Arc<Http2Connection>,
    body: RecvStream,
    respond: SendResponse<Bytes>,
    response: Progress,
    queued: VecDeque<Bytes>,
    /// The deadline of the first of `queued`, once it has had to wait.
    stalled: Option<Pin<Box<Sleep>>>,
    owes_continue: bool,
    state: ConnectionState,
    lingers: bool,
}

enum Progress {
    NotBegun,
    Open(SendStream<Bytes>),
    /// The end follows what is queued, with these trailers.
    Ending(SendStream<Bytes>, Option<Box<HeaderMap>>),
    Ended,
    Failed(ClientError),
}

impl Http2 {
    /// The stream counts as open until this is dropped.
    pub fn new(connection: Arc<Http2Connection>, body: RecvStream, respond: SendResponse<Bytes>) -> Self {
        connection.recount(|streams| streams.open += 1);
        let (queued, stalled, owes_continue) = Default::default();
        Http2 {
            connection,
            body,
            respond,
            response: Progress::NotBegun,
            queued,
            stalled,
            owes_continue,
            state: ConnectionState::Busy,
            lingers: true,
        }
    }

    /// `max_bytes` bounds what the head would take in HTTP/1.
    pub fn read_head<'a>(&mut self, parts: &'a Parts, max_bytes: usize) -> Result<RequestHead<'a>, BadRequest> {
        let authority = parts.uri.authority().map(|authority| authority.as_str().as_bytes());
        let target = match parts.uri.path_and_query() {
            Some(path) => path.as_str().as_bytes(),
            None => authority.unwrap_or_default(),
        };
        let mut headers = Vec::with_capacity(parts.headers.len() + 1);
        headers
            .extend(parts.headers.iter().map(|(name, value)| Header { name: name.as_str(), value: value.as_bytes() }));
        let field_bytes: usize =
            headers.iter().map(|field| field.name.len() + field.value.len() + ": \r\n".len()).sum();
        if target.len() + field_bytes > max_bytes {
            return Err(BadRequest::oversized(target.len(), max_bytes));
        }
        // RFC 9113 §8.3.1: `:authority` stands for Host, and the two must not differ.
        match (authority, parts.headers.get(HOST)) {
            (Some(authority), None) => headers.push(Header { name: "host", value: authority }),
            (Some(authority), Some(host)) if host != authority => return Err(BadRequest::Malformed),
            _ => {}
        }
        let mut head = RequestHead::new(parts.method.as_str(), target, Version::HTTP_2, headers)?;
        // RFC 9113 §8.1.1: the frames end a body, and the h2 crate holds them to any Content-Length.
        if !self.body.is_end_stream() && !parts.headers.contains_key(CONTENT_LENGTH) {
            head.body_length = None;
        }
        self.owes_continue = head.expects_continue;
        Ok(head)
    }

    /// A response that has broken off is reset when this is dropped, and the h2 crate then discards what it
    /// has not sent yet. So the connection is first given a turn.
    ///
    /// A request that is still arriving is reset too (RFC 9113 §8.1), and curl drops a response that comes
    /// together with that reset. So the client gets a moment to stop by itself.
    pub async fn finish(&mut self) {
        match self.response {
            Progress::Open(_) => tokio::task::yield_now().await,
            Progress::Ended if self.lingers && !self.body.is_end_stream() => {
                let discard = async {
                    while let Some(Ok(data)) = self.body.data().await {
                        let _ = self.body.flow_control().release_capacity(data.len());
                    }
                };
                let _ = Box::pin(timeout(LINGER, discard)).await;
            }
            _ => {}
        }
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ClientError>> {
        let (stream, ends_with_data) = match &mut self.response {
            Progress::NotBegun | Progress::Ended => return Poll::Ready(Ok(())),
            Progress::Failed(error) => return Poll::Ready(Err(*error)),
            Progress::Open(stream) => (stream, false),
            Progress::Ending(stream, trailers) => (stream, trailers.is_none()),
        };
        let mut has_ended = false;
        while let Some(first) = self.queued.front_mut() {
            // Up to the next whole piece from the end, so that a deadline covers at most one piece.
            let wanted = (first.len() - 1) % PIECE_BYTES + 1;
            stream.reserve_capacity(wanted);
            let len = stream.capacity().min(wanted);
            if len == 0 {
                match stream.poll_capacity(cx) {
                    Poll::Ready(Some(Ok(_))) => continue,
                    Poll::Ready(_) => return Poll::Ready(Err(ClientError::H2Error)),
                    Poll::Pending => {}
                }
                let MinReadRate { bytes_a_second, window } = self.connection.min_read_rate;
                let patience = window + Duration::from_secs(wanted as u64 / bytes_a_second.max(1));
                ready!(self.stalled.get_or_insert_with(|| Box::pin(sleep(patience))).as_mut().poll(cx));
                self.connection.slow_reads.inc();
                return Poll::Ready(Err(ClientError::WriteTimedout));
            }
            if len == wanted {
                self.stalled = None;
            }
            let data =
                if len < first.len() { first.split_to(len) } else { self.queued.pop_front().unwrap_or_default() };
            has_ended = ends_with_data && self.queued.is_empty();
            stream.send_data(data, has_ended).map_err(|_| ClientError::H2Error)?;
        }
        if let Progress::Ending(stream, trailers) = &mut self.response {
            let sent = match trailers.take() {
                Some(trailers) => stream.send_trailers(*trailers),
                None if has_ended => Ok(()),
                None => stream.send_data(Bytes::new(), true),
            };
            sent.map_err(|_| ClientError::H2Error)?;
            self.response = Progress::Ended;
        }
        Poll::Ready(Ok(()))
    }
}

fn response(status: u16, fields: impl FnOnce(&mut HeaderMap)) -> Response<()> {
    let mut response = Response::new(());
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
    response.headers_mut().reserve(USUAL_FIELDS);
    fields(response.headers_mut());
    response
}

impl Downstream for Http2 {
    type Fields = HeaderMap;
    const IS_STREAM: bool = true;

    fn connection(&self) -> &Arc<ConnectionHandle> {
        &self.connection.handle
    }

    /// A connection is stalled, or in the tarpit, when all of its streams are.
    fn set_state(&mut self, state: ConnectionState) {
        let was = std::mem::replace(&mut self.state, state);
        if was != state {
            self.connection.recount(|streams| streams.change(was, state));
        }
    }

    fn take_whole_body(&mut self) -> Option<Bytes> {
        self.body.is_end_stream().then(Bytes::new)
    }

    fn poll_read_body(&mut self, cx: &mut Context<'_>) -> Poll<Result<Chunk, ClientError>> {
        let read = self.body.poll_data(cx);
        if std::mem::take(&mut self.owes_continue) && read.is_pending() {
            self.write_interim(100, "", |_| {});
        }
        let Some(data) = ready!(read).transpose().map_err(|_| ClientError::H2Error)? else {
            return Poll::Ready(Ok(Chunk { data: Bytes::new(), is_last: true }));
        };
        let _ = self.body.flow_control().release_capacity(data.len());
        Poll::Ready(Ok(Chunk { data, is_last: self.body.is_end_stream() }))
    }

    /// `finish` does this.
    fn discard_body(&mut self) {}

    fn write_interim(&mut self, status: u16, _: &str, fields: impl FnOnce(&mut HeaderMap)) {
        let _ = self.respond.send_informational(response(status, fields));
    }

    fn write_head(&mut self, start: &ResponseStart<'_>, fields: impl FnOnce(&mut HeaderMap)) {
        let mut response = response(start.status, fields);
        if let Some(length) = start.length {
            response.headers_mut().insert(CONTENT_LENGTH, length.into());
        }
        self.owes_continue = false;
        self.response = match self.respond.send_response(response, !start.has_body) {
            Ok(stream) if start.has_body => Progress::Open(stream),
            Ok(_) => Progress::Ended,
            Err(_) => Progress::Failed(ClientError::H2Error),
        };
    }

    fn write_body(&mut self, data: Bytes) {
        if !data.is_empty() && matches!(self.response, Progress::Open(_)) {
            self.queued.push_back(data);
        }
    }

    fn write_end(&mut self, trailers: Option<HeaderMap>) {
        self.response = match std::mem::replace(&mut self.response, Progress::Ended) {
            Progress::Open(stream) => Progress::Ending(stream, trailers.map(Box::new)),
            other => other,
        };
    }

    fn is_backlogged(&self) -> bool {
        self.queued.len() > MAX_QUEUED_PIECES || self.unsent() > GATHER_BYTES
    }

    fn unsent(&self) -> usize {
        self.queued.iter().map(Bytes::len).sum()
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ClientError>> {
        let sent = self.poll_send(cx);
        if sent.is_pending() || self.state == ConnectionState::Stalled {
            self.set_state(if sent.is_pending() { ConnectionState::Stalled } else { ConnectionState::Busy });
        }
        let sent = ready!(sent);
        if let Err(error) = sent {
            self.response = Progress::Failed(error);
        }
        Poll::Ready(sent)
    }

    fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<ClientError> {
        let reset = match &mut self.response {
            Progress::NotBegun => self.respond.poll_reset(cx),
            Progress::Open(stream) | Progress::Ending(stream, _) => stream.poll_reset(cx),
            Progress::Ended => return Poll::Pending,
            Progress::Failed(error) => return Poll::Ready(*error),
        };
        reset.map(|_| ClientError::H2Error)
    }

    fn abort(&mut self) {
        self.respond.send_reset(Reason::CANCEL);
        (self.response, self.queued) = (Progress::Failed(ClientError::GaveWay), VecDeque::new());
    }

    fn close_after_response(&mut self) {}

    fn close_without_lingering(&mut self) {
        self.lingers = false;
    }
}

impl Drop for Http2 {
    fn drop(&mut self) {
        if let Progress::Open(stream) = &mut self.response {
            stream.send_reset(Reason::INTERNAL_ERROR);
        }
        self.connection.recount(|streams| {
            streams.open -= 1;
            streams.change(self.state, ConnectionState::Busy);
        });
    }
}
