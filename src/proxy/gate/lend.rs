//! Lends an HTTP/1 connection to Pingora for one request.

use std::sync::Arc;

use bytes::BytesMut;
use parking_lot::Mutex;
use pingora::protocols::http::ServerSession;

use super::Worker;
use super::h1::answer;
use super::head::{self, Framing};
use super::limiter::{ConnectionHandle, ConnectionState};
use super::wire::{BufferedStream, Lent};
use crate::proxy::answer::Reply;
use crate::proxy::exchange::RequestContext;
use crate::proxy::forward::Forwarded;
use crate::proxy::upload::{PRELUDE_BYTES, Upload};

/// Returns the wire, and whether it can take another request.
pub async fn forward(
    gate: &Worker,
    mut wire: BufferedStream,
    head: BytesMut,
    mut exchange: Box<RequestContext>,
    framing: Framing,
    handle: &Arc<ConnectionHandle>,
) -> Option<(BufferedStream, bool)> {
    if exchange.verdict.hold > 0 && !gate.pace(&mut exchange, wire.hang_up()).await {
        return None;
    }
    let mut next_chunk = 0;
    let mut arrived = |unread: &[u8]| match framing.length {
        Some(length) => unread.len() as u64 >= length.min(PRELUDE_BYTES),
        None => unread.len() as u64 >= PRELUDE_BYTES || head::chunks_end(unread, &mut next_chunk),
    };
    let upload = (framing.length != Some(0)).then(|| Upload::start(&exchange, handle));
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
        handle.set(ConnectionState::Arriving);
        match upload.watch(gather).await {
            Some(true) => handle.set(ConnectionState::Busy),
            Some(false) => return None,
            None => {
                answer(gate, &mut wire, exchange, &Reply::Status(408), false);
                wire.flush().await;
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
