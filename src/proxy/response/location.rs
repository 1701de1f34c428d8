//! Puts back into an origin's redirects what the origin could not know: the public name, where a route sets
//! `Host`, and the parameters that the cache has kept from it.

use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use crate::cache::is_dropped;
use crate::config::ServerUrl;
use crate::message::{
    Header, decimal, is_any_of, is_valid_host, split_absolute, split_once, split_port, strip_prefix_any_case,
};
use crate::proxy::context::{CacheRole, RequestContext};

/// What a browser escapes in a query.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>');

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

/// A campaign's parameters follow a redirect within the site, as they would without the cache.
pub fn with_dropped_parameters(ctx: &RequestContext<'_>, url: &[u8]) -> Option<Vec<u8>> {
    let request = ctx.request();
    let options =
        ctx.route()?.cache_options().filter(|_| ctx.cache().is_some_and(|it| it.role == CacheRole::Answers))?;
    let (before_fragment, _) = split_once(url, b'#');
    let own = split_once(before_fragment, b'?').1;
    let name = |pair: &[u8]| split_once(pair, b'=').0.to_vec();
    let own_names: Vec<_> = own.into_iter().flat_map(|query| query.split(|b| *b == b'&')).map(name).collect();
    let is_lost = |pair: &[u8]| is_dropped(pair, options) && !pair.is_empty() && !own_names.contains(&name(pair));
    let lost: Vec<_> = request.query?.split(|b| *b == b'&').filter(|pair| is_lost(pair)).collect();
    if lost.is_empty() || !is_on_site(ctx, url)? {
        return None;
    }
    let lost = percent_encode(&lost.join(&b'&'), ESCAPED).to_string();
    let mark: &[u8] = own.map_or(b"?", |query| if query.is_empty() { b"" } else { b"&" });
    Some([before_fragment, mark, lost.as_bytes(), &url[before_fragment.len()..]].concat())
}

fn is_on_site(ctx: &RequestContext<'_>, url: &[u8]) -> Option<bool> {
    let here = url::Url::parse(&format!("http://{}/", str::from_utf8(public_authority(ctx)?).ok()?)).ok()?;
    let there = here.join(str::from_utf8(url).ok()?).ok()?;
    let site = |url: &url::Url| url.host_str().map(|host| host.strip_prefix("www.").unwrap_or(host).to_owned());
    Some(site(&here) == site(&there))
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
