//! Parses the head of an origin's response.

use std::mem::MaybeUninit;

use bytes::{Buf, Bytes, BytesMut};
use httparse::{Header, ParserConfig, Status};
use pingora::http::ResponseHeader;
use pingora::{Error, ErrorType, Result};

use super::body::Body;
use crate::message::header_items;
use crate::proxy::headers::is_hop_by_hop;

/// Pingora's own bounds.
const MAX_FIELDS: usize = 256;
const MAX_HEAD_BYTES: usize = 1 << 20;

pub struct Head<'a> {
    pub status: u16,
    pub reason: &'a str,
    /// `Content-Length`, unless a transfer coding overrules it.
    pub length: Option<u64>,
    pub body: Body,
    /// Whether the connection can take another request after the body.
    pub reusable: bool,
    /// How many bytes of the head and the body are here.
    pub arrived: usize,
    fields: &'a [Header<'a>],
    /// `Connection` names further fields that are hop-by-hop.
    nominates: bool,
}

/// Takes a head off `unread` and hands it to `then`. `None` if it is not all here yet.
pub fn read<T>(
    unread: &mut BytesMut,
    to_head_request: bool,
    then: impl FnOnce(&Head<'_>) -> Result<T>,
) -> Result<Option<T>> {
    while !unread.is_empty() {
        let (mut fields, mut response) = ([MaybeUninit::uninit(); MAX_FIELDS], httparse::Response::new(&mut []));
        let parsed = ParserConfig::default()
            .allow_spaces_after_header_name_in_responses(true)
            .parse_response_with_uninit_headers(&mut response, unread, &mut fields);
        match parsed {
            Ok(Status::Complete(len)) => {
                let done = then(&Head::new(&response, to_head_request, unread.len()).ok_or_else(invalid)?)?;
                unread.advance(len);
                return Ok(Some(done));
            }
            Ok(Status::Partial) if unread.len() < MAX_HEAD_BYTES => break,
            Err(httparse::Error::HeaderName) if unfold(unread) => {}
            _ => return Err(invalid()),
        }
    }
    Ok(None)
}

fn invalid() -> Box<Error> {
    Error::new_up(ErrorType::InvalidHTTPHeader)
}

/// Turns the line breaks within folded values into spaces, as RFC 9112 asks. False if there are none.
fn unfold(head: &mut [u8]) -> bool {
    let (mut at, mut found) = (memchr::memchr(b'\n', head).map_or(0, |end| end + 1), false);
    while let Some(end) = memchr::memchr(b'\n', &head[at..]).map(|len| at + len) {
        let text_end = end - usize::from(end > at && head[end - 1] == b'\r');
        if text_end == at {
            break;
        }
        if matches!(head.get(end + 1), Some(b' ' | b'\t')) {
            head[text_end..=end].fill(b' ');
            found = true;
        }
        at = end + 1;
    }
    found
}

impl<'a> Head<'a> {
    /// `None` if it is unclear where the response ends, or it switches protocols unasked.
    fn new(response: &'a httparse::Response<'a, 'a>, to_head_request: bool, arrived: usize) -> Option<Self> {
        let status = response.code.filter(|status| *status >= 100 && *status != 101)?;
        let (fields, http_1_1) = (&*response.headers, response.version == Some(1));
        let (mut closes, mut keeps, mut nominates) = (false, http_1_1, false);
        let (mut coded, mut measured) = (false, false);
        for field in fields {
            let is = |name: &str| field.name.eq_ignore_ascii_case(name);
            (coded, measured) = (coded || is("transfer-encoding"), measured || is("content-length"));
            for item in field.value.split(|b| *b == b',').map(<[u8]>::trim_ascii).take_while(|_| is("connection")) {
                match item {
                    _ if item.eq_ignore_ascii_case(b"keep-alive") => keeps = true,
                    _ if item.eq_ignore_ascii_case(b"close") => closes = true,
                    _ => nominates = true,
                }
            }
        }
        let length = if measured && !coded { Some(length(fields)?) } else { None };
        let chunked = || header_items(fields, "transfer-encoding").next_back().is_some_and(is_chunked);
        let body = match length {
            _ if to_head_request || matches!(status, ..200 | 204 | 304) => Body::Left(0),
            Some(length) => Body::Left(length),
            None if coded && chunked() => Body::CHUNKED,
            None => Body::UntilClose,
        };
        // A response with both a length and a coding may have been meant to be read the other way.
        let reusable = keeps && !closes && body != Body::UntilClose && !(coded && (measured || !http_1_1));
        let reason = response.reason.unwrap_or_default();
        Some(Head { status, reason, length, body, reusable, arrived, fields, nominates })
    }

    /// The fields that are for the client, but for those that say where the body ends.
    pub fn fields(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let is_nominated = |name: &[u8]| {
            self.nominates && header_items(self.fields, "connection").any(|item| item.eq_ignore_ascii_case(name))
        };
        let frames = |name: &[u8]| {
            name.eq_ignore_ascii_case(b"content-length") || name.eq_ignore_ascii_case(b"transfer-encoding")
        };
        let all = self.fields.iter().map(|field| (field.name.as_bytes(), field.value));
        all.filter(move |(name, _)| !is_hop_by_hop(name) && !frames(name) && !is_nominated(name))
    }

    /// The transfer codings that stay on the body once its chunks are undone.
    pub fn codings(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        header_items(self.fields, "transfer-encoding").filter(|coding| !is_chunked(coding))
    }

    /// The head in the form in which the cache judges and stores it.
    pub fn for_cache(&self) -> Result<ResponseHeader> {
        let mut head = ResponseHeader::build(self.status, Some(self.fields.len()))?;
        self.fields()
            .try_for_each(|(name, value)| head.append_header(Bytes::copy_from_slice(name), value).map(drop))?;
        self.length.into_iter().try_for_each(|length| head.insert_header(http::header::CONTENT_LENGTH, length))?;
        Ok(head)
    }
}

fn is_chunked(coding: &[u8]) -> bool {
    coding.eq_ignore_ascii_case(b"chunked")
}

/// The number that every `Content-Length` agrees on.
fn length(fields: &[Header<'_>]) -> Option<u64> {
    let mut numbers = header_items(fields, "content-length")
        .map(|item| str::from_utf8(item).ok().filter(|_| item.iter().all(u8::is_ascii_digit))?.parse::<u64>().ok());
    let first = numbers.next()??;
    numbers.all(|other| other == Some(first)).then_some(first)
}
