//! The operator's listener: metrics, health checks and the API.

mod access;
mod bans;
mod calls;
mod clients;
mod dashboard;
mod fleet;
mod keys;
mod overview;
mod purge;
mod question;
mod reach;
mod refusals;
mod rules;
mod scrape;
mod shield;
mod status;

use std::collections::HashMap;
use std::sync::Arc;

pub use bans::{BanEntry, BanRequest, Lifted};
pub use clients::ClientEntry;
pub use fleet::{FleetReload, FleetStatus};
pub use keys::KeyChange;
use pingora::http::RequestHeader;
pub use purge::{PurgeRequest, Purged};
pub use refusals::RefusalEntry;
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
    let answering = calls::keep_answering(node.clone());
    let serving = plain_http::serve(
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
    );
    tokio::join!(serving, answering);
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
        ("GET", path) if let Some(file) = path.strip_prefix("/assets").and_then(dashboard::asset) => file,
        (_, path) => {
            let (route, file) = (path.strip_prefix("/api/v1/"), dashboard::file(path).filter(|_| method == "GET"));
            let is_purge = method == "POST" && route == Some("purge");
            match (route, file, access::check(request, &node.snapshot().config.admin, is_purge, on_loopback)) {
                (None, None, _) => failure(404, "there is no such page"),
                // The page holds no secret, and asks for the token itself.
                (None, Some(page), Err(refusal))
                    if refusal.status == 401 && path == "/" && access::wants_page(request) =>
                {
                    Response { status: 401, ..page }.with("WWW-Authenticate", "Bearer")
                }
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
    let query = Query::parse(query);
    match (method, path.split_once('/').unwrap_or((path, ""))) {
        ("GET", ("status", "")) => aside(node, |node| json(200, &status::status(node))).await,
        ("GET", ("fleet", "")) => Ok(json(200, &fleet::status(node).await)),
        ("POST", ("fleet", "reload")) => fleet::reload(node).await,
        ("GET", ("overview", "")) => overview::of_fleet(node, &query.text("search")).await,
        ("GET", ("history", "")) => Ok(json(200, &overview::history(node, query.number("since")?))),
        ("POST", ("reload", "")) => status::reload(node).await,
        ("GET", ("clients", "")) => Ok(json(200, &clients::top(node))),
        ("GET", ("clients", client)) => clients::client(node, client).await,
        ("GET", ("keys", "")) => Ok(json(200, &keys::list(node).await)),
        ("POST", ("keys", rest)) if let Some(name) = rest.strip_suffix("/revoke") => keys::revoke(node, name).await,
        ("POST", ("keys", rest)) if let Some(name) = rest.strip_suffix("/restore") => keys::restore(node, name).await,
        ("GET", ("requests", id)) => refusals::in_fleet(node, id.trim()).await,
        ("GET", ("bans", "")) => aside(node, move |node| bans::list(node, &query)).await?,
        ("GET", ("rules", "")) => Ok(json(200, &rules::list(node))),
        ("POST", ("rules", "")) => rules::add(node, parse(body)?).await,
        ("DELETE", ("rules", name)) => rules::remove(node, name).await,
        ("GET", ("shield", "")) => Ok(json(200, &shield::state(node))),
        ("POST", ("shield", "")) => shield::set(node, &parse(body)?).await,
        ("POST", ("shield", "rotate")) => shield::rotate(node).await,
        ("POST", ("acme", "retry")) => Ok(json(200, &node.acme.retry().await)),
        ("POST", ("purge", "")) => purge::purge(node, parse(body)?).await,
        ("POST", ("bans", "")) => bans::add(node, &parse(body)?).await,
        ("POST", ("bans", rest)) if let Some(id) = rest.strip_prefix("undo/") => bans::undo(node, id).await,
        ("DELETE", ("bans", client)) => bans::remove(node, client, &query).await,
        _ => Err(failure(404, "the API has no such route for this method")),
    }
}

/// Off the control thread, for what passes over every ban: a flood can leave very many.
async fn aside<T: Send + 'static>(
    node: &Arc<Node>,
    work: impl FnOnce(&Node) -> T + Send + 'static,
) -> Result<T, Response> {
    let node = node.clone();
    tokio::task::spawn_blocking(move || work(&node)).await.map_err(|error| failure(500, &error.to_string()))
}

struct Query(HashMap<String, String>);

impl Query {
    fn parse(query: &str) -> Self {
        Query(form_urlencoded::parse(query.as_bytes()).into_owned().collect())
    }

    /// Trimmed, and in lower case.
    fn text(&self, name: &str) -> String {
        self.0.get(name).map(|text| text.trim().to_lowercase()).unwrap_or_default()
    }

    fn number(&self, name: &str) -> Result<Option<u64>, Response> {
        let number = self.0.get(name).map(|text| text.parse()).transpose();
        number.map_err(|_| failure(400, &format!("`{name}` is not a whole number")))
    }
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
