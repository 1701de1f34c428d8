//! Finds the bytes of a response's body, and its end.

use bytes::{Buf, Bytes, BytesMut};
use httparse::Status;
use pingora::{Error, ErrorType, Result};

/// Pingora's words for these faults.
const INVALID_CHUNK: ErrorType = ErrorType::new("InvalidChunk");
const PREMATURE_BODY_END: ErrorType = ErrorType::new("PrematureBodyEnd");
/// The longest line that may start a chunk, or be a trailer.
const MAX_LINE_BYTES: usize = 64 << 10;

/// What is still to come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Body {
    Left(u64),
    UntilClose,
    Chunked(Next),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    Size,
    Data(u64),
    DataEnd,
    Trailer,
}

impl Body {
    pub const CHUNKED: Body = Body::Chunked(Next::Size);

    pub fn is_over(&self) -> bool {
        *self == Body::Left(0)
    }

    /// Takes as much of the body off `unread` as is there. Trailers are dropped.
    pub fn take(&mut self, unread: &mut BytesMut) -> Result<Bytes> {
        let (len, used) = match self {
            Body::Left(left) => {
                let len = at_most(*left, unread.len());
                *left -= len as u64;
                (len, len)
            }
            Body::UntilClose => (unread.len(), unread.len()),
            Body::Chunked(_) => self.join_chunks(unread).ok_or_else(|| Error::new_up(INVALID_CHUNK))?,
        };
        let piece = unread.split_to(len).freeze();
        unread.advance(used - len);
        Ok(piece)
    }

    /// The origin has closed the connection, which only one kind of body may end by.
    pub fn closed(&mut self) -> Result<()> {
        match std::mem::replace(self, Body::Left(0)) {
            Body::UntilClose => Ok(()),
            _ => Err(Error::new_up(PREMATURE_BODY_END)),
        }
    }

    /// Moves the chunks' data to the front of `bytes`. Returns how much that is, and how much was read.
    fn join_chunks(&mut self, bytes: &mut [u8]) -> Option<(usize, usize)> {
        let (mut len, mut used) = (0, 0);
        while let Body::Chunked(next) = *self
            && used < bytes.len()
        {
            let rest = &bytes[used..];
            let (step, then) = match next {
                Next::Size if !rest[0].is_ascii_hexdigit() => return None,
                Next::Size => match httparse::parse_chunk_size(rest).ok()? {
                    Status::Complete((line, 0)) => (line, Body::Chunked(Next::Trailer)),
                    Status::Complete((line, size)) => (line, Body::Chunked(Next::Data(size))),
                    Status::Partial => break,
                },
                Next::Data(left) => {
                    let step = at_most(left, rest.len());
                    bytes.copy_within(used..used + step, len);
                    len += step;
                    (
                        step,
                        Body::Chunked(if left == step as u64 { Next::DataEnd } else { Next::Data(left - step as u64) }),
                    )
                }
                Next::DataEnd if rest == b"\r" => break,
                Next::DataEnd => (rest.starts_with(b"\r\n").then_some(2)?, Body::CHUNKED),
                Next::Trailer => match memchr::memchr(b'\n', rest) {
                    Some(end) if matches!(rest[..end], [] | [b'\r']) => (end + 1, Body::Left(0)),
                    Some(end) => (end + 1, *self),
                    None => break,
                },
            };
            (used, *self) = (used + step, then);
        }
        (self.is_over() || bytes.len() - used <= MAX_LINE_BYTES).then_some((len, used))
    }
}

fn at_most(left: u64, here: usize) -> usize {
    usize::try_from(left).map_or(here, |left| left.min(here))
}
