//! Where a route sets `Host`, the origin writes that inner name into its redirects. This puts the public
//! one back.

use crate::config::ServerUrl;
use crate::message::{Header, decimal, is_any_of, is_valid_host, split_absolute, split_port, strip_prefix_any_case};
use crate::proxy::context::RequestContext;

/// The field's value for the client, if that is not the origin's.
#[inline]
pub fn made_public(ctx: &RequestContext<'_>, field: &Header<'_>) -> Option<Vec<u8>> {
    if is_any_of(field.name, &["location", "content-location"]) {
        return public_url(ctx, field.value);
    }
    if field.name.eq_ignore_ascii_case("refresh") {
        // As in `5; url=http://inner.test/`, where the URL may be quoted.
        let after = memchr::memchr(b'=', field.value)? + 1;
        let (start, url) =
            field.value.split_at(after + field.value[after..].iter().take_while(|b| b" '\"".contains(b)).count());
        return Some([start, &public_url(ctx, url)?].concat());
    }
    None
}

fn public_url(ctx: &RequestContext<'_>, url: &[u8]) -> Option<Vec<u8>> {
    let (inner, inner_port) = split_port(ctx.route()?.request_headers.host()?);
    let (authority, rest) = split_absolute(url).or_else(|| {
        let without_scheme = url.strip_prefix(b"//")?;
        Some(without_scheme.split_at(memchr::memchr3(b'/', b'?', b'#', without_scheme).unwrap_or(without_scheme.len())))
    })?;
    let (host, port) = split_port(authority);
    let (servers, public) = (&ctx.snapshot().pool(ctx.who().route()?).servers, public_authority(ctx)?);
    let is_servers_port = |port: u64| {
        servers.iter().any(|server| matches!(&server.url, ServerUrl::Tcp(origin) if u64::from(origin.port) == port))
    };
    let is_inner_port = port == inner_port
        || port.get(1..).and_then(decimal).is_none_or(|port| matches!(port, 80 | 443) || is_servers_port(port));
    if !host.eq_ignore_ascii_case(inner) || !is_inner_port || authority.eq_ignore_ascii_case(public) {
        return None;
    }
    // A plain origin that names HTTPS is sending the client there, and plain HTTP would only come back to it.
    let asks_for_https =
        strip_prefix_any_case(url, "https:").is_some() && !servers.iter().any(|server| server.url.is_tls());
    Some(match (ctx.url().is_https, asks_for_https) {
        (true, _) => [b"https://", public, rest].concat(),
        (false, true) => [b"https://", split_port(public).0, rest].concat(),
        (false, false) => [b"http://", public, rest].concat(),
    })
}

fn public_authority<'a>(ctx: &RequestContext<'a>) -> Option<&'a [u8]> {
    let from_proxy = ctx.request().header_items("x-forwarded-host").next().filter(|_| ctx.is_from_proxy());
    let authority = ctx.url().forwarded_host.or(from_proxy).unwrap_or(ctx.request().authority);
    (!authority.is_empty() && is_valid_host(authority)).then_some(authority)
}
