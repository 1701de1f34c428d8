//! A stored response's header fields.

use bytes::Bytes;
use pingora::http::ResponseHeader;

use crate::message::{FieldSink, Header, field_lines, fields_of, is_any_of};

/// Where an origin names a response's tags.
pub const TAG_FIELDS: [&str; 2] = ["surrogate-key", "cache-tag"];
/// Fields that describe one transfer or one client. Hop-by-hop ones are gone before this.
const NOT_STORED: [&str; 11] = [
    "age",
    "connection",
    "content-length",
    "transfer-encoding",
    "trailer",
    "x-request-id",
    "x-ratelimit-limit",
    "x-ratelimit-remaining",
    "x-ratelimit-reset",
    "ratelimit",
    "ratelimit-policy",
];
/// Fields that a client may get in another form, or not at all.
const FILTERED: [&str; 10] = [
    "etag",
    "accept-ranges",
    "vary",
    "content-md5",
    "digest",
    "content-digest",
    "repr-digest",
    "location",
    TAG_FIELDS[0],
    TAG_FIELDS[1],
];

/// The lines as HTTP/1.1 writes them. Those that every client gets as they are come first, and are copied as one.
#[derive(Clone, Default)]
pub struct StoredFields {
    lines: Bytes,
    fixed: usize,
}

impl StoredFields {
    pub(super) fn of(response: &ResponseHeader) -> Self {
        let mut fields = fields_of(response);
        if response.status == 200 && !response.headers.contains_key("accept-ranges") {
            fields.push(Header { name: "Accept-Ranges", value: b"bytes" });
        }
        StoredFields::new(fields.into_iter().filter(|field| !is_any_of(field.name, &NOT_STORED)))
    }

    pub(super) fn new<'a>(fields: impl Iterator<Item = Header<'a>>) -> Self {
        let (mut fixed, mut filtered) = (Vec::with_capacity(512), Vec::with_capacity(128));
        for field in fields {
            if is_any_of(field.name, &FILTERED) { &mut filtered } else { &mut fixed }.put(field.name, field.value);
        }
        StoredFields { fixed: fixed.len(), lines: [fixed, filtered].concat().into() }
    }

    pub(super) fn lines(&self) -> &Bytes {
        &self.lines
    }

    pub fn all(&self) -> impl Iterator<Item = Header<'_>> {
        field_lines(&self.lines)
    }

    pub fn fixed_lines(&self) -> &[u8] {
        &self.lines[..self.fixed]
    }

    pub fn filtered(&self) -> impl Iterator<Item = Header<'_>> {
        field_lines(&self.lines[self.fixed..])
    }

    pub(super) fn tags(&self) -> impl Iterator<Item = &[u8]> {
        self.filtered().filter(|field| is_any_of(field.name, &TAG_FIELDS)).flat_map(|field| split_tags(field.value))
    }
}

/// `Surrogate-Key` sets tags apart by spaces, and `Cache-Tag` by commas.
pub(super) fn split_tags(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|b| *b == b',' || b.is_ascii_whitespace()).filter(|tag| !tag.is_empty())
}
