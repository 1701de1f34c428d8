//! Chooses a request's destination, and answers what is not for an origin.

use std::ops::ControlFlow::{Break, Continue};

use super::destination::{Destination, https_port, is_solution};
use super::{challenge, purge, rules, usage};
use crate::downstream::Downstream;
use crate::engine::Request;
use crate::message::is_plain_host;
use crate::proxy::answer::{Answer, Step};
use crate::proxy::context::RequestContext;
use crate::telemetry::CloseReason;

pub fn choose(ctx: &mut RequestContext<'_>) -> Destination {
    let request = ctx.request();
    let destination = match https_port(ctx) {
        _ if request.method == "PURGE" && !ctx.snapshot().config.cache.purge_from.is_empty() => Destination::Purge,
        _ if ctx.who().is_answered_by_rule() => Destination::Rule,
        Some(port) => Destination::Redirect(port),
        _ if ctx.snapshot().policy.asks_for_usage(request) => {
            ctx.leave_routes();
            Destination::Usage
        }
        _ if is_solution(ctx) => Destination::Solution,
        _ => ctx.who().route().map_or(Destination::NoRoute, Destination::Route),
    };
    tracing::debug!(
        client = %ctx.who().address,
        method = request.method,
        path = %request.path[..request.path.len().min(256)].escape_ascii(),
        route = ctx.who().route().map(|route| ctx.snapshot().policy.routes[route].name.as_str()),
        rule = ctx.who().foremost_rule().map(|name| name.as_str()),
        "routed"
    );
    destination
}

/// Answers what is for the node, and what no origin may be sent. Returns the route of the rest.
pub async fn dispatch(
    ctx: &mut RequestContext<'_>,
    client: &mut impl Downstream,
    destination: Destination,
) -> Step<usize> {
    Break(match destination {
        _ if ctx.request().method == "CONNECT" => {
            client.close_after_response();
            Answer::Status(405)
        }
        Destination::Route(route)
            if ctx.head().body_length.is_some_and(|len| len > ctx.snapshot().max_body_size(route)) =>
        {
            ctx.node().metrics.closed(CloseReason::BodySize).inc();
            client.close_after_response();
            Answer::Status(413)
        }
        Destination::Route(route) => return Continue(route),
        Destination::NoRoute if ctx.snapshot().policy.is_too_long(ctx.request()) => Answer::Status(414),
        Destination::NoRoute => Answer::Status(404),
        Destination::Rule => rules::answer(ctx),
        Destination::Redirect(port) => redirect_to_https(ctx.request(), port),
        Destination::Usage => Box::pin(usage::answer(ctx)).await,
        Destination::Purge => Box::pin(purge::answer(ctx)).await,
        Destination::Solution => Box::pin(challenge::redeem(ctx)).await,
    })
}

fn redirect_to_https(request: &Request<'_>, port: u16) -> Answer {
    let host = request.host();
    if host.is_empty() || !is_plain_host(host) {
        return Answer::Status(400);
    }
    let port = if port == 443 { String::new() } else { format!(":{port}") };
    let location = [b"https://", host, port.as_bytes(), &request.target()].concat();
    Answer::Redirect { status: request.redirect_status(), location }
}
