//! Tells a person's browser, which can be challenged, from a program, which cannot.

use crate::engine::request::Request;
use crate::message::path::{segments, unescaped};
use crate::message::strip_prefix_any_case;

/// Programs read these, whatever they claim to accept.
const PROGRAM_SEGMENTS: [&[u8]; 8] =
    [b"api", b"feed", b"feeds", b"rss", b"atom", b"graphql", b"wp-json", b".well-known"];
const PROGRAM_ENDINGS: [&[u8]; 6] = [b".txt", b".xml", b".rss", b".atom", b".json", b".ics"];
/// By these a User-Agent that starts like a browser's says that it is none. A bare `bot` would match Cubot phones.
const PROGRAM_WORDS: [&[u8]; 8] =
    [b"compatible", b"http:", b"https:", b"bot/", b"preview", b"externalhit", b"crawler", b"spider"];

/// Whether this is a request for a page to show.
pub fn is_page_request(request: &Request<'_>) -> bool {
    if request.method != "GET"
        || !request.prefers_html()
        || request.header("sec-fetch-dest").is_some_and(|wanted| !matches!(wanted, b"document" | b"iframe" | b"frame"))
    {
        return false;
    }
    let path = unescaped(&request.path);
    !(segments(&path).any(|segment| PROGRAM_SEGMENTS.contains(&segment))
        || PROGRAM_ENDINGS.iter().any(|ending| path.ends_with(ending))
        || request.parameter("feed").is_some()
        || request.header("authorization").is_some())
}

/// Whether the client says that it is a browser, by its User-Agent and by giving HTML no lower weight than the rest.
pub fn claims_to_be_a_browser(request: &Request<'_>) -> bool {
    let agent = request.header("user-agent").unwrap_or_default();
    let names_a_program = || {
        let agent = agent[..agent.len().min(512)].to_ascii_lowercase();
        PROGRAM_WORDS.iter().any(|word| memchr::memmem::find(&agent, word).is_some())
    };
    (agent.starts_with(b"Mozilla/") || agent.starts_with(b"Opera/"))
        && request
            .header_items("accept")
            .next()
            .is_some_and(|first| strip_prefix_any_case(first, "text/html").is_some())
        && request.weight_of("text/html") == Some(1000)
        && !names_a_program()
}
