//! Header fields: looking them up, telling their kinds apart, and writing them.

use std::cell::RefCell;
use std::time::{Duration, UNIX_EPOCH};

use http::{HeaderMap, HeaderName, HeaderValue};
pub use httparse::Header;
use pingora::http::ResponseHeader;

/// Fields that describe one connection and must not cross to the next (RFC 9110 §7.6.1, §11.7).
const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authenticate",
    "proxy-authentication-info",
    "proxy-authorization",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// Where the fields of a head are written: HTTP/1's lines, or HTTP/2's map.
pub trait FieldSink {
    fn put(&mut self, name: &str, value: &[u8]);

    /// Puts fields that are in the form of HTTP/1's lines.
    fn put_lines(&mut self, lines: &[u8]) {
        for field in field_lines(lines) {
            self.put(field.name, field.value);
        }
    }

    #[inline]
    fn put_number(&mut self, name: &str, number: impl itoa::Integer) {
        self.put(name, itoa::Buffer::new().format(number).as_bytes());
    }
}

impl FieldSink for Vec<u8> {
    // Inlined, a constant name's length is known and its copy is no call.
    #[inline(always)]
    fn put(&mut self, name: &str, value: &[u8]) {
        self.extend_from_slice(name.as_bytes());
        self.extend_from_slice(b": ");
        self.extend_from_slice(value);
        self.extend_from_slice(b"\r\n");
    }

    fn put_lines(&mut self, lines: &[u8]) {
        self.extend_from_slice(lines);
    }
}

impl FieldSink for HeaderMap {
    fn put(&mut self, name: &str, value: &[u8]) {
        // Values that seldom repeat stay out of HPACK's table, where each would be compared with all before it.
        let (name, is_unique) = match name {
            "X-Request-Id" => (Ok(const { HeaderName::from_static("x-request-id") }), true),
            "Cache-Status" => (Ok(const { HeaderName::from_static("cache-status") }), true),
            "X-RateLimit-Remaining" => (Ok(const { HeaderName::from_static("x-ratelimit-remaining") }), true),
            "X-RateLimit-Limit" => (Ok(const { HeaderName::from_static("x-ratelimit-limit") }), false),
            "X-RateLimit-Reset" => (Ok(const { HeaderName::from_static("x-ratelimit-reset") }), false),
            _ => (HeaderName::from_bytes(name.as_bytes()), false),
        };
        if let (Ok(name), Ok(mut value)) = (name, HeaderValue::from_bytes(value)) {
            value.set_sensitive(is_unique);
            let _ = self.try_append(name, value);
        }
    }
}

/// Reads back the lines that were put into a `Vec<u8>`.
pub fn field_lines(mut lines: &[u8]) -> impl Iterator<Item = Header<'_>> {
    std::iter::from_fn(move || {
        let (line, rest) = split_once(lines, b'\n');
        lines = rest?;
        let (name, value) = split_once(line, b':');
        Some(Header { name: str::from_utf8(name).ok()?, value: value?.trim_ascii() })
    })
}

#[inline]
pub fn is_any_of(name: &str, names: &[&str]) -> bool {
    names.iter().any(|other| name.eq_ignore_ascii_case(other))
}

/// The fields that `Connection` names are hop-by-hop too.
#[inline]
pub fn is_hop_by_hop(name: &str) -> bool {
    is_any_of(name, &HOP_BY_HOP)
}

/// Whether an origin may take this for an `X-Forwarded-*` field.
#[inline]
pub fn is_forwarding(name: &str) -> bool {
    const START: &str = "x-forwarded-";
    name.as_bytes().get(..START.len()).is_some_and(|start| reads_as(start, START))
}

/// RFC 9110 §5.6.2.
pub fn is_token(text: &[u8]) -> bool {
    !text.is_empty() && text.iter().all(|b| b.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(b))
}

/// A number written in digits alone, with no sign.
pub fn decimal(text: &[u8]) -> Option<u64> {
    str::from_utf8(text).ok().filter(|text| !text.starts_with('+'))?.parse().ok()
}

pub fn header_lines<'a, 'n>(
    headers: &'a [Header<'a>],
    name: &'n str,
) -> impl DoubleEndedIterator<Item = &'a [u8]> + use<'a, 'n> {
    headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name)).map(|header| header.value.trim_ascii())
}

/// The comma-separated items of every line of a header.
pub fn header_items<'a, 'n>(
    headers: &'a [Header<'a>],
    name: &'n str,
) -> impl DoubleEndedIterator<Item = &'a [u8]> + use<'a, 'n> {
    let items = header_lines(headers, name).flat_map(|line| line.split(|b| *b == b','));
    items.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

/// Whether an origin may take `name` for `other`. CGI and its heirs read
/// `X_Forwarded_For` as `X-Forwarded-For`.
#[inline]
pub fn reads_as(name: &[u8], other: &str) -> bool {
    let fold = |b: u8| if b == b'_' { b'-' } else { b.to_ascii_lowercase() };
    name.len() == other.len() && name.iter().zip(other.bytes()).all(|(a, b)| fold(*a) == fold(b))
}

pub fn split_once(text: &[u8], mark: u8) -> (&[u8], Option<&[u8]>) {
    memchr::memchr(mark, text).map_or((text, None), |at| (&text[..at], Some(&text[at + 1..])))
}

/// As `split` does, but faster over long text.
pub fn split_all(text: &[u8], mark: u8) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let piece;
        (piece, rest) = split_once(rest?, mark);
        Some(piece)
    })
}

pub fn strip_prefix_any_case<'t>(text: &'t [u8], prefix: &str) -> Option<&'t [u8]> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix.as_bytes()).then_some(rest)
}

/// The fields of one of Pingora's heads, with their names as they were written.
pub fn fields_of(head: &ResponseHeader) -> Vec<Header<'_>> {
    let mut fields = Vec::with_capacity(head.headers.len());
    if head.has_case() {
        fields.extend(head.case_header_iter().filter_map(|(name, value)| {
            Some(Header { name: str::from_utf8(name.as_slice()).ok()?, value: value.as_bytes() })
        }));
    } else {
        fields.extend(head.headers.iter().map(|(name, value)| Header { name: name.as_str(), value: value.as_bytes() }));
    }
    fields
}

/// Hands `with` the time as `Date` writes it. `now` is in microseconds since 1970.
pub fn with_http_date<R>(now: u64, with: impl FnOnce(&[u8]) -> R) -> R {
    thread_local! {
        static LAST: RefCell<(u64, String)> = const { RefCell::new((0, String::new())) };
    }
    LAST.with_borrow_mut(|(second, text)| {
        if *second != now / 1_000_000 {
            *second = now / 1_000_000;
            *text = httpdate::fmt_http_date(UNIX_EPOCH + Duration::from_secs(*second));
        }
        with(text.as_bytes())
    })
}
