//! The operator's listener: metrics, health checks and the API.

mod access;
mod bans;
mod clients;
mod dashboard;
mod purge;
mod rules;
mod scrape;
mod shield;
mod status;

use std::sync::Arc;

pub use bans::{BanEntry, BanRequest};
pub use clients::{ClientEntry, RefusalEntry};
use pingora::http::RequestHeader;
pub use purge::{PurgeRequest, Purged};
pub use rules::{RuleChange, RuleEntry, RuleRequest};
use serde::Serialize;
pub use shield::{ShieldRequest, ShieldState};
pub use status::{ReloadOutcome, Status};
use tokio::net::TcpListener;

use crate::node::Node;
use crate::plain_http::{self, Response};

pub async fn serve(node: Arc<Node>, listener: TcpListener) {
    let on_loopback = listener.local_addr().is_ok_and(|address| address.ip().to_canonical().is_loopback());
    let watched = node.clone();
    plain_http::serve(
        listener,
        move || !watched.is_draining(),
        move |request, body| {
            let node = node.clone();
            async move {
                answer(&node, &request, &body, on_loopback)
                    .await
                    .with("Cache-Control", "no-store")
                    .with("X-Content-Type-Options", "nosniff")
            }
        },
    )
    .await;
}

async fn answer(node: &Arc<Node>, request: &RequestHeader, body: &[u8], on_loopback: bool) -> Response {
    let method = if request.method == "HEAD" { "GET" } else { request.method.as_str() };
    match (method, request.uri.path()) {
        ("GET", "/metrics") => {
            let node = node.clone();
            let page = tokio::task::spawn_blocking(move || scrape::scrape(&node)).await.unwrap_or_default();
            Response::new(200, "text/plain; version=0.0.4; charset=utf-8", page)
        }
        ("GET", "/healthz") => Response::text(200, "ok\n"),
        ("GET", "/readyz") if node.is_draining() => Response::text(503, "draining\n"),
        ("GET", "/readyz") => Response::text(200, "ready\n"),
        (_, path) => {
            let (route, file) = (path.strip_prefix("/api/v1/"), dashboard::file(path).filter(|_| method == "GET"));
            match (route, file, access::check(request, node.snapshot().config.admin.token(), on_loopback)) {
                (None, None, _) => failure(404, "there is no such page"),
                (_, _, Err(refusal)) => refusal,
                (Some(route), ..) => {
                    let query = request.uri.query().unwrap_or_default();
                    api(node, method, (route, query), body).await.unwrap_or_else(|failure| failure)
                }
                (None, Some(file), _) => file,
            }
        }
    }
}

async fn api(node: &Arc<Node>, method: &str, (path, query): (&str, &str), body: &[u8]) -> Result<Response, Response> {
    let path = &*percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    match (method, path.split_once('/').unwrap_or((path, ""))) {
        ("GET", ("status", "")) => aside(node, "", |node, _| Ok(json(200, &status::status(node)))).await,
        ("POST", ("reload", "")) => status::reload(node).await,
        ("GET", ("clients", "")) => Ok(json(200, &clients::top(node))),
        ("GET", ("clients", client)) => clients::client(node, client).await,
        ("GET", ("keys", "")) => Ok(json(200, &clients::keys(node).await)),
        ("GET", ("requests", id)) => clients::refusal(node, id),
        ("GET", ("bans", "")) => aside(node, query, bans::list).await,
        ("GET", ("rules", "")) => Ok(json(200, &rules::list(node))),
        ("POST", ("rules", "")) => rules::add(node, parse(body)?).await,
        ("DELETE", ("rules", name)) => rules::remove(node, name).await,
        ("GET", ("shield", "")) => Ok(json(200, &shield::state(node))),
        ("POST", ("shield", "")) => shield::set(node, &parse(body)?).await,
        ("POST", ("shield", "rotate")) => shield::rotate(node).await,
        ("POST", ("purge", "")) => purge::purge(node, &parse(body)?).await,
        ("POST", ("bans", "")) => bans::add(node, &parse(body)?),
        ("DELETE", ("bans", client)) => aside(node, client, bans::remove).await,
        _ => Err(failure(404, "the API has no such route for this method")),
    }
}

/// Off the control thread, for what passes over every ban: a flood can leave very many.
async fn aside(
    node: &Arc<Node>,
    argument: &str,
    work: fn(&Node, &str) -> Result<Response, Response>,
) -> Result<Response, Response> {
    let (node, argument) = (node.clone(), argument.to_owned());
    tokio::task::spawn_blocking(move || work(&node, &argument))
        .await
        .map_err(|error| failure(500, &error.to_string()))?
}

fn parse<T: serde::de::DeserializeOwned>(body: &[u8]) -> Result<T, Response> {
    serde_json::from_slice(body)
        .map_err(|error| failure(400, &format!("the body is not what this route takes: {error}")))
}

fn json(status: u16, value: &impl Serialize) -> Response {
    Response::new(status, "application/json", serde_json::to_string(value).unwrap_or_default() + "\n")
}

fn failure(status: u16, message: &str) -> Response {
    json(status, &serde_json::json!({"error": message}))
}

impl From<crate::config::Fault> for Response {
    fn from(fault: crate::config::Fault) -> Self {
        failure(400, &format!("{}: {}", fault.message, fault.help))
    }
}
