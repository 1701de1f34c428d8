//! Sends the frames of an HTTP/2 connection's turn in one write.
//!
//! The h2 crate flushes after each body, which would cost a system call for each response. Here its records stay in
//! TLS's own buffer until that is full, or the connection has nothing more to do.

use std::future::poll_fn;
use std::io::{self, IoSlice, Write};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::either::Either;

use crate::downstream::Transport;

/// The h2 crate has one, and the connection's loop another.
#[derive(Clone)]
pub struct Corked(Arc<Mutex<State>>);

struct State {
    transport: Transport,
    /// The client takes no more for now, so no more is buffered for it.
    is_blocked: bool,
}

impl Corked {
    pub fn new(transport: Transport) -> Self {
        Corked(Arc::new(Mutex::new(State { transport, is_blocked: false })))
    }

    /// `None` while the h2 crate still has its own.
    pub fn into_transport(self) -> Option<Transport> {
        Arc::into_inner(self.0).map(|state| state.into_inner().transport)
    }

    /// Runs `work`, and sends what is buffered whenever that waits. `None` if the sending fails.
    pub async fn drive<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        poll_fn(|cx| {
            if let Poll::Ready(done) = work.as_mut().poll(cx) {
                return Poll::Ready(Some(done));
            }
            let mut state = self.0.lock();
            let was_blocked = state.is_blocked;
            if ready!(state.poll_send(cx)).is_err() {
                return Poll::Ready(None);
            }
            // `work` may be waiting for just this.
            if was_blocked {
                cx.waker().wake_by_ref();
            }
            Poll::Pending
        })
        .await
    }
}

impl State {
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let sent = Pin::new(&mut self.transport).poll_flush(cx);
        self.is_blocked = sent.is_pending();
        sent
    }
}

impl AsyncRead for Corked {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().transport).poll_read(cx, buf)
    }
}

impl AsyncWrite for Corked {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let state = &mut *self.0.lock();
        if let (Either::Right(tls), false) = (&mut state.transport, state.is_blocked)
            && let taken @ 1.. = tls.get_mut().1.writer().write_vectored(bufs)?
        {
            return Poll::Ready(Ok(taken));
        }
        ready!(state.poll_send(cx))?;
        match &mut state.transport {
            Either::Left(socket) => Pin::new(socket).poll_write_vectored(cx, bufs),
            Either::Right(tls) => Poll::Ready(tls.get_mut().1.writer().write_vectored(bufs)),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// `drive` does this.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().transport).poll_shutdown(cx)
    }
}
