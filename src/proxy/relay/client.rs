//! The client's side of a relay, in HTTP/1 and in HTTP/2.

use std::io::Write;

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{HeaderName, HeaderValue};
use pingora::http::ResponseHeader;
use pingora::protocols::http::v2::server::HttpSession;
use pingora::{Error, ErrorType, Result};

use super::body::Body;
use super::response::Head;
use crate::proxy::answer::{start_h1, status_line};
use crate::proxy::exchange::RequestContext;
use crate::proxy::gate::BufferedStream;
use crate::proxy::headers::{add_for_client, keeps_for_client, write_field};

pub trait Client {
    /// Queues a 1xx response. False if this client cannot take one.
    fn interim(&mut self, head: &Head<'_>) -> bool;

    /// Queues the final head.
    fn begin(&mut self, exchange: &RequestContext, head: &Head<'_>, cache_status: Option<&str>) -> Result<()>;

    /// Sends what is queued, and a piece of the body.
    async fn send(&mut self, exchange: &RequestContext, piece: Bytes, last: bool) -> Result<()>;

    /// Returns when the client has gone, with Pingora's word for how.
    async fn hang_up(&mut self) -> ErrorType;
}

/// The origin's fields and Tanggul's own. `Date` is written anew, as Pingora does.
fn fields(exchange: &RequestContext, head: &Head<'_>, cache_status: Option<&str>, mut put: impl FnMut(&[u8], &[u8])) {
    let origins = head.fields().filter(|(name, _)| !name.eq_ignore_ascii_case(b"date"));
    let all = origins.chain(cache_status.map(|status| (&b"Cache-Status"[..], status.as_bytes())));
    all.filter(|(name, _)| keeps_for_client(exchange, name)).for_each(|(name, value)| put(name, value));
    add_for_client(exchange, put);
}

pub struct Http1<'a> {
    wire: &'a mut BufferedStream,
    http_1_1: bool,
    /// Whether the connection can take another request, if the answer is sent whole.
    pub keep_alive: bool,
    chunked: bool,
}

impl<'a> Http1<'a> {
    pub fn new(wire: &'a mut BufferedStream, http_1_1: bool, keep_alive: bool) -> Self {
        Http1 { wire, http_1_1, keep_alive, chunked: false }
    }
}

impl Client for Http1<'_> {
    fn interim(&mut self, head: &Head<'_>) -> bool {
        if self.http_1_1 {
            status_line(&mut self.wire.unsent, head.status, head.reason);
            head.fields().for_each(|(name, value)| write_field(&mut self.wire.unsent, name, value));
            self.wire.unsent.extend_from_slice(b"\r\n");
        }
        self.http_1_1
    }

    fn begin(&mut self, exchange: &RequestContext, head: &Head<'_>, cache_status: Option<&str>) -> Result<()> {
        let unmeasured = !matches!(head.body, Body::Left(_));
        // HTTP/1.0 has no chunks, so the end of the connection ends the body.
        self.chunked = unmeasured && self.http_1_1;
        self.keep_alive &= (self.http_1_1 || !unmeasured) && !exchange.node.is_draining();
        let out = self.wire.reserve(head.arrived);
        start_h1(out, head.status, head.reason, self.keep_alive, exchange.node.clock.now());
        fields(exchange, head, cache_status, |name, value| write_field(out, name, value));
        if let Some(length) = head.length {
            write_field(out, b"Content-Length", itoa::Buffer::new().format(length).as_bytes());
        } else if self.chunked {
            out.extend_from_slice(b"Transfer-Encoding: ");
            head.codings().flat_map(|coding| [coding, b", "]).for_each(|part| out.extend_from_slice(part));
            out.extend_from_slice(b"chunked\r\n");
        }
        out.extend_from_slice(b"\r\n");
        Ok(())
    }

    async fn send(&mut self, _: &RequestContext, piece: Bytes, last: bool) -> Result<()> {
        let is_chunk = self.chunked && !piece.is_empty();
        if is_chunk {
            let _ = write!(self.wire.reserve(piece.len()), "{:x}\r\n", piece.len());
        }
        let after: &[u8] = match (is_chunk, self.chunked && last) {
            (true, true) => b"\r\n0\r\n\r\n",
            (true, false) => b"\r\n",
            (false, true) => b"0\r\n\r\n",
            (false, false) => b"",
        };
        self.wire.send(&piece, after).await.then_some(()).ok_or_else(|| Error::new_down(ErrorType::WriteError))
    }

    async fn hang_up(&mut self) -> ErrorType {
        std::future::poll_fn(|cx| self.wire.poll_gone(cx)).await;
        ErrorType::ConnectionClosed
    }
}

impl Client for HttpSession {
    /// The h2 crate cannot send one.
    fn interim(&mut self, _: &Head<'_>) -> bool {
        false
    }

    fn begin(&mut self, exchange: &RequestContext, head: &Head<'_>, cache_status: Option<&str>) -> Result<()> {
        let mut response = ResponseHeader::build_no_case(head.status, Some(head.fields().count() + 8))?;
        fields(exchange, head, cache_status, |name, value| {
            if let (Ok(name), Ok(value)) = (HeaderName::from_bytes(name), HeaderValue::from_bytes(value)) {
                let _ = response.append_header(name, value);
            }
        });
        head.length.into_iter().try_for_each(|length| response.insert_header(CONTENT_LENGTH, length))?;
        self.write_response_header(Box::new(response), head.body.is_over()).map_err(|error| error.into_down())
    }

    async fn send(&mut self, exchange: &RequestContext, piece: Bytes, last: bool) -> Result<()> {
        let sent = match piece.is_empty() {
            true if last => self.finish(),
            true => Ok(()),
            false => {
                // The client can stall a stream by its window alone, which the socket never sees.
                self.set_write_timeout(Some(exchange.time_to_read(piece.len())));
                self.write_body(piece, last).await
            }
        };
        sent.map_err(|error| error.into_down())
    }

    async fn hang_up(&mut self) -> ErrorType {
        let _ = self.idle().await;
        ErrorType::H2Error
    }
}
