//! Which responses are compressed.

use crate::message::{Header, decimal, header_items, header_lines, split_once};

/// Below this, the coding's own bytes and fields eat the gain.
const MIN_BYTES: u64 = 256;
/// Beside `text/*` and the suffixes.
const TYPES: [&str; 23] = [
    "application/ecmascript",
    "application/graphql",
    "application/javascript",
    "application/json",
    "application/jsonl",
    "application/rtf",
    "application/toml",
    "application/vnd.apple.mpegurl",
    "application/vnd.ms-fontobject",
    "application/wasm",
    "application/x-font-opentype",
    "application/x-font-ttf",
    "application/x-javascript",
    "application/x-mpegurl",
    "application/x-ndjson",
    "application/xml",
    "application/yaml",
    "font/collection",
    "font/otf",
    "font/ttf",
    "image/bmp",
    "image/vnd.microsoft.icon",
    "image/x-icon",
];
const SUFFIXES: [&str; 4] = ["+json", "+xml", "+yaml", "+text"];

/// What a request carries by which an origin could know its reader.
#[derive(Clone, Copy, Default)]
pub struct Credentials {
    /// It has `Authorization` or an API key.
    pub authorised: bool,
    pub has_cookies: bool,
}

/// What compressing a response would do.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Gain {
    /// Nothing, or harm.
    None,
    /// It would shrink, and its size could then betray a secret in it (BREACH).
    Private,
    Public,
}

impl Gain {
    pub fn of(status: u16, fields: &[Header<'_>], length: Option<u64>, credentials: Credentials) -> Self {
        let field = |name| header_lines(fields, name).next();
        let directive = |name: &str| {
            let mut directives = header_items(fields, "cache-control").map(|item| split_once(item, b'='));
            directives.find(|(own, _)| own.eq_ignore_ascii_case(name.as_bytes())).map(|(_, value)| value)
        };
        let says = |name| directive(name).is_some();
        if matches!(status, ..200 | 204..=206 | 304)
            || length.is_some_and(|length| length < MIN_BYTES)
            || !field("content-type").is_some_and(shrinks)
            || field("content-encoding").is_some()
            || says("no-transform")
        {
            return Gain::None;
        }
        let is_shared = says("public") || says("s-maxage");
        let lasts = directive("max-age").flatten().and_then(decimal).is_some_and(|seconds| seconds > 0);
        let is_private = field("set-cookie").is_some()
            || says("private")
            || says("no-store")
            || (credentials.authorised && !is_shared)
            || (credentials.has_cookies && !is_shared && !lasts && !field("content-type").is_some_and(is_static));
        if is_private { Gain::Private } else { Gain::Public }
    }
}

fn essence(content_type: &[u8]) -> String {
    String::from_utf8_lossy(split_once(content_type, b';').0.trim_ascii()).to_ascii_lowercase()
}

/// Any site may load these with its reader's cookies, so they are no place for a secret.
fn is_static(content_type: &[u8]) -> bool {
    let essence = essence(content_type);
    ["css", "script", "font", "image/", "wasm"].iter().any(|word| essence.contains(word))
}

fn shrinks(content_type: &[u8]) -> bool {
    let essence = essence(content_type);
    // An event stream would hold an encoder for hours, and gRPC compresses its own messages.
    essence != "text/event-stream"
        && !essence.starts_with("application/grpc")
        && (essence.starts_with("text/")
            || TYPES.contains(&essence.as_str())
            || SUFFIXES.iter().any(|suffix| essence.ends_with(suffix)))
}

#[cfg(test)]
mod tests {
    use test_case::test_case;

    use super::*;
    use crate::message::field_lines;

    const GUEST: Credentials = Credentials { authorised: false, has_cookies: false };
    const COOKIES: Credentials = Credentials { has_cookies: true, ..GUEST };
    const KEY: Credentials = Credentials { authorised: true, ..GUEST };

    #[test_case("Text/HTML; charset=utf-8", "", GUEST, Gain::Public)]
    #[test_case("image/svg+xml", "", GUEST, Gain::Public)]
    #[test_case("application/problem+json", "", GUEST, Gain::Public)]
    #[test_case("font/woff2", "", GUEST, Gain::None)]
    #[test_case("image/jpeg", "", GUEST, Gain::None)]
    #[test_case("text/event-stream", "", GUEST, Gain::None)]
    #[test_case("application/grpc-web+json", "", GUEST, Gain::None)]
    #[test_case("text/css", "Content-Encoding: gzip\n", GUEST, Gain::None)]
    #[test_case("text/css", "Cache-Control: public, No-Transform\n", GUEST, Gain::None)]
    #[test_case("text/html", "Set-Cookie: a=1\nCache-Control: public\n", GUEST, Gain::Private)]
    #[test_case("text/html", "Cache-Control: no-store\n", GUEST, Gain::Private)]
    #[test_case("text/html", "", COOKIES, Gain::Private)]
    #[test_case("text/javascript", "", COOKIES, Gain::Public)]
    #[test_case("text/html", "Cache-Control: max-age=0\n", COOKIES, Gain::Private)]
    #[test_case("text/html", "Cache-Control: max-age=60\n", COOKIES, Gain::Public)]
    #[test_case("text/html", "Cache-Control: max-age=60\n", KEY, Gain::Private)]
    #[test_case("text/html", "Cache-Control: s-maxage=60\n", KEY, Gain::Public)]
    fn a_response_gains_by_its_type_and_is_private_by_its_fields(kind: &str, more: &str, who: Credentials, gain: Gain) {
        let lines = format!("Content-Type: {kind}\n{more}");

        assert_eq!(Gain::of(200, &field_lines(lines.as_bytes()).collect::<Vec<_>>(), None, who), gain);
    }

    #[test]
    fn a_part_or_a_few_bytes_gain_nothing() {
        let fields = [Header { name: "Content-Type", value: b"text/html" }];

        let gains = [(200, 255), (200, 256), (206, 9000), (404, 9000)]
            .map(|(status, length)| Gain::of(status, &fields, Some(length), GUEST));

        assert_eq!(gains, [Gain::None, Gain::Public, Gain::None, Gain::Public]);
    }
}
