//! What Pingora's task sends to its request.

use bytes::Bytes;
use http::HeaderMap;
use pingora::http::ResponseHeader;
use tokio::sync::oneshot;

use crate::cache::{CacheOutcome, Stored};
use crate::proxy::origin::failure::Failure;

pub enum Part {
    /// An interim or a final head, and whether a body follows.
    Head(Box<ResponseHeader>, bool),
    Body(Bytes),
    /// Pingora's task waits until this is taken, which is how a slow client slows it down.
    Checkpoint(#[expect(dead_code, reason = "dropping it is the signal")] oneshot::Sender<()>),
    End(Option<Box<HeaderMap>>),
    Failed(Failure),
}

/// The extension of a final head in which the cache had a part.
#[derive(Clone)]
pub struct CacheNotes {
    pub outcome: CacheOutcome,
    /// Set if the body is to be read from here.
    pub stored: Option<Stored>,
}

pub fn is_interim(head: &ResponseHeader) -> bool {
    head.status.is_informational() && head.status != 101
}
