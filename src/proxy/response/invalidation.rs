//! A write that succeeds invalidates what is stored for its URL, and for those that its response names
//! (RFC 9111 §4.4).

use super::location;
use crate::cache::Purge;
use crate::message::{Header, is_any_of};
use crate::proxy::context::RequestContext;

pub fn invalidate(ctx: &RequestContext<'_>, fields: &[Header<'_>]) {
    let (cache, snapshot) = (ctx.node().cache, ctx.snapshot());
    let (host, target) = (ctx.request().host().to_ascii_lowercase(), ctx.request().target());
    cache.invalidate(&host, &target, snapshot.caching_routes());
    for field in fields.iter().filter(|field| is_any_of(field.name, &["location", "content-location"])) {
        let public = location::made_public(ctx, field);
        if let Some(purge) = on_same_host(&host, &target, public.as_deref().unwrap_or(field.value)) {
            cache.invalidate(&host, purge.target.as_bytes(), snapshot.caching_routes());
        }
    }
}

/// A response may invalidate only its own host's URLs.
fn on_same_host(host: &[u8], target: &[u8], reference: &[u8]) -> Option<Purge> {
    let (host, target) = (str::from_utf8(host).ok()?, String::from_utf8_lossy(target));
    let url = url::Url::parse(&format!("http://{host}{target}")).ok()?.join(str::from_utf8(reference).ok()?).ok()?;
    Purge::parse(url.as_str(), false).ok().filter(|purge| purge.host.as_deref() == Some(host))
}
