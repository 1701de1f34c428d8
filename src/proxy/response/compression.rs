//! Chooses the coding in which a client gets a response, and gives the head that goes with it.

use smallvec::SmallVec;

use super::head::ResponseHead;
use crate::cache::{Feed, Stored};
use crate::compression::{Effort, Encoder, Gain, is_thread_busy};
use crate::message::{Accepted, Coding, Header, header_items, is_any_of};
use crate::proxy::context::RequestContext;
use crate::telemetry::{CacheResult, Compression};

/// These hold only for the bytes that the origin sent.
const OF_THE_ORIGINAL: [&str; 5] = ["accept-ranges", "content-md5", "digest", "content-digest", "repr-digest"];

/// How a response that depends on `Accept-Encoding` is sent to this client.
#[derive(Clone, Copy)]
pub enum Variant {
    Original,
    /// With its length, if that is known.
    Encoded(Coding, Option<u64>),
    /// An origin's 304, for a client whose copy was compressed here.
    Confirmed,
}

/// For a body that passes by. `None` if no client gets it compressed.
pub fn of_stream(ctx: &RequestContext<'_>, head: &ResponseHead<'_>) -> Option<(Variant, Option<Encoder>)> {
    ctx.route()?.compression_options()?;
    if head.status == 304 {
        let mut known = ctx.request().header_items("if-none-match").filter_map(|tag| tag.strip_prefix(b"W/"));
        return known.any(|tag| Some(tag) == head.field("etag")).then_some((Variant::Confirmed, None));
    }
    let codings = codings(ctx, Gain::of(head.status, head.fields, head.length, ctx.credentials()), Effort::Quick)?;
    let Some(&coding) = codings.first().filter(|_| head.has_body && ctx.request().method != "HEAD") else {
        return Some((Variant::Original, None));
    };
    let start = || Encoder::start(&ctx.node().compression, coding, Effort::Quick, head.length);
    let encoder = if is_thread_busy() { None } else { start() };
    let (variant, kind) = match encoder {
        Some(_) => (Variant::Encoded(coding, None), Compression::Streamed),
        None => (Variant::Original, Compression::Yielded),
    };
    ctx.node().metrics.compressions(kind).inc();
    Some((variant, encoder))
}

/// The same for a stored body, with that body if it is compressed.
#[inline]
pub fn of_stored(ctx: &RequestContext<'_>, stored: &Stored) -> Option<(Variant, Option<Feed>)> {
    // Many a page is asked for only once, so its first reader gets the coding that costs least.
    let is_first =
        ctx.cache().is_some_and(|cache| matches!(cache.outcome.result, CacheResult::Miss | CacheResult::Expired));
    let codings = codings(ctx, stored.object.gain, if is_first { Effort::Quick } else { Effort::Thorough })?;
    Some(match ctx.node().cache.encoded(stored, &codings, ctx.request().method != "HEAD") {
        Some((coding, feed)) => (Variant::Encoded(coding, feed.length()), Some(feed)),
        None => (Variant::Original, None),
    })
}

fn codings(ctx: &RequestContext<'_>, gain: Gain, effort: Effort) -> Option<SmallVec<[Coding; 3]>> {
    let (options, request) = (ctx.route()?.compression_options()?, ctx.request());
    (gain == Gain::Public || (gain == Gain::Private && options.private)).then(|| match request.header("range") {
        // A range is always one of the original, whose bytes are the same on every node.
        Some(_) => SmallVec::new(),
        None => Accepted::of(request.headers).ranked(effort.order()),
    })
}

impl Variant {
    /// Hands `then` the head that takes the place of `original`.
    pub fn with_head(self, original: &ResponseHead<'_>, then: impl FnOnce(&ResponseHead<'_>)) {
        let mut weak = SmallVec::<[u8; 64]>::from_slice(b"W/");
        let mut fields = SmallVec::<[Header<'_>; 8]>::from_slice(original.fields);
        let mut length = original.length;
        if !matches!(self, Variant::Original) {
            fields.retain(|field| !is_any_of(field.name, &OF_THE_ORIGINAL));
            // RFC 9110 §8.8.1: the same content, but not the same bytes.
            let tag = fields.iter_mut().find(|field| field.name.eq_ignore_ascii_case("etag"));
            if let Some(tag) = tag.filter(|tag| !tag.value.starts_with(b"W/")) {
                weak.extend_from_slice(tag.value);
                tag.value = &weak;
            }
        }
        if let Variant::Encoded(coding, encoded) = self {
            fields.push(Header { name: "Content-Encoding", value: coding.name().as_bytes() });
            length = encoded;
        }
        if !header_items(original.fields, "vary").any(|name| name.eq_ignore_ascii_case(b"accept-encoding")) {
            fields.push(Header { name: "Vary", value: b"Accept-Encoding" });
        }
        then(&ResponseHead { fields: &fields, length, ..*original });
    }
}
