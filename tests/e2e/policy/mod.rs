//! One node's main job: proxying, configuration, clients, limits, crawlers, bans and watching.

mod answers;
mod bans;
mod bots;
mod clients;
mod commands;
mod demo;
mod news;
mod quotas;
mod watching;

use crate::support::{Node, Origin, Request, Response, eventually};

/// Lets a test name any client, as a load balancer would.
const BEHIND_PROXY: &str = "client_ip: {trusted_proxies: [127.0.0.1]}";
const GOOGLEBOT: &str = "Mozilla/5.0 (compatible; Googlebot/2.1)";

/// A node on which every request meets `limit`, which is named `only`. `more` holds other sections.
fn limited(origin: &Origin, limit: &str, more: &[&str]) -> Node {
    let routes = "routes: [{name: site, upstream: site, limits: [only]}]";
    Node::start(origin, &format!("limits: {{only: {limit}}}\n{routes}\n{}", more.join("\n")))
}

/// Repeats a request until it is answered as banned.
#[track_caller]
fn hammer(request: &Request) -> Response {
    let mut last = None;
    eventually("the client is banned", || last.insert(request.send()).text().contains("\"banned\""));
    last.unwrap()
}

/// How many of `times` requests in a row get a 200.
fn passes(request: &Request, times: usize) -> usize {
    request.statuses(times).into_iter().filter(|status| *status == 200).count()
}
