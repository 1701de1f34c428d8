//! Who may use the admin API and the dashboard.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use pingora::http::RequestHeader;
use subtle::ConstantTimeEq;

use super::failure;
use crate::config::Admin;
use crate::engine::sha256;
use crate::message::is_loopback_host;
use crate::plain_http::Response;

/// The token comes as a bearer token or, from a browser, as the password of Basic authentication.
pub fn check(request: &RequestHeader, admin: &Admin, is_purge: bool, on_loopback: bool) -> Result<(), Response> {
    let header = |name: &str| request.headers.get(name).map(|value| value.to_str().unwrap_or("?"));
    let host = header("host").unwrap_or_default();
    let (scheme, credentials) = header("authorization").and_then(|value| value.split_once(' ')).unwrap_or_default();
    let is_bearer = scheme.eq_ignore_ascii_case("bearer");
    let given = if is_bearer { Some(credentials.trim().to_owned()) } else { password(scheme, credentials) };
    // Digests, so that not even the token's length shows in the time taken.
    let given = sha256(given.unwrap_or_default().as_bytes());
    let is_given = |token: &str| bool::from(given.ct_eq(&sha256(token.as_bytes())));
    if admin.purge_token().is_some_and(is_given) && !admin.token().is_some_and(is_given) {
        if !is_purge {
            return Err(failure(403, "this is `admin.purge_token`, which may purge and nothing else"));
        }
        if is_bearer {
            return Ok(());
        }
    } else if let Some(token) = admin.token() {
        if !is_given(token) {
            let refusal = failure(
                401,
                "the admin token is missing or wrong: set TANGGUL_ADMIN_TOKEN to the `admin.token` of the node",
            );
            // A browser would answer the first with a prompt of its own, over the dashboard's form.
            let refusal = match header("x-requested-with") {
                None => refusal.with("WWW-Authenticate", "Basic realm=\"Tanggul\", charset=\"UTF-8\""),
                Some(_) => refusal,
            };
            return Err(refusal.with("WWW-Authenticate", "Bearer"));
        }
        if is_bearer {
            return Ok(());
        }
    } else if is_purge && admin.purge_token().is_some() && (is_bearer || !on_loopback) {
        return Err(failure(401, "the purge token is missing or wrong").with("WWW-Authenticate", "Bearer"));
    } else if !on_loopback {
        return Err(failure(403, "the admin API is closed: off loopback it needs `admin.token`"));
    } else if !is_loopback_name(host) {
        // A page can point its own host name at 127.0.0.1, and is then of the same origin as the API.
        return Err(failure(403, "without `admin.token`, the API answers only to localhost or a loopback address"));
    }

    // What is left is what a browser grants by itself, so any page in it could have sent the request.
    let same_origin =
        header("origin").is_none_or(|origin| origin.split_once("://").is_some_and(|(_, origin)| origin == host));
    let same_site = header("sec-fetch-site").is_none_or(|site| matches!(site, "same-origin" | "none"));
    let follows_a_link =
        request.method == "GET" && request.uri.path() == "/" && header("sec-fetch-dest") == Some("document");
    if same_origin && (same_site || follows_a_link) {
        Ok(())
    } else {
        Err(failure(403, "the API takes no request from another site's page"))
    }
}

/// Whether a person has opened the address in a browser.
pub fn wants_page(request: &RequestHeader) -> bool {
    request.headers.get("accept").is_some_and(|accept| accept.as_bytes().starts_with(b"text/html"))
}

fn password(scheme: &str, credentials: &str) -> Option<String> {
    let decoded = BASE64_STANDARD.decode(credentials.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    Some(String::from_utf8(decoded).ok()?.split_once(':')?.1.to_owned())
}

fn is_loopback_name(host: &str) -> bool {
    host.parse::<http::uri::Authority>().is_ok_and(|authority| is_loopback_host(authority.host()))
}
