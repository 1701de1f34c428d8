//! Takes one response through the filters to the client.

use bytes::Bytes;
use http::HeaderMap;

use super::head::{ResponseHead, Source};
use super::invalidation::invalidate;
use super::selection::{Cutter, Selection};
use super::{filters, vouch};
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
}

/// What the client is sent of the body.
enum Body {
    All,
    Ranges(Box<Cutter>),
    None,
}

impl<'w, 'a, D: Downstream> ResponseWriter<'w, 'a, D> {
    pub fn new(ctx: &'w mut RequestContext<'a>, client: &'w mut D) -> Self {
        ResponseWriter { ctx, client, interim: 0, body: Body::All }
    }

    /// A 1xx response other than 101.
    pub fn interim(&mut self, head: &ResponseHead<'_>) {
        if self.interim < MAX_INTERIM {
            self.interim += 1;
            self.client.write_interim(head.status, head.reason, |out| filters::apply_to_interim(self.ctx, head, out));
        }
    }

    pub fn head(&mut self, head: &ResponseHead<'_>, now: Micros) {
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
        let mut write = |data: Bytes| {
            self.ctx.outcome_mut().bytes += data.len();
            self.client.write_body(data);
        };
        match &mut self.body {
            Body::All => write(data),
            Body::Ranges(cutter) => cutter.cut(data, write),
            Body::None => {}
        }
    }

    /// Whether the client has all that it is to get of the body, whatever more of it is to come.
    pub fn is_satisfied(&self) -> bool {
        match &self.body {
            Body::All => false,
            Body::Ranges(cutter) => cutter.is_done(),
            Body::None => true,
        }
    }

    /// Sends the end of a large response. A small one is left for the pipeline to flush, in one write.
    pub async fn end(&mut self, trailers: Option<HeaderMap>) -> Result<(), ClientError> {
        self.client.write_end(trailers);
        if self.client.is_backlogged() { self.client.flush().await } else { Ok(()) }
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
