//! Carries out the rules of `headers` on Pingora's header maps.

use bytes::Bytes;
use http::header::{HOST, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, Version};
use pingora::Result;
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::protocols::http::authority::raw_target_authority;

use super::exchange::RequestContext;
use super::headers::{ToOrigin, add_for_client, is_hop_by_hop, keeps_for_client};
use crate::message::{Header, header_items};

pub fn fields(map: &HeaderMap) -> Vec<Header<'_>> {
    let mut fields = Vec::with_capacity(map.len() + 1);
    fields.extend(map.iter().map(|(name, value)| Header { name: name.as_str(), value: value.as_bytes() }));
    fields
}

pub fn prepare_request(exchange: &RequestContext, request: &mut RequestHeader, from_h2: bool) -> Result<()> {
    if let Some(target) = exchange.origin_target() {
        let absolute = raw_target_authority(request.raw_path()).authority().map(<[u8]>::to_vec);
        request.set_raw_path(target)?;
        if let Some(authority) = absolute {
            request.insert_header(HOST, authority)?;
        }
    } else if let Some(path) = request.uri.path_and_query().filter(|_| from_h2).cloned() {
        // Otherwise the URI's authority would overrule a Host that the route sets.
        request.set_uri(path.into());
    }
    let (fields, mut added) = (fields(&request.headers), Vec::with_capacity(8));
    let to_origin = ToOrigin::new(exchange, &fields);
    to_origin.add(|name, value| added.push((name.to_owned(), value.to_vec())));
    for name in names(&request.headers, |name| !to_origin.keeps(name) || is_for_this_hop(name)) {
        request.remove_header(&name);
    }
    added.into_iter().try_for_each(|(name, value)| request.append_header(name, value).map(drop))
}

/// Pingora has removed a request's hop-by-hop fields, and set those that a WebSocket needs.
fn is_for_this_hop(name: &[u8]) -> bool {
    is_hop_by_hop(name) && !matches!(name, b"connection" | b"upgrade")
}

/// Pingora rewrites `Connection` and the framing by itself.
pub fn remove_hop_by_hop(response: &mut ResponseHeader) {
    let fields = fields(&response.headers);
    let named: Vec<&[u8]> = header_items(&fields, "connection").collect();
    let is_named = |name: &[u8]| named.iter().any(|item| item.eq_ignore_ascii_case(name));
    let stays = |name: &[u8]| {
        matches!(name, b"connection" | b"content-length" | b"transfer-encoding")
            || (response.status == 101 && name == UPGRADE.as_str().as_bytes())
    };
    for name in names(&response.headers, |name| (is_hop_by_hop(name) || is_named(name)) && !stays(name)) {
        response.remove_header(&name);
    }
}

/// `version` is the client's.
pub fn prepare_response(exchange: &RequestContext, response: &mut ResponseHeader, version: Version) -> Result<()> {
    response.set_version(Version::HTTP_11);
    if version == Version::HTTP_10 {
        // It cannot read chunks, so the end of the connection ends the body.
        response.remove_header(&TRANSFER_ENCODING);
    }
    for name in names(&response.headers, |name| !keeps_for_client(exchange, name)) {
        response.remove_header(&name);
    }
    add_for_client(exchange, |name, value| _ = response.append_header(Bytes::copy_from_slice(name), value));
    Ok(())
}

fn names(map: &HeaderMap, wanted: impl Fn(&[u8]) -> bool) -> Vec<HeaderName> {
    map.keys().filter(|name| wanted(name.as_str().as_bytes())).cloned().collect()
}
