//! Finds and parses the head of an HTTP/1 request (RFC 9112 §2 to §5).

use http::Version;
use httparse::Status;

use super::request::{BadRequest, RequestHead};
use crate::message::{is_token, split_once};

const MAX_FIELDS: usize = 256;

/// Where the blank line that ends a head ends. Everything before `from` has been searched already.
pub fn end(bytes: &[u8], from: usize) -> Option<usize> {
    let from = from.saturating_sub(2);
    memchr::memchr_iter(b'\n', &bytes[from..]).find_map(|at| match bytes[from + at + 1..] {
        [b'\n', ..] => Some(from + at + 2),
        [b'\r', b'\n', ..] => Some(from + at + 3),
        _ => None,
    })
}

/// Whether the first bytes of an unfinished head already show that it is not HTTP/1.
pub fn is_hopeless(start: &[u8]) -> bool {
    match split_once(start, b'\n') {
        (line, Some(_)) => request_line(line).is_none(),
        (part, None) => !part.is_empty() && !is_token(split_once(part, b' ').0),
    }
}

/// `bytes` end where `end` says.
pub fn parse(bytes: &[u8]) -> Result<RequestHead<'_>, BadRequest> {
    let (line, lines) = split_once(bytes, b'\n');
    let ((method, target, version), lines) = request_line(line).zip(lines).ok_or(BadRequest::Malformed)?;
    let count = memchr::memchr_iter(b'\n', lines).count().saturating_sub(1);
    if count > MAX_FIELDS {
        return Err(BadRequest::HeadTooLarge);
    }
    let mut headers = vec![httparse::EMPTY_HEADER; count];
    // httparse refuses a space before the colon (§5.1) and folded lines (§5.2).
    match httparse::parse_headers(lines, &mut headers) {
        Ok(Status::Complete((len, _))) if len == lines.len() => RequestHead::new(method, target, version, headers),
        _ => Err(BadRequest::Malformed),
    }
}

/// RFC 9112 §3. httparse is not used for this, since it refuses a target that is not UTF-8, such as an
/// old browser's Latin-1 query.
fn request_line(line: &[u8]) -> Option<(&str, &[u8], Version)> {
    let (rest, version) = match line.strip_suffix(b"\r").unwrap_or(line).split_last_chunk()? {
        (rest, b" HTTP/1.1") => (rest, Version::HTTP_11),
        (rest, b" HTTP/1.0") => (rest, Version::HTTP_10),
        _ => return None,
    };
    let (method, target) = split_once(rest, b' ');
    let target = target.filter(|target| !target.is_empty() && target.iter().all(|b| *b > b' ' && *b != 0x7f))?;
    Some((str::from_utf8(method).ok().filter(|_| is_token(method))?, target, version))
}
