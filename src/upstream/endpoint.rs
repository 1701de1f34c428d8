//! One address of an origin server: how Pingora is to reach it, and what is known of it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use pingora::prelude::HttpPeer;
use pingora::upstreams::peer::{HttpUpstreamRequestPolicy, Peer};
use pingora::utils::tls::{WrappedX509, parse_x509};
use xxhash_rust::xxh3::xxh3_64;

use super::conduct::{Conduct, Fault};
use crate::config::{Protocol, ServerUrl, Upstream};
use crate::engine::{Micros, SECOND};

/// How long an address that refused a connection is passed over while others are well.
const SHUN_FOR: Micros = 2 * SECOND;
const MAX_HTTP2_STREAMS: u32 = 100;
/// The bounds on an HTTP/2 stream's window, which is what a slow reader pins.
const HTTP2_WINDOWS: (u64, u64) = (64 << 10, 8 << 20);
const NO_HINT: u64 = u64::MAX;

#[derive(Clone, Debug, PartialEq)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(Arc<str>),
}

pub struct Endpoint {
    pub address: Address,
    pub health: Arc<Health>,
    pub(super) peer: HttpPeer,
    reuse_key: u64,
    /// The `timeout` in the server's last `Keep-Alive`, in seconds.
    keep_alive_hint: AtomicU64,
}

/// Kept across reloads and look-ups for as long as the address stays.
#[derive(Default)]
pub struct Health {
    pub failing: AtomicBool,
    /// Checks in a row that disagreed with `failing`.
    pub streak: AtomicU32,
    shunned_until: AtomicU64,
    conduct: Mutex<Conduct>,
    /// While its conduct has it set aside, when it is next tried. Else 0.
    next_trial: AtomicU64,
}

impl Endpoint {
    /// `None` for a socket path that the system cannot take.
    pub(super) fn new(config: &Upstream, url: &ServerUrl, address: Address, health: Arc<Health>) -> Option<Arc<Self>> {
        // Never empty for TLS: Pingora takes an empty name as leave to skip verification.
        let name = match url {
            ServerUrl::Tcp(origin) if origin.tls => {
                config.tls.server_name.as_ref().filter(|name| !name.is_empty()).unwrap_or(&origin.host).clone()
            }
            _ => String::new(),
        };
        let mut peer = match &address {
            Address::Tcp(address) => HttpPeer::new(address, url.is_tls(), name),
            Address::Unix(path) => HttpPeer::new_uds(path, false, name).ok()?,
        };
        let options = &mut peer.options;
        // The pipeline has removed the hop-by-hop fields, and written those that the origin needs.
        options.http_upstream_request_policy = HttpUpstreamRequestPolicy::preserve();
        options.total_connection_timeout = Some(*config.connect_timeout);
        options.read_timeout = Some(config.read_timeout(false));
        options.write_timeout = Some(*config.write_timeout);
        options.idle_timeout = Some(*config.idle_timeout);
        // The kernel doubles what it is asked for.
        options.tcp_recv_buf =
            Some((config.receive_buffer.0 / 2).min(i32::MAX as u64) as usize).filter(|size| *size > 0);
        if config.protocol == Protocol::Http2 {
            let (least, most) = HTTP2_WINDOWS;
            let window =
                if config.receive_buffer.0 == 0 { most } else { config.receive_buffer.0.clamp(least, most) } as u32;
            options.set_http_version(2, 2);
            options.max_h2_streams = MAX_HTTP2_STREAMS as usize;
            // The connection has room for every stream's window, so that a slow reader stalls no stream but its own.
            options.h2_stream_window_size = Some(window);
            options.h2_connection_window_size = Some(window * MAX_HTTP2_STREAMS);
            options.tcp_recv_buf = None;
        }
        options.verify_cert = config.tls.verify;
        options.verify_hostname = config.tls.verify;
        if let Some(ca) = &config.tls.ca {
            options.ca = Some(ca.certificates.iter().map(|der| WrappedX509::new(der.to_vec(), parse_x509)).collect());
            // A connection verified against one CA is not reused for an upstream that trusts another.
            peer.group_key = xxh3_64(ca.file.text.as_bytes());
        }
        Some(Arc::new(Endpoint {
            address,
            health,
            reuse_key: peer.reuse_hash(),
            peer,
            keep_alive_hint: AtomicU64::new(NO_HINT),
        }))
    }

    pub fn peer(&self) -> HttpPeer {
        let mut peer = self.peer.clone();
        peer.options.idle_timeout = Some(self.idle_timeout());
        peer.group_key = self.pool_key();
        peer
    }

    /// Requests with the same key can share connections. Pingora fixes how long it keeps one before it has
    /// seen the response. So each `Keep-Alive` timeout has a pool of its own, and a connection kept for too
    /// long is never taken.
    pub(super) fn pool_key(&self) -> u64 {
        match self.idle_timeout().as_millis() {
            0 => fastrand::u64(..),
            millis => self.reuse_key ^ millis as u64,
        }
    }

    /// Notes how long the server says that it keeps an unused connection.
    pub fn note_keep_alive(&self, seconds: u64) {
        if self.keep_alive_hint.load(Relaxed) != seconds {
            self.keep_alive_hint.store(seconds, Relaxed);
        }
    }

    /// It ends before the server's own, since a request that crosses the server's close is lost.
    pub(super) fn idle_timeout(&self) -> Duration {
        let theirs = Duration::from_secs(self.keep_alive_hint.load(Relaxed));
        let margin = (theirs / 4).min(Duration::from_secs(1));
        self.peer.options.idle_timeout.unwrap_or_default().min(theirs - margin)
    }

    pub fn shun(&self, now: Micros) {
        self.health.shunned_until.store(now + SHUN_FOR, Relaxed);
    }

    /// Whether it is well, or is due for a trial.
    pub fn takes_traffic(&self, now: Micros) -> bool {
        let Health { failing, shunned_until, next_trial, .. } = &*self.health;
        !failing.load(Relaxed) && now >= shunned_until.load(Relaxed).max(next_trial.load(Relaxed))
    }

    /// Reads or changes what traffic has shown of it.
    pub fn conduct<R>(&self, act: impl FnOnce(&mut Conduct) -> R) -> R {
        let mut conduct = self.health.conduct.lock();
        let (before, result) = (conduct.verdict, act(&mut conduct));
        if conduct.verdict != before {
            self.health.next_trial.store(conduct.verdict.map_or(0, |(_, trial)| trial), Relaxed);
            match (before, conduct.verdict) {
                (None, Some((Fault::Fails, _))) => tracing::warn!("the origin {} fails every request", self.address),
                (None, Some((Fault::Hangs, _))) => tracing::warn!("the origin {} has stopped answering", self.address),
                (_, None) => tracing::info!("the origin {} is no longer set aside", self.address),
                _ => {}
            }
        }
        result
    }

    pub fn is_well(&self, now: Micros) -> bool {
        self.conduct(|conduct| {
            conduct.review(now);
            conduct.verdict.is_none()
        }) && self.takes_traffic(now)
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Address::Tcp(address) => address.fmt(f),
            Address::Unix(path) => write!(f, "unix:{path}"),
        }
    }
}
