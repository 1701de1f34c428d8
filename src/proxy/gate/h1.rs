//! One HTTP/1 connection: each head is read and judged here, and only an allowed request goes
//! further. A refusal or a tarpitted request never costs a Pingora session.

use std::sync::Arc;

use bytes::{Buf, BytesMut};
use parking_lot::Mutex;
use pingora::protocols::http::ServerSession;

use super::door::{Doing, Seat};
use super::head::{self, Framing, Head};
use super::wire::{Lent, Wire};
use super::{Caller, Gate};
use crate::alarm::Alarm;
use crate::engine::Request;
use crate::observe::Closed;
use crate::proxy::answer::{self, Reply};
use crate::proxy::exchange::Exchange;
use crate::proxy::forward::Forwarded;
use crate::proxy::reception::{Content, Reception};
use crate::proxy::relay::{Http1, Order, Relayed};
use crate::proxy::stored;
use crate::proxy::upload::{PRELUDE_BYTES, Upload};

pub async fn serve(gate: &Arc<Gate>, caller: &Caller, mut wire: Wire, seat: &Arc<Seat>) {
    let (mut first, mut alarm) = (true, Alarm::default());
    loop {
        let received = match read_head(gate, &mut wire, seat, &mut alarm, std::mem::take(&mut first)).await {
            Ok(bytes) => receive(gate, caller, &bytes, &wire.unread)
                .await
                .map(|(reception, framing)| (reception, framing, bytes))
                .map_err(Some),
            Err(reason) => Err(reason),
        };
        let (reception, framing, bytes) = match received {
            Ok(received) => received,
            Err(None) => return,
            Err(Some(reason)) => {
                gate.node.metrics.closed(reason).inc();
                if reason != Closed::Idle {
                    answer::write_bare(&mut wire.unsent, reason);
                    // A client that ran out of time is given no more of it.
                    wire.body_left = (reason == Closed::HeaderTimeout).then_some(0);
                    wire.unread.clear();
                }
                break;
            }
        };
        wire.body_left = framing.length;
        let keep = match reception {
            Reception::Relay(exchange, order) => {
                drop(bytes);
                Box::pin(relay(gate, &mut wire, exchange, order, framing)).await
            }
            Reception::Forward(exchange) => {
                let Some(returned) = Box::pin(forward(gate, wire, bytes, exchange, framing, seat)).await else {
                    return;
                };
                wire = returned.0;
                returned.1
            }
            Reception::Answer(exchange, reply, keep) => {
                answer(gate, &mut wire, exchange, &reply, Framing { keep_alive: keep && framing.keep_alive, ..framing })
                    .await
            }
            Reception::Stored(mut exchange, object) => {
                let keep = framing.keep_alive && !gate.node.is_draining();
                let body = stored::write_h1(
                    wire.reserve(object.fields.len() + object.body.len()),
                    &mut exchange,
                    &object,
                    keep,
                );
                wire.send(body, b"").await && keep
            }
            Reception::Tarpit(mut exchange, place) => {
                drop(bytes);
                seat.set(Doing::Tarpitted);
                if !Box::pin(gate.hold_in_tarpit(&mut exchange, wire.hang_up())).await {
                    return;
                }
                drop(place);
                answer(gate, &mut wire, exchange, &Reply::Refusal, framing).await
            }
            Reception::Drop => return,
        };
        if !keep {
            break;
        }
    }
    seat.set(Doing::Arriving);
    Box::pin(wire.close()).await;
}

/// `Err(None)` means that the client has gone.
async fn read_head(
    gate: &Gate,
    wire: &mut Wire,
    seat: &Seat,
    alarm: &mut Alarm,
    first: bool,
) -> Result<BytesMut, Option<Closed>> {
    let (idle_wait, wait, most) = gate.node.with_live(|live| {
        let limits = &live.config.connections;
        (*limits.idle_timeout, *limits.header_timeout, limits.max_header_size.0 as usize)
    });
    if wire.unread.is_empty() && !first {
        seat.set(Doing::Idle);
        alarm.within(idle_wait, wire.fill()).await.ok_or(Closed::Idle)?.then_some(()).ok_or(None)?;
    } else if !first {
        // Pipelined requests must not keep the thread to themselves.
        tokio::task::consume_budget().await;
    }

    let gather = async {
        let mut searched = 0;
        loop {
            if searched == 0 {
                wire.unread.advance(wire.unread.iter().take_while(|b| matches!(b, b'\r' | b'\n')).count());
            }
            match head::end(&wire.unread, searched) {
                Some(end) if end <= most => return Ok(wire.unread.split_to(end)),
                None if wire.unread.len() <= most => {}
                _ => return Err(Some(Closed::HeaderSize)),
            }
            if searched == 0 && !wire.unread.is_empty() {
                if head::is_hopeless(&wire.unread) {
                    return Err(Some(Closed::Malformed));
                }
                seat.set(Doing::Arriving);
            }
            searched = wire.unread.len();
            wire.fill().await.then_some(()).ok_or(None)?;
        }
    };
    let bytes = alarm.within(wait, gather).await.unwrap_or(Err(Some(Closed::HeaderTimeout)));
    seat.set(Doing::Busy);
    match bytes {
        // A browser's spare connection that was never used gets no 408, which it might take for
        // the answer to its next request.
        Err(Some(Closed::HeaderTimeout)) if wire.unread.is_empty() => {
            gate.node.metrics.closed(Closed::HeaderTimeout).inc();
            Err(None)
        }
        bytes => bytes,
    }
}

async fn receive(
    gate: &Arc<Gate>,
    caller: &Caller,
    bytes: &[u8],
    arrived: &[u8],
) -> Result<(Reception, Framing), Closed> {
    let head = Head::parse(bytes)?;
    let request = Request::new(caller.peer, head.method, head.target, &head.headers).ok_or(Closed::Malformed)?;
    let framing = head.framing(&request).ok_or(Closed::Malformed)?;
    Ok((gate.receive(caller, &request, head.target, Content { length: framing.length, arrived }).await, framing))
}

/// Sends Tanggul's own answer. True if the connection can take another request.
async fn answer(gate: &Gate, wire: &mut Wire, mut exchange: Box<Exchange>, reply: &Reply, framing: Framing) -> bool {
    wire.skip_body();
    let keep = framing.keep_alive && wire.body_left == Some(0) && !gate.node.is_draining();
    answer::write_h1(wire.reserve(512), &mut exchange, reply, keep);
    drop(exchange);
    wire.flush().await && keep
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
        Relayed::Instead(reply) => answer(gate, wire, exchange, &reply, framing).await,
        Relayed::Cut => {
            if !framing.http_1_1 {
                wire.break_off();
            }
            false
        }
    }
}

/// Returns the wire, and whether it can take another request.
async fn forward(
    gate: &Gate,
    mut wire: Wire,
    head: BytesMut,
    mut exchange: Box<Exchange>,
    framing: Framing,
    seat: &Arc<Seat>,
) -> Option<(Wire, bool)> {
    if exchange.verdict.hold > 0 && !gate.pace(&mut exchange, wire.hang_up()).await {
        return None;
    }
    let mut next_chunk = 0;
    let mut arrived = |unread: &[u8]| match framing.length {
        Some(length) => unread.len() as u64 >= length.min(PRELUDE_BYTES),
        None => unread.len() as u64 >= PRELUDE_BYTES || head::chunks_end(unread, &mut next_chunk),
    };
    let upload = (framing.length != Some(0)).then(|| Upload::start(&exchange, seat));
    if let Some(upload) = upload.as_ref().filter(|upload| !arrived(&wire.unread) && !upload.may_stream(gate, &exchange))
    {
        if framing.expects_continue {
            wire.unsent.extend_from_slice(b"HTTP/1.1 100 Continue\r\n\r\n");
        }
        let gather = async {
            let mut open = wire.flush().await;
            while open && !arrived(&wire.unread) {
                let before = wire.unread.len();
                open = wire.fill().await;
                upload.credit(wire.unread.len() - before);
            }
            open
        };
        // No origin is at work on it yet, so it gives way as readily as an unfinished head.
        seat.set(Doing::Arriving);
        match upload.watch(gather).await {
            Some(true) => seat.set(Doing::Busy),
            Some(false) => return None,
            None => {
                answer(gate, &mut wire, exchange, &Reply::Status(408), Framing { keep_alive: false, ..framing }).await;
                return None;
            }
        }
    }
    if framing.upgrade {
        wire.body_left = None;
    }
    let shared = Arc::new(Mutex::new(wire));
    let mut session = ServerSession::new_http1(Box::new(Lent(shared.clone())));
    session.set_pipelined_prefix(head);
    session.set_read_timeout(None);
    let Forwarded { reusable, cut } = gate.forward(session, exchange, upload.as_ref()).await;
    let mut wire = Arc::into_inner(shared)?.into_inner();
    if upload.is_some_and(|upload| upload.was_too_slow()) {
        return None;
    }
    if cut && !framing.http_1_1 {
        wire.break_off();
    }
    if reusable {
        wire.body_left = Some(0);
    }
    let keep = reusable && wire.flush().await;
    Some((wire, keep))
}
