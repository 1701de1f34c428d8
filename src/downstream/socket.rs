//! A client's TCP stream, which fails when the client reads too slowly.

use std::io::{self, IoSlice};
use std::os::fd::AsRawFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use pingora::protocols::l4::ext::get_tcp_info;
use prometheus::IntCounter;
use rustix::net::{SendFlags, sendmsg};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep};

use super::connection::{ConnectionHandle, MinReadRate};
use crate::message::hello::{Hello, read_hello};

const MAX_HELLO_READS: usize = 8;

pub struct Socket {
    pub tcp: TcpStream,
    /// Bytes that were read ahead, such as those behind a PROXY header.
    pub replay: Bytes,
    pub min_read_rate: MinReadRate,
    /// It is about to be shut down, so the last bytes can leave in one packet with the FIN.
    pub is_ending: bool,
    slow_reads: IntCounter,
    handle: Arc<ConnectionHandle>,
    pace: Option<Box<Pace>>,
}

/// Only time in which a write is blocked counts against the client. Its progress is what the kernel
/// says it has acknowledged, since a slow link may take long to make the socket writable again.
struct Pace {
    blocked: Option<Pin<Box<Sleep>>>,
    window_left: Duration,
    acknowledged_at_start: u64,
    bytes_due: u64,
}

impl Socket {
    pub fn new(
        tcp: TcpStream,
        handle: Arc<ConnectionHandle>,
        min_read_rate: MinReadRate,
        slow_reads: IntCounter,
    ) -> Self {
        Socket { tcp, replay: Bytes::new(), min_read_rate, is_ending: false, slow_reads, handle, pace: None }
    }

    /// Reads ahead for the TLS ClientHello. One that comes in many pieces is not waited for, since each piece means
    /// reading it all again.
    pub async fn peek_hello(&mut self) -> Hello {
        let mut bytes = BytesMut::from(&self.replay[..]);
        let mut hello = read_hello(&bytes);
        for _ in 0..MAX_HELLO_READS {
            bytes.reserve(2048);
            if hello != Hello::Incomplete || !self.tcp.read_buf(&mut bytes).await.is_ok_and(|read| read > 0) {
                break;
            }
            hello = read_hello(&bytes);
        }
        self.replay = bytes.freeze();
        hello
    }

    /// Returns if the client leaves without sending any more.
    pub async fn closed(&self) {
        if self.tcp.peek(&mut [0]).await.is_ok_and(|len| len > 0) {
            std::future::pending().await
        }
    }

    /// Whether the client has been slow to take what it was sent.
    pub fn has_been_blocked(&self) -> bool {
        self.pace.is_some()
    }

    /// Whether the kernel still holds bytes that the client has not acknowledged.
    pub fn is_sending(&self) -> bool {
        get_tcp_info(self.tcp.as_raw_fd()).is_ok_and(|info| info.tcpi_notsent_bytes > 0 || info.tcpi_unacked > 0)
    }

    pub fn reset_on_close(&self) {
        let _ = socket2::SockRef::from(&self.tcp).set_linger(Some(Duration::ZERO));
    }

    fn paced(&mut self, cx: &mut Context<'_>, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if written.is_ready() {
            if let Some(pace) = &mut self.pace
                && let Some(timer) = pace.blocked.take()
            {
                pace.window_left = timer.deadline().saturating_duration_since(Instant::now());
                self.handle.set_stuck(false);
            }
            return written;
        }
        let acknowledged = |tcp: &TcpStream| get_tcp_info(tcp.as_raw_fd()).map_or(0, |info| info.tcpi_bytes_acked);
        loop {
            let pace = self.pace.get_or_insert_with(|| {
                let MinReadRate { bytes_a_second, window } = self.min_read_rate;
                let bytes_due = (window.as_secs_f64() * bytes_a_second as f64) as u64;
                Box::new(Pace {
                    blocked: None,
                    window_left: window,
                    acknowledged_at_start: acknowledged(&self.tcp),
                    bytes_due,
                })
            });
            let timer = pace.blocked.get_or_insert_with(|| {
                self.handle.set_stuck(true);
                Box::pin(sleep(pace.window_left))
            });
            ready!(timer.as_mut().poll(cx));
            if acknowledged(&self.tcp).saturating_sub(pace.acknowledged_at_start) < pace.bytes_due.max(1) {
                if std::mem::replace(&mut pace.bytes_due, u64::MAX) != u64::MAX {
                    self.slow_reads.inc();
                    // A reset, so that the kernel does not go on holding what is unsent.
                    self.reset_on_close();
                }
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
            self.pace = None;
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.replay.is_empty() {
            return Pin::new(&mut self.tcp).poll_read(cx, buf);
        }
        let len = self.replay.len().min(buf.remaining());
        buf.put_slice(&self.replay[..len]);
        self.replay.advance(len);
        if self.replay.is_empty() {
            self.replay = Bytes::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        if self.is_ending {
            return self.poll_write_vectored(cx, &[IoSlice::new(buf)]);
        }
        let written = Pin::new(&mut self.tcp).poll_write(cx, buf);
        self.paced(cx, written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let held_back = || sendmsg(&self.tcp, bufs, &mut Default::default(), SendFlags::MORE | SendFlags::NOSIGNAL);
        let written = match self.is_ending.then(held_back) {
            Some(Ok(len)) => Poll::Ready(Ok(len)),
            _ => Pin::new(&mut self.tcp).poll_write_vectored(cx, bufs),
        };
        self.paced(cx, written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_shutdown(cx)
    }
}
