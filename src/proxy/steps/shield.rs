//! What the shield learns from a request.

use crate::config::{Kernel, ShieldMode};
use crate::engine::Sighting;
use crate::engine::shield::Kind;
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

/// Lets the shield learn from an allowed request, and hands a new reader a cookie.
pub fn observe(ctx: &mut RequestContext<'_>) {
    if ctx.connection().is_first_served() {
        ctx.node().engine.addresses.note(ctx.who().client, Sighting::Served, ctx.started());
    }
    let mode = ctx.node().shield_controller.mode();
    if mode != ShieldMode::Disabled
        && let Some(cookie) =
            ctx.node().shield.observe(&ctx.visitor(), mode.acts().then(|| fastrand::u64(..)), ctx.started())
    {
        ctx.set_cookie(Kind::Reader, &cookie);
    }
}
