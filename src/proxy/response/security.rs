//! Gives Tanggul's own answers the security headers that their route writes.

use bytes::Bytes;

use crate::message::{Header, header_lines, is_any_of};
use crate::proxy::context::RequestContext;

const POLICIES: [&str; 2] = ["content-security-policy", "content-security-policy-report-only"];
/// A route's other headers, such as `Cache-Control`, are about the origin's content.
const OTHERS: [&str; 11] = [
    "strict-transport-security",
    "x-frame-options",
    "x-content-type-options",
    "referrer-policy",
    "permissions-policy",
    "cross-origin-opener-policy",
    "cross-origin-embedder-policy",
    "cross-origin-resource-policy",
    "x-xss-protection",
    "x-permitted-cross-domain-policies",
    "x-robots-tag",
];

/// The headers that an answer with `fields` is to gain. Under a content security policy, a page's scripts and styles
/// get a nonce, and the policy admits that.
pub fn secure<'a>(ctx: &RequestContext<'a>, fields: &[Header<'_>], body: &mut Bytes) -> Vec<(&'a str, Vec<u8>)> {
    let is_page = || header_lines(fields, "content-type").any(|kind| kind.starts_with(b"text/html"));
    let (mut gained, mut nonce) = (Vec::new(), None);
    for (name, value) in ctx.route_for_headers().into_iter().flat_map(|route| route.response_headers.written()) {
        let (name, value) = (name.as_str(), value.as_bytes());
        match is_any_of(name, &POLICIES) {
            _ if header_lines(fields, name).next().is_some() => {}
            true if is_page() => {
                let nonce = nonce.get_or_insert_with(|| format!("{:032x}", fastrand::u128(..)));
                let policies: Vec<_> =
                    String::from_utf8_lossy(value).split(',').map(|it| admitting(it, nonce)).collect();
                gained.push((name, policies.join(", ").into_bytes()));
            }
            is_policy if is_policy || is_any_of(name, &OTHERS) => gained.push((name, value.to_vec())),
            _ => {}
        }
    }
    if let Some(nonce) = nonce {
        let marked = |html: String, tag| html.replace(tag, &format!("{tag} nonce=\"{nonce}\""));
        *body = ["<script", "<style"].into_iter().fold(String::from_utf8_lossy(body).into_owned(), marked).into();
    }
    gained
}

/// A policy that also admits what has this nonce, the page's own requests and its empty icon.
fn admitting(policy: &str, nonce: &str) -> String {
    let nonce = &format!("'nonce-{nonce}'");
    let directives = policy.split(';').map(|directive| directive.split_ascii_whitespace().collect::<Vec<_>>());
    let mut directives: Vec<_> = directives.filter(|words| !words.is_empty()).collect();
    let find = |all: &[Vec<&str>], name: &str| all.iter().position(|words| words[0].eq_ignore_ascii_case(name));
    let needs = [("script-src", &nonce[..]), ("style-src", nonce), ("connect-src", "'self'"), ("img-src", "data:")];
    for (name, source) in needs {
        let own = find(&directives, &format!("{name}-elem")).or(find(&directives, name));
        let Some(in_force) = own.or(find(&directives, "default-src")) else { continue };
        let sources = &directives[in_force][1..];
        // A nonce or a hash would switch off an 'unsafe-inline' that stands alone.
        let is_strict =
            sources.iter().any(|it| ["'nonce-", "'sha", "'strict-dynamic'"].iter().any(|kind| it.starts_with(kind)));
        if sources.contains(&source) || (source == nonce && sources.contains(&"'unsafe-inline'") && !is_strict) {
            continue;
        }
        let kept = sources.iter().copied().filter(|it| *it != "'none'");
        let widened = [if own.is_some() { directives[in_force][0] } else { name }]
            .into_iter()
            .chain(kept)
            .chain([source])
            .collect();
        match own {
            Some(own) => directives[own] = widened,
            None => directives.push(widened),
        }
    }
    directives.iter().map(|words| words.join(" ")).collect::<Vec<_>>().join("; ")
}

#[cfg(test)]
mod tests {
    use test_case::test_case;

    #[test_case("frame-ancestors 'none'", "frame-ancestors 'none'")]
    #[test_case(
        "default-src 'self'",
        "default-src 'self'; script-src 'self' 'nonce-n'; style-src 'self' 'nonce-n'; img-src 'self' data:"
    )]
    #[test_case(
        "script-src 'none';connect-src https://api.test;",
        "script-src 'nonce-n'; connect-src https://api.test 'self'"
    )]
    #[test_case(
        "script-src 'unsafe-inline'; style-src-elem 'self'",
        "script-src 'unsafe-inline'; style-src-elem 'self' 'nonce-n'"
    )]
    #[test_case("Script-Src 'unsafe-inline' 'sha256-x'", "Script-Src 'unsafe-inline' 'sha256-x' 'nonce-n'")]
    fn a_policy_is_widened_only_by_what_the_page_needs(policy: &str, widened: &str) {
        assert_eq!(super::admitting(policy, "n"), widened);
    }
}
