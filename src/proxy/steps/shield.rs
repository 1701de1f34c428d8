//! What the shield learns from a request, how it ranks it, and its cookies.

use crate::config::ShieldMode;
use crate::engine::SECOND;
use crate::engine::shield::{Class, Kind, is_page_request};
use crate::message::cookies::{PASS_COOKIE, READER_COOKIE};
use crate::proxy::answer::Answer;
use crate::proxy::context::{RequestContext, Standing};

/// Lets the shield learn from an allowed request, and hands a new reader a cookie.
pub fn observe(ctx: &mut RequestContext<'_>) {
    let (node, policy, request) = (ctx.node(), &ctx.snapshot().policy, ctx.request());
    let mode = node.shield_controller.mode();
    if mode != ShieldMode::Disabled {
        node.shield.observe(policy, request, ctx.who(), ja4(ctx), ctx.started());
    }
    if mode.acts() {
        let cookie = node.shield.reader_cookie(policy, request, ctx.who(), fastrand::u64(..), ctx.started());
        ctx.set_cookie(cookie.map(|value| set_cookie(ctx, READER_COOKIE, &value, Kind::Reader)));
    }
}

/// Ranks a request that needs the origin, while the shield is raised.
pub fn rank(ctx: &mut RequestContext<'_>) {
    let (shield, snapshot, request) = (&ctx.node().shield, ctx.snapshot(), ctx.request());
    if shield.is_raised() {
        let (rank, has_pass) = shield.rank(&snapshot.policy, request, ctx.who(), ja4(ctx), ctx.started());
        let is_program = ctx.who().bot.is_some() || request.header(snapshot.config.api_keys.header.as_str()).is_some();
        let on_route = ctx.route().is_some_and(|route| route.challenge);
        let may_be_challenged =
            rank.class >= Class::Stranger && !has_pass && !is_program && on_route && is_page_request(request);
        ctx.set_standing(Standing { rank, may_be_challenged });
    }
}

/// The answer to a challenge's solution.
pub async fn redeem(ctx: &mut RequestContext<'_>) -> Answer {
    let node = ctx.node();
    let pass = match node.shield.redeem(&ctx.snapshot().policy.shield, ctx.request(), ctx.who().client, ctx.started()) {
        Some(pass) if !node.shield_controller.is_pass_spent(pass).await => pass,
        _ => {
            node.metrics.shield_solutions.with_label_values(&["rejected"]).inc();
            return Answer::Status(403);
        }
    };
    node.metrics.shield_solutions.with_label_values(&["accepted"]).inc();
    let value = node.shield.keys.load().sign(Kind::Pass, pass);
    ctx.set_cookie(Some(set_cookie(ctx, PASS_COOKIE, &value, Kind::Pass)));
    Answer::Status(200)
}

/// Behind a proxy, the handshake was the proxy's.
fn ja4<'a>(ctx: &RequestContext<'a>) -> Option<&'a str> {
    ctx.connection().ja4.as_deref().filter(|_| !ctx.is_from_proxy())
}

fn set_cookie(ctx: &RequestContext<'_>, name: &str, value: &str, kind: Kind) -> String {
    let secure = if ctx.url().is_https { "; Secure" } else { "" };
    format!("{name}={value}; Max-Age={}; Path=/; HttpOnly; SameSite=Lax{secure}", kind.lifetime() / SECOND)
}
