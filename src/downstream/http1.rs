//! One request on an HTTP/1 connection, and the one writer of HTTP/1 responses.

use std::io::Write;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{HeaderMap, StatusCode, Version};
use smallvec::SmallVec;

use super::client::{ClientError, Downstream, ResponseStart};
use super::connection::{ConnectionHandle, ConnectionState};
use super::request::RequestHead;
use super::stream::{BufferedStream, Closing};
use crate::message::{BodyDecoder, Chunk, FieldSink};

/// The most of a body that is read at once.
const BODY_READ_BYTES: usize = 32 << 10;
/// A client that sends more than this while its request waits is no longer watched for hanging up.
const MAX_READ_AHEAD: usize = 4 << 10;

pub struct Http1<'a> {
    stream: &'a mut BufferedStream,
    connection: &'a Arc<ConnectionHandle>,
    body: BodyDecoder,
    is_http_1_1: bool,
    is_head_request: bool,
    owes_continue: bool,
    keep_alive: bool,
    may_linger: bool,
    response: Response,
}

#[derive(Clone, Copy, PartialEq)]
enum Response {
    NotBegun,
    Sized,
    Chunked,
    /// Its body ends with the connection.
    UntilClose,
    Tunnel,
    Ended,
    /// The client took no more.
    Failed,
}

impl<'a> Http1<'a> {
    /// `head` is `None` for what could not be read as a request.
    pub fn new(
        stream: &'a mut BufferedStream,
        connection: &'a Arc<ConnectionHandle>,
        head: Option<&RequestHead<'_>>,
    ) -> Self {
        Http1 {
            stream,
            connection,
            body: match head.map(|head| head.body_length) {
                Some(Some(length)) => BodyDecoder::sized(length),
                Some(None) => BodyDecoder::CHUNKED_REQUEST,
                None => BodyDecoder::UNTIL_CLOSE,
            },
            is_http_1_1: head.is_some_and(|head| head.version == Version::HTTP_11),
            is_head_request: head.is_some_and(|head| head.method == "HEAD"),
            owes_continue: head.is_some_and(|head| head.expects_continue),
            keep_alive: head.is_some_and(|head| head.keep_alive),
            may_linger: true,
            response: Response::NotBegun,
        }
    }

    /// How the connection is to end. `None` if it can take another request.
    pub fn closing(self) -> Option<Closing> {
        Some(match self.response {
            Response::Ended if self.keep_alive => return None,
            Response::NotBegun | Response::Failed => Closing::Drop,
            // RFC 9112 §8: in the other framings a client can tell by itself that a body is incomplete.
            Response::UntilClose => Closing::Reset,
            _ if self.may_linger && !(self.body.is_done() && self.stream.unread.is_empty()) => Closing::Linger,
            _ => Closing::Orderly,
        })
    }

    fn status_line(&mut self, status: u16, reason: &str) -> &mut Vec<u8> {
        let usual =
            || StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason()).unwrap_or("Unknown");
        let out = self.stream.head_buffer();
        out.extend_from_slice(b"HTTP/1.1 ");
        out.extend_from_slice(itoa::Buffer::new().format(status).as_bytes());
        out.push(b' ');
        out.extend_from_slice(if reason.is_empty() { usual() } else { reason }.as_bytes());
        out.extend_from_slice(b"\r\n");
        out
    }

    /// RFC 9112 §6.3.
    fn framing(&self, start: &ResponseStart<'_>) -> (Response, Option<u64>) {
        match start.status {
            101 => (Response::Tunnel, None),
            204 | 304 => (Response::Ended, start.length),
            _ if self.is_head_request => (Response::Ended, start.length),
            _ if !start.has_body => (Response::Ended, Some(0)),
            _ if start.length.is_some() => (Response::Sized, start.length),
            // RFC 9112 §6.1: an HTTP/1.0 client cannot read chunks.
            _ if self.is_http_1_1 => (Response::Chunked, None),
            _ => (Response::UntilClose, None),
        }
    }
}

impl Downstream for Http1<'_> {
    type Fields = Vec<u8>;
    const IS_STREAM: bool = false;

    fn connection(&self) -> &Arc<ConnectionHandle> {
        self.connection
    }

    fn set_state(&mut self, state: ConnectionState) {
        self.connection.set(state);
    }

    fn take_whole_body(&mut self) -> Option<Bytes> {
        self.body.left().filter(|left| *left <= self.stream.unread.len() as u64)?;
        self.body.decode(&mut self.stream.unread).ok()
    }

    fn poll_read_body(&mut self, cx: &mut Context<'_>) -> Poll<Result<Chunk, ClientError>> {
        loop {
            let data = self.body.decode(&mut self.stream.unread).map_err(|_| ClientError::InvalidChunk)?;
            if !data.is_empty() || self.body.is_done() {
                return Poll::Ready(Ok(Chunk { data, is_last: self.body.is_done() }));
            }
            if std::mem::take(&mut self.owes_continue) {
                self.write_interim(100, "", |_| {});
            }
            if self.response == Response::NotBegun {
                let _ = self.poll_flush(cx)?;
            }
            // A tunnel's messages are mostly small, and each would keep a large buffer alive.
            if self.response != Response::Tunnel {
                let left = self.body.left().and_then(|left| usize::try_from(left).ok());
                self.stream.unread.reserve(left.unwrap_or(usize::MAX).min(BODY_READ_BYTES));
            }
            if !ready!(self.stream.poll_fill(cx)) {
                self.body.close().map_err(|_| ClientError::ConnectionClosed)?;
            }
        }
    }

    fn discard_body(&mut self) {
        if !self.body.is_done() {
            let _ = self.body.decode(&mut self.stream.unread);
        }
    }

    fn write_interim(&mut self, status: u16, reason: &str, fields: impl FnOnce(&mut Vec<u8>)) {
        // RFC 9110 §15.2: HTTP/1.0 has no 1xx responses.
        if self.is_http_1_1 {
            let out = self.status_line(status, reason);
            fields(out);
            out.extend_from_slice(b"\r\n");
        }
    }

    #[inline]
    fn write_head(&mut self, start: &ResponseStart<'_>, fields: impl FnOnce(&mut Vec<u8>)) {
        let (response, length) = self.framing(start);
        // RFC 9112 §9.3: where the request's body is unread, its rest would pass for the next request.
        self.keep_alive &= self.body.is_done() && !matches!(response, Response::UntilClose | Response::Tunnel);
        (self.response, self.owes_continue) = (response, false);
        let connection: &[u8] = match response {
            Response::Tunnel => {
                self.body = BodyDecoder::UNTIL_CLOSE;
                b"upgrade"
            }
            _ if self.keep_alive => b"keep-alive",
            _ => b"close",
        };
        let out = self.status_line(start.status, start.reason);
        fields(out);
        out.put("Connection", connection);
        if let Some(length) = length {
            out.put_number("Content-Length", length);
        } else if response == Response::Chunked {
            out.put("Transfer-Encoding", b"chunked");
        }
        out.extend_from_slice(b"\r\n");
    }

    fn write_body(&mut self, data: Bytes) {
        match self.response {
            // An empty chunk would end the body.
            _ if data.is_empty() => {}
            Response::Chunked => {
                let mut size_line = SmallVec::<[u8; 24]>::new();
                let _ = write!(size_line, "{:x}\r\n", data.len());
                self.stream.write_slice(&size_line);
                self.stream.write(data);
                self.stream.write_slice(b"\r\n");
            }
            Response::Sized | Response::UntilClose | Response::Tunnel => self.stream.write(data),
            Response::NotBegun | Response::Ended | Response::Failed => {}
        }
    }

    fn write_end(&mut self, trailers: Option<HeaderMap>) {
        match (self.response, trailers) {
            (Response::NotBegun | Response::Failed, _) => return,
            (Response::Chunked, None) => self.stream.write_slice(b"0\r\n\r\n"),
            // RFC 9112 §7.1.2.
            (Response::Chunked, Some(trailers)) => {
                let mut last = b"0\r\n".to_vec();
                for (name, value) in &trailers {
                    last.put(name.as_str(), value.as_bytes());
                }
                last.extend_from_slice(b"\r\n");
                self.stream.write(last.into());
            }
            _ => {}
        }
        self.response = Response::Ended;
    }

    fn is_backlogged(&self) -> bool {
        self.stream.is_backlogged()
    }

    fn unsent(&self) -> usize {
        self.stream.unsent()
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ClientError>> {
        if !self.keep_alive && self.response == Response::Ended && self.body.is_done() {
            self.stream.socket().is_ending = true;
        }
        if self.response == Response::Failed || ready!(self.stream.poll_flush(cx)).is_err() {
            self.response = Response::Failed;
            return Poll::Ready(Err(ClientError::WriteError));
        }
        Poll::Ready(Ok(()))
    }

    fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<ClientError> {
        // The end of a tunnel's input is read as the end of its body.
        while self.response != Response::Tunnel && self.stream.unread.len() < MAX_READ_AHEAD {
            if !ready!(self.stream.poll_fill(cx)) {
                // One that has sent another request before it shut its side still wants this answer.
                let has_sent_more = self.body.is_done() && !self.stream.unread.trim_ascii().is_empty();
                return if has_sent_more { Poll::Pending } else { Poll::Ready(ClientError::ConnectionClosed) };
            }
        }
        Poll::Pending
    }

    fn abort(&mut self) {
        self.response = Response::Failed;
        self.stream.socket().reset_on_close();
    }

    fn close_after_response(&mut self) {
        self.keep_alive = false;
    }

    fn close_without_lingering(&mut self) {
        (self.keep_alive, self.may_linger) = (false, false);
    }
}
