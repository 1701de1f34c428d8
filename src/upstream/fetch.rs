//! The request of a health check.

use pingora::connectors::http::Connector;
use pingora::http::RequestHeader;
use pingora::prelude::HttpPeer;
use pingora::{ErrorType, OrErr};

/// The status, on a connection of its own.
pub async fn fetch(connector: &Connector, peer: &HttpPeer, mut request: RequestHeader) -> pingora::Result<u16> {
    request.insert_header("user-agent", concat!("tanggul/", env!("CARGO_PKG_VERSION")))?;
    let (mut session, _) = connector.get_http_session(peer).await?;
    if session.as_http2().is_some() {
        // RFC 9113 §8.3.1.
        let host = request.remove_header("host").map(|host| String::from_utf8_lossy(host.as_bytes()).into_owned());
        let url =
            format!("{}://{}{}", if peer.is_tls() { "https" } else { "http" }, host.unwrap_or_default(), request.uri);
        request.set_uri(url.parse().or_err(ErrorType::InvalidHTTPHeader, "the host is not valid")?);
    } else {
        request.insert_header("connection", "close")?;
    }
    session.write_request_header(Box::new(request)).await?;
    session.finish_request_body().await?;
    loop {
        session.read_response_header().await?;
        match session.response_header().map(|header| header.status) {
            Some(status) if status.is_informational() => {}
            status => return Ok(status.map_or(0, |status| status.as_u16())),
        }
    }
}
