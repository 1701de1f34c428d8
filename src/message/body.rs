//! Finds the content of an HTTP/1 body, and its end (RFC 9112 §6.3, §7.1).

use bytes::{Buf, Bytes, BytesMut};
use httparse::Status;

/// These two bounds are Pingora's, so that the relay accepts what Pingora accepts.
const MAX_SIZE_LINE_BYTES: usize = 8 << 10;
const MAX_TRAILER_BYTES: usize = 64 << 10;

/// A piece of a body.
#[derive(Default)]
pub struct Chunk {
    pub data: Bytes,
    pub is_last: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FramingError {
    InvalidChunk,
    InvalidTrailer,
    /// The connection ended before the body did.
    Truncated,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BodyDecoder(State);

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    /// This many bytes are left.
    Sized(u64),
    UntilClose,
    Chunked {
        next: Next,
        strict: bool,
    },
    Failed(FramingError),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Next {
    Size,
    Data(u64),
    DataEnd,
    /// A trailer line or the blank line, with the bytes of trailers so far.
    Trailer(usize),
    End,
}

impl BodyDecoder {
    pub const UNTIL_CLOSE: Self = BodyDecoder(State::UntilClose);
    /// Refuses size lines that parsers disagree on, since a proxy in front may have read them otherwise.
    pub const CHUNKED_REQUEST: Self = BodyDecoder(State::Chunked { next: Next::Size, strict: true });
    pub const CHUNKED_RESPONSE: Self = BodyDecoder(State::Chunked { next: Next::Size, strict: false });

    pub const fn sized(length: u64) -> Self {
        BodyDecoder(State::Sized(length))
    }

    /// How many bytes are left, where that is known.
    pub fn left(&self) -> Option<u64> {
        if let State::Sized(left) = self.0 { Some(left) } else { None }
    }

    pub fn is_done(&self) -> bool {
        self.left() == Some(0)
    }

    /// Takes as much of the body off `unread` as is there. Trailers are dropped. The content before a
    /// fault is returned first, so wait for more input only after a call that returned none.
    pub fn decode(&mut self, unread: &mut BytesMut) -> Result<Bytes, FramingError> {
        let (content, used) = match &mut self.0 {
            State::Sized(left) => {
                let len = at_most(*left, unread.len());
                *left -= len as u64;
                (len, len)
            }
            State::UntilClose => (unread.len(), unread.len()),
            State::Chunked { .. } => self.join_chunks(unread),
            State::Failed(_) => (0, 0),
        };
        let data = match self.0 {
            State::Failed(error) if content == 0 => return Err(error),
            _ if content == 0 => Bytes::new(),
            _ => unread.split_to(content).freeze(),
        };
        unread.advance(used - content);
        Ok(data)
    }

    /// The connection has ended, which ends only one kind of body in good order.
    pub fn close(&mut self) -> Result<(), FramingError> {
        if self.0 != State::UntilClose {
            return Err(FramingError::Truncated);
        }
        self.0 = State::Sized(0);
        Ok(())
    }

    /// Moves the chunks' data to the front of `bytes`. Returns how much that is, and how much was read.
    fn join_chunks(&mut self, bytes: &mut [u8]) -> (usize, usize) {
        let (mut content, mut used) = (0, 0);
        while let State::Chunked { next, strict } = self.0
            && used < bytes.len()
        {
            let (len, then) = match next.read(&bytes[used..], strict) {
                Ok(Status::Complete(step)) => step,
                Ok(Status::Partial) => break,
                Err(error) => {
                    self.0 = State::Failed(error);
                    break;
                }
            };
            if let Next::Data(_) = next {
                bytes.copy_within(used..used + len, content);
                content += len;
            }
            used += len;
            self.0 = if then == Next::End { State::Sized(0) } else { State::Chunked { next: then, strict } };
        }
        (content, used)
    }
}

impl Next {
    /// How much of `rest` belongs to this part, and what comes after it.
    fn read(self, rest: &[u8], strict: bool) -> Result<Status<(usize, Next)>, FramingError> {
        Ok(Status::Complete(match self {
            Next::Size => match httparse::parse_chunk_size(rest) {
                Ok(Status::Complete((len, _))) if strict && !is_plain_size_line(&rest[..len]) => {
                    return Err(FramingError::InvalidChunk);
                }
                Ok(Status::Complete((len, 0))) => (len, Next::Trailer(0)),
                Ok(Status::Complete((len, size))) if size.checked_add(len as u64 + 2).is_some() => {
                    (len, Next::Data(size))
                }
                Ok(Status::Partial) if rest.len() <= MAX_SIZE_LINE_BYTES => return Ok(Status::Partial),
                _ => return Err(FramingError::InvalidChunk),
            },
            Next::Data(left) => match at_most(left, rest.len()) {
                // A chunk of the wrong size has framing in its data, so that is not passed on.
                len if len as u64 == left => Next::DataEnd.read(&rest[len..], strict).map(|_| (len, Next::DataEnd))?,
                len => (len, Next::Data(left - len as u64)),
            },
            Next::DataEnd => match rest {
                [b'\r', b'\n', ..] => (2, Next::Size),
                [] | [b'\r'] => return Ok(Status::Partial),
                _ => return Err(FramingError::InvalidChunk),
            },
            Next::Trailer(before) => {
                let len = memchr::memchr2(b'\r', b'\n', rest).unwrap_or(rest.len());
                match rest[len..] {
                    _ if before + len > MAX_TRAILER_BYTES => return Err(FramingError::InvalidTrailer),
                    [b'\r', b'\n', ..] if len == 0 => (2, Next::End),
                    [b'\r', b'\n', ..] => (len + 2, Next::Trailer(before + len + 2)),
                    [] | [b'\r'] => return Ok(Status::Partial),
                    _ => return Err(FramingError::InvalidTrailer),
                }
            }
            Next::End => (0, Next::End),
        }))
    }
}

/// It starts with a digit, and has no line feed but its last (RFC 9112 §7.1.1).
fn is_plain_size_line(line: &[u8]) -> bool {
    line.first().is_some_and(u8::is_ascii_hexdigit) && memchr::memchr(b'\n', line) == Some(line.len() - 1)
}

fn at_most(left: u64, here: usize) -> usize {
    usize::try_from(left).map_or(here, |left| left.min(here))
}
