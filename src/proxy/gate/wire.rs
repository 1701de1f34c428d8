//! An HTTP/1 connection's bytes, and the view of them that Pingora gets for one request.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use async_trait::async_trait;
use bytes::{Buf, BytesMut};
use parking_lot::Mutex;
use pingora::protocols::raw_connect::ProxyDigest;
use pingora::protocols::{
    GetProxyDigest, GetSocketDigest, GetTimingDigest, Peek, Shutdown, SocketDigest, Ssl, TimingDigest, UniqueID,
};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::time::timeout;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use super::socket::Socket;
use super::spare;

const READ_CHUNK: usize = 2048;
/// Enough for the fields that Tanggul adds to a response.
const HEAD_ROOM: usize = 384;
/// Writes are gathered up to this size, so that a head and a small body leave in one packet.
pub const GATHER_BYTES: usize = 16 << 10;
/// After an answer to a request whose body is unread, the rest is read and thrown away for this
/// long in all, or until this long a silence. Closing at once would reset the connection, and the
/// client would lose the answer.
const LINGER: Duration = Duration::from_secs(5);
const LINGER_SILENCE: Duration = Duration::from_secs(1);
const LINGER_BYTES: usize = 64 << 20;

pub type Link = Either<Socket, Box<TlsStream<Socket>>>;

pub struct Wire {
    link: Link,
    /// Read from the client and not yet used.
    pub unread: BytesMut,
    pub unsent: Vec<u8>,
    sent: usize,
    broken_off: bool,
    /// How much of the present request's body is still to come. `None` when only Pingora can tell.
    pub body_left: Option<u64>,
}

impl Wire {
    pub fn new(link: Link) -> Self {
        Wire { link, unread: BytesMut::new(), unsent: Vec::new(), sent: 0, broken_off: false, body_left: Some(0) }
    }

    /// Reads more into `unread`. False at the end of the stream.
    pub async fn fill(&mut self) -> bool {
        std::future::poll_fn(|cx| self.poll_fill(cx)).await.is_ok_and(|read| read > 0)
    }

    pub async fn flush(&mut self) -> bool {
        std::future::poll_fn(|cx| self.poll_flush(cx)).await.is_ok()
    }

    /// Passes over the present request's body, if all of it is here.
    pub fn skip_body(&mut self) {
        if let Some(left) = self.body_left.filter(|left| *left <= self.unread.len() as u64) {
            self.unread.advance(left as usize);
            self.body_left = Some(0);
        }
    }

    /// `unsent`, with room for a head and for as much of `bytes` as is gathered behind it.
    pub fn reserve(&mut self, bytes: usize) -> &mut Vec<u8> {
        if self.unsent.capacity() == 0 {
            self.unsent = spare::unsent();
        }
        self.unsent.reserve(HEAD_ROOM + bytes.min(GATHER_BYTES));
        &mut self.unsent
    }

    /// Flushes what is unsent, then `body` and what comes `after` it. The body is copied only as far as
    /// fills the first packets.
    pub async fn send(&mut self, body: &[u8], after: &[u8]) -> bool {
        let (first, rest) = body.split_at(body.len().min(GATHER_BYTES));
        self.unsent.extend_from_slice(first);
        if !(rest.is_empty() || (self.flush().await && self.link.write_all(rest).await.is_ok())) {
            return false;
        }
        self.unsent.extend_from_slice(after);
        self.flush().await
    }

    /// Ready when the client has hung up. One that has sent its next request is not watched.
    pub fn poll_gone(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.unread.is_empty() && !ready!(self.poll_fill(cx)).is_ok_and(|read| read > 0) {
            return Poll::Ready(());
        }
        Poll::Pending
    }

    /// Returns when the client hangs up. One that sends much meanwhile is no longer watched.
    pub async fn hang_up(&mut self) {
        while self.unread.len() < 2 * READ_CHUNK {
            if !self.fill().await {
                return;
            }
        }
        std::future::pending().await
    }

    /// Makes `close` reset the connection. A client whose body ends with the connection can then tell
    /// that it broke off.
    pub fn break_off(&mut self) {
        self.broken_off = true;
    }

    pub async fn close(mut self) {
        if self.broken_off {
            return match &self.link {
                Either::Left(socket) => socket.reset_on_close(),
                Either::Right(tls) => tls.get_ref().0.reset_on_close(),
            };
        }
        let _ = timeout(LINGER, async {
            if !self.flush().await
                || self.link.shutdown().await.is_err()
                || (self.body_left == Some(0) && self.unread.is_empty())
            {
                return;
            }
            let mut discarded = 0;
            while discarded < LINGER_BYTES && timeout(LINGER_SILENCE, self.fill()).await == Ok(true) {
                discarded += self.unread.len();
                self.unread.clear();
                self.unread.reserve(discarded.min(GATHER_BYTES));
            }
        })
        .await;
    }

    fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        if self.unread.capacity() == 0 {
            self.unread = spare::unread();
        }
        if self.unread.capacity() - self.unread.len() < READ_CHUNK / 2 {
            self.unread.reserve(READ_CHUNK);
        }
        let read = tokio_util::io::poll_read_buf(Pin::new(&mut self.link), cx, &mut self.unread);
        if read.is_pending() && self.unread.is_empty() {
            spare::give_unread(std::mem::take(&mut self.unread), READ_CHUNK);
        }
        read
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.sent < self.unsent.len() {
            match ready!(Pin::new(&mut self.link).poll_write(cx, &self.unsent[self.sent..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.sent += written,
            }
        }
        spare::give_unsent(std::mem::take(&mut self.unsent));
        self.sent = 0;
        Poll::Ready(Ok(()))
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(cx))?;
        Pin::new(&mut self.link).poll_flush(cx)
    }
}

/// The wire, on loan to Pingora. It ends where the request ends, so Pingora never reads into the
/// next one, and the gate still has the connection however Pingora leaves it.
pub struct Lent(pub Arc<Mutex<Wire>>);

impl AsyncRead for Lent {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let wire = &mut *self.0.lock();
        // Pingora reads whenever it has nothing to write, and does not flush before it waits.
        if let Poll::Ready(Err(error)) = wire.poll_flush(cx) {
            return Poll::Ready(Err(error));
        }
        if wire.body_left == Some(0) {
            // Pingora is only watching for the client to hang up.
            return wire.poll_gone(cx).map(Ok);
        }
        let room =
            wire.body_left.map_or(usize::MAX, |left| usize::try_from(left).unwrap_or(usize::MAX)).min(buf.remaining());
        let before = buf.filled().len();
        if wire.unread.is_empty() && room == buf.remaining() {
            ready!(Pin::new(&mut wire.link).poll_read(cx, buf))?;
        } else {
            if wire.unread.is_empty() {
                wire.unread.reserve(room);
                ready!(wire.poll_fill(cx))?;
            }
            let len = room.min(wire.unread.len());
            buf.put_slice(&wire.unread[..len]);
            wire.unread.advance(len);
        }
        wire.body_left = wire.body_left.map(|left| left - (buf.filled().len() - before) as u64);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Lent {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        let wire = &mut *self.0.lock();
        if wire.unsent.len() + buf.len() > GATHER_BYTES {
            ready!(wire.poll_send(cx))?;
            if buf.len() > GATHER_BYTES {
                return Pin::new(&mut wire.link).poll_write(cx, buf);
            }
        }
        wire.unsent.reserve(buf.len().max(if wire.unsent.is_empty() { READ_CHUNK } else { 0 }));
        wire.unsent.extend_from_slice(buf);
        Poll::Ready(Ok(buf.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.lock().poll_flush(cx)
    }

    /// The gate does the closing.
    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}

/// Makes a stream one that Pingora accepts. It need know nothing about it: what the hooks want to
/// know comes with the exchange.
macro_rules! pingora_stream {
    ($type:ty) => {
        impl std::fmt::Debug for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("client connection")
            }
        }

        #[async_trait]
        impl Shutdown for $type {
            async fn shutdown(&mut self) {}
        }

        impl UniqueID for $type {
            fn id(&self) -> i32 {
                0
            }
        }

        impl GetTimingDigest for $type {
            fn get_timing_digest(&self) -> Vec<Option<TimingDigest>> {
                Vec::new()
            }
        }

        impl GetProxyDigest for $type {
            fn get_proxy_digest(&self) -> Option<Arc<ProxyDigest>> {
                None
            }
        }

        impl GetSocketDigest for $type {
            fn get_socket_digest(&self) -> Option<Arc<SocketDigest>> {
                None
            }
        }

        impl Ssl for $type {}
        impl Peek for $type {}
    };
}

pingora_stream!(Lent);
pingora_stream!(super::frames::Watched);
