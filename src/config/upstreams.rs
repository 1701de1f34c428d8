//! The `upstreams` section.

use std::time::Duration;

use super::address::ServerUrl;
use super::files::Authorities;
use super::limits::KeyPart;
use super::scalar::{Count, Period, Size};
use super::value::{At, Several, choice, section};

section! {
    pub struct Upstream or servers {
        /// The origin servers.
        servers: Several<At<Server>>,
        /// What the servers speak. `http2` is by ALPN over TLS, and by prior knowledge without it.
        protocol: Protocol = "http1",
        /// Whether plain pass-through may skip Pingora's proxy. `false` changes nothing but the cost.
        relay: bool = "true",
        /// The most requests that this node has in flight to it. Default: what the shield finds, or no cap.
        max_concurrent: Option<Count>,
        /// How long a further request waits for a place before it gets a 503. Default: 1s, or with the shield on three times its route's usual time if that is longer.
        max_wait: Option<Duration>,
        /// How a server is chosen.
        balance: Balance = "round_robin",
        /// For `consistent_hash`: what is hashed, in the words of a limit's `key`. Default: the path.
        hash_key: Option<At<Several<KeyPart>>>,
        /// The longest wait for a connection, TLS included.
        connect_timeout: Period = "5s",
        /// The longest silence while the origin's answer is due. Default: 60s, and 1h for a gRPC call.
        read_timeout: Option<Period>,
        /// The longest that the origin may leave a request body unread.
        write_timeout: Period = "60s",
        /// How long an unused connection to the origin is kept.
        idle_timeout: Period = "30s",
        /// What the kernel holds of one response, which a reader pins if it cannot be spooled. It caps a download at this much in each round trip. 0 lets the kernel choose.
        receive_buffer: Size = "128KiB",
        /// How often host names are resolved again.
        resolve_every: Period = "10s",
        /// How HTTPS servers are verified.
        tls: OriginTls = "{}",
        /// Ask each server at intervals, and send traffic only to those that answer.
        health_check: Option<HealthCheck>,
    }

    pub struct Server or url {
        /// http://host:port, https://host:port or unix:/path.
        url: ServerUrl,
        /// Its share of the requests.
        weight: Count<1, 1000> = "1",
    }

    pub struct OriginTls {
        /// Whether the server's certificate is verified.
        verify: bool = "true",
        /// PEM file of the authorities to trust. Default: the system's.
        ca: Option<Authorities>,
        /// The name to send and to verify. Default: the host in the server's URL.
        server_name: Option<String>,
    }

    pub struct HealthCheck or path {
        /// The path to GET. A status below 400 is healthy.
        path: At<String> = "/",
        /// The Host header to send. Default: the server's own.
        host: Option<http::HeaderValue>,
        /// The time between checks.
        interval: Period = "2s",
        /// The longest that a check may take.
        timeout: Period = "2s",
        /// Failures in a row that take a server out.
        unhealthy_after: Count = "2",
        /// Successes in a row that bring it back.
        healthy_after: Count = "2",
    }
}

choice! {
    pub enum Balance {
        RoundRobin,
        ConsistentHash,
    }

    pub enum Protocol {
        Http1,
        Http2,
    }
}

impl Upstream {
    /// A gRPC stream may be quiet for long, and has no way to send a keep-alive message.
    pub fn read_timeout(&self, is_grpc: bool) -> Duration {
        self.read_timeout.map_or(Duration::from_secs(if is_grpc { 3600 } else { 60 }), |timeout| *timeout)
    }
}
