//! A small news site behind the built-in policy, all on loopback.

mod site;
mod visitors;

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};

use crate::config::{self, BuiltIn, Config, Resolver};
use crate::plain_http;
use crate::server::Addresses;

const USUAL_PORT: u16 = 8080;

/// The demo's own origin and DNS server, bound and ready to serve.
pub struct Demo {
    site: TcpListener,
    dns: UdpSocket,
}

impl Demo {
    pub fn bind() -> io::Result<Self> {
        Ok(Demo { site: TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, dns: UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))? })
    }

    /// With no `listen`, the usual port, or a free one if that is taken.
    pub fn config(&self, listen: Option<SocketAddr>, admin: Option<SocketAddr>) -> io::Result<Config> {
        let usual = SocketAddr::from((Ipv4Addr::LOCALHOST, USUAL_PORT));
        let listen = listen.unwrap_or_else(|| {
            SocketAddr::new(usual.ip(), if TcpListener::bind(usual).is_ok() { USUAL_PORT } else { 0 })
        });
        let mut config =
            config::built_in(BuiltIn::News, &format!("http://{}", self.site.local_addr()?), Some(listen), admin, None)
                .map_err(|report| io::Error::other(report.to_string()))?;
        let for_visitors = format!(
            "listeners: [0]\nupstreams: {{site: localhost}}\nroutes: [{{upstream: site}}]\nclient_ip: {{trusted_proxies: [{}]}}\n\
             api_keys: {{usage_path: /usage, keys: [{{name: wire-service, tier: partner, sha256: \"{}\"}}]}}",
            visitors::PROXY,
            hex::encode(crate::engine::sha256(visitors::API_KEY.as_bytes())),
        );
        let for_visitors = config::parse("demo", &for_visitors, "".as_ref(), &|_| None)
            .map_err(|report| io::Error::other(report.to_string()))?
            .config;
        (config.client_ip, config.api_keys) = (for_visitors.client_ip, for_visitors.api_keys);
        config.access_log = None;
        config.bots.resolvers = vec![Resolver(self.dns.local_addr()?)];
        Ok(config)
    }

    /// Call it on a runtime. Made-up visitors are sent to `visit`.
    pub fn start(self, visit: Option<SocketAddr>) -> io::Result<()> {
        if let Some(site) = visit {
            visitors::start(site);
        }
        self.site.set_nonblocking(true)?;
        let site = tokio::net::TcpListener::from_std(self.site)?;
        tokio::spawn(plain_http::serve(site, || true, |request, _| async move { site::answer(&request).await }));
        std::thread::Builder::new().name("demo-dns".to_owned()).spawn(move || deny_every_name(&self.dns)).map(drop)
    }
}

/// Answers each query with "no such name", so that a crawler's claim fails without a word leaving the machine.
fn deny_every_name(socket: &UdpSocket) {
    let mut packet = [0; 512];
    while let Ok((len, requester)) = socket.recv_from(&mut packet) {
        (packet[2], packet[3]) = (packet[2] | 0x80, 0x83);
        let _ = socket.send_to(&packet[..len], requester);
    }
}

pub fn instructions(addresses: &Addresses) -> String {
    let (site, admin) = (addresses.listeners.first().map(ToString::to_string).unwrap_or_default(), addresses.admin);
    format!(
        "
Tanggul is guarding a small news site at http://{site}. In another terminal:

  # Read an article. The headers show your quota.
  curl -i http://{site}/articles/1

  # Search twelve times. The last two get a 429, and articles still load.
  curl -s -o /dev/null -w '%{{http_code}}\\n' 'http://{site}/search?q=flood&page=[1-12]'

  # Keep hammering. After 3 s of refusals search is closed to you for a minute, and each answer takes 5 s.
  for i in $(seq 200); do curl -s 'http://{site}/search?q=flood' | grep banned && break; sleep 0.1; done

  # See it all in the metrics.
  curl -s http://{admin}/metrics | grep -E '^tanggul_(requests|limit|bans).* [1-9]'

  # Let yourself back in.
  curl -X DELETE http://{admin}/api/v1/bans/127.0.0.1

The dashboard is at http://{admin}/. Ctrl-C stops the demo.
"
    )
}
