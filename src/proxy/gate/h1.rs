//! One HTTP/1 connection: each head is read and judged here, and only an allowed request goes
//! further. A refusal or a tarpitted request never costs a Pingora session.

use std::sync::Arc;

use bytes::Buf;

use super::door::{Doing, Seat};
use super::head::{self, Framing, Head};
use super::wire::{GATHER_BYTES, Wire};
use super::{Caller, Gate, Place, lend};
use crate::alarm::Alarm;
use crate::cache::Object;
use crate::engine::Request;
use crate::proxy::answer::{self, Reply};
use crate::proxy::exchange::Exchange;
use crate::proxy::reception::{Adjourned, Arrival, Reception};
use crate::proxy::relay::{Http1, Order, Relayed};
use crate::proxy::stored;
use crate::telemetry::Closed;

/// What is left of a request once everything that needs no waiting is done.
enum Next {
    /// The whole answer is queued, and then the connection is kept or not.
    Flush(bool),
    /// So is the head, but this body is too large to copy.
    Send(Box<Exchange>, Arc<Object>, bool),
    /// The head, of this length, is still unread.
    Resume(Box<Adjourned>, usize),
    Forward(Box<Exchange>, usize, Framing),
    Relay(Box<Exchange>, Order, Framing),
    Tarpit(Box<Exchange>, Place, Framing),
    /// What came is no request.
    Fault(Closed),
    Gone,
}

pub async fn serve(gate: &Arc<Gate>, caller: &Caller, mut wire: Wire, seat: &Arc<Seat>) {
    let (mut first, mut alarm) = (true, Alarm::default());
    loop {
        let mut next = match read_head(gate, &mut wire, seat, &mut alarm, std::mem::take(&mut first)).await {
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
                let Some(returned) = Box::pin(lend::forward(gate, wire, head, exchange, framing, seat)).await else {
                    return;
                };
                wire = returned.0;
                returned.1
            }
            Next::Tarpit(mut exchange, place, framing) => {
                seat.set(Doing::Tarpitted);
                if !Box::pin(gate.hold_in_tarpit(&mut exchange, wire.hang_up())).await {
                    return;
                }
                drop(place);
                let keep = answer(gate, &mut wire, exchange, &Reply::Refusal, framing.keep_alive);
                wire.flush().await && keep
            }
            Next::Fault(reason) => {
                gate.node.metrics.closed(reason).inc();
                if reason != Closed::Idle {
                    answer::write_bare(&mut wire.unsent, reason);
                    // A client that ran out of time is given no more of it.
                    wire.body_left = (reason == Closed::HeaderTimeout).then_some(0);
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
    seat.set(Doing::Arriving);
    Box::pin(wire.close()).await;
}

/// Returns the length of the head that `wire.unread` then starts with. `Err(None)` means that the client has gone.
async fn read_head(
    gate: &Gate,
    wire: &mut Wire,
    seat: &Seat,
    alarm: &mut Alarm,
    first: bool,
) -> Result<usize, Option<Closed>> {
    let (idle_wait, most) = gate.node.with_live(|live| {
        let limits = &live.config.connections;
        (*limits.idle_timeout, limits.max_header_size.0 as usize)
    });
    if wire.unread.is_empty() && !first {
        seat.set(Doing::Idle);
        alarm.within(idle_wait, wire.fill()).await.ok_or(Closed::Idle)?.then_some(()).ok_or(None)?;
    } else if !first {
        // Pipelined requests must not keep the thread to themselves.
        tokio::task::consume_budget().await;
    }
    let len = match head_in(wire, 0, most)? {
        Some(len) => len,
        None => Box::pin(gather_head(gate, wire, seat, alarm, most)).await?,
    };
    seat.set(Doing::Busy);
    Ok(len)
}

async fn gather_head(
    gate: &Gate,
    wire: &mut Wire,
    seat: &Seat,
    alarm: &mut Alarm,
    most: usize,
) -> Result<usize, Option<Closed>> {
    let gather = async {
        let mut searched = 0;
        loop {
            if searched == 0 && !wire.unread.is_empty() {
                if head::is_hopeless(&wire.unread) {
                    return Err(Some(Closed::Malformed));
                }
                seat.set(Doing::Arriving);
            }
            searched = wire.unread.len();
            wire.fill().await.then_some(()).ok_or(None)?;
            if let Some(len) = head_in(wire, searched, most)? {
                return Ok(len);
            }
        }
    };
    match alarm.within(gate.node.with_live(|live| *live.config.connections.header_timeout), gather).await {
        Some(gathered) => gathered,
        // A browser's spare connection that was never used gets no 408, which it might take for
        // the answer to its next request.
        None if wire.unread.is_empty() => {
            gate.node.metrics.closed(Closed::HeaderTimeout).inc();
            Err(None)
        }
        None => Err(Some(Closed::HeaderTimeout)),
    }
}

/// The length of the head, if all of it is here. Its first `searched` bytes have been looked at.
fn head_in(wire: &mut Wire, searched: usize, most: usize) -> Result<Option<usize>, Closed> {
    if searched == 0 {
        wire.unread.advance(wire.unread.iter().take_while(|b| matches!(b, b'\r' | b'\n')).count());
    }
    let end = head::end(&wire.unread, searched);
    if end.unwrap_or(wire.unread.len()) <= most { Ok(end) } else { Err(Closed::HeaderSize) }
}

fn arrival<'a>(caller: &'a Caller, head: &'a Head<'a>, arrived: &'a [u8]) -> Result<(Arrival<'a>, Framing), Closed> {
    let request = Request::new(caller.peer, head.method, head.target, head.headers).ok_or(Closed::Malformed)?;
    let framing = head.framing(&request).ok_or(Closed::Malformed)?;
    Ok((Arrival { caller, request, target: head.target, length: framing.length, arrived }, framing))
}

fn receive(gate: &Arc<Gate>, caller: &Caller, wire: &mut Wire, len: usize) -> Result<Next, Closed> {
    let mut room = Head::ROOM;
    let head = Head::parse(&wire.unread[..len], &mut room)?;
    let (arrival, framing) = arrival(caller, &head, &wire.unread[len..])?;
    Ok(match gate.receive(&arrival) {
        Ok(reception) => begin(gate, wire, reception, len, framing),
        Err(adjourned) => Next::Resume(adjourned, len),
    })
}

async fn resume(
    gate: &Arc<Gate>,
    caller: &Caller,
    wire: &mut Wire,
    adjourned: Box<Adjourned>,
    len: usize,
) -> Result<Next, Closed> {
    // No more room than it needs, since this is held while it waits.
    let mut room = Box::new_uninit_slice(memchr::memchr_iter(b'\n', &wire.unread[..len]).count());
    let head = Head::parse(&wire.unread[..len], &mut room)?;
    let (arrival, framing) = arrival(caller, &head, &wire.unread[len..])?;
    let reception = gate.resume(adjourned, &arrival).await;
    Ok(begin(gate, wire, reception, len, framing))
}

fn begin(gate: &Gate, wire: &mut Wire, reception: Reception, len: usize, framing: Framing) -> Next {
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
pub fn answer(gate: &Gate, wire: &mut Wire, mut exchange: Box<Exchange>, reply: &Reply, keep_alive: bool) -> bool {
    wire.skip_body();
    let keep = keep_alive && wire.body_left == Some(0) && !gate.node.is_draining();
    answer::write_h1(wire.reserve(512), &mut exchange, reply, keep);
    keep
}

/// True if the connection can take another request.
async fn relay(gate: &Gate, wire: &mut Wire, mut exchange: Box<Exchange>, order: Order, framing: Framing) -> bool {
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
