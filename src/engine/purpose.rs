//! What a request says that it is for, and what its answer shows that it was.
//!
//! A client chooses its URL and its headers, so they only decide which budget is held while the origin works. The
//! answer decides what is paid.

use super::request::Request;
use crate::message::path::unescaped;
use crate::message::{Header, header_lines, is_any_of, split_once, strip_prefix_any_case};

const ASSET_EXTENSIONS: [&str; 31] = [
    "css", "js", "mjs", "map", "wasm", "jpg", "jpeg", "png", "gif", "webp", "avif", "svg", "ico", "woff", "woff2",
    "ttf", "otf", "eot", "mp3", "mp4", "m4a", "m4s", "m4v", "aac", "ogg", "opus", "webm", "ts", "m3u8", "mpd", "vtt",
];
const EMBEDDED_DESTINATIONS: [&[u8]; 7] = [b"image", b"audio", b"video", b"track", b"font", b"style", b"script"];
/// The starts of the content types that are assets under any URL.
const MEDIA_TYPES: [&str; 8] = [
    "image/",
    "video/",
    "audio/",
    "font/",
    "text/vtt",
    "application/vnd.apple.mpegurl",
    "application/x-mpegurl",
    "application/dash+xml",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Page,
    /// By its path's extension, by its headers, or by both.
    Asset {
        is_named: bool,
        is_embedded: bool,
    },
    Prefetch,
    Preflight,
    Write,
}

/// What an answer turned out to be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Content {
    Page,
    Asset,
    /// A redirect, a failure or a bare 304, which show neither.
    Unknown,
}

impl Purpose {
    pub fn of(request: &Request<'_>) -> Self {
        if !request.is_read() {
            return if is_preflight(request) { Purpose::Preflight } else { Purpose::Write };
        }
        match (is_asset(request), is_embedded(request)) {
            (false, false) if is_prefetch(request) => Purpose::Prefetch,
            (false, false) => Purpose::Page,
            (is_named, is_embedded) => Purpose::Asset { is_named, is_embedded },
        }
    }

    pub fn content(self, status: u16, fields: &[Header<'_>]) -> Content {
        self.content_of_type(status, header_lines(fields, "content-type").next())
    }

    /// Scripts and styles count only under their extensions, since an API will wrap any answer as JSONP.
    pub fn content_of_type(self, status: u16, content_type: Option<&[u8]>) -> Content {
        let is_named = matches!(self, Purpose::Asset { is_named: true, .. });
        let kind = split_once(content_type.unwrap_or_default(), b';').0.trim_ascii();
        let is_media = || MEDIA_TYPES.iter().any(|start| strip_prefix_any_case(kind, start).is_some());
        let is_document = || {
            let ends_with = |end: &str| {
                kind.len().checked_sub(end.len()).is_some_and(|at| kind[at..].eq_ignore_ascii_case(end.as_bytes()))
            };
            ["html", "xml", "json"].into_iter().any(ends_with)
        };
        match status {
            _ if self == Purpose::Write => Content::Page,
            200..=299 | 304 if is_media() || (is_named && !is_document()) => Content::Asset,
            304 if kind.is_empty() => Content::Unknown,
            300..=303 | 305..=399 | 500.. => Content::Unknown,
            _ => Content::Page,
        }
    }
}

/// Whether its path names a part of a page.
pub fn is_asset(request: &Request<'_>) -> bool {
    let extension = request.path.rsplit(|b| *b == b'.').next().unwrap_or_default();
    ASSET_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known.as_bytes()))
        && !unescaped(&request.path).windows(5).any(|five| five == b".php/")
        && !request.path.contains(&b';')
}

/// Whether a browser says that it is for a part of a page. Over plain HTTP only `Accept` tells.
pub fn is_embedded(request: &Request<'_>) -> bool {
    let starts: [&[u8]; 4] = [b"image/", b"video/", b"audio/", b"text/css"];
    match request.header("sec-fetch-dest") {
        Some(destination) => EMBEDDED_DESTINATIONS.contains(&destination),
        None => request.header("accept").is_some_and(|types| starts.iter().any(|start| types.starts_with(start))),
    }
}

pub fn is_prefetch(request: &Request<'_>) -> bool {
    request.headers.iter().any(|field| {
        (is_any_of(field.name, &["sec-purpose", "purpose", "x-moz"]) && field.value.starts_with(b"prefetch"))
            || field.name.eq_ignore_ascii_case("next-router-prefetch")
    })
}

pub fn is_preflight(request: &Request<'_>) -> bool {
    request.method == "OPTIONS" && request.header("access-control-request-method").is_some()
}
