//! Which bytes a fill asks its origin for, and what it makes of the answer.

use http::header::{CONTENT_LENGTH, CONTENT_RANGE, RANGE};
use pingora::http::{RequestHeader, ResponseHeader};

use super::policy::is_about_the_resource;
use super::slices::{Slices, version};
use crate::message::{Header, decimal, header_lines, is_any_of, split_once, strip_prefix_any_case};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Ask {
    Whole,
    /// The slice with this index and this size.
    Slice(u64, u64),
    /// What the client asked for, since nothing of it can be stored.
    ClientsRange,
}

/// Why an origin's answer is of no use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unusable {
    /// The origin is to be asked again, for other bytes.
    WrongRange,
    /// It is not of the body whose slice was asked for. Another server may still have that.
    OtherVersion,
    /// It is an error in place of a slice.
    Status(u16),
}

impl Ask {
    pub fn write(self, request: &mut RequestHeader, client: &[Header<'_>]) -> pingora::Result<()> {
        match self {
            Ask::Whole => Ok(()),
            Ask::Slice(index, size) => {
                request.insert_header(RANGE, format!("bytes={}-{}", index * size, (index + 1) * size - 1))
            }
            Ask::ClientsRange => (client.iter().filter(|field| is_any_of(field.name, &["range", "if-range"])))
                .try_for_each(|field| request.insert_header(field.name.to_owned(), field.value)),
        }
    }

    /// The whole body's length, if `response` is exactly the slice that was asked for.
    pub fn answered_by(self, response: &ResponseHeader) -> Option<u64> {
        let Ask::Slice(index, size) = self else { return None };
        let value = response.headers.get(CONTENT_RANGE).filter(|_| response.status == 206)?;
        let (range, length) = split_once(strip_prefix_any_case(value.as_bytes(), "bytes")?.trim_ascii(), b'/');
        let ((first, last), length) = (split_once(range, b'-'), decimal(length?).filter(|it| *it < MAX_OFFSET)?);
        let (first, end) = (decimal(first)?, decimal(last?)?.checked_add(1)?);
        let is_asked = first == index * size && first < end && end == length.min(first + size);
        (is_asked && length_of(response).is_none_or(|sent| sent == end - first)).then_some(length)
    }

    /// Holds the answer for a further slice to those that are stored.
    pub fn check(self, response: &ResponseHeader, slices: Slices) -> Result<(), Unusable> {
        let status = response.status.as_u16();
        let length = if status == 200 { length_of(response) } else { self.answered_by(response) };
        match length.and_then(|length| version(&response.headers, length)) {
            Some(version) if version == slices.version => Ok(()),
            // One client's request must not take the body from all others.
            _ if status >= 500 || status == 403 || !(is_about_the_resource(status) || matches!(status, 206 | 416)) => {
                Err(Unusable::Status(status))
            }
            _ => Err(Unusable::OtherVersion),
        }
    }
}

/// No body is this long, and so no sum of offsets overflows.
const MAX_OFFSET: u64 = 1 << 60;

/// Where a client's `Range` begins. For one that counts from the end, that is not known, and 0 stands in.
pub(super) fn first_wanted(headers: &[Header<'_>]) -> Option<u64> {
    let ranges = strip_prefix_any_case(header_lines(headers, "range").next()?, "bytes=")?;
    Some(decimal(split_once(ranges, b'-').0.trim_ascii()).filter(|first| *first < MAX_OFFSET).unwrap_or(0))
}

pub(super) fn length_of(response: &ResponseHeader) -> Option<u64> {
    response.headers.get(CONTENT_LENGTH).and_then(|length| decimal(length.as_bytes()))
}

/// Makes a slice's head that of the whole body.
pub(super) fn widen(response: &mut ResponseHeader, length: u64) -> pingora::Result<()> {
    response.set_status(200)?;
    response.set_reason_phrase(None)?;
    // These two are of the part alone.
    response.remove_header("content-digest");
    response.remove_header(&CONTENT_RANGE);
    response.insert_header(CONTENT_LENGTH, length)
}
