//! The rules that an origin's head is held to, whichever way it comes.

use std::mem::MaybeUninit;

use bytes::{Buf, Bytes, BytesMut};
use httparse::{ParserConfig, Status};
use pingora::{Error, ErrorType, Result};
use smallvec::SmallVec;

use crate::message::{BodyDecoder, Header, decimal, is_hop_by_hop, split_once, strip_prefix_any_case};
use crate::proxy::response::{ResponseHead, Source};

/// Pingora's own bounds.
const MAX_FIELDS: usize = 256;
const MAX_HEAD_BYTES: usize = 1 << 20;
/// The transfer codings that change a body's bytes.
const COMPRESSIONS: [&str; 7] = ["gzip", "x-gzip", "deflate", "compress", "x-compress", "br", "zstd"];

pub const BAD_TRANSFER_CODING: ErrorType = ErrorType::Custom("CompressedTransferEncoding");

/// What of the request decides how its response is read.
#[derive(Clone, Default)]
pub struct Asked {
    pub head_only: bool,
    /// The protocol that the origin was offered.
    pub upgrade: Option<Box<[u8]>>,
    pub is_http2: bool,
}

pub struct OriginHead<'a> {
    /// What the client is to get.
    pub head: ResponseHead<'a>,
    /// The fields that it is not to get.
    pub removed: &'a [Header<'a>],
    /// How often `Content-Length` gave a number.
    pub lengths_given: usize,
    pub body: BodyDecoder,
    /// Whether an HTTP/1 connection can take another request after the body.
    pub is_reusable: bool,
    /// The `timeout` of `Keep-Alive`, in seconds.
    pub keep_alive: Option<u64>,
}

/// What the fields about the connection and the framing say.
#[derive(Default)]
struct Framing<'a> {
    says_close: bool,
    says_keep_alive: bool,
    keep_alive: Option<u64>,
    nominated: SmallVec<[&'a [u8]; 2]>,
    codings: SmallVec<[&'a [u8]; 2]>,
    lengths: SmallVec<[&'a [u8]; 2]>,
    upgrade: Option<&'a [u8]>,
}

impl<'a> OriginHead<'a> {
    /// Refuses a response whose end is unclear (RFC 9112 §6.3). `fields` are put in a new order, with
    /// those for the client first.
    pub fn new<'b: 'a>(
        status: u16,
        reason: &'a str,
        is_http_1_0: bool,
        fields: &'a mut [Header<'b>],
        asked: &Asked,
    ) -> Result<Self> {
        let framing = Framing::of(fields);
        let is_coded = !framing.codings.is_empty();
        // §6.3 rule 3: a transfer coding overrules a length.
        let length = if is_coded { None } else { framing.length()? };
        let body = match length {
            _ if status == 101 => framing.tunnel(asked)?,
            // Rule 1.
            _ if asked.head_only || matches!(status, ..200 | 204 | 304) => BodyDecoder::sized(0),
            _ if is_coded => framing.decoder()?,
            Some(length) => BodyDecoder::sized(length),
            None => BodyDecoder::UNTIL_CLOSE,
        };
        // RFC 9110 §8.6 forbids a length here, and the bytes that it announces may still be coming.
        let has_stray_length = matches!(status, ..200 | 204) && length.is_some_and(|length| length > 0);
        // §6.1: a coding beside a length, or in HTTP/1.0, may have been meant to be read another way.
        let is_ambiguous = has_stray_length || (is_coded && (is_http_1_0 || !framing.lengths.is_empty()));
        let stays_open = !framing.says_close && (!is_http_1_0 || framing.says_keep_alive);

        let mut kept = 0;
        for at in 0..fields.len() {
            if framing.passes(fields[at].name, status, asked) {
                fields.swap(kept, at);
                kept += 1;
            }
        }
        let (fields, removed) = fields.split_at(kept);
        let length = length.filter(|_| !matches!(status, ..200 | 204));
        Ok(OriginHead {
            head: ResponseHead {
                source: Source::Origin,
                status,
                reason,
                fields,
                unfiltered: &[],
                length,
                has_body: !body.is_done(),
            },
            removed,
            lengths_given: framing.lengths.len(),
            body,
            is_reusable: stays_open && !is_ambiguous && body != BodyDecoder::UNTIL_CLOSE,
            keep_alive: framing.keep_alive,
        })
    }
}

impl<'a> Framing<'a> {
    fn of(fields: &[Header<'a>]) -> Self {
        let mut framing = Framing::default();
        for field in fields {
            let is = |name: &str| field.name.eq_ignore_ascii_case(name);
            let mut items = field.value.split(|b| *b == b',').map(<[u8]>::trim_ascii);
            if is("content-length") {
                framing.lengths.extend(items);
            } else if is("transfer-encoding") {
                framing.codings.extend(items);
            } else if is("keep-alive") {
                framing.keep_alive = items.find_map(|item| decimal(strip_prefix_any_case(item, "timeout=")?));
            } else if is("upgrade") {
                framing.upgrade = Some(field.value);
            } else if is("connection") {
                for item in items {
                    match item {
                        _ if item.eq_ignore_ascii_case(b"close") => framing.says_close = true,
                        _ if item.eq_ignore_ascii_case(b"keep-alive") => framing.says_keep_alive = true,
                        _ => framing.nominated.push(item),
                    }
                }
            }
        }
        framing
    }

    /// RFC 9112 §6.3 rule 5: a length may be repeated, if it is the same each time.
    fn length(&self) -> Result<Option<u64>> {
        let Some((first, others)) = self.lengths.split_first() else { return Ok(None) };
        match decimal(first) {
            Some(length) if others.iter().all(|other| decimal(other) == Some(length)) => Ok(Some(length)),
            _ => Err(invalid()),
        }
    }

    /// RFC 9112 §6.3 rule 4. An origin is never offered a coding, and neither HTTP/2 nor the cache can
    /// name one. So a compression is refused, as is a `chunked` that is not last: the coded bytes would
    /// pass for the page. Any other name is taken to change nothing, as `identity` does.
    fn decoder(&self) -> Result<BodyDecoder> {
        let is_chunked = self.codings.last().is_some_and(|last| last.eq_ignore_ascii_case(b"chunked"));
        let others = &self.codings[..self.codings.len() - usize::from(is_chunked)];
        let changes_bytes = |coding: &&[u8]| {
            let name = split_once(coding, b';').0.trim_ascii();
            COMPRESSIONS.iter().chain(&["chunked"]).any(|known| name.eq_ignore_ascii_case(known.as_bytes()))
        };
        if others.iter().any(changes_bytes) {
            return Err(Error::new_up(BAD_TRANSFER_CODING));
        }
        Ok(if is_chunked { BodyDecoder::CHUNKED_RESPONSE } else { BodyDecoder::UNTIL_CLOSE })
    }

    /// RFC 9110 §7.8: a server may switch only to a protocol that it was offered.
    fn tunnel(&self, asked: &Asked) -> Result<BodyDecoder> {
        match &asked.upgrade {
            Some(offered) if self.upgrade.is_none_or(|chosen| chosen.eq_ignore_ascii_case(offered)) => {
                Ok(BodyDecoder::UNTIL_CLOSE)
            }
            _ => Err(invalid()),
        }
    }

    fn passes(&self, name: &str, status: u16, asked: &Asked) -> bool {
        let is = |other: &str| name.eq_ignore_ascii_case(other);
        if is("upgrade") {
            return status == 101;
        }
        // Pingora drops an HTTP/1 origin's trailers, so they are not announced either.
        !(is_hop_by_hop(name)
            || is("content-length")
            || (is("trailer") && !asked.is_http2)
            || self.nominated.iter().any(|nominated| nominated.eq_ignore_ascii_case(name.as_bytes())))
    }
}

/// For the relay: takes a head off `unread` and hands it to `then`. `None` if it is not all here yet.
pub fn read<T>(unread: &mut BytesMut, asked: &Asked, then: impl FnOnce(&OriginHead<'_>) -> T) -> Result<Option<T>> {
    if unread.is_empty() {
        return Ok(None);
    }
    let (mut room, mut response) = ([MaybeUninit::uninit(); MAX_FIELDS], httparse::Response::new(&mut []));
    let parsed = ParserConfig::default()
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .parse_response_with_uninit_headers(&mut response, unread, &mut room);
    let (len, status) = match (parsed, response.code) {
        (Ok(Status::Complete(len)), Some(status @ 100..)) => (len, status),
        (Ok(Status::Partial), _) if unread.len() < MAX_HEAD_BYTES => return Ok(None),
        _ => return Err(invalid()),
    };
    let (reason, is_http_1_0) = (response.reason.unwrap_or_default(), response.version != Some(1));
    let done = if memchr::memchr_iter(b'\n', &unread[..len]).count() == response.headers.len() + 2 {
        then(&OriginHead::new(status, reason, is_http_1_0, response.headers, asked)?)
    } else {
        // RFC 9112 §5.2: a folded value is passed on as one line.
        let unfolded = |field: &Header<'_>| pingora::http::header_value_from_raw(Bytes::copy_from_slice(field.value));
        let values: Vec<_> = response.headers.iter().map(unfolded).collect();
        let mut fields: Vec<_> = response
            .headers
            .iter()
            .zip(&values)
            .map(|(field, value)| Header { name: field.name, value: value.as_bytes() })
            .collect();
        then(&OriginHead::new(status, reason, is_http_1_0, &mut fields, asked)?)
    };
    unread.advance(len);
    Ok(Some(done))
}

fn invalid() -> Box<Error> {
    Error::new_up(ErrorType::InvalidHTTPHeader)
}
