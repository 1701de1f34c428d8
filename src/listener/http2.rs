//! The loop of an HTTP/2 connection: it hands each stream to the pipeline, and gives one that has to wait a task.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::request::Parts;
use tokio::time::{sleep, timeout};
use tracing::Instrument;

use super::cork::Corked;
use super::frames::FrameWatcher;
use crate::clock::Clock;
use crate::config::Connections;
use crate::downstream::{
    BadRequest, BufferedStream, Closing, ConnectionHandle, ConnectionInfo, ConnectionState, Downstream, Http2,
    Http2Connection, Transport,
};
use crate::engine::micros;
use crate::proxy::Proxy;
use crate::telemetry::CloseReason;

const STREAM_WINDOW: u32 = 256 << 10;
const CONNECTION_WINDOW: u32 = 1 << 20;
const SEND_BUFFER: usize = 64 << 10;
/// A connection is closed once it has sent more malformed requests than this.
const MAX_MALFORMED: u32 = 32;
/// A trusted proxy's connection carries many clients, so it gets this many times the streams and the window, and
/// nothing that they do closes it.
const SHARED_BY: u32 = 16;
const MAX_PENDING_RESETS: usize = 65_536;
/// How long a client gets to take the GOAWAY of an idle connection.
const GOAWAY_TIMEOUT: Duration = Duration::from_secs(1);
/// The idle timeout once the node drains, for a client that does not answer the first GOAWAY.
const IDLE_IN_A_DRAIN: Duration = Duration::from_millis(500);

/// What the tasks of one connection's streams share.
struct Shared {
    proxy: Arc<Proxy>,
    info: ConnectionInfo,
    /// `None` on a trusted proxy's connection.
    malformed: Option<AtomicU32>,
}

pub async fn serve(proxy: &Arc<Proxy>, info: ConnectionInfo, transport: Transport, handle: &Arc<ConnectionHandle>) {
    let node = proxy.node();
    let (metrics, (mut limits, is_shared)) = (
        &node.metrics,
        node.with_snapshot(|snapshot| {
            (Box::new(snapshot.config.connections.clone()), snapshot.policy.clients.is_trusted(info.peer))
        }),
    );
    if is_shared {
        (limits.h2_max_streams.0, limits.h2_max_resets.0) = (limits.h2_max_streams.0 * SHARED_BY, u32::MAX);
    }
    handle.set(ConnectionState::Arriving);
    let corked = Corked::new(transport);
    let handshake =
        settings(&limits, is_shared).handshake::<_, Bytes>(FrameWatcher::new(corked.clone(), node.clone(), &limits));
    let mut h2 = match Box::pin(timeout(*limits.handshake_timeout, corked.drive(handshake))).await {
        Ok(Some(Ok(h2))) => h2,
        Ok(_) => return metrics.closed(CloseReason::Malformed).inc(),
        Err(_) => return metrics.closed(CloseReason::HandshakeTimeout).inc(),
    };
    handle.set(ConnectionState::Idle);
    handle.drains_itself.store(true, Relaxed);

    let connection =
        Http2Connection::new(handle.clone(), (&*limits).into(), metrics.closed(CloseReason::SlowRead).clone());
    let shared = Arc::new(Shared { proxy: proxy.clone(), info, malformed: (!is_shared).then(AtomicU32::default) });
    let mut idle = pin!(idle_for(*limits.idle_timeout, handle, node.clock));
    let (mut draining, mut is_leaving) = (pin!(proxy.draining()), false);
    loop {
        tokio::select! {
            biased;
            accepted = corked.drive(h2.accept()) => match accepted {
                Some(Some(Ok((request, respond)))) => {
                    let (parts, body) = request.into_parts();
                    let client = Http2::new(connection.clone(), body, respond);
                    if connection.open_streams() == limits.h2_max_streams.0 {
                        metrics.closed(CloseReason::H2Streams).inc();
                    }
                    start(Box::write(Box::new_uninit(), serve_stream(shared.clone(), parts, client)));
                    tokio::task::consume_budget().await;
                }
                // The h2 crate has ended the connection over what the client sent.
                Some(Some(Err(error))) if error.is_library() => return metrics.closed(CloseReason::Malformed).inc(),
                Some(None) => break,
                _ => return,
            },
            () = &mut draining, if !is_leaving => {}
            () = &mut idle => {
                if !is_leaving {
                    metrics.closed(CloseReason::Idle).inc();
                }
                h2.abrupt_shutdown(h2::Reason::NO_ERROR);
                let _ = timeout(GOAWAY_TIMEOUT, corked.drive(poll_fn(|cx| h2.poll_closed(cx)))).await;
                break;
            }
        }
        if !is_leaving && node.is_draining() {
            is_leaving = true;
            h2.graceful_shutdown();
            idle.set(idle_for(IDLE_IN_A_DRAIN, handle, node.clock));
        }
    }
    // A client goes on sending WINDOW_UPDATEs as it reads. On a closed socket they would reset the rest of its answer.
    drop(h2);
    handle.set(ConnectionState::Arriving);
    if let Some(transport) = corked.into_transport() {
        Box::pin(BufferedStream::new(transport).close(Closing::Linger)).await;
    }
}

/// Hits and refusals are over at once, and need no task.
fn start(stream: Box<impl Future<Output = ()> + Send + 'static>) {
    let mut stream = Box::into_pin(stream);
    if stream.as_mut().now_or_never().is_none() {
        tokio::spawn(stream.in_current_span());
    }
}

async fn serve_stream(shared: Arc<Shared>, parts: Parts, mut client: Http2) {
    let Shared { proxy, info, malformed } = &*shared;
    let snapshot = proxy.node().snapshot();
    match client.read_head(&parts, snapshot.config.connections.max_header_size.0 as usize) {
        Ok(head) => proxy.handle(snapshot, info, &head, &mut client).await,
        Err(BadRequest::Malformed)
            if malformed.as_ref().is_some_and(|count| count.fetch_add(1, Relaxed) >= MAX_MALFORMED) =>
        {
            client.connection().close()
        }
        Err(bad) => Box::pin(proxy.reject(bad, &mut client)).await,
    }
    client.finish().await;
}

fn settings(limits: &Connections, is_shared: bool) -> h2::server::Builder {
    let mut settings = h2::server::Builder::new();
    settings
        .max_concurrent_streams(limits.h2_max_streams.0)
        // The h2 crate refuses without telling us, so its bound is only a backstop to the one in `read_head`.
        .max_header_list_size(2 * limits.max_header_size.0 as u32)
        .max_pending_accept_reset_streams(limits.h2_max_resets.get())
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_send_buffer_size(SEND_BUFFER);
    if is_shared {
        settings
            .initial_connection_window_size(CONNECTION_WINDOW * SHARED_BY)
            .max_pending_accept_reset_streams(MAX_PENDING_RESETS)
            .max_local_error_reset_streams(None);
    }
    settings
}

/// Returns when the connection has had no open stream for `limit`, and the last answer has been handed to the kernel.
async fn idle_for(limit: Duration, handle: &ConnectionHandle, clock: Clock) {
    loop {
        let idle = handle.has_been(ConnectionState::Idle, clock.now()).unwrap_or(0);
        match micros(limit).saturating_sub(idle) {
            0 if handle.is_stuck() => sleep(IDLE_IN_A_DRAIN).await,
            0 => return,
            left => sleep(Duration::from_micros(left)).await,
        }
    }
}
