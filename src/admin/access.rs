//! Who may use the admin API.

use std::net::IpAddr;

use pingora::http::RequestHeader;
use subtle::ConstantTimeEq;

use super::failure;
use crate::engine::sha256;
use crate::plain_http::Response;

pub fn check(request: &RequestHeader, token: Option<&str>, on_loopback: bool) -> Result<(), Response> {
    let header = |name: &str| request.headers.get(name).map(|value| value.to_str().unwrap_or("?"));
    if let Some(token) = token {
        let bearer = header("authorization")
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        // Digests, so that not even the token's length shows in the time taken.
        let right = sha256(bearer.map_or("", |(_, given)| given.trim()).as_bytes()).ct_eq(&sha256(token.as_bytes()));
        let refusal = || {
            failure(401, "the admin token is missing or wrong: set TANGGUL_ADMIN_TOKEN")
                .with("WWW-Authenticate", "Bearer")
        };
        return if right.into() { Ok(()) } else { Err(refusal()) };
    }
    if !on_loopback {
        return Err(failure(403, "the admin API is closed: off loopback it needs `admin.token`"));
    }
    // With no token, the operator's own browser is the way in. A page can make it send a request
    // here, which `Origin` and `Sec-Fetch-Site` give away, or point its own host name at 127.0.0.1,
    // which `Host` gives away.
    let host = header("host").unwrap_or_default();
    let name = host
        .parse::<http::uri::Authority>()
        .map(|authority| authority.host().trim_matches(['[', ']']).to_ascii_lowercase());
    let local =
        name.is_ok_and(|name| name == "localhost" || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback()));
    let same_origin = header("origin").is_none_or(|origin| origin.strip_prefix("http://") == Some(host));
    let same_site = header("sec-fetch-site").is_none_or(|site| matches!(site, "same-origin" | "none"));
    if !(local && same_origin && same_site) {
        return Err(failure(403, "without `admin.token`, the API takes no request from another site or host name"));
    }
    Ok(())
}
