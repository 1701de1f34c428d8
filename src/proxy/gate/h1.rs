//! One HTTP/1 connection: each head is read and judged here, and only an allowed request goes
//! further. A refusal or a tarpitted request never costs a Pingora session.

use std::sync::Arc;

use bytes::Buf;

use super::head::{self, Framing, Head};
use super::limiter::{ConnectionHandle, ConnectionState};
use super::wire::{BufferedStream, GATHER_BYTES};
use super::{ConnectionInfo, Place, Worker, lend};
use crate::alarm::Alarm;
use crate::cache::Object;
use crate::engine::Request;
use crate::proxy::answer::{self, Reply};
use crate::proxy::exchange::RequestContext;
use crate::proxy::reception::{Adjourned, Arrival, Reception};
use crate::proxy::relay::{Http1, Order, Relayed};
use crate::proxy::stored;
use crate::telemetry::CloseReason;

/// What is left of a request once everything that needs no waiting is done.
enum Next {
    /// The whole answer is queued, and then the connection is kept or not.
    Flush(bool),
    /// So is the head, but this body is too large to copy.
    Send(Box<RequestContext>, Arc<Object>, bool),
    /// The head, of this length, is still unread.
    Resume(Box<Adjourned>, usize),
    Forward(Box<RequestContext>, usize, Framing),
    Relay(Box<RequestContext>, Order, Framing),
    Tarpit(Box<RequestContext>, Place, Framing),
    /// What came is no request.
    Fault(CloseReason),
    Gone,
}

pub async fn serve(
    gate: &Arc<Worker>,
    caller: &ConnectionInfo,
    mut wire: BufferedStream,
    handle: &Arc<ConnectionHandle>,
) {
    let (mut first, mut alarm) = (true, Alarm::default());
    loop {
        let mut next = match read_head(gate, &mut wire, handle, &mut alarm, std::mem::take(&mut first)).await {
            Ok(len) => receive(gate, caller, &mut wire, len).unwrap_or_else(Next::Fault),
            Err(reason) => reason.map_or(Next::Gone, Next::Fault),
        };
        if let Next::Resume(adjourned, len) = next {
            next = Box::pin(resume(gate, caller, &mut wire, adjourned, len)).await.unwrap_or_else(Next::Fault);
        }
        let keep = match next {
            Next::Flush(keep) => wire.flush().await && keep,
            Next::Send(_exchange, object, keep) => Box::pin(wire.send(&object.body, b"")).await && keep,
            Next::Relay(exchange, order, framing) => Box::pin(relay(gate, &mut wire, exchange, order, framing)).await,
            Next::Forward(exchange, len, framing) => {
                let head = wire.unread.split_to(len);
                let Some(returned) = Box::pin(lend::forward(gate, wire, head, exchange, framing, handle)).await else {
                    return;
                };
                wire = returned.0;
                returned.1
            }
            Next::Tarpit(mut exchange, place, framing) => {
                handle.set(ConnectionState::Tarpitted);
                if !Box::pin(gate.hold_in_tarpit(&mut exchange, wire.hang_up())).await {
                    return;
                }
                drop(place);
                let keep = answer(gate, &mut wire, exchange, &Reply::Refusal, framing.keep_alive);
                wire.flush().await && keep
            }
            Next::Fault(reason) => {
                gate.node.metrics.closed(reason).inc();
                if reason != CloseReason::Idle {
                    answer::write_bare(&mut wire.unsent, reason);
                    // A client that ran out of time is given no more of it.
                    wire.body_left = (reason == CloseReason::HeaderTimeout).then_some(0);
                    wire.unread.clear();
                }
                false
            }
            Next::Gone | Next::Resume(..) => return,
        };
        if !keep {
            break;
        }
    }
    handle.set(ConnectionState::Arriving);
    Box::pin(wire.close()).await;
}

/// Returns the length of the head that `wire.unread` then starts with. `Err(None)` means that the client has gone.
async fn read_head(
    gate: &Worker,
    wire: &mut BufferedStream,
    handle: &ConnectionHandle,
    alarm: &mut Alarm,
    first: bool,
) -> Result<usize, Option<CloseReason>> {
    let (idle_wait, most) = gate.node.with_snapshot(|snapshot| {
        let limits = &snapshot.config.connections;
        (*limits.idle_timeout, limits.max_header_size.0 as usize)
    });
    if wire.unread.is_empty() && !first {
        handle.set(ConnectionState::Idle);
        alarm.within(idle_wait, wire.fill()).await.ok_or(CloseReason::Idle)?.then_some(()).ok_or(None)?;
    } else if !first {
        // Pipelined requests must not keep the thread to themselves.
        tokio::task::consume_budget().await;
    }
    let len = match head_in(wire, 0, most)? {
        Some(len) => len,
        None => Box::pin(gather_head(gate, wire, handle, alarm, most)).await?,
    };
    handle.set(ConnectionState::Busy);
    Ok(len)
}

async fn gather_head(
    gate: &Worker,
    wire: &mut BufferedStream,
    handle: &ConnectionHandle,
    alarm: &mut Alarm,
    most: usize,
) -> Result<usize, Option<CloseReason>> {
    let gather = async {
        let mut searched = 0;
        loop {
            if searched == 0 && !wire.unread.is_empty() {
                if head::is_hopeless(&wire.unread) {
                    return Err(Some(CloseReason::Malformed));
                }
                handle.set(ConnectionState::Arriving);
            }
            searched = wire.unread.len();
            wire.fill().await.then_some(()).ok_or(None)?;
            if let Some(len) = head_in(wire, searched, most)? {
                return Ok(len);
            }
        }
    };
    match alarm.within(gate.node.with_snapshot(|snapshot| *snapshot.config.connections.header_timeout), gather).await {
        Some(gathered) => gathered,
        // A browser's spare connection that was never used gets no 408, which it might take for
        // the answer to its next request.
        None if wire.unread.is_empty() => {
            gate.node.metrics.closed(CloseReason::HeaderTimeout).inc();
            Err(None)
        }
        None => Err(Some(CloseReason::HeaderTimeout)),
    }
}

/// The length of the head, if all of it is here. Its first `searched` bytes have been looked at.
fn head_in(wire: &mut BufferedStream, searched: usize, most: usize) -> Result<Option<usize>, CloseReason> {
    if searched == 0 {
        wire.unread.advance(wire.unread.iter().take_while(|b| matches!(b, b'\r' | b'\n')).count());
    }
    let end = head::end(&wire.unread, searched);
    if end.unwrap_or(wire.unread.len()) <= most { Ok(end) } else { Err(CloseReason::HeaderSize) }
}

fn arrival<'a>(
    caller: &'a ConnectionInfo,
    head: &'a Head<'a>,
    arrived: &'a [u8],
) -> Result<(Arrival<'a>, Framing), CloseReason> {
    let request = Request::new(caller.peer, head.method, head.target, head.headers).ok_or(CloseReason::Malformed)?;
    let framing = head.framing(&request).ok_or(CloseReason::Malformed)?;
    Ok((Arrival { caller, request, target: head.target, length: framing.length, arrived }, framing))
}

fn receive(
    gate: &Arc<Worker>,
    caller: &ConnectionInfo,
    wire: &mut BufferedStream,
    len: usize,
) -> Result<Next, CloseReason> {
    let mut room = Head::ROOM;
    let head = Head::parse(&wire.unread[..len], &mut room)?;
    let (arrival, framing) = arrival(caller, &head, &wire.unread[len..])?;
    Ok(match gate.receive(&arrival) {
        Ok(reception) => begin(gate, wire, reception, len, framing),
        Err(adjourned) => Next::Resume(adjourned, len),
    })
}

async fn resume(
    gate: &Arc<Worker>,
    caller: &ConnectionInfo,
    wire: &mut BufferedStream,
    adjourned: Box<Adjourned>,
    len: usize,
) -> Result<Next, CloseReason> {
    // No more room than it needs, since this is held while it waits.
    let mut room = Box::new_uninit_slice(memchr::memchr_iter(b'\n', &wire.unread[..len]).count());
    let head = Head::parse(&wire.unread[..len], &mut room)?;
    let (arrival, framing) = arrival(caller, &head, &wire.unread[len..])?;
    let reception = gate.resume(adjourned, &arrival).await;
    Ok(begin(gate, wire, reception, len, framing))
}

fn begin(gate: &Worker, wire: &mut BufferedStream, reception: Reception, len: usize, framing: Framing) -> Next {
    wire.body_left = framing.length;
    if !matches!(reception, Reception::Forward(_)) {
        wire.unread.advance(len);
    }
    match reception {
        Reception::Answer(exchange, reply, keep) => {
            Next::Flush(answer(gate, wire, exchange, &reply, keep && framing.keep_alive))
        }
        Reception::Stored(mut exchange, object) => {
            let keep = framing.keep_alive && !gate.node.is_draining();
            let out = wire.reserve(object.fields.len() + object.body.len());
            let body = stored::write_h1(out, &mut exchange, &object, keep);
            if body.len() > GATHER_BYTES {
                return Next::Send(exchange, object, keep);
            }
            out.extend_from_slice(body);
            Next::Flush(keep)
        }
        Reception::Relay(exchange, order) => Next::Relay(exchange, order, framing),
        Reception::Forward(exchange) => Next::Forward(exchange, len, framing),
        Reception::Tarpit(exchange, place) => Next::Tarpit(exchange, place, framing),
        Reception::Drop => Next::Gone,
    }
}

/// Queues Tanggul's own answer. True if the connection can then take another request.
pub fn answer(
    gate: &Worker,
    wire: &mut BufferedStream,
    mut exchange: Box<RequestContext>,
    reply: &Reply,
    keep_alive: bool,
) -> bool {
    wire.skip_body();
    let keep = keep_alive && wire.body_left == Some(0) && !gate.node.is_draining();
    answer::write_h1(wire.reserve(512), &mut exchange, reply, keep);
    keep
}

/// True if the connection can take another request.
async fn relay(
    gate: &Worker,
    wire: &mut BufferedStream,
    mut exchange: Box<RequestContext>,
    order: Order,
    framing: Framing,
) -> bool {
    wire.skip_body();
    if exchange.verdict.hold > 0 && !Box::pin(gate.pace(&mut exchange, wire.hang_up())).await {
        return false;
    }
    let mut client = Http1::new(wire, framing.http_1_1, framing.keep_alive);
    match gate.relay(&mut client, &mut exchange, &order).await {
        Relayed::Whole => client.keep_alive,
        Relayed::Instead(reply) => {
            let keep = answer(gate, wire, exchange, &reply, framing.keep_alive);
            wire.flush().await && keep
        }
        Relayed::Cut => {
            if !framing.http_1_1 {
                wire.break_off();
            }
            false
        }
    }
}
