//! A request's head, checked by the rules that HTTP/1 and HTTP/2 share.

use http::Version;

use crate::message::{Header, decimal, is_valid_host, split_absolute};
use crate::telemetry::CloseReason;

/// Each option of `Connection` is compared with each field, so their number has a bound.
const MAX_CONNECTION_OPTIONS: usize = 16;

pub struct RequestHead<'a> {
    pub method: &'a str,
    pub target: &'a [u8],
    pub version: Version,
    /// At most one is `Host`, and that names the host that the request is for.
    pub headers: Vec<Header<'a>>,
    /// `None` when only its end will tell.
    pub body_length: Option<u64>,
    /// The client wants an HTTP/1 connection kept for another request.
    pub keep_alive: bool,
    /// The names in `Connection`, of fields that must not be passed on.
    pub connection_options: Vec<&'a [u8]>,
    pub expects_continue: bool,
}

/// Why what a client sent is no request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BadRequest {
    Malformed,
    TimedOut,
    TargetTooLong,
    HeadTooLarge,
}

impl BadRequest {
    /// For a head beyond `max_bytes`. The target is blamed if it takes half of that.
    pub fn oversized(target_bytes: usize, max_bytes: usize) -> Self {
        if target_bytes > max_bytes / 2 { BadRequest::TargetTooLong } else { BadRequest::HeadTooLarge }
    }

    pub fn status(self) -> u16 {
        match self {
            BadRequest::Malformed => 400,
            BadRequest::TimedOut => 408,
            BadRequest::TargetTooLong => 414,
            BadRequest::HeadTooLarge => 431,
        }
    }

    pub fn reason(self) -> CloseReason {
        match self {
            BadRequest::Malformed => CloseReason::Malformed,
            BadRequest::TimedOut => CloseReason::HeaderTimeout,
            BadRequest::TargetTooLong | BadRequest::HeadTooLarge => CloseReason::HeaderSize,
        }
    }
}

impl<'a> RequestHead<'a> {
    /// Refuses anything on which two parties could disagree about the host, or about where the request ends.
    pub(super) fn new(
        method: &'a str,
        target: &'a [u8],
        version: Version,
        headers: Vec<Header<'a>>,
    ) -> Result<Self, BadRequest> {
        let mut head = RequestHead {
            method,
            target,
            version,
            headers,
            body_length: Some(0),
            keep_alive: false,
            connection_options: Vec::new(),
            expects_continue: false,
        };
        let (mut host, mut framed) = (None, false);
        let (mut says_close, mut says_keep_alive) = (false, false);
        for (index, header) in head.headers.iter().enumerate() {
            let (is, value) = (|name: &str| header.name.eq_ignore_ascii_case(name), header.value.trim_ascii());
            let is_valid = if is("host") {
                // RFC 9112 §3.2: one Host, with a valid value.
                host.replace(index).is_none() && is_valid_host(value)
            } else if is("content-length") {
                // RFC 9112 §6.3: a second length, or a length beside a coding, is a way to smuggle a request.
                head.body_length = decimal(value);
                head.body_length.is_some() && !std::mem::replace(&mut framed, true)
            } else if is("transfer-encoding") {
                // RFC 9112 §6.1: HTTP/1.0 has no codings, and chunked is the only one that is understood.
                head.body_length = None;
                version == Version::HTTP_11
                    && value.eq_ignore_ascii_case(b"chunked")
                    && !std::mem::replace(&mut framed, true)
            } else if is("connection") {
                for option in value.split(|b| *b == b',').map(<[u8]>::trim_ascii) {
                    match option {
                        _ if option.eq_ignore_ascii_case(b"close") => says_close = true,
                        _ if option.eq_ignore_ascii_case(b"keep-alive") => says_keep_alive = true,
                        _ if head.connection_options.len() == MAX_CONNECTION_OPTIONS => {
                            return Err(BadRequest::Malformed);
                        }
                        _ => head.connection_options.push(option),
                    }
                }
                true
            } else {
                // RFC 9110 §10.1.1: an HTTP/1.0 client's expectation is ignored.
                head.expects_continue |=
                    is("expect") && version != Version::HTTP_10 && value.eq_ignore_ascii_case(b"100-continue");
                true
            };
            if !is_valid {
                return Err(BadRequest::Malformed);
            }
        }
        // RFC 9112 §9.3.
        head.keep_alive = !says_close && (version != Version::HTTP_10 || says_keep_alive);
        if host.is_none() && version != Version::HTTP_10 {
            return Err(BadRequest::Malformed);
        }
        if !target.starts_with(b"/") && target != b"*" {
            head.take_host_from_target(host)?;
        }
        Ok(head)
    }

    /// RFC 9112 §3.2.2: the host in an absolute target replaces `Host`. So does the one in CONNECT's (§3.2.3).
    fn take_host_from_target(&mut self, host_index: Option<usize>) -> Result<(), BadRequest> {
        let authority = match split_absolute(self.target) {
            Some((authority, _)) => authority,
            None if self.method == "CONNECT" => std::mem::replace(&mut self.target, b"/"),
            None => return Err(BadRequest::Malformed),
        };
        if authority.is_empty() || !is_valid_host(authority) {
            return Err(BadRequest::Malformed);
        }
        match host_index {
            Some(index) => self.headers[index].value = authority,
            None => self.headers.push(Header { name: "Host", value: authority }),
        }
        Ok(())
    }
}
