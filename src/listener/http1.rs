//! The loop of an HTTP/1 connection: it reads each head under its deadlines, and hands the request to the pipeline.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Buf;

use crate::alarm::Alarm;
use crate::config::Connections;
use crate::downstream::{
    BadRequest, BufferedStream, Closing, ConnectionHandle, ConnectionInfo, ConnectionState, Http1, Transport,
    http1_head,
};
use crate::message::split_once;
use crate::node::ConfigSnapshot;
use crate::proxy::Proxy;
use crate::telemetry::CloseReason;

/// The start of what a client sends when it knows beforehand that HTTP/2 is spoken (RFC 9113 §3.3).
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\n";

pub enum End {
    Closed,
    /// The plain connection speaks HTTP/2.
    Http2Preface(Transport),
}

/// Why a connection has no next request.
enum NoRequest {
    Closed,
    /// Nothing came in time.
    Silent(CloseReason),
    Bad(BadRequest),
}

struct HeadReader<'a> {
    stream: BufferedStream,
    handle: &'a ConnectionHandle,
    alarm: Alarm,
}

struct Limits {
    idle_timeout: Duration,
    header_timeout: Duration,
    max_bytes: usize,
}

pub async fn serve(proxy: &Proxy, info: &ConnectionInfo, transport: Transport, handle: &Arc<ConnectionHandle>) -> End {
    let mut reader = HeadReader { stream: BufferedStream::new(transport), handle, alarm: Alarm::default() };
    let mut limits = reader.limits_of(&proxy.node().snapshot().config.connections);
    let mut is_first = true;
    let closing = loop {
        let len = match reader.next_head(&limits, is_first).await {
            Ok(len) => len,
            Err(NoRequest::Closed) => break Closing::Drop,
            // Not even a 408, which a browser might take for the answer to its next request on a spare connection.
            Err(NoRequest::Silent(reason)) => {
                proxy.node().metrics.closed(reason).inc();
                break Closing::Orderly;
            }
            Err(NoRequest::Bad(bad)) => break Box::pin(reject(proxy, &mut reader.stream, handle, bad)).await,
        };
        if std::mem::take(&mut is_first) && !info.secure && reader.stream.unread.starts_with(HTTP2_PREFACE) {
            return End::Http2Preface(reader.stream.into_transport());
        }
        handle.set(ConnectionState::Busy);
        let snapshot = proxy.node().snapshot();
        limits = reader.limits_of(&snapshot.config.connections);
        // Boxed, so that an idle connection holds no room for a request. This way it is not copied there.
        let request =
            Box::write(Box::new_uninit(), serve_request(proxy, snapshot, info, &mut reader.stream, handle, len));
        if let Some(closing) = Box::into_pin(request).await {
            break closing;
        }
    };
    tracing::debug!(?closing, "closing");
    handle.set(ConnectionState::Arriving);
    Box::pin(reader.stream.close(closing)).await;
    End::Closed
}

/// `None` if the connection can take another request.
async fn serve_request(
    proxy: &Proxy,
    snapshot: Arc<ConfigSnapshot>,
    info: &ConnectionInfo,
    stream: &mut BufferedStream,
    handle: &Arc<ConnectionHandle>,
    head_len: usize,
) -> Option<Closing> {
    let bytes = stream.take_head(head_len);
    let head = match http1_head::parse(&bytes) {
        Ok(head) => head,
        Err(bad) => return Some(Box::pin(reject(proxy, stream, handle, bad)).await),
    };
    let mut client = Http1::new(stream, handle, Some(&head));
    proxy.handle(snapshot, info, &head, &mut client).await;
    client.closing()
}

async fn reject(
    proxy: &Proxy,
    stream: &mut BufferedStream,
    handle: &Arc<ConnectionHandle>,
    bad: BadRequest,
) -> Closing {
    let mut client = Http1::new(stream, handle, None);
    proxy.reject(bad, &mut client).await;
    client.closing().unwrap_or(Closing::Orderly)
}

impl HeadReader<'_> {
    /// Applies the least reading rate, and returns the limits on the next head.
    fn limits_of(&mut self, config: &Connections) -> Limits {
        self.stream.socket().min_read_rate = config.into();
        let max_bytes = config.max_header_size.0 as usize;
        Limits { idle_timeout: *config.idle_timeout, header_timeout: *config.header_timeout, max_bytes }
    }

    /// Returns the length of the head that the unread bytes then start with.
    async fn next_head(&mut self, limits: &Limits, is_first: bool) -> Result<usize, NoRequest> {
        let HeadReader { stream, handle, alarm } = self;
        skip_empty_lines(stream);
        if !stream.unread.is_empty() {
            // Pipelined requests must not keep the thread to themselves.
            tokio::task::consume_budget().await;
        } else if !is_first {
            let now = Instant::now();
            handle.set_idle(now);
            let start = alarm.within_from(Some(now), limits.idle_timeout, await_start(stream, limits.max_bytes)).await;
            start.ok_or(NoRequest::Silent(CloseReason::Idle))??;
        }
        if let Some(len) = head_len(&stream.unread, 0, limits.max_bytes)? {
            return Ok(len);
        }
        match Box::pin(alarm.within(limits.header_timeout, gather_head(stream, handle, limits.max_bytes))).await {
            Some(gathered) => gathered,
            None if stream.unread.is_empty() => Err(NoRequest::Silent(CloseReason::HeaderTimeout)),
            None => Err(NoRequest::Bad(BadRequest::TimedOut)),
        }
    }
}

/// Waits for the first byte of a request.
async fn await_start(stream: &mut BufferedStream, max_bytes: usize) -> Result<(), NoRequest> {
    let mut skipped = 0;
    while stream.unread.is_empty() {
        if skipped > max_bytes {
            return Err(NoRequest::Bad(BadRequest::Malformed));
        }
        if !stream.fill().await {
            return Err(NoRequest::Closed);
        }
        skipped += skip_empty_lines(stream);
    }
    Ok(())
}

async fn gather_head(
    stream: &mut BufferedStream,
    handle: &ConnectionHandle,
    max_bytes: usize,
) -> Result<usize, NoRequest> {
    await_start(stream, max_bytes).await?;
    let mut searched = 0;
    loop {
        if let Some(len) = head_len(&stream.unread, searched, max_bytes)? {
            return Ok(len);
        }
        if searched == 0 {
            if http1_head::is_hopeless(&stream.unread) && !HTTP2_PREFACE.starts_with(&stream.unread) {
                return Err(NoRequest::Bad(BadRequest::Malformed));
            }
            handle.set(ConnectionState::Arriving);
        }
        searched = stream.unread.len();
        if !stream.fill().await {
            return Err(NoRequest::Closed);
        }
    }
}

/// RFC 9112 §2.2: empty lines before a request are no part of it, so the connection is still idle.
fn skip_empty_lines(stream: &mut BufferedStream) -> usize {
    let len = stream.unread.iter().take_while(|b| matches!(b, b'\r' | b'\n')).count();
    stream.unread.advance(len);
    len
}

/// The length of the head, if all of it is here. Its first `searched` bytes have been looked at.
fn head_len(unread: &[u8], searched: usize, max_bytes: usize) -> Result<Option<usize>, NoRequest> {
    let end = http1_head::end(unread, searched);
    if end.unwrap_or(unread.len()) > max_bytes {
        return Err(NoRequest::Bad(BadRequest::oversized(split_once(unread, b'\n').0.len(), max_bytes)));
    }
    Ok(end)
}
