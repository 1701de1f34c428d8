//! A stored body, as the origin sent it and in each coding that a client has asked for.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::task::yield_now;
use tokio::time::timeout;

use super::object::{Object, Stored};
use super::store::Cache;
use super::tape::{Broken, Reader, Tape};
use crate::compression::{Effort, Encoder};
use crate::message::Coding;
use crate::telemetry::Compression;

/// An encoder lets the others have a turn after this much.
const TURN_BYTES: usize = 32 << 10;
/// When the origin pauses for this long, the clients get what there is. Each such flush costs a few bytes for good.
const FLUSH_AFTER: Duration = Duration::from_millis(5);

/// It outlasts a 304, which replaces the object around it.
pub(super) struct Content {
    pub identity: Arc<Tape>,
    /// `None` if the body has turned out not to shrink.
    encoded: Mutex<Option<[Option<Arc<Tape>>; 3]>>,
}

/// A body for one client.
pub enum Feed {
    Whole(Bytes),
    Growing(Box<Reader>),
}

impl Feed {
    pub fn length(&self) -> Option<u64> {
        match self {
            Feed::Whole(body) => Some(body.len() as u64),
            Feed::Growing(reader) => reader.tape().length(),
        }
    }

    fn of(tape: &Arc<Tape>) -> Option<Self> {
        tape.whole().cloned().map(Feed::Whole).or_else(|| Some(Feed::Growing(tape.reader()?.into())))
    }
}

impl Stored {
    /// The body as the origin sent it. `None` if that is in slices.
    pub fn feed(&self) -> Option<Feed> {
        let whole = self.object.content()?.identity.whole();
        whole.cloned().map(Feed::Whole).or_else(|| Some(Feed::Growing(self.reader()?.into())))
    }
}

impl Content {
    pub fn new(identity: Arc<Tape>, encoded: [Option<Arc<Tape>>; 3]) -> Arc<Self> {
        Arc::new(Content { identity, encoded: Mutex::new(Some(encoded)) })
    }

    pub fn encoded(&self) -> [Option<Arc<Tape>>; 3] {
        self.encoded.lock().clone().unwrap_or_default()
    }

    pub fn footprint(&self) -> usize {
        self.identity.footprint() + self.encoded().iter().flatten().map(|tape| tape.footprint()).sum::<usize>()
    }

    /// Whether any client reads it while it grows. An encoder is none.
    pub fn has_audience(&self) -> bool {
        let encoding = self.encoded().into_iter().flatten().filter(|tape| tape.is_growing());
        let (clients, encoders) = encoding.fold((0, 0), |(clients, count), tape| (clients + tape.readers(), count + 1));
        self.identity.readers() + clients > encoders
    }
}

impl Cache {
    /// The body in the first of `codings`, which is begun if need be and `may_begin`. Failing that, in any of the
    /// others that is there already.
    pub fn encoded(&'static self, stored: &Stored, codings: &[Coding], may_begin: bool) -> Option<(Coding, Feed)> {
        let mut encoded = stored.object.content()?.encoded.lock();
        let tapes = encoded.as_mut()?;
        codings.iter().enumerate().find_map(|(rank, &coding)| {
            let tape = &mut tapes[coding as usize];
            let feed = tape.as_ref().and_then(Feed::of).or_else(|| {
                let (begun, feed) = (may_begin && rank == 0).then(|| self.begin_encoding(stored, coding))??;
                *tape = Some(begun);
                Some(feed)
            });
            Some((coding, feed?))
        })
    }

    fn begin_encoding(&'static self, stored: &Stored, coding: Coding) -> Option<(Arc<Tape>, Feed)> {
        let (input, object) = (stored.reader()?, stored.object.clone());
        let output = Tape::new(Some(self.memory.buffer(0)?), None);
        let encoder = Encoder::start(&self.compression, coding, Effort::Thorough, object.length());
        self.metrics.compressions(if encoder.is_some() { Compression::Stored } else { Compression::Yielded }).inc();
        let (encoder, begun) = (encoder?, (output.clone(), Feed::of(&output)?));
        self.background.spawn(async move {
            let is_complete = self.encode(input, encoder, &output).await.is_ok();
            self.end_encoding(&object, coding, &output, is_complete);
        });
        Some(begun)
    }

    async fn encode(&self, mut input: Reader, mut encoder: Encoder, output: &Tape) -> Result<(), Broken> {
        let source = input.tape().clone();
        let put = async |encoded: std::io::Result<Bytes>| {
            output.push(&encoded.map_err(|_| Broken)?, if source.is_spilled() { 0 } else { self.max_object });
            if output.room().await { Ok(()) } else { Err(Broken) }
        };
        loop {
            let next = match timeout(FLUSH_AFTER, input.next()).await {
                Ok(next) => next,
                Err(_) => {
                    put(encoder.flush()).await?;
                    input.next().await
                }
            };
            let Some(piece) = next? else { return put(encoder.finish()).await };
            for part in piece.chunks(TURN_BYTES) {
                put(encoder.write(part)).await?;
                yield_now().await;
            }
        }
    }

    fn end_encoding(&self, object: &Arc<Object>, coding: Coding, output: &Arc<Tape>, is_complete: bool) {
        let Some(content) = object.content() else { return };
        let mut encoded = content.encoded.lock();
        if !(is_complete && output.finish()) {
            output.break_off();
            encoded.as_mut().and_then(|tapes| tapes[coding as usize].take_if(|tape| Arc::ptr_eq(tape, output)));
            return;
        }
        encoded.take_if(|_| output.length().map(|length| length + length / 20) >= content.identity.length());
        drop(encoded);
        self.note_growth(object);
    }
}
