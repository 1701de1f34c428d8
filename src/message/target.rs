//! URLs and hosts, as requests and redirects write them.

use std::net::IpAddr;

use super::fields::strip_prefix_any_case;

/// An `http` or `https` URL as its authority and all that follows it.
pub fn split_absolute(url: &[u8]) -> Option<(&[u8], &[u8])> {
    let rest = strip_prefix_any_case(url, "http://").or_else(|| strip_prefix_any_case(url, "https://"))?;
    Some(rest.split_at(memchr::memchr3(b'/', b'?', b'#', rest).unwrap_or(rest.len())))
}

/// An authority as its host and the rest, which is a colon and a port or nothing.
pub fn split_port(authority: &[u8]) -> (&[u8], &[u8]) {
    let end = match authority.first() {
        Some(b'[') => authority.iter().position(|b| *b == b']').map(|at| at + 1),
        _ => authority.iter().position(|b| *b == b':'),
    };
    authority.split_at(end.unwrap_or(authority.len()))
}

/// Whether a host, without its port, names this machine.
pub fn is_loopback_host(host: &str) -> bool {
    let name = host.trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// Whether a client's host can be copied into a redirect's URL as it is.
pub fn is_plain_host(host: &[u8]) -> bool {
    host.iter().all(|b| b.is_ascii_alphanumeric() || b"-._:[]".contains(b))
}

/// Whether this is a value for `Host` (RFC 9110 §7.2). Percent-escapes, which no real name has, are refused.
pub fn is_valid_host(authority: &[u8]) -> bool {
    let (host, port) = split_port(authority);
    let host_is_valid = match host {
        [b'[', address @ .., b']'] => {
            !address.is_empty() && address.iter().all(|b| b.is_ascii_hexdigit() || matches!(b, b':' | b'.'))
        }
        _ => host.iter().all(|b| b.is_ascii_alphanumeric() || matches!(b, b'.' | b'-') || b"_~!$&'()*+,;=".contains(b)),
    };
    host_is_valid
        && port.split_first().is_none_or(|(colon, port)| *colon == b':' && port.iter().all(u8::is_ascii_digit))
}
