//! The sections about sockets: `listeners`, `connections`, `upstreams` and `admin`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use super::acme::DnsName;
use super::address::ServerUrl;
use super::certificate::CertificateFiles;
use super::files::Authorities;
use super::limits::KeyPart;
use super::scalar::{Count, Period, Rate, Secret, Size};
use super::value::{At, Several, choice, section};

section! {
    pub struct Listener or address {
        /// The IP address and port to listen on.
        address: At<SocketAddr>,
        /// Serve HTTPS, with HTTP/2 for clients that offer it.
        tls: Option<At<Tls>>,
        /// Every connection starts with a PROXY header, v1 or v2, and comes from a trusted proxy.
        proxy_protocol: At<bool> = "false",
        /// Answer every request with a redirect to HTTPS.
        redirect_to_https: At<bool> = "false",
        /// The port that those redirects name. Default: that of the first TLS listener, or else 443.
        redirect_port: Option<At<Count<1, 65_535>>>,
    }

    pub struct Tls {
        /// Chosen by SNI. The first also answers an unknown or absent name.
        certificates: Vec<At<CertificateFiles>>,
        /// Names whose certificates the node obtains and renews itself.
        acme: Vec<At<DnsName>>,
    }

    pub struct Admin or address {
        /// Where metrics, health checks and the admin API are served.
        address: At<SocketAddr> = "127.0.0.1:9480",
        /// The bearer token of the admin API. Off loopback the API stays closed without one.
        token: Option<Secret>,
        /// A second token, which may purge and nothing else.
        purge_token: Option<Secret>,
    }

    pub struct Connections {
        /// Open connections in all. Default: what the descriptor limit allows, up to 100000.
        max: Option<Count>,
        /// What transfers that wait for their clients may hold in all. Default: a quarter of the machine's or the container's.
        memory: Option<At<Size>>,
        /// Where bodies wait for slow clients, so that the origin need not.
        spool: Spool = "{}",
        /// Open connections of one client, and again its stalled HTTP/2 streams. Trusted proxies and allowed networks are exempt.
        per_client: Count = "256",
        /// New connections of one client, with the same exemptions.
        new_per_client: Rate = "200/s",
        /// How many new connections a client may open at once.
        new_per_client_burst: Count<256> = "1024",
        /// Total time for the PROXY header and the TLS handshake, and again for the HTTP/2 preface.
        handshake_timeout: Period = "10s",
        /// Total time for the headers of one request.
        header_timeout: Period = "10s",
        /// How long a connection may wait for its next request.
        idle_timeout: Period = "60s",
        /// The largest request line and headers, from 1KiB to 512KiB.
        max_header_size: At<Size> = "32KiB",
        /// The largest request body.
        max_body_size: Size = "1GiB",
        /// The least bytes a second at which a request body must arrive.
        min_body_rate: Size = "100",
        /// The least bytes a second at which a client must read a response that is waiting for it.
        min_read_rate: Size = "1KiB",
        /// The time over which those two rates are measured.
        rate_window: Period = "20s",
        /// Uploads that may reach origins from their first byte, however slow. Further ones wait until they are whole, or arrive fast.
        streamed_uploads: Count<0> = "0",
        /// Concurrent streams on one HTTP/2 connection.
        h2_max_streams: Count<1, 10_000> = "100",
        /// Streams that a client may cancel in 10 s before its connection is closed.
        h2_max_resets: Count = "200",
        /// How long SIGTERM waits for requests in flight.
        drain_timeout: Period = "30s",
        /// How long the old process keeps its connections after an upgrade.
        upgrade_timeout: Period = "1h",
    }

    pub struct Spool {
        /// The folder of its unnamed files. Default: $TMPDIR, or else `state_dir`, or else /var/tmp.
        path: Option<At<PathBuf>>,
        /// The most that they hold in all. 0 keeps bodies off the disk.
        size: Size = "4GiB",
        /// The most that they hold for one client. Default: a quarter of `size`.
        per_client: Option<At<Size>>,
    }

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

impl Spool {
    pub fn per_client(&self) -> u64 {
        self.per_client.as_ref().map_or(self.size.0 / 4, |size| size.0)
    }
}

impl Upstream {
    /// A gRPC stream may be quiet for long, and has no way to send a keep-alive message.
    pub fn read_timeout(&self, is_grpc: bool) -> Duration {
        self.read_timeout.map_or(Duration::from_secs(if is_grpc { 3600 } else { 60 }), |timeout| *timeout)
    }
}

impl Admin {
    pub fn token(&self) -> Option<&str> {
        given(self.token.as_ref())
    }

    pub fn purge_token(&self) -> Option<&str> {
        given(self.purge_token.as_ref())
    }
}

/// An empty token, as from `${TOKEN:-}`, is no token.
fn given(token: Option<&Secret>) -> Option<&str> {
    token.map(|token| token.0.as_str()).filter(|token| !token.is_empty())
}
