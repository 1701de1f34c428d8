//! Takes one response through the filters to the client.

use std::io;
use std::ops::Range;

use bytes::Bytes;
use http::HeaderMap;

use super::head::{ResponseHead, Source};
use super::invalidation::invalidate;
use super::selection::{Cutter, Selection};
use super::{compression, filters, vouch};
use crate::cache::{Feed, Stored};
use crate::compression::Encoder;
use crate::downstream::{ClientError, Downstream, ResponseStart};
use crate::engine::Micros;
use crate::message::Header;
use crate::proxy::context::{CacheRole, RequestContext};
use crate::proxy::log;

/// Further 1xx responses are dropped, since they are queued without waiting for the client.
const MAX_INTERIM: u8 = 8;

pub struct ResponseWriter<'w, 'a, D> {
    pub ctx: &'w mut RequestContext<'a>,
    pub client: &'w mut D,
    interim: u8,
    body: Body,
    /// How much of the body it has been given.
    offset: u64,
}

/// What the client is sent of the body.
enum Body {
    All,
    Ranges(Box<Cutter>),
    Encoded(Box<Encoder>),
    /// The encoder has failed, and the response must not look whole.
    Broken,
    None,
}

impl<'w, 'a, D: Downstream> ResponseWriter<'w, 'a, D> {
    pub fn new(ctx: &'w mut RequestContext<'a>, client: &'w mut D) -> Self {
        ResponseWriter { ctx, client, interim: 0, body: Body::All, offset: 0 }
    }

    /// A 1xx response other than 101.
    pub fn interim(&mut self, head: &ResponseHead<'_>) {
        if self.interim < MAX_INTERIM {
            self.interim += 1;
            self.client.write_interim(head.status, head.reason, |out| filters::apply_to_interim(self.ctx, head, out));
        }
    }

    pub fn head(&mut self, head: &ResponseHead<'_>, now: Micros) {
        let variant = if head.source == Source::Origin { compression::of_stream(self.ctx, head) } else { None };
        let Some((variant, encoder)) = variant else { return self.select(head, now) };
        variant.with_head(head, |head| self.select(head, now));
        if let (Body::All, Some(encoder)) = (&self.body, encoder) {
            self.body = Body::Encoded(Box::new(encoder));
        }
    }

    /// The head of a response whose body the cache has, or is getting. Returns that body, unless it is in slices.
    pub fn stored_head(&mut self, head: &ResponseHead<'_>, stored: &Stored, now: Micros) -> Option<Feed> {
        if stored.object.slices().is_some() {
            self.head(head, now);
            return None;
        }
        let (variant, encoded) = compression::of_stored(self.ctx, stored).unzip();
        match variant {
            Some(variant) => variant.with_head(head, |head| self.select(head, now)),
            None => self.select(head, now),
        }
        encoded.flatten().or_else(|| stored.feed())
    }

    /// Writes the head of as much as the client wants.
    fn select(&mut self, head: &ResponseHead<'_>, now: Micros) {
        if head.source == Source::Origin {
            vouch::note(self.ctx, head);
        }
        match self.ctx.cache().filter(|_| head.source == Source::Origin).map(|cache| cache.role) {
            Some(CacheRole::Invalidates) if (200..400).contains(&head.status) => invalidate(self.ctx, head.fields),
            Some(CacheRole::Answers) => {
                if let Some(selection) = Selection::of(self.ctx.request(), head) {
                    selection.with_head(head, |selected| self.write_head(selected, head.fields, now));
                    if let (Body::All, Some(cutter)) = (&self.body, selection.into_cutter()) {
                        self.body = Body::Ranges(Box::new(cutter));
                    }
                    return;
                }
            }
            _ => {}
        }
        self.write_head(head, head.fields, now);
    }

    pub fn body(&mut self, data: Bytes) {
        self.offset += data.len() as u64;
        let mut write = |data: Bytes| {
            self.ctx.outcome_mut().bytes += data.len();
            self.client.write_body(data);
        };
        match &mut self.body {
            Body::All => write(data),
            Body::Ranges(cutter) => cutter.cut(data, write),
            Body::Encoded(encoder) => {
                let encoded = encoder.write(&data);
                self.write_encoded(encoded);
            }
            Body::Broken | Body::None => {}
        }
    }

    pub fn is_encoding(&self) -> bool {
        matches!(self.body, Body::Encoded(_))
    }

    /// Call it before waiting for more of the body, so that the client can read all that has come.
    pub fn flush_encoder(&mut self) {
        if let Body::Encoded(encoder) = &mut self.body {
            let encoded = encoder.flush();
            self.write_encoded(encoded);
        }
    }

    /// The next bytes of the body that the client gets. The next piece must start with them.
    pub fn skip_to_wanted(&mut self) -> Option<Range<u64>> {
        match &mut self.body {
            Body::All | Body::Encoded(_) => Some(self.offset..u64::MAX),
            Body::Ranges(cutter) => cutter.skip_to_wanted(),
            Body::Broken | Body::None => None,
        }
    }

    /// Whether the client has all that it is to get of the body, whatever more of it is to come.
    pub fn is_satisfied(&self) -> bool {
        match &self.body {
            Body::All | Body::Encoded(_) => false,
            Body::Ranges(cutter) => cutter.is_done(),
            Body::Broken | Body::None => true,
        }
    }

    /// Sends the end of a large response. A small one is left for the pipeline to flush, in one write.
    pub async fn end(&mut self, trailers: Option<HeaderMap>) -> Result<(), ClientError> {
        if self.is_encoding()
            && let Body::Encoded(encoder) = std::mem::replace(&mut self.body, Body::None)
        {
            self.write_encoded(encoder.finish());
        }
        if matches!(self.body, Body::Broken) {
            return Err(ClientError::WriteError);
        }
        self.client.write_end(trailers);
        if self.client.is_backlogged() { self.client.flush().await } else { Ok(()) }
    }

    fn write_encoded(&mut self, encoded: io::Result<Bytes>) {
        match encoded {
            Ok(data) if data.is_empty() => {}
            Ok(data) => {
                self.ctx.outcome_mut().bytes += data.len();
                self.client.write_body(data);
            }
            Err(_) => self.body = Body::Broken,
        }
    }

    fn write_head(&mut self, head: &ResponseHead<'_>, whole: &[Header<'_>], now: Micros) {
        if self.ctx.outcome().status.is_none() {
            log::answered(self.ctx, head.status, whole);
        }
        if self.ctx.node().is_draining() {
            self.client.close_after_response();
        }
        let has_body = head.has_body && self.ctx.request().method != "HEAD";
        if !has_body {
            self.body = Body::None;
        }
        let start = ResponseStart { status: head.status, reason: head.reason, length: head.length, has_body };
        self.client.write_head(&start, |out| filters::apply(self.ctx, head, now, out));
    }
}
