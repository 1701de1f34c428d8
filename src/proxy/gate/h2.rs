//! One HTTP/2 connection: each stream is judged in a task of its own.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pingora::http::RequestHeader;
use pingora::protocols::Digest;
use pingora::protocols::http::ServerSession;
use pingora::protocols::http::v2::server::{H2Accept, HttpSession, default_h2_options, handshake};
use tokio::time::{sleep, timeout};

use super::frames::Watched;
use super::limiter::{ConnectionHandle, ConnectionState};
use super::wire::Link;
use super::{ConnectionInfo, Worker};
use crate::engine::{Request, micros};
use crate::message::Header;
use crate::proxy::answer::{self, Reply};
use crate::proxy::exchange::RequestContext;
use crate::proxy::reception::{Arrival, Reception};
use crate::proxy::relay::Relayed;
use crate::proxy::upload::{PRELUDE_BYTES, Upload};
use crate::proxy::{header_maps, stored};
use crate::telemetry::CloseReason;

const STREAM_WINDOW: u32 = 256 << 10;
const CONNECTION_WINDOW: u32 = 1 << 20;
const SEND_BUFFER: usize = 64 << 10;
const MAX_MALFORMED: u32 = 32;
/// How long a client gets to take the GOAWAY of an idle connection.
const FAREWELL: Duration = Duration::from_secs(1);

/// What the streams of one connection share.
struct Connection {
    gate: Arc<Worker>,
    caller: ConnectionInfo,
    handle: Arc<ConnectionHandle>,
    /// Streams that are open, and how many of them are in the tarpit.
    streams: Mutex<(u32, u32)>,
}

/// Counts a stream as open, or as tarpitted, until it is dropped.
struct Counted(Arc<Connection>, (u32, u32));

impl Counted {
    fn new(connection: &Arc<Connection>, share: (u32, u32)) -> Self {
        connection.recount(|(open, held)| (open + share.0, held + share.1));
        Counted(connection.clone(), share)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.recount(|(open, held)| (open - self.1.0, held - self.1.1));
    }
}

impl Connection {
    fn recount(&self, change: impl FnOnce((u32, u32)) -> (u32, u32)) {
        let mut streams = self.streams.lock();
        *streams = change(*streams);
        self.handle.set(match *streams {
            (0, _) => ConnectionState::Idle,
            (open, held) if open == held => ConnectionState::Tarpitted,
            _ => ConnectionState::Busy,
        });
    }

    async fn idle_for(&self, limit: Duration) {
        loop {
            let idle = self.handle.has_been(ConnectionState::Idle, self.gate.node.clock.now()).unwrap_or(0);
            match micros(limit).saturating_sub(idle) {
                0 => return,
                left => sleep(Duration::from_micros(left)).await,
            }
        }
    }
}

pub async fn serve(gate: &Arc<Worker>, caller: ConnectionInfo, link: Link, handle: &Arc<ConnectionHandle>) {
    let (node, limits) = (&gate.node, Box::new(gate.node.snapshot().config.connections.clone()));
    let mut options = default_h2_options();
    options
        .max_concurrent_streams(limits.h2_max_streams.0)
        // The h2 crate refuses without telling, so its bound is only a backstop to the one in `serve_stream`.
        .max_header_list_size(2 * limits.max_header_size.0 as u32)
        .max_pending_accept_reset_streams(limits.h2_max_resets.get())
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_send_buffer_size(SEND_BUFFER);
    handle.set(ConnectionState::Arriving);
    let greeting = Box::pin(timeout(
        *limits.handshake_timeout,
        handshake(Box::new(Watched::new(link, node.clone(), &limits)), Some(options)),
    ));
    let mut h2 = match greeting.await {
        Ok(Ok(h2)) => h2,
        Ok(Err(_)) => return node.metrics.closed(CloseReason::Malformed).inc(),
        Err(_) => return node.metrics.closed(CloseReason::HandshakeTimeout).inc(),
    };
    handle.set(ConnectionState::Idle);
    let connection =
        Arc::new(Connection { gate: gate.clone(), caller, handle: handle.clone(), streams: Mutex::default() });
    let (digest, mut malformed, mut leaving) = (Arc::new(Digest::default()), 0, false);
    let mut idle = std::pin::pin!(connection.idle_for(*limits.idle_timeout));
    let mut draining = std::pin::pin!(gate.draining.cancelled());
    loop {
        tokio::select! {
            biased;
            accepted = HttpSession::from_h2_conn(&mut h2, digest.clone()) => match accepted {
                Ok(Some(H2Accept::Session(stream))) => {
                    tokio::spawn(serve_stream(Counted::new(&connection, (1, 0)), stream));
                    if connection.streams.lock().0 == limits.h2_max_streams.0 {
                        node.metrics.closed(CloseReason::H2Streams).inc();
                    }
                }
                Ok(Some(H2Accept::Rejected)) if malformed < MAX_MALFORMED => {
                    node.metrics.closed(CloseReason::Malformed).inc();
                    malformed += 1;
                }
                Err(error) if is_protocol_fault(&error) => return node.metrics.closed(CloseReason::Malformed).inc(),
                _ => return,
            },
            () = &mut draining, if !leaving => {}
            () = &mut idle => break,
        }
        if !leaving && node.is_draining() {
            leaving = true;
            h2.graceful_shutdown();
        }
    }
    node.metrics.closed(CloseReason::Idle).inc();
    h2.abrupt_shutdown(h2::Reason::NO_ERROR);
    let _ = timeout(FAREWELL, std::future::poll_fn(|cx| h2.poll_closed(cx))).await;
}

async fn serve_stream(stream: Counted, mut session: HttpSession) {
    let Connection { gate, caller, handle, .. } = &*stream.0;
    let mut reception = receive(gate, caller, &session).await;
    if let Ok(Reception::Relay(mut exchange, order)) = reception {
        if exchange.verdict.hold > 0 && !Box::pin(gate.pace(&mut exchange, hang_up(&mut session))).await {
            return;
        }
        let Relayed::Instead(reply) = gate.relay(&mut session, &mut exchange, &order).await else { return };
        reception = Ok(Reception::Answer(exchange, reply, true));
    }
    match reception {
        Ok(Reception::Relay(..)) => {}
        Ok(Reception::Forward(exchange)) => Box::pin(forward(gate, session, exchange, handle)).await,
        Ok(Reception::Answer(exchange, reply, _)) => Box::pin(answer(session, exchange, reply)).await,
        Ok(Reception::Stored(mut exchange, object)) => {
            let send = async { stored::send(&mut ServerSession::new_http2(session), &mut exchange, &object).await };
            drop(Box::pin(send).await)
        }
        Ok(Reception::Tarpit(mut exchange, place)) => {
            let held = Counted::new(&stream.0, (0, 1));
            if gate.hold_in_tarpit(&mut exchange, hang_up(&mut session)).await {
                drop((held, place));
                Box::pin(answer(session, exchange, Reply::Refusal)).await;
            }
        }
        Ok(Reception::Drop) => handle.close(),
        Err(reason) => {
            gate.node.metrics.closed(reason).inc();
            let status = if reason == CloseReason::HeaderSize { 431 } else { 400 };
            drop(Box::pin(async { ServerSession::new_http2(session).respond_error(status).await }).await)
        }
    }
}

async fn receive(gate: &Arc<Worker>, caller: &ConnectionInfo, session: &HttpSession) -> Result<Reception, CloseReason> {
    let head = session.req_header();
    if head_size(head) as u64 > gate.node.with_snapshot(|snapshot| snapshot.config.connections.max_header_size.0) {
        return Err(CloseReason::HeaderSize);
    }
    let mut headers = header_maps::fields(&head.headers);
    headers.extend(head.uri.authority().map(|authority| Header { name: "host", value: authority.as_str().as_bytes() }));
    let request =
        Request::new(caller.peer, head.method.as_str(), head.raw_path(), &headers).ok_or(CloseReason::Malformed)?;
    let declared = || str::from_utf8(request.header("content-length")?).ok()?.parse().ok();
    let length = if session.is_body_empty() { Some(0) } else { declared() };
    let arrival = Arrival { caller, request, target: head.raw_path(), length, arrived: &[] };
    Ok(match gate.receive(&arrival) {
        Ok(reception) => reception,
        Err(adjourned) => Box::pin(gate.resume(adjourned, &arrival)).await,
    })
}

async fn answer(session: HttpSession, mut exchange: Box<RequestContext>, reply: Reply) {
    let _ = answer::send(&mut ServerSession::new_http2(session), &mut exchange, &reply).await;
}

async fn forward(
    gate: &Worker,
    mut session: HttpSession,
    mut exchange: Box<RequestContext>,
    handle: &Arc<ConnectionHandle>,
) {
    if exchange.verdict.hold > 0 && !gate.pace(&mut exchange, hang_up(&mut session)).await {
        return;
    }
    let upload = (!session.is_body_empty()).then(|| Upload::start(&exchange, handle));
    let mut session = ServerSession::new_http2(session);
    if let Some(upload) = upload.as_ref().filter(|upload| !upload.may_stream(gate, &exchange)) {
        // Pingora sends the origin what is in this buffer first. It holds the prelude and one more frame.
        session.enable_retry_buffering();
        let gather = async {
            while (session.body_bytes_read() as u64) < PRELUDE_BYTES && !session.is_body_done() {
                let Some(chunk) = session.read_request_body().await? else { break };
                upload.credit(chunk.len());
            }
            pingora::Result::<()>::Ok(())
        };
        match upload.watch(gather).await {
            Some(Ok(())) => {}
            Some(Err(_)) => return,
            None => return drop(answer::send(&mut session, &mut exchange, &Reply::Status(408)).await),
        }
    }
    gate.forward(session, exchange, upload.as_ref()).await;
}

/// About what the head would take in HTTP/1.
fn head_size(head: &RequestHeader) -> usize {
    let fields = head.headers.iter().map(|(name, value)| name.as_str().len() + value.len() + ": \r\n".len());
    head.raw_path().len() + fields.sum::<usize>()
}

/// Whether the h2 crate ended the connection over what the client sent.
fn is_protocol_fault(error: &pingora::Error) -> bool {
    error.root_cause().downcast_ref::<h2::Error>().is_some_and(h2::Error::is_library)
}

async fn hang_up(session: &mut HttpSession) {
    let _ = session.idle().await;
}
