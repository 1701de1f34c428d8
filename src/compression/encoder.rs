//! One body's compression, a piece at a time.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Instant;

use brotli::enc::BrotliEncoderParams;
use bytes::Bytes;

use super::budget::{Budget, Permit};
use crate::message::Coding;

/// A window of 256 KiB holds nearly any page, and bounds an encoder's memory.
const WINDOW_BITS: u32 = 18;

#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    /// For a body that one client gets.
    Quick,
    /// For one that is stored.
    Thorough,
}

pub struct Encoder {
    stream: Stream,
    permit: Permit,
    is_flushed: bool,
}

enum Stream {
    Gzip(flate2::write::GzEncoder<Vec<u8>>),
    Brotli(Box<brotli::CompressorWriter<Vec<u8>>>),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
}

impl Effort {
    /// The codings from best to worst: by speed for one client, and by size for many.
    pub fn order(self) -> [Coding; 3] {
        match self {
            Effort::Quick => [Coding::Zstd, Coding::Brotli, Coding::Gzip],
            Effort::Thorough => [Coding::Brotli, Coding::Zstd, Coding::Gzip],
        }
    }
}

impl Encoder {
    /// `None` if the budget has no room for it.
    pub fn start(budget: &Arc<Budget>, coding: Coding, effort: Effort, length: Option<u64>) -> Option<Self> {
        let permit = budget.try_acquire(length, Instant::now())?;
        Some(Encoder { stream: Stream::new(coding, effort, length).ok()?, permit, is_flushed: true })
    }

    /// Returns as much of the compressed body as is ready, which may be none.
    pub fn write(&mut self, data: &[u8]) -> io::Result<Bytes> {
        self.is_flushed &= data.is_empty();
        self.work(|stream| stream.write_all(data))
    }

    /// Returns what a client needs to read all that has been written.
    pub fn flush(&mut self) -> io::Result<Bytes> {
        if std::mem::replace(&mut self.is_flushed, true) { Ok(Bytes::new()) } else { self.work(|it| it.flush()) }
    }

    pub fn finish(mut self) -> io::Result<Bytes> {
        let began = Instant::now();
        let rest = match self.stream {
            Stream::Gzip(stream) => stream.finish(),
            Stream::Brotli(stream) => Ok(stream.into_inner()),
            Stream::Zstd(stream) => stream.finish(),
        };
        self.permit.charge(began.elapsed());
        rest.map(Bytes::from)
    }

    fn work(&mut self, work: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<Bytes> {
        let began = Instant::now();
        let output = match &mut self.stream {
            Stream::Gzip(stream) => work(stream).map(|()| stream.get_mut()),
            Stream::Brotli(stream) => work(stream).map(|()| stream.get_mut()),
            Stream::Zstd(stream) => work(stream).map(|()| stream.get_mut()),
        };
        self.permit.charge(began.elapsed());
        Ok(std::mem::take(output?).into())
    }
}

impl Stream {
    fn new(coding: Coding, effort: Effort, length: Option<u64>) -> io::Result<Self> {
        let level = |quick, thorough| if effort == Effort::Quick { quick } else { thorough };
        // A small body needs only small tables, which are most of an encoder's cost.
        let window = length.map_or(WINDOW_BITS, |length| (length.max(1).ilog2() + 1).clamp(10, WINDOW_BITS));
        Ok(match coding {
            Coding::Gzip => {
                Stream::Gzip(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(level(3, 6) as u32)))
            }
            Coding::Brotli => {
                // With a smaller window, the crate's level 5 clears a table of 32 MiB, and takes forty times as long.
                let params =
                    BrotliEncoderParams { quality: level(3, 5), lgwin: window.max(17) as i32, ..Default::default() };
                Stream::Brotli(Box::new(brotli::CompressorWriter::with_params(Vec::new(), 4096, &params)))
            }
            Coding::Zstd => {
                let mut stream = zstd::Encoder::new(Vec::new(), 3)?;
                stream.window_log(window)?;
                Stream::Zstd(stream)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// What can be read of it, and whether it ends as it should.
    fn decode(coding: Coding, encoded: &[u8]) -> (Vec<u8>, bool) {
        let mut decoder: Box<dyn Read> = match coding {
            Coding::Gzip => Box::new(flate2::read::GzDecoder::new(encoded)),
            Coding::Brotli => Box::new(brotli::Decompressor::new(encoded, 4096)),
            Coding::Zstd => Box::new(zstd::Decoder::new(encoded).unwrap()),
        };
        let mut decoded = Vec::new();
        let is_whole = decoder.read_to_end(&mut decoded).is_ok();
        (decoded, is_whole)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 48, rng_seed: RngSeed::Fixed(7932), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn all_that_is_flushed_can_be_read_and_only_a_finished_body_is_whole(
            pieces in prop::collection::vec("[a-f <>]{1,6000}", 1..5),
            coding in prop::sample::select(&Coding::ALL[..]),
            effort in prop::sample::select(&[true, false][..]),
            length in prop::option::of(0..100_000u64),
        ) {
            let effort = if effort { Effort::Quick } else { Effort::Thorough };
            let mut encoder = Encoder::start(&Budget::for_workers(1), coding, effort, length).unwrap();
            let (mut plain, mut encoded) = (Vec::new(), Vec::new());

            for piece in pieces {
                plain.extend(piece.bytes());
                encoded.extend(encoder.write(piece.as_bytes()).unwrap());
                encoded.extend(encoder.flush().unwrap());
                prop_assert_eq!(decode(coding, &encoded), (plain.clone(), false));
            }
            encoded.extend(encoder.finish().unwrap());

            prop_assert_eq!(decode(coding, &encoded), (plain, true));
        }
    }
}
