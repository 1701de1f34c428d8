//! A node's own table in nftables, which drops new connections to its ports from the addresses in its sets.
//!
//! Every element has a timeout, so a crash leaves nothing for long. There is a set for each prefix length, since
//! one of intervals refuses elements that overlap.

use std::fmt::Write;
use std::io;
use std::net::{Ipv6Addr, SocketAddr};
use std::process::Stdio;
use std::time::Duration;

use ipnet::IpNet;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use xxhash_rust::xxh3::xxh3_64;

const PATIENCE: Duration = Duration::from_secs(10);
const SETS: [(&str, &str); 3] = [("ipv4", "ipv4_addr"), ("ipv6", "ipv6_addr"), ("ipv6_networks", "ipv6_addr")];

/// A network, and the seconds for which it is dropped.
pub type Element = (IpNet, u64);

pub struct Table {
    name: String,
    listeners: Vec<SocketAddr>,
}

impl Table {
    /// It is named after its listeners, so that each node of a machine has its own, and the same after a restart.
    pub fn new(listeners: Vec<SocketAddr>) -> Self {
        let name = format!("inet tanggul_{:08x}", xxh3_64(format!("{listeners:?}").as_bytes()) as u32);
        Table { name, listeners }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Makes it anew, at one stroke. IPv6 networks among the elements have this prefix length.
    pub async fn replace(&self, ipv6_prefix: u8, elements: &[Element]) -> io::Result<()> {
        let (name, mut script) = (&self.name, self.removal());
        let _ = writeln!(script, "add table {name}");
        let _ = writeln!(script, "add chain {name} input {{ type filter hook input priority -10; }}");
        for (set, kind) in SETS {
            let _ = writeln!(script, "add set {name} {set} {{ type {kind}; flags timeout; }}");
        }
        let mask = Ipv6Addr::from_bits(u128::MAX.checked_shl(128 - u32::from(ipv6_prefix.min(128))).unwrap_or(0));
        let sources =
            ["ip saddr @ipv4".to_owned(), "ip6 saddr @ipv6".into(), format!("ip6 saddr & {mask} == @ipv6_networks")];
        for listener in &self.listeners {
            let (address, port) = (listener.ip().to_canonical(), listener.port());
            let (family, sources) = match address {
                _ if address.is_ipv4() => ("ip", &sources[..1]),
                _ if address.is_unspecified() => ("ip6", &sources[..]),
                _ => ("ip6", &sources[1..]),
            };
            let to = if address.is_unspecified() { String::new() } else { format!("{family} daddr {address} ") };
            for source in sources {
                let new = "tcp flags & (syn | ack) == syn";
                let _ = writeln!(script, "add rule {name} input {to}tcp dport {port} {new} {source} counter drop");
            }
        }
        self.list(&mut script, "add", elements);
        run(&script).await
    }

    pub async fn change(&self, removed: &[IpNet], added: &[Element]) -> io::Result<()> {
        let mut script = String::new();
        // Deleting an element that has timed out would fail the whole batch.
        self.list(&mut script, "add", &removed.iter().map(|net| (*net, 60)).collect::<Vec<_>>());
        self.list(&mut script, "delete", &removed.iter().map(|net| (*net, 0)).collect::<Vec<_>>());
        self.list(&mut script, "add", added);
        run(&script).await
    }

    pub async fn remove(&self) -> io::Result<()> {
        run(&self.removal()).await
    }

    fn removal(&self) -> String {
        format!("add table {0}\ndelete table {0}\n", self.name)
    }

    fn list(&self, script: &mut String, verb: &str, elements: &[Element]) {
        let set_of = |net: &IpNet| match net {
            IpNet::V4(_) => 0,
            IpNet::V6(net) => 1 + usize::from(net.prefix_len() < 128),
        };
        let text = |(net, seconds): &Element| match verb {
            "add" => format!("{} timeout {}s", net.addr(), seconds.max(&1)),
            _ => net.addr().to_string(),
        };
        for (index, (set, _)) in SETS.iter().enumerate() {
            let members: Vec<_> = elements.iter().filter(|(net, _)| set_of(net) == index).map(text).collect();
            if !members.is_empty() {
                let _ = writeln!(script, "{verb} element {} {set} {{ {} }}", self.name, members.join(", "));
            }
        }
    }
}

async fn run(script: &str) -> io::Result<()> {
    let mut path = std::env::var_os("PATH").filter(|path| !path.is_empty()).unwrap_or_else(|| "/usr/bin".into());
    path.push(":/usr/sbin:/sbin");
    let mut nft = Command::new("nft");
    nft.args(["-f", "-"]).env("PATH", path).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut nft =
        nft.kill_on_drop(true).spawn().map_err(|error| io::Error::other(format!("cannot run `nft`: {error}")))?;
    let input = nft.stdin.take();
    let feed = async move { input?.write_all(script.as_bytes()).await.ok() };
    let output = tokio::time::timeout(PATIENCE, async { tokio::join!(feed, nft.wait_with_output()).1 }).await??;
    match output.status.success() {
        true => Ok(()),
        false => {
            Err(io::Error::other(String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or("`nft` failed")))
        }
    }
}
