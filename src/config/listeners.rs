//! The `listeners` and `admin` sections.

use std::net::SocketAddr;

use super::acme::DnsName;
use super::certificate::CertificateFiles;
use super::scalar::{Count, Secret};
use super::value::{At, section};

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
