//! The cache's parsers, for `crate::fuzz`.

use pingora::http::ResponseHeader;

use super::fields::StoredFields;
use super::policy::CachePolicy;
use super::ranges::{Ask, first_wanted};
use super::slices::Slices;
use crate::config::RouteCache;
use crate::engine::Micros;
use crate::message::Header;

pub use super::disk::fuzz::files;

/// They stand for a request's fields and for a response's.
pub fn fields(fields: &[Header<'_>], options: &RouteCache, now: Micros) -> Option<()> {
    const SLICE_BYTES: u64 = 64;
    let mut response = ResponseHeader::build(206, None).ok()?;
    for field in fields {
        let _ = response.append_header(field.name.to_owned(), field.value);
    }
    StoredFields::of(&response).tags().count();
    let policy = CachePolicy::of(200, &response.headers, Default::default(), options, now, now);
    policy.map(|policy| policy.shifted(-1).age(now));
    let index = first_wanted(fields).unwrap_or(0) / SLICE_BYTES;
    let ask = Ask::Slice(index, SLICE_BYTES);
    let slices = Slices::of(&response.headers, ask.answered_by(&response)?, SLICE_BYTES, None)?;
    assert!(!slices.range(index).is_empty() && ask.check(&response, slices).is_ok());
    Some(())
}
