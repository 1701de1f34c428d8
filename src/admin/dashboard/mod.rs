//! The dashboard's files, embedded in the binary.

use crate::plain_http::Response;

/// Nothing but its own files, so that no client's text could run even if it were taken for markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

macro_rules! scripts {
    ($($name:literal),+) => { [$((concat!("/", $name, ".js"), include_str!(concat!($name, ".js")))),+] };
}

const SCRIPTS: &[(&str, &str)] =
    &scripts!["dashboard", "api", "bans", "chart", "dom", "format", "orders", "panels", "search", "signin"];

pub fn file(path: &str) -> Option<Response> {
    if path == "/" { Some(served("text/html; charset=utf-8", include_str!("index.html"))) } else { asset(path) }
}

pub fn asset(path: &str) -> Option<Response> {
    match SCRIPTS.iter().find(|(name, _)| *name == path) {
        Some((_, script)) => Some(served("text/javascript; charset=utf-8", script)),
        None => (path == "/dashboard.css").then(|| served("text/css; charset=utf-8", include_str!("dashboard.css"))),
    }
}

fn served(content_type: &str, text: &'static str) -> Response {
    Response::new(200, content_type, text)
        .with("Content-Security-Policy", POLICY)
        .with("Referrer-Policy", "same-origin")
}
