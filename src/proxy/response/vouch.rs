//! Takes the origin's word that a reader is logged in.

use super::head::ResponseHead;
use crate::engine::shield::Kind;
use crate::message::VOUCH_HEADER;
use crate::proxy::context::RequestContext;

/// The origin says so in a header, or by the cookie that a limit's `success` names.
pub fn note(ctx: &mut RequestContext<'_>, head: &ResponseHead<'_>) {
    let policy = &ctx.snapshot().policy;
    let account = match head.field(VOUCH_HEADER).map(<[u8]>::trim_ascii) {
        Some(value) => match &value.to_ascii_lowercase()[..] {
            b"" | b"0" | b"false" | b"no" => return,
            b"1" | b"true" | b"yes" => None,
            _ => Some(value),
        },
        None if ctx.verdict().is_login(policy, head.fields) => None,
        None => return,
    };
    if (ctx.node().shield_controller.mode().acts() || policy.tells_readers_apart)
        && let Some(cookie) = ctx.node().shield.vouch(&ctx.visitor(), account, fastrand::u64(..), ctx.started())
    {
        ctx.set_cookie(Kind::Vouched, &cookie);
    }
}
