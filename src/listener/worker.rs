//! A worker thread's connections, from their admission to their protocol's loop.

use std::net::IpAddr;
use std::sync::Arc;

use rustls::HandshakeKind;
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tracing::Instrument;

use super::handshakes::{Handshakes, Priority};
use super::limiter::{ConnectionGuard, ConnectionLimiter};
use super::{http1, http2, proxy_protocol};
use crate::config::ShieldMode;
use crate::downstream::{ConnectionInfo, ConnectionState, Socket, Transport};
use crate::engine::shield::ja4;
use crate::engine::{Listed, Sighting};
use crate::message::hello::Hello;
use crate::node::Node;
use crate::proxy::Proxy;
use crate::telemetry::CloseReason;
use crate::tls::{ACME_PROTOCOL, Acceptors};

/// How one listener treats its connections.
pub struct ListenerConfig {
    pub tls: Option<Acceptors>,
    pub proxy_protocol: bool,
    /// The port of HTTPS, if plain requests are redirected to it.
    pub redirect_to: Option<u16>,
}

pub struct Worker {
    node: Arc<Node>,
    limiter: Arc<ConnectionLimiter>,
    proxy: Arc<Proxy>,
    handshakes: Arc<Handshakes>,
    runtime: Handle,
}

impl Worker {
    pub fn new(node: Arc<Node>, limiter: Arc<ConnectionLimiter>, proxy: Proxy, runtime: Handle) -> Arc<Self> {
        let handshakes = Handshakes::start(&runtime, node.metrics.tls_handshakes_waiting.clone());
        Arc::new(Worker { node, limiter, proxy: Arc::new(proxy), handshakes, runtime })
    }

    /// Gives a new connection to the worker with the fewest, or closes it.
    pub fn admit(workers: &[Arc<Worker>], listener: &Arc<ListenerConfig>, stream: std::net::TcpStream, peer: IpAddr) {
        let Some(Worker { node, limiter, .. }) = workers.first().map(Arc::as_ref) else { return };
        let admitted = node.with_snapshot(|snapshot| match listener.proxy_protocol {
            true if !snapshot.policy.clients.is_trusted(peer) => Err(CloseReason::ProxyHeader),
            true => limiter.admit(snapshot, None, listener.tls.is_some()),
            false => {
                node.kernel_bans.note_connection(snapshot, peer);
                limiter.admit(snapshot, Some(peer), listener.tls.is_some())
            }
        });
        let span = tracing::debug_span!("connection", %peer);
        match admitted {
            Ok(guard) => {
                let (worker, handle) = (&workers[guard.worker], guard.handle.clone());
                let serve = worker.clone().serve(listener.clone(), stream, peer, guard);
                handle.attach(worker.runtime.spawn(serve.instrument(span)).abort_handle());
            }
            Err(reason) => span.in_scope(|| turn_away(node, reason)),
        }
    }

    async fn serve(
        self: Arc<Self>,
        listener: Arc<ListenerConfig>,
        stream: std::net::TcpStream,
        peer: IpAddr,
        mut guard: ConnectionGuard,
    ) {
        tracing::debug!("accepted");
        let Ok(tcp) = TcpStream::from_std(stream) else { return };
        let (min_read_rate, handshake_timeout) = self.node.with_snapshot(|snapshot| {
            let limits = &snapshot.config.connections;
            (limits.into(), *limits.handshake_timeout)
        });
        let slow_reads = self.node.metrics.closed(CloseReason::SlowRead).clone();
        let socket = Socket::new(tcp, guard.handle.clone(), min_read_rate, slow_reads);
        let mut info = ConnectionInfo {
            peer,
            secure: listener.tls.is_some(),
            ja4: None,
            redirect_to: listener.redirect_to,
            was_served: false.into(),
        };
        let mut transport = if listener.proxy_protocol || listener.tls.is_some() {
            let handshake =
                tokio::time::timeout(handshake_timeout, self.handshake(&listener, socket, &mut info, &mut guard));
            match Box::pin(handshake).await.unwrap_or(Err(CloseReason::HandshakeTimeout)) {
                Ok(transport) => transport,
                Err(reason) => return turn_away(&self.node, reason),
            }
        } else {
            Either::Left(socket)
        };

        let protocol = if let Either::Right(tls) = &transport { tls.get_ref().1.alpn_protocol() } else { None };
        // RFC 8737 §4: the handshake is all.
        if protocol == Some(ACME_PROTOCOL) {
            return;
        }
        if protocol != Some(b"h2") {
            match http1::serve(&self.proxy, &info, transport, &guard.handle).await {
                http1::End::Closed => return,
                http1::End::Http2Preface(plain) => transport = plain,
            }
        }
        Box::pin(http2::serve(&self.proxy, info, transport, &guard.handle)).await;
    }

    /// The PROXY header, then TLS.
    async fn handshake(
        &self,
        listener: &ListenerConfig,
        mut socket: Socket,
        info: &mut ConnectionInfo,
        guard: &mut ConnectionGuard,
    ) -> Result<Transport, CloseReason> {
        if listener.proxy_protocol {
            info.peer = proxy_protocol::read(&mut socket, info.peer).await.ok_or(CloseReason::ProxyHeader)?;
            self.node.with_snapshot(|snapshot| guard.assign(snapshot, info.peer, listener.tls.is_some()))?;
        }
        let Some(acceptors) = &listener.tls else { return Ok(Either::Left(socket)) };
        // No TLS state is made for a connection that sends nothing.
        if socket.replay.is_empty() {
            socket.tcp.readable().await.map_err(|_| CloseReason::HandshakeFailed)?;
        }
        guard.handle.set(ConnectionState::Arriving);
        let hello = socket.peek_hello().await;
        if self.node.shield_controller.mode() != ShieldMode::Disabled {
            info.ja4 = ja4(&hello);
        }
        let (acceptor, obtained) = (acceptors.for_client(&hello), &self.node.acme.obtained);
        let is_validation = obtained.is_validating() && hello.first_protocol() == Some(ACME_PROTOCOL);
        if let Some(reason) = guard.unwelcome.filter(|_| !is_validation) {
            return Err(reason);
        }
        let (acceptor, priority) = match is_validation {
            true => (&obtained.validation_config(acceptor.config()).into(), Priority::Known),
            false => (acceptor, self.priority(info.peer, hello, acceptor)),
        };
        let ticket = self.handshakes.enter(info.peer, priority);
        if let Some(turn) = ticket.turn() {
            // On a full node, a stranger's handshake gives way before any reader's connection.
            guard.handle.set(if priority == Priority::Other {
                ConnectionState::Tarpitted
            } else {
                ConnectionState::Arriving
            });
            tokio::select! {
                biased;
                () = socket.closed() => return Err(CloseReason::HandshakeFailed),
                _ = turn => guard.handle.set(ConnectionState::Arriving),
            }
        }
        let tls = ticket.run(Box::pin(acceptor.accept(socket))).await.map_err(|_| CloseReason::HandshakeFailed)?;
        let kind = if tls.get_ref().1.handshake_kind() == Some(HandshakeKind::Resumed) { "resumed" } else { "full" };
        self.node.metrics.tls_handshakes.with_label_values(&[kind]).inc();
        tracing::debug!(kind, "TLS handshake done");
        guard.handle.set(ConnectionState::Idle);
        Ok(Either::Right(Box::new(tls)))
    }

    /// Anyone can claim to resume, so the ticket is opened here too.
    fn priority(&self, peer: IpAddr, hello: Hello, acceptor: &TlsAcceptor) -> Priority {
        let (node, now) = (&self.node, self.node.clock.now());
        let (client, is_listed) = node.with_snapshot(|snapshot| {
            let clients = &snapshot.policy.clients;
            (clients.group(peer), clients.is_trusted(peer) || clients.listed(peer) == Some(Listed::Allow))
        });
        match () {
            () if is_listed => Priority::Listed,
            () if node.engine.bans.covering(peer, now, |_| true).is_some() => Priority::Other,
            () if node.shield.has_regulars_at(client, now) => Priority::Known,
            () if hello.ticket().and_then(|ticket| acceptor.config().ticketer.decrypt(ticket)).is_some() => {
                Priority::Resuming
            }
            () if node.engine.addresses.has_seen(client, Sighting::Served, now) => Priority::Seen,
            () => Priority::Other,
        }
    }
}

fn turn_away(node: &Node, reason: CloseReason) {
    tracing::debug!(reason = reason.into_str(), "closed");
    node.metrics.closed(reason).inc();
}
