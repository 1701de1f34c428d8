//! Binds listeners and accepts from them.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::net::{SocketFlags, acceptfrom_with};
use socket2::{Domain, Socket, TcpKeepalive, Type};
use tokio::io::unix::AsyncFd;
use tokio_util::sync::CancellationToken;

use super::limiter::ConnectionLimiter;
use super::worker::{ListenerConfig, Worker};
use crate::telemetry::Metrics;

const BACKLOG: i32 = 8192;
/// The most that the kernel holds unsent for one client, which is what a slow reader can pin there.
const MAX_UNSENT: u32 = 32 << 10;
const KEEPALIVE: Duration = Duration::from_secs(60);
/// Accepts in a row before other tasks on the thread get a turn.
const ACCEPT_BATCH: usize = 64;
const ACCEPT_RETRY: Duration = Duration::from_millis(10);

/// The options set here are inherited by every accepted connection. `v6_only` leaves the same
/// port's IPv4 side to another listener.
pub fn bind(address: SocketAddr, v6_only: bool) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
    let _ = socket.set_tcp_notsent_lowat(MAX_UNSENT);
    if address.is_ipv6() {
        socket.set_only_v6(v6_only)?;
    }
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

pub struct Acceptor {
    pub listener: TcpListener,
    pub settings: Arc<ListenerConfig>,
    pub workers: Vec<Arc<Worker>>,
    pub limiter: Arc<ConnectionLimiter>,
    pub metrics: Arc<Metrics>,
}

impl Acceptor {
    pub async fn run(self, stop: CancellationToken) {
        // Tokio's own `accept` would register each connection here, only for it to move to a worker.
        #[allow(
            deprecated,
            reason = "the hazard is a descriptor closed early, and this one is borrowed for as long as it is watched"
        )]
        let Ok(ready) = AsyncFd::new(self.listener.as_fd()) else {
            return tracing::error!("cannot watch a listener");
        };
        while let Some(Ok(mut guard)) = stop.run_until_cancelled(ready.readable()).await {
            match (0..ACCEPT_BATCH).try_for_each(|_| self.accept()) {
                Ok(()) => tokio::task::yield_now().await,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => guard.clear_ready(),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                // Most likely the descriptors have run out, so stalled clients give some back.
                Err(error) => {
                    self.metrics.accept_errors.inc();
                    tracing::warn!("cannot accept a connection: {error}");
                    for _ in 0..ACCEPT_BATCH / 4 {
                        self.limiter.free_a_descriptor();
                    }
                    tokio::time::sleep(ACCEPT_RETRY).await;
                }
            }
        }
        // What the kernel has accepted already would be reset when the listener closes.
        let _ = (0..BACKLOG).try_for_each(|_| self.accept());
    }

    fn accept(&self) -> io::Result<()> {
        let (stream, peer) = acceptfrom_with(&self.listener, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC)?;
        if let Some(peer) = peer.and_then(|peer| SocketAddr::try_from(peer).ok()) {
            Worker::admit(&self.workers, &self.settings, stream.into(), peer.ip().to_canonical());
        }
        Ok(())
    }
}
