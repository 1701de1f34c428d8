//! Writes a redirect's `Location`. What comes from the client is escaped, and cannot change the site.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};
use regex::bytes::Captures;

use crate::config::{UrlPart, UrlTemplate};
use crate::engine::request::Request;
use crate::message::{is_plain_host, split_absolute, split_once};

/// What no URL may hold. Browsers read a backslash as a slash, and drop tabs and line ends.
const UNSAFE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\').add(b'`');
/// What decoded text must not hold in a path, and any text in a parameter's value.
const IN_PATH: &AsciiSet = &UNSAFE.add(b'%').add(b'?').add(b'#');
const IN_QUERY: &AsciiSet = &UNSAFE.add(b'%').add(b'#').add(b'&').add(b'+');

/// `None` if the request's host is not fit to lead to.
pub fn location(
    to: &UrlTemplate,
    request: &Request<'_>,
    is_https: bool,
    groups: Option<&Captures<'_>>,
) -> Option<Vec<u8>> {
    if to.parts().any(|part| *part == UrlPart::Host) && !is_plain_host(request.host()) {
        return None;
    }
    let fill = |parts: &[UrlPart]| {
        let mut out = Vec::new();
        for (at, part) in parts.iter().enumerate() {
            let in_query = out.contains(&b'?');
            let whole = if in_query { IN_QUERY } else { UNSAFE };
            let (text, escaped): (Cow<'_, [u8]>, _) = match (part, request.query.filter(|query| !query.is_empty())) {
                (UrlPart::Text(text), _) => (text.as_bytes().into(), UNSAFE),
                (UrlPart::Scheme, _) => (scheme(is_https).into(), UNSAFE),
                (UrlPart::Host, _) => (request.host().to_ascii_lowercase().into(), UNSAFE),
                (UrlPart::Path, _) => (request.path[..].into(), whole),
                (UrlPart::Query, None) => continue,
                // After parameters of the rule's own it adds to them, unless it is the end of one's value.
                (UrlPart::Query, Some(query)) if in_query && parts[..at].last() != Some(&UrlPart::Path) => {
                    ([b"&", query].concat().into(), UNSAFE)
                }
                (UrlPart::Query, Some(query)) => ([b"?", query].concat().into(), whole),
                (UrlPart::Group(number), _) => {
                    let group = groups.and_then(|groups| groups.get(*number)).map(|group| group.as_bytes());
                    (group.unwrap_or_default().into(), if in_query { IN_QUERY } else { IN_PATH })
                }
            };
            out.extend(percent_encode(&text, escaped).flat_map(str::bytes));
        }
        out
    };
    let (site, target) = (fill(&to.site), fill(&to.target));
    // With no slash the text would join the host's name, and in a relative URL two would make it a host itself.
    Some(match (site.is_empty(), target.first()) {
        (true, _) => [b"/", &target[target.iter().take_while(|b| **b == b'/').count()..]].concat(),
        (false, None | Some(b'/' | b'?' | b'#')) => [site, target].concat(),
        (false, _) => [&site[..], b"/", &target].concat(),
    })
}

/// Whether following `location` would only bring the same request again. A rule that does not read the query
/// would match again whatever became of it.
pub fn leads_back(location: &[u8], request: &Request<'_>, is_https: bool, reads_query: bool) -> bool {
    let location = split_once(location, b'#').0;
    let target = match split_absolute(location) {
        Some((authority, target)) => {
            let is_same_scheme =
                location[..location.len() - authority.len() - target.len() - 3].eq_ignore_ascii_case(scheme(is_https));
            if !(is_same_scheme && authority.eq_ignore_ascii_case(request.authority)) {
                return false;
            }
            target
        }
        None => location,
    };
    let (path, query) = split_once(target, b'?');
    percent_decode(if path.is_empty() { b"/" } else { path }).eq(percent_decode(&request.path))
        && (!reads_query
            || percent_decode(query.unwrap_or_default()).eq(percent_decode(request.query.unwrap_or_default())))
}

fn scheme(is_https: bool) -> &'static [u8] {
    if is_https { b"https" } else { b"http" }
}
