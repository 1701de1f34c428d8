//! The first thing that a client meets: connection limits, the PROXY header, TLS, and deadlines.

mod frames;
mod h1;
mod h2;
mod head;
mod lend;
mod limiter;
mod places;
mod preamble;
mod socket;
#[cfg(test)]
mod tests;
mod wire;

use std::net::IpAddr;
use std::sync::Arc;

use limiter::{ConnectionGuard, ConnectionState};
pub use limiter::{ConnectionHandle, ConnectionLimiter};
use pingora::proxy::HttpProxy;
use pingora::server::ShutdownWatch;
use pingora::server::configuration::ServerConf;
pub use places::Place;
use rustls::HandshakeKind;
use socket::Socket;
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
pub use wire::BufferedStream;
use wire::Link;

#[cfg(feature = "fuzz")]
pub use self::{frames::Scanner, head::Head, preamble::parse as parse_proxy_header};
use super::attempts::MAX_ATTEMPTS;
use super::forward::Forwarder;
use crate::config::ShieldMode;
use crate::node::Node;
use crate::telemetry::CloseReason;
use crate::upstream::Connections;

/// Idle connections to origins that each worker's Pingora proxy keeps.
const ORIGIN_KEEPALIVE: usize = 256;

/// How one listener treats its connections.
pub struct ListenerConfig {
    pub tls: Option<TlsAcceptor>,
    pub proxy_protocol: bool,
    /// The port of HTTPS, if plain requests are redirected to it.
    pub redirect_to: Option<u16>,
}

/// What is known of a connection once it is ready for requests.
pub struct ConnectionInfo {
    pub peer: IpAddr,
    pub secure: bool,
    /// The fingerprint of its TLS handshake, taken only while the shield is on.
    pub ja4: Option<String>,
    pub redirect_to: Option<u16>,
}

/// One worker thread's gate.
///
/// Each has a Pingora proxy, and so a pool of origin connections, of its own. That spares a shared
/// lock, and it means that no origin's answer can be seen before its request has been sent whole:
/// Pingora closes a WebSocket whose 101 arrives that early.
pub struct Worker {
    pub(super) node: Arc<Node>,
    pub(super) limiter: Arc<ConnectionLimiter>,
    pub(super) proxy: Arc<HttpProxy<Forwarder>>,
    /// The relay's.
    pub(super) origins: Arc<Connections>,
    pub(super) draining: CancellationToken,
    /// Pingora's shutdown signal, which is never given: the gate does the draining.
    pub(super) never: ShutdownWatch,
    runtime: Handle,
}

impl Worker {
    pub fn new(
        node: Arc<Node>,
        limiter: Arc<ConnectionLimiter>,
        runtime: Handle,
        draining: CancellationToken,
    ) -> Arc<Self> {
        let settings = ServerConf {
            upstream_keepalive_pool_size: ORIGIN_KEEPALIVE,
            max_retries: MAX_ATTEMPTS,
            ..ServerConf::default()
        };
        let proxy = Arc::new(pingora::proxy::http_proxy(&Arc::new(settings), Forwarder));
        let origins = Connections::start(node.clock, &runtime);
        Arc::new(Worker {
            node,
            limiter,
            proxy,
            origins,
            draining,
            never: tokio::sync::watch::channel(false).1,
            runtime,
        })
    }

    /// Takes a new connection to the worker with the fewest, or closes it.
    pub fn admit(gates: &[Arc<Worker>], settings: &Arc<ListenerConfig>, stream: std::net::TcpStream, peer: IpAddr) {
        let Some(Worker { node, limiter, .. }) = gates.first().map(Arc::as_ref) else { return };
        let guard = node.with_snapshot(|snapshot| match settings.proxy_protocol {
            true if !snapshot.policy.clients.is_trusted(peer) => Err(CloseReason::ProxyHeader),
            proxied => limiter.admit(snapshot, (!proxied).then_some(peer), settings.tls.is_some()),
        });
        match guard {
            Ok(guard) => {
                let (gate, handle) = (&gates[guard.lane], guard.handle.clone());
                handle.attach(
                    gate.runtime.spawn(gate.clone().serve(settings.clone(), stream, peer, guard)).abort_handle(),
                );
            }
            Err(reason) => node.metrics.closed(reason).inc(),
        }
    }

    async fn serve(
        self: Arc<Self>,
        settings: Arc<ListenerConfig>,
        stream: std::net::TcpStream,
        peer: IpAddr,
        mut guard: ConnectionGuard,
    ) {
        let Ok(tcp) = TcpStream::from_std(stream) else { return };
        let socket = Socket::new(tcp, self.node.clone(), guard.handle.clone());
        let mut caller =
            ConnectionInfo { peer, secure: settings.tls.is_some(), ja4: None, redirect_to: settings.redirect_to };
        let link = if settings.proxy_protocol || settings.tls.is_some() {
            let limit = self.node.with_snapshot(|snapshot| *snapshot.config.connections.handshake_timeout);
            let greeting =
                Box::pin(tokio::time::timeout(limit, self.greet(&settings, socket, &mut caller, &mut guard)));
            match greeting.await.unwrap_or(Err(CloseReason::HandshakeTimeout)) {
                Ok(link) => link,
                Err(reason) => return self.node.metrics.closed(reason).inc(),
            }
        } else {
            Either::Left(socket)
        };

        if matches!(&link, Either::Right(tls) if tls.get_ref().1.alpn_protocol() == Some(b"h2")) {
            Box::pin(h2::serve(&self, caller, link, &guard.handle)).await;
        } else {
            h1::serve(&self, &caller, BufferedStream::new(link), &guard.handle).await;
        }
    }

    /// The PROXY header, then TLS.
    async fn greet(
        &self,
        settings: &ListenerConfig,
        mut socket: Socket,
        caller: &mut ConnectionInfo,
        guard: &mut ConnectionGuard,
    ) -> Result<Link, CloseReason> {
        if settings.proxy_protocol {
            caller.peer = preamble::read(&mut socket).await.ok_or(CloseReason::ProxyHeader)?.unwrap_or(caller.peer);
            self.node.with_snapshot(|snapshot| guard.assign(snapshot, caller.peer, settings.tls.is_some()))?;
        }
        let Some(acceptor) = &settings.tls else { return Ok(Either::Left(socket)) };
        // No TLS state is made for a connection that sends nothing.
        if socket.replay.is_empty() {
            socket.tcp.readable().await.map_err(|_| CloseReason::HandshakeFailed)?;
        }
        guard.handle.set(ConnectionState::Arriving);
        if self.node.shield_controller.mode() != ShieldMode::Disabled {
            caller.ja4 = socket.fingerprint().await;
        }
        let tls = Box::pin(acceptor.accept(socket)).await.map_err(|_| CloseReason::HandshakeFailed)?;
        let kind = if tls.get_ref().1.handshake_kind() == Some(HandshakeKind::Resumed) { "resumed" } else { "full" };
        self.node.metrics.tls_handshakes.with_label_values(&[kind]).inc();
        guard.handle.set(ConnectionState::Idle);
        Ok(Either::Right(Box::new(tls)))
    }
}
