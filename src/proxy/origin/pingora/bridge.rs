//! The request's side of the channels to Pingora's task. It moves both bodies at once, since an origin may
//! answer while it is still being sent the request.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::header::CONTENT_LENGTH;
use pingora::ErrorType;
use pingora::http::ResponseHeader;
use tokio::sync::mpsc;
use tokio::time::{Instant, Sleep, sleep};
use tokio_util::sync::PollSender;

use super::part::{CacheNotes, Part, is_interim};
use crate::cache::{Broken, Feed, Stored};
use crate::downstream::Downstream;
use crate::message::{Chunk, decimal, fields_of, is_any_of};
use crate::proxy::origin::failure::Failure;
use crate::proxy::origin::upload::Upload;
use crate::proxy::response::{ResponseHead, ResponseWriter, Source, grpc_trailers};

pub struct Bridge {
    from_origin: FromOrigin,
    to_origin: ToOrigin,
    is_grpc: bool,
}

struct FromOrigin {
    parts: mpsc::UnboundedReceiver<Part>,
    /// The cache's body, which is read before any further part.
    feed: Option<Feed>,
}

struct ToOrigin {
    sender: Option<PollSender<Chunk>>,
    upload: Option<Box<Upload>>,
    is_tunnel: bool,
    /// `read_timeout`, where Pingora does not keep it. Any progress starts it anew.
    silence: Option<(Duration, Pin<Box<Sleep>>)>,
}

impl Bridge {
    pub fn new(
        parts: mpsc::UnboundedReceiver<Part>,
        sender: Option<mpsc::Sender<Chunk>>,
        upload: Option<Box<Upload>>,
        read_timeout: Option<Duration>,
        is_grpc: bool,
    ) -> Self {
        let silence = read_timeout.map(|limit| (limit, Box::pin(sleep(limit))));
        let to_origin = ToOrigin { sender: sender.map(PollSender::new), upload, is_tunnel: false, silence };
        Bridge { from_origin: FromOrigin { parts, feed: None }, to_origin, is_grpc }
    }

    /// Returns the response unsent if it is stored in slices.
    pub async fn run(
        mut self,
        writer: &mut ResponseWriter<'_, '_, impl Downstream>,
    ) -> Result<Option<Stored>, Failure> {
        let has_upload = self.to_origin.upload.is_some();
        let trailers = loop {
            if writer.is_encoding() && self.from_origin.parts.is_empty() {
                writer.flush_encoder();
            }
            let part = self.next_part(writer.client).await;
            if self.is_grpc && matches!(part, Err(Failure::BodyTooLarge)) && writer.ctx.outcome().status.is_some() {
                writer.end(Some(grpc_trailers(413))).await?;
            }
            match part?.ok_or(Failure::Internal(ErrorType::InternalError))? {
                Part::Head(mut head, has_body) => {
                    let stored = head.extensions_mut().remove().and_then(|CacheNotes { outcome, stored }| {
                        writer.ctx.set_cache_outcome(outcome);
                        stored
                    });
                    if stored.as_ref().is_some_and(|stored| stored.object.slices().is_some()) {
                        return Ok(stored);
                    }
                    self.write_head(&head, has_body, stored, writer);
                }
                Part::Body(data) => writer.body(data),
                Part::Checkpoint(_) => {}
                Part::End(trailers) => break trailers,
                Part::Failed(failure) => return Err(failure),
            }
            if writer.is_satisfied() {
                break None;
            }
        };
        writer.end(trailers.map(|trailers| *trailers)).await?;
        // An origin that accepts a request before it has all of the body is still owed the rest.
        if has_upload && !self.is_grpc && writer.ctx.outcome().status.is_some_and(|status| (200..300).contains(&status))
        {
            while let Ok(Some(_)) = self.next_part(writer.client).await {}
        }
        Ok(None)
    }

    /// Meanwhile it passes the request's body on, and sends the client what is queued. `None` when
    /// Pingora's task has ended.
    async fn next_part(&mut self, client: &mut impl Downstream) -> Result<Option<Part>, Failure> {
        let Bridge { from_origin, to_origin, .. } = self;
        let mut next = pin!(from_origin.next());
        let mut is_held_back = false;
        poll_fn(|cx| {
            to_origin.forward(client, cx)?;
            if client.poll_ready(cx)?.is_pending() {
                is_held_back = true;
                return Poll::Pending;
            }
            let part = next.as_mut().poll(cx);
            if part.is_ready() || std::mem::take(&mut is_held_back) {
                to_origin.note_progress();
            }
            if part.is_ready() {
                return part.map(Ok);
            }
            if let Poll::Ready(error) = client.poll_closed(cx) {
                return Poll::Ready(Err(error.into()));
            }
            to_origin.poll_silence(cx).map(Err)
        })
        .await
    }

    fn write_head(
        &mut self,
        header: &ResponseHeader,
        has_body: bool,
        stored: Option<Stored>,
        writer: &mut ResponseWriter<'_, '_, impl Downstream>,
    ) {
        let mut fields = fields_of(header);
        fields.retain(|field| !is_any_of(field.name, &["content-length", "transfer-encoding"]));
        let head = ResponseHead {
            source: Source::Origin,
            status: header.status.as_u16(),
            reason: header.get_reason_phrase().unwrap_or_default(),
            fields: &fields,
            unfiltered: &[],
            length: header.headers.get(CONTENT_LENGTH).and_then(|length| decimal(length.as_bytes())),
            // A stored 204 comes as if a body might follow.
            has_body: has_body && header.status != 204,
        };
        if is_interim(header) {
            return writer.interim(&head);
        }
        if head.status == 101 {
            (self.to_origin.upload, self.to_origin.is_tunnel) = (None, true);
        }
        let now = writer.ctx.node().clock.now();
        match stored {
            Some(stored) => self.from_origin.feed = writer.stored_head(&head, &stored, now),
            None => writer.head(&head, now),
        }
    }
}

impl FromOrigin {
    async fn next(&mut self) -> Option<Part> {
        if let Some(Feed::Growing(reader)) = &mut self.feed {
            match reader.next().await {
                Ok(Some(data)) => return Some(Part::Body(data)),
                Ok(None) => {}
                // Pingora's task has said why, if the origin is the cause.
                Err(Broken) => {
                    let mut parts = std::iter::from_fn(|| self.parts.try_recv().ok());
                    return parts.find(|it| matches!(it, Part::Failed(_))).or(Some(Part::Failed(Failure::BrokenFill)));
                }
            }
        }
        if let Some(Feed::Whole(body)) = self.feed.take() {
            return Some(Part::Body(body));
        }
        self.parts.recv().await
    }
}

impl ToOrigin {
    /// Passes on as much as the client has sent and Pingora will take.
    fn forward(&mut self, client: &mut impl Downstream, cx: &mut Context<'_>) -> Result<(), Failure> {
        while (self.upload.is_some() || self.is_tunnel)
            && let Some(sender) = &mut self.sender
            && let Poll::Ready(Ok(())) = sender.poll_reserve(cx)
        {
            let read = match &mut self.upload {
                Some(upload) => upload.poll_read(client, cx)?,
                None => client.poll_read_body(cx)?,
            };
            let Poll::Ready(chunk) = read else { break };
            if chunk.is_last {
                (self.upload, self.is_tunnel) = (None, false);
            }
            let _ = sender.send_item(chunk);
            self.note_progress();
        }
        Ok(())
    }

    fn note_progress(&mut self) {
        if let Some((limit, timer)) = &mut self.silence {
            timer.as_mut().reset(Instant::now() + *limit);
        }
    }

    fn poll_silence(&mut self, cx: &mut Context<'_>) -> Poll<Failure> {
        let Some((_, timer)) = &mut self.silence else { return Poll::Pending };
        ready!(timer.as_mut().poll(cx));
        tracing::warn!("the origin failed: ReadTimedout, over HTTP/2");
        Poll::Ready(Failure::Origin(ErrorType::ReadTimedout))
    }
}
