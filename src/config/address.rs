//! Socket addresses, networks, origin URLs and header names.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use http::{HeaderName, HeaderValue};
use ipnet::IpNet;
use serde_json::json;
use url::{Host, Url};

use super::diagnostic::{Fault, quoted};
use super::value::scalar;
use crate::message::strip_prefix_any_case;
use crate::networks::parse_network;

/// An address to listen on. A port alone means every IPv4 interface.
pub fn listen_address(text: &str) -> Result<SocketAddr, Fault> {
    let (host, port) = text.rsplit_once(':').unwrap_or(("", text));
    let address = match (host.to_ascii_lowercase().as_str(), port.parse()) {
        ("" | "*", Ok(port)) => Some((Ipv4Addr::UNSPECIFIED, port).into()),
        ("localhost", Ok(port)) => Some((Ipv4Addr::LOCALHOST, port).into()),
        _ => text.parse().ok(),
    };
    address.ok_or_else(|| {
        let help = "write an IP address and a port up to 65535, like 0.0.0.0:8080 or \"[::]:8080\"";
        Fault::new(format!("{} is not an address to listen on", quoted(text)), help)
    })
}

/// A CIDR or a single address.
pub fn network(text: &str) -> Result<IpNet, Fault> {
    parse_network(text).ok_or_else(|| {
        Fault::new(
            format!("{} is not an address or CIDR", quoted(text)),
            "write it like 192.0.2.7, 10.0.0.0/8 or 2001:db8::/32",
        )
    })
}

/// A DNS server. The port defaults to 53.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Resolver(pub SocketAddr);

/// A server that is reached over TCP.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    pub tls: bool,
    /// A name, or an address without brackets.
    pub host: String,
    pub port: u16,
}

impl Origin {
    pub fn parse(text: &str) -> Result<Self, Fault> {
        let fault = |why: &str| Fault::new(format!("this server URL {why}"), "write it like http://127.0.0.1:3000");
        let url = if text.contains("://") { Url::parse(text) } else { Url::parse(&format!("http://{text}")) };
        let url = url.map_err(|error| fault(&format!("is not valid: {error}")))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(fault("must start with http:// or https://"));
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err(fault("cannot hold a user or password").secret());
        }
        if url.path() != "/" || url.query().is_some() || url.fragment().is_some() {
            return Err(fault("cannot have a path: requests keep their own"));
        }
        let host = match url.host().ok_or_else(|| fault("has no host"))? {
            Host::Ipv6(address) => address.to_string(),
            Host::Ipv4(_) if text.bytes().all(|b| b.is_ascii_digit()) => return Err(fault("is only a port")),
            host => host.to_string(),
        };
        let port = url.port_or_known_default().filter(|port| *port != 0).ok_or_else(|| fault("has port 0"))?;
        Ok(Origin { tls: url.scheme() == "https", host, port })
    }

    pub fn authority(&self) -> String {
        if self.host.contains(':') {
            format!("[{}]:{}", self.host, self.port)
        } else {
            format!("{}:{}", self.host, self.port)
        }
    }
}

impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}://{}", if self.tls { "https" } else { "http" }, self.authority())
    }
}

/// Where a server of an upstream is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ServerUrl {
    Tcp(Origin),
    /// The path of a Unix socket.
    Unix(Arc<str>),
}

impl ServerUrl {
    /// The room in `sockaddr_un`.
    const MAX_PATH_BYTES: usize = 107;

    pub fn parse(text: &str) -> Result<Self, Fault> {
        // nginx writes http://unix:/run/app.sock: and systemd's tools unix:///run/app.sock.
        let bare = strip_prefix_any_case(text.as_bytes(), "http://").unwrap_or(text.as_bytes());
        let path = strip_prefix_any_case(bare, "unix:").and_then(|path| str::from_utf8(path).ok());
        // A host may be called unix.
        let Some(path) = path.filter(|path| path.trim_end_matches('/').parse::<u16>().is_err()) else {
            return Origin::parse(text).map(ServerUrl::Tcp);
        };
        let path = path.trim_start().trim_end_matches(':');
        let path = path.strip_prefix("//").filter(|path| path.starts_with('/')).unwrap_or(path);
        let fault =
            |why: &str| Err(Fault::new(format!("this socket's path {why}"), "write it like unix:/run/app.sock"));
        match path {
            _ if !path.starts_with('/') || path.starts_with("//") => fault("does not start with one slash"),
            _ if path.len() > Self::MAX_PATH_BYTES => fault("is longer than the 107 bytes that Linux allows"),
            _ if path.contains(char::is_control) => fault("holds a control character"),
            _ => Ok(ServerUrl::Unix(path.into())),
        }
    }

    pub fn is_tls(&self) -> bool {
        matches!(self, ServerUrl::Tcp(Origin { tls: true, .. }))
    }

    /// The `Host` for a request that has none of its own.
    pub fn authority(&self) -> String {
        match self {
            ServerUrl::Tcp(origin) => origin.authority(),
            ServerUrl::Unix(_) => "localhost".to_owned(),
        }
    }
}

impl std::fmt::Display for ServerUrl {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            ServerUrl::Tcp(origin) => origin.fmt(f),
            ServerUrl::Unix(path) => write!(f, "unix:{path}"),
        }
    }
}

pub fn header_name(text: &str) -> Result<HeaderName, Fault> {
    text.parse().map_err(|_| {
        Fault::new(format!("{} is not a header name", quoted(text)), "write it like x-api-key, with no colon")
    })
}

scalar!(SocketAddr, json!({"type": ["string", "integer"]}), listen_address);
scalar!(IpNet, network);
scalar!(ServerUrl, ServerUrl::parse);
scalar!(HeaderName, header_name);
scalar!(HeaderValue, json!({"type": ["string", "number", "boolean"]}), |text| {
    text.parse().map_err(|_| {
        Fault::new("this is not a header value", "keep it on one line, without control characters").secret()
    })
});
scalar!(Resolver, |text| {
    let address = text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(|ip| (ip, 53).into()));
    address.map(Resolver).ok_or_else(|| {
        Fault::new(format!("{} is not a resolver's address", quoted(text)), "write it like 127.0.0.1 or 127.0.0.1:53")
    })
});
