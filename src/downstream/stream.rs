//! An HTTP/1 connection's bytes: what has been read and not yet used, and what is queued to be sent.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use smallvec::SmallVec;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, timeout};
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use super::client::GATHER_BYTES;
use super::socket::Socket;
use super::spare;

const READ_BYTES: usize = 2048;
const HEAD_BYTES: usize = 512;
const MAX_PIECES_IN_A_WRITE: usize = 8;
/// The bounds on `Closing::Linger`: in all, on a silence, and on what is read.
const LINGER: Duration = Duration::from_secs(5);
const LINGER_SILENCE: Duration = Duration::from_secs(1);
const LINGER_BYTES: usize = 64 << 20;
/// The first two give way to this while the end of the answer is still on its way.
const LINGER_WHILE_SENDING: Duration = Duration::from_secs(30);

pub type Transport = Either<Socket, Box<TlsStream<Socket>>>;

/// How a connection is to end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Closing {
    /// It is shut down, and lingers only for a client that reads slowly.
    Orderly,
    /// The same, and what the client is still sending is read and thrown away. Closing on unread
    /// input would reset the connection, and the client would lose its answer (RFC 9112 §9.6).
    Linger,
    /// With a reset, which is how a client whose body ends with the connection learns that it broke off.
    Reset,
    /// Nothing more is owed to the client.
    Drop,
}

pub struct BufferedStream {
    transport: Transport,
    pub unread: BytesMut,
    /// Heads and small pieces, of which `sent` bytes are gone.
    gathered: Vec<u8>,
    sent: usize,
    /// What follows `gathered`, and is too large to copy.
    queued: VecDeque<Bytes>,
}

impl BufferedStream {
    pub fn new(transport: Transport) -> Self {
        BufferedStream { transport, unread: BytesMut::new(), gathered: Vec::new(), sent: 0, queued: VecDeque::new() }
    }

    pub fn socket(&mut self) -> &mut Socket {
        match &mut self.transport {
            Either::Left(socket) => socket,
            Either::Right(tls) => tls.get_mut().0,
        }
    }

    /// A plain connection for another protocol, which will read again what is unread.
    pub fn into_transport(mut self) -> Transport {
        let unread = [&std::mem::take(&mut self.unread)[..], &self.socket().replay[..]].concat();
        self.socket().replay = unread.into();
        self.transport
    }

    /// A copy, so that a request that waits holds its head alone, and the read buffer is free for others.
    pub fn take_head(&mut self, len: usize) -> Vec<u8> {
        let head = self.unread[..len].to_vec();
        self.unread.advance(len);
        head
    }

    /// Reads more into `unread`. False at the end of the stream.
    pub async fn fill(&mut self) -> bool {
        poll_fn(|cx| self.poll_fill(cx)).await
    }

    pub fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        if self.unread.capacity() == 0 {
            self.unread = spare::unread();
        }
        if self.unread.capacity() - self.unread.len() < READ_BYTES / 2 {
            self.unread.reserve(READ_BYTES);
        }
        let read = tokio_util::io::poll_read_buf(Pin::new(&mut self.transport), cx, &mut self.unread);
        if read.is_pending() && self.unread.is_empty() {
            spare::give_unread(std::mem::take(&mut self.unread), READ_BYTES);
        }
        read.map(|read| read.is_ok_and(|len| len > 0))
    }

    /// The buffer that a head is written to. No body may be queued.
    pub(super) fn head_buffer(&mut self) -> &mut Vec<u8> {
        if self.gathered.capacity() == 0 {
            self.gathered = spare::unsent();
        }
        self.gathered.reserve(HEAD_BYTES);
        &mut self.gathered
    }

    pub(super) fn write(&mut self, data: Bytes) {
        if self.gathered.len() + data.len() > GATHER_BYTES || !self.queued.is_empty() {
            self.queued.push_back(data);
        } else {
            self.head_buffer().extend_from_slice(&data);
        }
    }

    /// For the few bytes that frame a chunk.
    pub(super) fn write_slice(&mut self, bytes: &[u8]) {
        if self.queued.is_empty() {
            self.head_buffer().extend_from_slice(bytes);
        } else {
            self.queued.push_back(Bytes::copy_from_slice(bytes));
        }
    }

    pub(super) fn is_backlogged(&self) -> bool {
        !self.queued.is_empty()
    }

    pub(super) fn unsent(&self) -> usize {
        self.gathered.len() - self.sent + self.queued.iter().map(Bytes::len).sum::<usize>()
    }

    pub(super) fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.sent < self.gathered.len() || !self.queued.is_empty() {
            let (transport, gathered) = (Pin::new(&mut self.transport), &self.gathered[self.sent..]);
            let written = if self.queued.is_empty() {
                ready!(transport.poll_write(cx, gathered))?
            } else {
                let all = std::iter::once(gathered).chain(self.queued.iter().map(|piece| &piece[..]));
                let pieces: SmallVec<[_; MAX_PIECES_IN_A_WRITE]> =
                    all.take(MAX_PIECES_IN_A_WRITE).map(IoSlice::new).collect();
                ready!(transport.poll_write_vectored(cx, &pieces))?
            };
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.advance(written);
        }
        if self.sent > 0 {
            spare::give_unsent(std::mem::take(&mut self.gathered));
            self.sent = 0;
        }
        Pin::new(&mut self.transport).poll_flush(cx)
    }

    fn advance(&mut self, mut written: usize) {
        let gathered = written.min(self.gathered.len() - self.sent);
        self.sent += gathered;
        written -= gathered;
        while let Some(piece) = self.queued.front_mut() {
            if written < piece.len() {
                return piece.advance(written);
            }
            written -= piece.len();
            self.queued.pop_front();
        }
    }

    pub async fn close(mut self, how: Closing) {
        match how {
            Closing::Drop => {}
            Closing::Reset => self.socket().reset_on_close(),
            Closing::Orderly if !self.socket().has_been_blocked() => {
                drop(timeout(LINGER, self.transport.shutdown()).await)
            }
            Closing::Orderly | Closing::Linger => drop(timeout(LINGER_WHILE_SENDING, self.linger()).await),
        }
    }

    async fn linger(&mut self) -> io::Result<()> {
        self.transport.shutdown().await?;
        let (mut discarded, began) = (0, Instant::now());
        while discarded < LINGER_BYTES {
            match timeout(LINGER_SILENCE, self.fill()).await {
                Ok(false) => break,
                Ok(true) if began.elapsed() < LINGER => {}
                _ if self.socket().is_sending() => {}
                _ => break,
            }
            discarded += self.unread.len();
            self.unread.clear();
            self.unread.reserve(discarded.min(GATHER_BYTES));
        }
        Ok(())
    }
}
