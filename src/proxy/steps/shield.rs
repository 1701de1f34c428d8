//! What the shield learns from a request.

use crate::config::{Kernel, ShieldMode};
use crate::engine::shield::Kind;
use crate::engine::{Browser, Proof, Sighting, is_asset};
use crate::proxy::context::RequestContext;

/// Keeps a reader's address out of the kernel's bans, whatever becomes of this request.
pub fn note_reader(ctx: &RequestContext<'_>) {
    let (node, who, now) = (ctx.node(), ctx.who(), ctx.started());
    if ctx.snapshot().config.bans.kernel != Kernel::None
        && (who.key.is_some() || who.is_verified_bot() || node.shield.has_cookie(&ctx.visitor(), now))
    {
        node.engine.addresses.note(who.client, Sighting::Reader, now);
    }
}

/// Whether the request is to spend from a route's `newcomers`.
pub fn is_newcomer(ctx: &RequestContext<'_>) -> bool {
    let (policy, who, request) = (&ctx.snapshot().policy, ctx.who(), ctx.request());
    policy.has_newcomer_budgets
        && who.routes.iter().any(|route| policy.routes[*route].newcomers.is_some())
        && who.is_its_address()
        && request.method != "OPTIONS"
        && !is_asset(request)
        && !ctx.node().shield.has_history(&ctx.visitor(), ctx.started())
}

/// Lets the shield learn from an allowed request, and hands a new reader a cookie.
pub fn observe(ctx: &mut RequestContext<'_>) {
    if ctx.connection().is_first_served() {
        ctx.node().engine.addresses.note(ctx.who().client, Sighting::Served, ctx.started());
    }
    let (node, policy, now) = (ctx.node(), &ctx.snapshot().policy, ctx.started());
    let (mode, needs_cookies, mut browser) =
        (node.shield_controller.mode(), policy.hands_out_cookies(), ctx.who().browser);
    let new_id = (mode.acts() || needs_cookies).then(|| fastrand::u64(..));
    if (mode != ShieldMode::Disabled || needs_cookies)
        && let Some(cookie) = node.shield.observe(&ctx.visitor(), new_id, now)
    {
        ctx.set_cookie(Kind::Reader, &cookie);
        browser = browser.or(new_id.map(|id| Browser { id, proof: Proof::FreeCookie }));
    }
    if let Some(browser) = browser.filter(|_| policy.tells_readers_apart) {
        node.engine.crowds.note(ctx.who().client, browser, now);
    }
}
