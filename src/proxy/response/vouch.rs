//! Takes the origin's word that a reader is logged in.

use super::head::ResponseHead;
use crate::engine::shield::Kind;
use crate::message::VOUCH_HEADER;
use crate::proxy::context::RequestContext;

pub fn note(ctx: &mut RequestContext<'_>, head: &ResponseHead<'_>) {
    let Some(value) = head.field(VOUCH_HEADER).filter(|_| ctx.node().shield_controller.mode().acts()) else { return };
    let account = match &value.trim_ascii().to_ascii_lowercase()[..] {
        b"" | b"0" | b"false" | b"no" => return,
        b"1" | b"true" | b"yes" => None,
        _ => Some(value.trim_ascii()),
    };
    if let Some(cookie) = ctx.node().shield.vouch(&ctx.visitor(), account, fastrand::u64(..), ctx.started()) {
        ctx.set_cookie(Kind::Vouched, &cookie);
    }
}
