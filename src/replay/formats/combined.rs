//! The common and combined formats of nginx and Apache.

use std::net::IpAddr;

use super::text::{quoted, status, time, words};
use crate::engine::parse_node;
use crate::replay::line::{Fields, Logged};

/// `[vhost] address ident user [time] "request" status bytes ["referer" "agent" ...]`
pub fn parse(line: &[u8]) -> Result<Logged, &'static str> {
    // The time's bracket is the last before the request's quote: a user name may hold one too.
    let close = memchr::memmem::find(line, b"] \"").or_else(|| memchr::memchr(b']', line)).ok_or("it has no [time]")?;
    let open = memchr::memrchr(b'[', &line[..close]).ok_or("it has no [time]")?;
    let at = time(&line[open + 1..close]).ok_or("its time is not like [25/Dec/2026:08:30:00 +0700]")?;
    let (host, peer) = sender(&line[..open]).ok_or("it does not start with an IP address")?;

    let mut rest = &line[close + 1..];
    let request = quoted(&mut rest).ok_or("it has no \"request\"")?;
    let status = words(rest)
        .next()
        .and_then(|word| if word == b"-" { Some(0) } else { status(word) })
        .ok_or("it has no status")?;
    let (_referer, agent, forwarded) =
        (quoted(&mut rest), quoted(&mut rest).unwrap_or_default(), quoted(&mut rest).unwrap_or_default());
    Logged::new(
        at,
        peer,
        status,
        Fields { host, user_agent: &agent, forwarded: &forwarded, ..Fields::of_request(&request) },
    )
}

/// The virtual host, if there is one, and the address, from what stands before the time.
fn sender(start: &[u8]) -> Option<(&[u8], IpAddr)> {
    let words = || words(start);
    let (first, second) = (words().next()?, words().nth(1).filter(|word| *word != b"-"));
    // X-Forwarded-For, logged in place of the peer.
    if let Some(client) = first.strip_suffix(b",").and_then(parse_node) {
        return Some((b"", client));
    }
    if let Some(peer) = second.and_then(parse_node) {
        return Some((first, peer));
    }
    // Syslog and `docker compose logs` put words of their own before `address ident user`.
    Some((b"", parse_node(first).or_else(|| parse_node(words().nth_back(2)?))?))
}
