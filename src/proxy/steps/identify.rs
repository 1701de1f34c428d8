//! Who is asking, and how they reached the site.

use std::sync::Arc;

use http::header::FORWARDED;

use crate::downstream::{ConnectionInfo, RequestHead};
use crate::engine::shield::Visitor;
use crate::engine::{Policy, Request, Source, forwarded_parameter};
use crate::message::is_valid_host;
use crate::node::{ConfigSnapshot, Node};
use crate::proxy::context::{Facts, PublicUrl, RequestContext};
use crate::proxy::request_id::RequestId;

/// Finds the client's address, its API key or its browser, its crawler claim and the routes that its path meets.
pub fn identify<'a>(
    node: &'a Node,
    snapshot: &'a Arc<ConfigSnapshot>,
    connection: &'a ConnectionInfo,
    head: &'a RequestHead<'a>,
    request: &'a Request<'a>,
) -> RequestContext<'a> {
    let (started, mut who) = (node.clock.now(), snapshot.policy.identify(request));
    let is_from_proxy = who.source != Source::Peer;
    let mut url = PublicUrl { is_https: connection.secure, scheme_is_forwarded: false, forwarded_host: None };
    if is_from_proxy {
        believe_proxy(&mut url, &snapshot.policy, request);
    }
    let id = RequestId::of(request, is_from_proxy);
    if snapshot.policy.tells_readers_apart && who.key.is_none() {
        who.browser =
            node.shield.browser(&Visitor { policy: &snapshot.policy, request, who: &who, ja4: None }, started);
    }
    RequestContext::new(Facts { node, snapshot, connection, head, request, id, who, url, started })
}

/// A proxy may pass on what its client wrote in the headers that it does not write itself. So `Forwarded`
/// comes first only where `client_ip.header` names it.
fn believe_proxy<'a>(url: &mut PublicUrl<'a>, policy: &Policy, request: &Request<'a>) {
    let writes_forwarded = policy.clients.header() == FORWARDED;
    let element = policy.clients.forwarded_element(request);
    let x_forwarded = request.header_items("x-forwarded-proto").next();
    let forwarded = element.and_then(|element| forwarded_parameter(element, "proto="));
    let forwarded = forwarded.filter(|_| writes_forwarded || x_forwarded.is_none());
    if let Some(scheme) = forwarded.or(x_forwarded) {
        url.is_https = scheme.eq_ignore_ascii_case(b"https") || scheme.eq_ignore_ascii_case(b"wss");
        url.scheme_is_forwarded = forwarded.is_some();
    }
    url.forwarded_host = element
        .and_then(|element| forwarded_parameter(element, "host="))
        .filter(|host| writes_forwarded && !host.is_empty() && is_valid_host(host));
}
