//! Where a request is going: to a route's origin, or to the node itself.

use crate::engine::shield::SOLUTION_PATH;
use crate::proxy::context::RequestContext;

/// Certificate authorities ask for this over plain HTTP, so it is never redirected.
pub const ACME_PATH: &[u8] = b"/.well-known/acme-challenge/";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Destination {
    /// By its index in the configuration.
    Route(usize),
    NoRoute,
    /// A rule's redirect or fixed response.
    Rule,
    /// To HTTPS on this port.
    Redirect(u16),
    /// `api_keys.usage_path`.
    Usage,
    /// The solution to a challenge.
    Solution,
    /// `PURGE`, where `cache.purge_from` names anyone.
    Purge,
}

/// The port to which the listener redirects this request.
pub fn https_port(ctx: &RequestContext<'_>) -> Option<u16> {
    ctx.connection().redirect_to.filter(|_| !ctx.url().is_https && !ctx.request().path.starts_with(ACME_PATH))
}

pub fn is_solution(ctx: &RequestContext<'_>) -> bool {
    *ctx.request().path == *SOLUTION_PATH
        && ctx.request().method == "POST"
        && ctx.node().shield_controller.signs_cookies(ctx.snapshot())
}
