//! The view of a connection that Pingora gets for one request.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use async_trait::async_trait;
use bytes::Buf;
use parking_lot::Mutex;
use pingora::protocols::raw_connect::ProxyDigest;
use pingora::protocols::{
    GetProxyDigest, GetSocketDigest, GetTimingDigest, Peek, Shutdown, SocketDigest, Ssl, TimingDigest, UniqueID,
};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{BufferedStream, GATHER_BYTES, READ_CHUNK};

/// The wire, on loan to Pingora. It ends where the request ends, so Pingora never reads into the
/// next one, and the gate still has the connection however Pingora leaves it.
pub struct Lent(pub Arc<Mutex<BufferedStream>>);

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
pingora_stream!(crate::proxy::gate::frames::Watched);
