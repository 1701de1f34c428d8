//! The dashboard's files, embedded in the binary.

use crate::plain_http::Response;

/// Nothing but its own files, so that no client's text could run even if it were taken for markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub fn file(path: &str) -> Option<Response> {
    let (content_type, text) = match path {
        "/" => ("text/html; charset=utf-8", include_str!("index.html")),
        "/dashboard.css" => ("text/css; charset=utf-8", include_str!("dashboard.css")),
        "/dashboard.js" => ("text/javascript; charset=utf-8", include_str!("dashboard.js")),
        _ => return None,
    };
    Some(
        Response::new(200, content_type, text)
            .with("Content-Security-Policy", POLICY)
            .with("Referrer-Policy", "same-origin"),
    )
}
