//! Watches a client's HTTP/2 frames go by, for what the h2 crate does not bound: the time that a
//! header block takes, and the rate of cancelled streams.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};

use super::cork::Corked;
use crate::config::Connections;
use crate::node::Node;
use crate::telemetry::CloseReason;

const PREFACE_BYTES: usize = 24;
const RESET_WINDOW: Duration = Duration::from_secs(10);
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const CONTINUATION: u8 = 9;
const END_HEADERS: u8 = 4;

/// Follows frame boundaries, and nothing more.
pub struct Scanner {
    head: [u8; 9],
    head_len: usize,
    payload_left: usize,
    /// A header block has begun, and whether the present frame is its last.
    block: Option<bool>,
    pub blocks_ended: u64,
    pub resets: u32,
}

impl Scanner {
    pub fn new() -> Self {
        Scanner { head: [0; 9], head_len: 0, payload_left: PREFACE_BYTES, block: None, blocks_ended: 0, resets: 0 }
    }

    pub fn in_headers(&self) -> bool {
        self.block.is_some() || (self.head_len > 3 && self.head[3] == HEADERS)
    }

    pub fn scan(&mut self, mut bytes: &[u8]) {
        loop {
            let skipped = self.payload_left.min(bytes.len());
            (self.payload_left, bytes) = (self.payload_left - skipped, &bytes[skipped..]);
            if self.payload_left == 0 && self.block.take_if(|last| *last).is_some() {
                self.blocks_ended += 1;
            }
            let taken = (self.head.len() - self.head_len).min(bytes.len());
            self.head[self.head_len..][..taken].copy_from_slice(&bytes[..taken]);
            (self.head_len, bytes) = (self.head_len + taken, &bytes[taken..]);
            if self.head_len < self.head.len() {
                return;
            }
            let [a, b, c, kind, flags, ..] = self.head;
            (self.head_len, self.payload_left) = (0, u32::from_be_bytes([0, a, b, c]) as usize);
            match kind {
                HEADERS | CONTINUATION => self.block = Some(flags & END_HEADERS != 0),
                RST_STREAM => self.resets = self.resets.saturating_add(1),
                _ => {}
            }
        }
    }
}

pub struct FrameWatcher {
    transport: Corked,
    node: Arc<Node>,
    scanner: Scanner,
    header_timeout: Duration,
    max_resets: u32,
    resets_since: Instant,
    /// The deadline of the header block with this number.
    deadline: Option<(u64, Pin<Box<Sleep>>)>,
}

impl FrameWatcher {
    pub fn new(transport: Corked, node: Arc<Node>, limits: &Connections) -> Self {
        let (header_timeout, max_resets) = (*limits.header_timeout, limits.h2_max_resets.0);
        FrameWatcher {
            transport,
            node,
            scanner: Scanner::new(),
            header_timeout,
            max_resets,
            resets_since: Instant::now(),
            deadline: None,
        }
    }

    fn offence(&mut self, cx: &mut Context<'_>) -> Option<CloseReason> {
        if self.scanner.resets > self.max_resets {
            return Some(CloseReason::H2Resets);
        }
        self.deadline.take_if(|(block, _)| *block != self.scanner.blocks_ended);
        if self.scanner.in_headers() {
            let (_, timer) =
                self.deadline.get_or_insert_with(|| (self.scanner.blocks_ended, Box::pin(sleep(self.header_timeout))));
            return timer.as_mut().poll(cx).is_ready().then_some(CloseReason::HeaderTimeout);
        }
        None
    }
}

impl AsyncRead for FrameWatcher {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        let read = Pin::new(&mut self.transport).poll_read(cx, buf);
        if self.scanner.resets > 0 && self.resets_since.elapsed() > RESET_WINDOW {
            (self.scanner.resets, self.resets_since) = (0, Instant::now());
        }
        self.scanner.scan(&buf.filled()[before..]);
        let Some(offence) = self.offence(cx) else { return read };
        self.node.metrics.closed(offence).inc();
        buf.set_filled(before);
        Poll::Ready(Err(io::Error::other(offence.into_str())))
    }
}

impl AsyncWrite for FrameWatcher {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.transport).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.transport).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.transport.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_shutdown(cx)
    }
}
