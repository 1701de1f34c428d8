//! Keeps the `Referer` with which a browser first came, across the challenge page.
//!
//! The page's script sends it along in its own address. Without the script it is in the ticket's cookie. Neither
//! is signed, since a client can send any `Referer` anyway.

use xxhash_rust::xxh3::xxh3_64;

use crate::engine::Request;
use crate::engine::shield::from_challenge_page;
use crate::message::cookies::TICKET_COOKIE;
use crate::message::split_absolute;

const MAX_BYTES: usize = 512;

/// What to send in place of the request's own `Referer`, if that is the challenge page. Empty if there was none.
pub fn first(request: &Request<'_>) -> Option<Vec<u8>> {
    let first = match from_challenge_page(request, "referer") {
        Some(first) => first.as_bytes().to_vec(),
        None if is_own_url(request) => {
            let mut parts = request.cookie(TICKET_COOKIE)?.split(|b| *b == b'.').skip(1);
            parts.next().filter(|page| *page == page_hash(request).as_bytes())?;
            hex::decode(parts.next()?).ok()?
        }
        None => return None,
    };
    Some(carried(&first).into())
}

/// A `Referer` as it can be carried: whole if it is short and plain, and otherwise not at all.
pub fn carried(referer: &[u8]) -> &str {
    let is_plain = referer.len() <= MAX_BYTES && referer.iter().all(u8::is_ascii_graphic);
    str::from_utf8(referer).ok().filter(|_| is_plain).unwrap_or_default()
}

/// The value of the ticket's cookie.
pub fn with_ticket(ticket: &str, request: &Request<'_>, first: &str) -> String {
    format!("{ticket}.{}.{}", page_hash(request), hex::encode(first))
}

/// Whether the request comes from the page that it asks for, as a refresh does.
pub fn is_own_url(request: &Request<'_>) -> bool {
    let Some((host, target)) = request.header("referer").and_then(split_absolute) else { return false };
    let is_own_host = |own: &[u8]| own.eq_ignore_ascii_case(host);
    target.starts_with(&request.path)
        && (is_own_host(request.authority) || request.header("x-forwarded-host").is_some_and(is_own_host))
        && target == request.target()
}

fn page_hash(request: &Request<'_>) -> String {
    format!("{:08x}", xxh3_64(&request.target()) as u32)
}
