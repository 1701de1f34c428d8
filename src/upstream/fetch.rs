//! One whole request and its answer, for health checks and the command line.

use bytes::Bytes;
use pingora::connectors::http::Connector;
use pingora::http::RequestHeader;
use pingora::prelude::HttpPeer;
use pingora::{ErrorType, OrErr};

/// The status and up to about `most` bytes of the body, on a connection of its own.
pub async fn fetch(
    connector: &Connector,
    peer: &HttpPeer,
    mut request: RequestHeader,
    body: Bytes,
    most: usize,
) -> pingora::Result<(u16, Vec<u8>)> {
    request.insert_header("user-agent", concat!("tanggul/", env!("CARGO_PKG_VERSION")))?;
    if !body.is_empty() {
        request.insert_header("content-length", body.len())?;
    }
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
    if !body.is_empty() {
        session.write_request_body(body, true).await?;
    }
    session.finish_request_body().await?;
    let status = loop {
        session.read_response_header().await?;
        match session.response_header().map(|header| header.status) {
            Some(status) if status.is_informational() => {}
            status => break status.map_or(0, |status| status.as_u16()),
        }
    };
    let mut answer = Vec::new();
    while answer.len() < most
        && let Some(chunk) = session.read_response_body().await?
    {
        answer.extend_from_slice(&chunk);
    }
    Ok((status, answer))
}
