//! Finds and parses the head of an HTTP/1 request.

use std::mem::MaybeUninit;

use httparse::{Header, Status};

use crate::engine::Request;
use crate::telemetry::CloseReason;

/// Pingora's own bound.
const MAX_HEADERS: usize = 256;

pub struct Head<'a> {
    pub method: &'a str,
    pub target: &'a [u8],
    pub http_1_1: bool,
    pub headers: &'a [Header<'a>],
}

/// How the request's body is delimited, and what becomes of the connection after it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Framing {
    /// `None` when it is chunked.
    pub length: Option<u64>,
    pub http_1_1: bool,
    pub keep_alive: bool,
    pub upgrade: bool,
    pub expects_continue: bool,
}

/// Where the blank line that ends a head ends. Everything before `from` has been searched already.
pub fn end(bytes: &[u8], from: usize) -> Option<usize> {
    let from = from.saturating_sub(2);
    memchr::memchr_iter(b'\n', &bytes[from..]).find_map(|at| match bytes[from + at + 1..] {
        [b'\n', ..] => Some(from + at + 2),
        [b'\r', b'\n', ..] => Some(from + at + 3),
        _ => None,
    })
}

/// Whether `body` holds the end of a chunked body, or a fault that waiting will not mend. `next` is
/// where a chunk starts: 0 at first, and kept between calls.
pub fn chunks_end(body: &[u8], next: &mut usize) -> bool {
    loop {
        let rest = body.get(*next..).unwrap_or_default();
        match httparse::parse_chunk_size(rest) {
            Ok(Status::Complete((line, 0))) => return end(&rest[line - 1..], 0).is_some(),
            Ok(Status::Complete((line, size))) => {
                *next = (*next + line + 2).saturating_add(usize::try_from(size).unwrap_or(usize::MAX));
            }
            Ok(Status::Partial) => return false,
            Err(_) => return true,
        }
    }
}

/// Whether the first bytes of an unfinished head already show that it is not HTTP.
pub fn is_hopeless(start: &[u8]) -> bool {
    matches!(httparse::Request::new(&mut []).parse(start), Err(error) if error != httparse::Error::TooManyHeaders)
}

impl<'a> Head<'a> {
    /// Room for the most header lines that a head may have.
    pub const ROOM: [MaybeUninit<Header<'a>>; MAX_HEADERS] = [MaybeUninit::uninit(); MAX_HEADERS];

    pub fn parse<'b: 'a>(bytes: &'b [u8], room: &'a mut [MaybeUninit<Header<'b>>]) -> Result<Self, CloseReason> {
        let mut request = httparse::Request::new(&mut []);
        match (request.parse_with_uninit_headers(bytes, room), request.method, request.path, request.version) {
            (Ok(Status::Complete(len)), Some(method), Some(target), Some(version)) if len == bytes.len() => {
                Ok(Head { method, target: target.as_bytes(), http_1_1: version == 1, headers: request.headers })
            }
            (Err(httparse::Error::TooManyHeaders), ..) => Err(CloseReason::HeaderSize),
            _ => Err(CloseReason::Malformed),
        }
    }

    /// `None` for anything on which two parties could disagree about the host or about where the
    /// request ends.
    pub fn framing(&self, request: &Request<'_>) -> Option<Framing> {
        let mut framing = Framing {
            length: Some(0),
            http_1_1: self.http_1_1,
            keep_alive: self.http_1_1,
            upgrade: false,
            expects_continue: false,
        };
        let (mut hosts, mut lengths, mut codings) = (0, 0, 0);
        for header in self.headers {
            let (is, value) = (|name: &str| header.name.eq_ignore_ascii_case(name), header.value.trim_ascii());
            if is("host") {
                hosts += 1;
            } else if is("content-length") {
                lengths += 1;
                let digits = str::from_utf8(value).ok().filter(|text| text.bytes().all(|b| b.is_ascii_digit()))?;
                framing.length = Some(digits.parse().ok()?);
            } else if is("transfer-encoding") {
                codings += 1;
                framing.length = None;
                (self.http_1_1 && value.eq_ignore_ascii_case(b"chunked")).then_some(())?;
            } else if is("upgrade") {
                framing.upgrade = value.eq_ignore_ascii_case(b"websocket");
            } else if is("expect") {
                framing.expects_continue = self.http_1_1 && value.eq_ignore_ascii_case(b"100-continue");
            }
        }
        let says = |word: &[u8]| request.header_items("connection").any(|item| item.eq_ignore_ascii_case(word));
        framing.keep_alive = !says(b"close") && (self.http_1_1 || says(b"keep-alive"));
        (lengths + codings <= 1 && (hosts == 1 || (hosts == 0 && !self.http_1_1))).then_some(framing)
    }
}
