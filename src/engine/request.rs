//! What the engine knows of a request, whichever way it came in.

use std::borrow::Cow;
use std::net::IpAddr;

use crate::message::cookies::is_own_cookie;
use crate::message::path::{folded_path, resolve_dots};
use crate::message::{
    Header, header_items, header_lines, php_name, split_absolute, split_all, split_once, split_port, weight,
};

pub struct Request<'a> {
    /// The other end of the connection, or the source in its PROXY header.
    pub peer: IpAddr,
    pub method: &'a str,
    /// The host as the client wrote it, port and all.
    pub authority: &'a [u8],
    /// The path that the origin gets: the client's bytes, with dot segments resolved.
    pub path: Cow<'a, [u8]>,
    /// The path is known to have no other spelling.
    pub(super) is_folded: bool,
    /// What follows the `?`, if there is one.
    pub query: Option<&'a [u8]>,
    pub headers: &'a [Header<'a>],
}

impl<'a> Request<'a> {
    /// `None` when the target is not a path, an absolute HTTP URL or the `*` of OPTIONS: origins
    /// disagree on what anything else means, so no route could be trusted to cover it.
    pub fn new(peer: IpAddr, method: &'a str, target: &'a [u8], headers: &'a [Header<'a>]) -> Option<Self> {
        let (peer, mut authority) = (peer.to_canonical(), header_lines(headers, "host").next().unwrap_or_default());
        if let Some(path) = folded_path(target) {
            let query = target.get(path.len() + 1..).map(|query| split_once(query, b'#').0);
            return Some(Request { peer, method, authority, path: path.into(), is_folded: true, query, headers });
        }
        let target = split_once(target, b'#').0;
        let (mut path, query) = split_once(target, b'?');
        if !path.starts_with(b"/") {
            if target == b"*" && method == "OPTIONS" {
                path = b"/";
            } else {
                (authority, path) = split_absolute(path)?;
                if path.is_empty() {
                    path = b"/";
                }
            }
        }
        Some(Request { peer, method, authority, path: resolve_dots(path), is_folded: false, query, headers })
    }

    /// The host without its port or final dots.
    pub fn host(&self) -> &'a [u8] {
        let host = split_port(self.authority).0;
        &host[..host.len() - host.iter().rev().take_while(|b| **b == b'.').count()]
    }

    /// The path and query that the origin gets.
    pub fn target(&self) -> Vec<u8> {
        match self.query {
            Some(query) => [&self.path[..], b"?", query].concat(),
            None => self.path.to_vec(),
        }
    }

    pub fn is_read(&self) -> bool {
        matches!(self.method, "GET" | "HEAD")
    }

    /// Permanent, and such that a browser repeats a POST as one.
    pub fn redirect_status(&self) -> u16 {
        if self.is_read() { 301 } else { 308 }
    }

    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.header_lines(name).next()
    }

    pub fn header_lines<'n>(&self, name: &'n str) -> impl DoubleEndedIterator<Item = &'a [u8]> + use<'a, 'n> {
        header_lines(self.headers, name)
    }

    pub fn header_items<'n>(&self, name: &'n str) -> impl DoubleEndedIterator<Item = &'a [u8]> + use<'a, 'n> {
        header_items(self.headers, name)
    }

    pub fn cookies(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + use<'a> {
        self.header_lines("cookie").flat_map(|line| split_all(line, b';')).map(|pair| {
            let (name, value) = split_once(pair, b'=');
            let value = value.unwrap_or_default().trim_ascii();
            (name.trim_ascii(), value.strip_prefix(b"\"").and_then(|v| v.strip_suffix(b"\"")).unwrap_or(value))
        })
    }

    /// Whether it has cookies beyond the shield's, which no origin sees.
    pub fn has_cookies(&self) -> bool {
        self.cookies().any(|(name, _)| !is_own_cookie(name))
    }

    pub fn cookie(&self, name: &str) -> Option<&'a [u8]> {
        self.cookies().find(|(found, _)| *found == name.as_bytes()).map(|(_, value)| value)
    }

    /// The same, under any name that an origin may read as this one.
    pub fn origins_cookie(&self, name: &str) -> Option<&'a [u8]> {
        let is_alike = |found: &[u8]| *php_name(found) == *name.as_bytes();
        self.cookie(name).or_else(|| self.cookies().find(|(found, _)| is_alike(found)).map(|(_, value)| value))
    }

    /// The decoded value of a query parameter. Letter case in its name makes no difference, since
    /// it makes none to some origins, and neither does a spelling that PHP reads alike.
    pub fn parameter(&self, name: &str) -> Option<Cow<'a, str>> {
        let is_alike = |found: &str| php_name(found.as_bytes()).eq_ignore_ascii_case(name.as_bytes());
        let found =
            form_urlencoded::parse(self.query?).find(|(found, _)| found.eq_ignore_ascii_case(name) || is_alike(found));
        found.map(|(_, value)| value)
    }

    /// Whether `Accept` ranks HTML above JSON. A bare `*/*` does not.
    pub fn prefers_html(&self) -> bool {
        self.weight_of("text/html").is_some_and(|html| html > self.weight_of("application/json").unwrap_or(0))
    }

    /// The q-value that `Accept` gives a media type by name, in thousandths.
    pub fn weight_of(&self, media_type: &str) -> Option<u16> {
        let mut ranges = self.header_items("accept").map(|item| item.split(|b| *b == b';').map(<[u8]>::trim_ascii));
        ranges.find_map(|mut parts| {
            parts.next().filter(|range| range.eq_ignore_ascii_case(media_type.as_bytes()))?;
            Some(parts.find_map(weight).unwrap_or(1000))
        })
    }
}
