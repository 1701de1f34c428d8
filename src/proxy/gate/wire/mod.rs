//! An HTTP/1 connection's bytes.

mod lent;
mod spare;

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
pub use lent::Lent;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use super::socket::Socket;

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

pub struct BufferedStream {
    link: Link,
    /// Read from the client and not yet used.
    pub unread: BytesMut,
    pub unsent: Vec<u8>,
    sent: usize,
    broken_off: bool,
    /// How much of the present request's body is still to come. `None` when only Pingora can tell.
    pub body_left: Option<u64>,
}

impl BufferedStream {
    pub fn new(link: Link) -> Self {
        BufferedStream {
            link,
            unread: BytesMut::new(),
            unsent: Vec::new(),
            sent: 0,
            broken_off: false,
            body_left: Some(0),
        }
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
