//! Where a request is going: to a route's origin, or to the node itself.

use std::ops::ControlFlow::{Break, Continue};

use super::{challenge, usage};
use crate::config::ShieldMode;
use crate::downstream::Downstream;
use crate::engine::Request;
use crate::engine::shield::SOLUTION_PATH;
use crate::proxy::answer::{Answer, Step};
use crate::proxy::context::RequestContext;
use crate::telemetry::CloseReason;

/// Certificate authorities ask for this over plain HTTP, so it is never redirected.
const ACME_PATH: &[u8] = b"/.well-known/acme-challenge/";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Destination {
    /// By its index in the configuration.
    Route(usize),
    NoRoute,
    /// To HTTPS on this port.
    Redirect(u16),
    /// `api_keys.usage_path`.
    Usage,
    /// The solution to a challenge.
    Solution,
}

pub fn choose(ctx: &mut RequestContext<'_>) -> Destination {
    let request = ctx.request();
    let destination = match ctx.connection().redirect_to {
        Some(port) if !ctx.url().is_https && !request.path.starts_with(ACME_PATH) => Destination::Redirect(port),
        _ if ctx.snapshot().policy.asks_for_usage(request) => {
            // It lies outside every route.
            ctx.who_mut().routes.clear();
            Destination::Usage
        }
        _ if is_solution(request) && ctx.node().shield_controller.mode() != ShieldMode::Disabled => {
            Destination::Solution
        }
        _ => ctx.who().route().map_or(Destination::NoRoute, Destination::Route),
    };
    tracing::debug!(
        client = %ctx.who().address,
        method = request.method,
        path = %request.path[..request.path.len().min(256)].escape_ascii(),
        route = ctx.who().route().map(|route| ctx.snapshot().policy.routes[route].name.as_str()),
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
        Destination::NoRoute => Answer::Status(404),
        Destination::Redirect(port) => redirect_to_https(ctx.request(), port),
        Destination::Usage => Box::pin(usage::answer(ctx)).await,
        Destination::Solution => Box::pin(challenge::redeem(ctx)).await,
    })
}

fn is_solution(request: &Request<'_>) -> bool {
    *request.path == *SOLUTION_PATH && request.method == "POST"
}

fn redirect_to_https(request: &Request<'_>, port: u16) -> Answer {
    let host = request.host();
    if host.is_empty() || !host.iter().all(|b| b.is_ascii_alphanumeric() || b"-._:[]".contains(b)) {
        return Answer::Status(400);
    }
    let port = if port == 443 { String::new() } else { format!(":{port}") };
    let location = [b"https://", host, port.as_bytes(), &request.target()].concat();
    Answer::Redirect { status: if request.is_read() { 301 } else { 308 }, location }
}
