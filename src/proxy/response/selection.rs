//! What a conditional or range request gets of a whole response (RFC 9110 §13, §14), be that stored or
//! on its way from the origin.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, RANGE};
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::protocols::http::conditional_filter::weak_validate_etag;
use pingora::proxy::{MultiRangeInfo, RangeType, range_header_filter};

use super::head::ResponseHead;
use crate::engine::Request;
use crate::message::{Header, is_any_of};

const MAX_RANGES: usize = 16;

pub struct Selection {
    status: u16,
    length: Option<u64>,
    /// Names of the whole response's fields that do not hold for this one.
    without: &'static [&'static str],
    with: Option<(&'static str, String)>,
    cutter: Option<Cutter>,
}

/// Takes ranges out of a body as it goes by.
pub struct Cutter {
    /// In ascending order, each with the text that goes before it.
    ranges: VecDeque<(Bytes, Range<usize>)>,
    closing: Bytes,
    offset: usize,
}

/// Whether the client may want less than the whole response.
pub fn is_selective(request: &Request<'_>) -> bool {
    request.headers.iter().any(|field| is_any_of(field.name, &["range", "if-none-match", "if-modified-since"]))
}

impl Selection {
    /// `None` if the client gets the whole response.
    pub fn of(request: &Request<'_>, head: &ResponseHead<'_>) -> Option<Self> {
        if head.status != 200 || !head.unfiltered.is_empty() {
            return None;
        }
        if is_not_modified(request, head) {
            let without = &["content-type", "content-encoding", "accept-ranges"];
            return Some(Selection { status: 304, length: None, without, with: None, cutter: None });
        }
        let (range, whole) = (request.header("range")?, head.length?);
        // No `Content-Range` can name a part of an empty body.
        if whole == 0 || !if_range_holds(request, head) {
            return None;
        }
        let ranges = parse_ranges(range, whole)?;
        Some(match &ranges[..] {
            [] => Selection {
                status: 416,
                length: Some(0),
                without: &["content-type", "content-encoding", "accept-ranges", "content-range"],
                with: Some(("Content-Range", format!("bytes */{whole}"))),
                cutter: None,
            },
            [range] => {
                let with = ("Content-Range", content_range(range, whole));
                Selection::partial(
                    &["accept-ranges", "content-range"],
                    with,
                    [(Bytes::new(), range.clone())].into(),
                    Bytes::new(),
                )
            }
            // RFC 9110 §14.6.
            _ => {
                let parts = MultiRangeInfo::new(ranges);
                let (boundary, kind) =
                    (&parts.boundary, head.field("content-type").unwrap_or(b"application/octet-stream"));
                let part = |range: Range<usize>| {
                    let (start, end) = (
                        format!("\r\n--{boundary}\r\nContent-Type: "),
                        format!("\r\nContent-Range: {}\r\n\r\n", content_range(&range, whole)),
                    );
                    (Bytes::from([start.as_bytes(), kind, end.as_bytes()].concat()), range)
                };
                let (ranges, closing) =
                    (parts.ranges.iter().cloned().map(part).collect(), format!("\r\n--{boundary}--\r\n"));
                let with = ("Content-Type", format!("multipart/byteranges; boundary={boundary}"));
                Selection::partial(&["accept-ranges", "content-range", "content-type"], with, ranges, closing.into())
            }
        })
    }

    /// Hands `then` the head that takes the place of `whole`.
    pub fn with_head(&self, whole: &ResponseHead<'_>, then: impl FnOnce(&ResponseHead<'_>)) {
        let kept = whole.fields.iter().copied().filter(|field| !is_any_of(field.name, self.without));
        let fields: Vec<_> =
            kept.chain(self.with.iter().map(|(name, value)| Header { name, value: value.as_bytes() })).collect();
        then(&ResponseHead {
            status: self.status,
            reason: "",
            fields: &fields,
            length: self.length,
            has_body: self.cutter.is_some(),
            ..*whole
        });
    }

    pub fn into_cutter(self) -> Option<Cutter> {
        self.cutter
    }

    fn partial(
        without: &'static [&'static str],
        with: (&'static str, String),
        ranges: VecDeque<(Bytes, Range<usize>)>,
        closing: Bytes,
    ) -> Self {
        let length = ranges.iter().map(|(before, range)| before.len() + range.len()).sum::<usize>() + closing.len();
        Selection {
            status: 206,
            length: Some(length as u64),
            without,
            with: Some(with),
            cutter: Some(Cutter { ranges, closing, offset: 0 }),
        }
    }
}

impl Cutter {
    /// Hands `write` what the client gets of the body's next piece.
    pub fn cut(&mut self, data: Bytes, mut write: impl FnMut(Bytes)) {
        let (start, end) = (self.offset, self.offset + data.len());
        self.offset = end;
        while let Some((before, range)) = self.ranges.front_mut().filter(|(_, range)| range.start < end) {
            write(std::mem::take(before));
            write(data.slice(range.start.saturating_sub(start)..range.end.min(end).saturating_sub(start)));
            if range.end > end {
                return;
            }
            self.ranges.pop_front();
        }
        if self.is_done() {
            write(std::mem::take(&mut self.closing));
        }
    }

    /// The next bytes of the whole body that the client gets.
    pub fn wanted(&self) -> Option<Range<u64>> {
        self.ranges.front().map(|(_, range)| range.start.max(self.offset) as u64..range.end as u64)
    }

    /// The same, and the next piece is to start with them.
    pub fn skip_to_wanted(&mut self) -> Option<Range<u64>> {
        self.wanted().inspect(|wanted| self.offset = wanted.start as usize)
    }

    pub fn is_done(&self) -> bool {
        self.ranges.is_empty()
    }
}

/// RFC 9110 §13.1.2 and §13.1.3: the date counts only where no tag is given.
fn is_not_modified(request: &Request<'_>, head: &ResponseHead<'_>) -> bool {
    if request.header("if-none-match").is_some() {
        return head
            .field("etag")
            .is_some_and(|etag| request.header_lines("if-none-match").any(|tags| weak_validate_etag(tags, etag)));
    }
    let date = |value: Option<&[u8]>| httpdate::parse_http_date(str::from_utf8(value?).ok()?).ok();
    date(request.header("if-modified-since"))
        .is_some_and(|since| date(head.field("last-modified")).is_some_and(|modified| modified <= since))
}

/// RFC 9110 §13.1.5: only a strong tag, or the very date, shows that two parts are of one body.
fn if_range_holds(request: &Request<'_>, head: &ResponseHead<'_>) -> bool {
    match request.header("if-range") {
        None => true,
        Some([b'W', b'/', ..]) => false,
        Some(tag @ [b'"', ..]) => head.field("etag") == Some(tag),
        Some(date) => head.field("last-modified") == Some(date),
    }
}

/// The satisfiable ranges, or `None` if the field is to be ignored. Pingora's parser, which is reached through heads,
/// takes only ranges that ascend and do not overlap.
fn parse_ranges(range: &[u8], length: u64) -> Option<Vec<Range<usize>>> {
    let mut request = RequestHeader::build_no_case("GET", b"/", Some(1)).ok()?;
    let mut response = ResponseHeader::build_no_case(200, Some(2)).ok()?;
    request.insert_header(RANGE, range).ok()?;
    response.insert_header(CONTENT_LENGTH, length).ok()?;
    // Pingora counts its bound from zero.
    let mut ranges = match range_header_filter(&request, &mut response, Some(MAX_RANGES + 1)) {
        RangeType::None => return None,
        RangeType::Invalid => Vec::new(),
        RangeType::Single(range) => vec![range],
        RangeType::Multi(parts) => parts.ranges,
    };
    // It takes `-0` for an empty range past the end, which RFC 9110 §14.1.2 calls unsatisfiable.
    ranges.retain(|range| !range.is_empty());
    Some(ranges)
}

fn content_range(range: &Range<usize>, whole: u64) -> String {
    format!("bytes {}-{}/{whole}", range.start, range.end.saturating_sub(1))
}
