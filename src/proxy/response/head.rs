//! A response's head on its way to the filters.

use crate::message::{Header, header_lines};

#[derive(Clone, Copy)]
pub struct ResponseHead<'a> {
    pub source: Source,
    pub status: u16,
    /// Empty for the usual one.
    pub reason: &'a str,
    /// Neither hop-by-hop fields nor those that frame the body.
    pub fields: &'a [Header<'a>],
    /// Further fields as HTTP/1 writes them, which no filter needs to see. A `Date` is among them.
    pub unfiltered: &'a [u8],
    /// The `Content-Length`.
    pub length: Option<u64>,
    pub has_body: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Own,
    /// Straight from the origin, or through the cache.
    Origin,
}

impl<'a> ResponseHead<'a> {
    pub fn field(&self, name: &str) -> Option<&'a [u8]> {
        header_lines(self.fields, name).next()
    }
}
