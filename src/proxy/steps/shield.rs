//! What the shield learns from a request.

use crate::config::ShieldMode;
use crate::engine::shield::Kind;
use crate::proxy::context::RequestContext;

/// Lets the shield learn from an allowed request, and hands a new reader a cookie.
pub fn observe(ctx: &mut RequestContext<'_>) {
    let mode = ctx.node().shield_controller.mode();
    if mode != ShieldMode::Disabled
        && let Some(cookie) =
            ctx.node().shield.observe(&ctx.visitor(), mode.acts().then(|| fastrand::u64(..)), ctx.started())
    {
        ctx.set_cookie(Kind::Reader, &cookie);
    }
}
