//! The client as Pingora sees it: a request's head, and a channel each way.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::Stream;
use http::HeaderMap;
use http::header::UPGRADE;
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::protocols::Digest;
use pingora::protocols::http::HttpTask;
use pingora::protocols::http::custom::CustomMessageWrite;
use pingora::protocols::http::custom::server::Session;
use pingora::protocols::l4::socket::SocketAddr;
use pingora::{Error, ErrorType, Result};
use tokio::sync::{mpsc, oneshot};

use super::part::{Part, is_interim};
use crate::message::Chunk;

/// The most of a request's body that is kept, so that the request can be sent again.
const MAX_RETRY_BYTES: usize = 64 << 10;
/// After this much of a response, Pingora waits until the client has been sent it.
const CHECKPOINT_BYTES: usize = 16 << 10;
/// What a part counts for at least, which bounds their number too.
const PART_BYTES: usize = 256;

type CustomMessages = Box<dyn Stream<Item = Result<Bytes>> + Unpin + Send + Sync>;

pub struct BridgeSession {
    request: RequestHeader,
    /// All of the request's body that has been read. `None` once that is too much to keep.
    retry_buffer: Option<Vec<Bytes>>,
    /// The start of the body, if it is not in `retry_buffer` yet.
    unread: Option<Chunk>,
    body: Option<mpsc::Receiver<Chunk>>,
    body_read: usize,
    is_body_done: bool,
    is_body_empty: bool,
    response: mpsc::UnboundedSender<Part>,
    /// The final head's status alone, which is all that Pingora reads of it.
    final_head: Option<ResponseHeader>,
    body_sent: usize,
    since_checkpoint: usize,
    has_ended: bool,
    is_upgraded: bool,
}

impl BridgeSession {
    /// `first` is as much of the request's body as is here, and the rest comes through `body`.
    pub fn new(
        request: RequestHeader,
        first: Chunk,
        body: Option<mpsc::Receiver<Chunk>>,
        response: mpsc::UnboundedSender<Part>,
    ) -> Self {
        BridgeSession {
            request,
            unread: None,
            body,
            body_read: first.data.len(),
            is_body_done: first.is_last,
            is_body_empty: first.is_last && first.data.is_empty(),
            // Pingora starts each attempt with what is in this buffer.
            retry_buffer: Some(if first.data.is_empty() { Vec::new() } else { vec![first.data] }),
            response,
            final_head: None,
            body_sent: 0,
            since_checkpoint: 0,
            has_ended: false,
            is_upgraded: false,
        }
    }

    /// Has Pingora read the start of the body as it does the rest. Over HTTP/2 it gives up when it cannot send what is
    /// in the retry buffer, though the origin may only have answered early (RFC 9113 §8.1).
    pub fn with_body_unread(mut self) -> Self {
        if let Some(data) = self.retry_buffer.as_mut().and_then(Vec::pop) {
            self.unread = Some(Chunk { data, is_last: std::mem::take(&mut self.is_body_done) });
            self.body_read = 0;
        }
        self
    }

    /// Whether anyone is listening makes no difference here: `PingoraProxy` ends a task that nobody needs.
    fn send(&mut self, part: Part) {
        let _ = self.response.send(part);
    }

    fn send_head(&mut self, head: Box<ResponseHeader>, is_last: bool) {
        self.since_checkpoint += PART_BYTES;
        // The hooks have sent it.
        if is_interim(&head) {
            return;
        }
        self.final_head = ResponseHeader::build_no_case(head.status, Some(0)).ok();
        if head.status == 101 {
            (self.is_upgraded, self.is_body_done, self.retry_buffer) = (true, false, None);
        }
        self.send(Part::Head(head, !is_last));
        if is_last {
            self.end(None);
        }
    }

    fn send_body(&mut self, data: Option<Bytes>, is_last: bool) {
        if let Some(data) = data.filter(|data| !data.is_empty()) {
            self.body_sent += data.len();
            self.since_checkpoint += data.len().max(PART_BYTES);
            self.send(Part::Body(data));
        }
        if is_last {
            self.end(None);
        }
    }

    fn end(&mut self, trailers: Option<Box<HeaderMap>>) {
        if !std::mem::replace(&mut self.has_ended, true) {
            self.send(Part::End(trailers));
        }
        // A tunnel ends when either side does.
        self.is_body_done |= self.is_upgraded;
    }

    async fn keep_pace(&mut self) {
        if self.since_checkpoint > CHECKPOINT_BYTES && !self.has_ended {
            self.since_checkpoint = 0;
            let (checkpoint, reached) = oneshot::channel();
            self.send(Part::Checkpoint(checkpoint));
            let _ = reached.await;
        }
    }
}

#[async_trait]
impl Session for BridgeSession {
    fn req_header(&self) -> &RequestHeader {
        &self.request
    }

    fn req_header_mut(&mut self) -> &mut RequestHeader {
        &mut self.request
    }

    async fn read_body_bytes(&mut self) -> Result<Option<Bytes>> {
        let Chunk { data, is_last } = match (self.unread.take(), self.body.as_mut().filter(|_| !self.is_body_done)) {
            (Some(first), _) => first,
            // An error and not the body's end, or the origin would take half an upload for a whole one.
            (None, Some(body)) => body.recv().await.ok_or_else(|| Error::new_down(ErrorType::ConnectionClosed))?,
            (None, None) => return Ok(None),
        };
        self.is_body_done = is_last;
        self.body_read += data.len();
        match &mut self.retry_buffer {
            // A copy, since a small piece can keep a large read buffer alive.
            Some(buffer) if self.body_read <= MAX_RETRY_BYTES => buffer.push(Bytes::copy_from_slice(&data)),
            _ => self.retry_buffer = None,
        }
        Ok((!data.is_empty() || !is_last).then_some(data))
    }

    async fn read_body_or_idle(&mut self, no_body_expected: bool) -> Result<Option<Bytes>> {
        if no_body_expected || self.is_body_done {
            return std::future::pending().await;
        }
        self.read_body_bytes().await
    }

    fn is_body_done(&mut self) -> bool {
        self.is_body_done
    }

    fn is_body_empty(&mut self) -> bool {
        self.is_body_empty
    }

    fn body_bytes_read(&self) -> usize {
        self.body_read
    }

    fn enable_retry_buffering(&mut self) {}

    fn retry_buffer_truncated(&self) -> bool {
        self.retry_buffer.is_none()
    }

    fn get_retry_buffer(&self) -> Option<Bytes> {
        match self.retry_buffer.as_deref()? {
            [] => None,
            [only] => Some(only.clone()),
            several => Some(several.concat().into()),
        }
    }

    async fn response_duplex_vec(&mut self, tasks: Vec<HttpTask>) -> Result<bool> {
        let mut is_done = false;
        for task in tasks {
            match task {
                HttpTask::Header(head, is_last) => self.send_head(head, is_last),
                HttpTask::Body(data, is_last) | HttpTask::UpgradedBody(data, is_last) => self.send_body(data, is_last),
                HttpTask::Trailer(trailers) => {
                    // Pingora completes a fill only with the `Done` that follows.
                    self.end(trailers);
                    continue;
                }
                HttpTask::Done => self.end(None),
                HttpTask::Failed(error) => return Err(error),
            }
            is_done = self.has_ended;
        }
        self.keep_pace().await;
        Ok(is_done)
    }

    async fn write_response_header(&mut self, head: Box<ResponseHeader>, is_last: bool) -> Result<()> {
        self.send_head(head, is_last);
        Ok(())
    }

    async fn write_response_header_ref(&mut self, head: &ResponseHeader, is_last: bool) -> Result<()> {
        self.write_response_header(Box::new(head.clone()), is_last).await
    }

    async fn write_body(&mut self, data: Bytes, is_last: bool) -> Result<()> {
        self.send_body(Some(data), is_last);
        self.keep_pace().await;
        Ok(())
    }

    async fn write_trailers(&mut self, trailers: HeaderMap) -> Result<()> {
        self.end(Some(Box::new(trailers)));
        Ok(())
    }

    /// Pingora also calls this when its origin has stopped short, so only a tunnel is ended by it.
    async fn finish(&mut self) -> Result<()> {
        if self.is_upgraded {
            self.end(None);
        }
        Ok(())
    }

    fn response_written(&self) -> Option<&ResponseHeader> {
        self.final_head.as_ref()
    }

    fn body_bytes_sent(&self) -> usize {
        self.body_sent
    }

    fn is_upgrade_req(&self) -> bool {
        self.request.headers.contains_key(UPGRADE)
    }

    fn was_upgraded(&self) -> bool {
        self.is_upgraded
    }

    // The rest concerns a connection, which the pipeline sees to, or Pingora's custom messages, which are not used.

    async fn drain_request_body(&mut self) -> Result<()> {
        Ok(())
    }

    async fn shutdown(&mut self, _: u32, _: &str) {}

    fn set_read_timeout(&mut self, _: Option<Duration>) {}

    fn get_read_timeout(&self) -> Option<Duration> {
        None
    }

    fn set_write_timeout(&mut self, _: Option<Duration>) {}

    fn get_write_timeout(&self) -> Option<Duration> {
        None
    }

    fn set_total_drain_timeout(&mut self, _: Option<Duration>) {}

    fn get_total_drain_timeout(&self) -> Option<Duration> {
        None
    }

    fn request_summary(&self) -> String {
        String::new()
    }

    fn digest(&self) -> Option<&Digest> {
        None
    }

    fn digest_mut(&mut self) -> Option<&mut Digest> {
        None
    }

    fn client_addr(&self) -> Option<&SocketAddr> {
        None
    }

    fn server_addr(&self) -> Option<&SocketAddr> {
        None
    }

    fn pseudo_raw_h1_request_header(&self) -> Bytes {
        Bytes::new()
    }

    async fn finish_custom(&mut self) -> Result<()> {
        Ok(())
    }

    fn take_custom_message_reader(&mut self) -> Option<CustomMessages> {
        None
    }

    fn restore_custom_message_reader(&mut self, _: CustomMessages) -> Result<()> {
        Ok(())
    }

    fn take_custom_message_writer(&mut self) -> Option<Box<dyn CustomMessageWrite>> {
        None
    }

    fn restore_custom_message_writer(&mut self, _: Box<dyn CustomMessageWrite>) -> Result<()> {
        Ok(())
    }
}
