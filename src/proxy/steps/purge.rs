//! `PURGE` on a public listener, as a CMS's plugins send it to Varnish or nginx.

use crate::cache::Purge;
use crate::engine::Request;
use crate::message::is_any_of;
use crate::node::Spread;
use crate::proxy::answer::Answer;
use crate::proxy::context::RequestContext;

pub async fn answer(ctx: &RequestContext<'_>) -> Answer {
    let (node, client) = (ctx.node(), ctx.who().address);
    // Behind a proxy that is not trusted, every visitor has that proxy's address.
    let is_relayed = !ctx.is_from_proxy()
        && ctx.request().headers.iter().any(|it| is_any_of(it.name, &["forwarded", "x-forwarded-for", "x-real-ip"]));
    if is_relayed || !ctx.snapshot().config.cache.purge_from.iter().any(|network| network.contains(&client)) {
        return Answer::Status(403);
    }
    // The process that has taken over would never hear of it.
    if node.is_draining() {
        return Answer::Status(503);
    }
    let Some(purge) = parse(ctx.request()) else { return Answer::Status(400) };
    let (purged, spread) = (purge.to_string(), node.purger.purge(purge.into(), &client.to_string()).await);
    let json = serde_json::json!({"purged": purged, "fleet": spread == Spread::Fleet}).to_string() + "\n";
    Answer::Json { status: if spread == Spread::Pending { 503 } else { 200 }, json }
}

fn parse(request: &Request<'_>) -> Option<Purge> {
    let (host, target) = (str::from_utf8(request.host()).ok()?, String::from_utf8(request.target().to_vec()).ok()?);
    let (target, prefix) = match &request.header("x-purge-method").unwrap_or(b"default").to_ascii_lowercase()[..] {
        b"regex" => (literal_start(&target), true),
        b"default" | b"exact" => target.strip_suffix('*').map_or((target.clone(), false), |start| (start.into(), true)),
        _ => return None,
    };
    // An origin gets the bytes that a client has sent, and so they are in the key as they are here.
    Some(Purge { target, ..Purge::parse(&format!("{host}/"), prefix).ok()? })
}

/// What every match of a pattern starts with. Purging that takes more than the pattern would, but never less.
fn literal_start(pattern: &str) -> String {
    let (mut start, mut rest) = (String::new(), pattern.chars());
    while let Some(next) = rest.next().filter(|_| !pattern.contains('|')) {
        match next {
            '\\' if let Some(escaped) = rest.next().filter(char::is_ascii_punctuation) => start.push(escaped),
            // A plugin leaves the dots of a path as they are.
            '.' if !rest.as_str().starts_with(['*', '+', '?', '{']) => start.push('.'),
            '*' | '?' | '{' => {
                start.pop();
                break;
            }
            '.' | '\\' | '+' | '(' | '[' | '^' | '$' => break,
            _ => start.push(next),
        }
    }
    if start.is_empty() { "/".to_owned() } else { start }
}

#[cfg(test)]
mod tests {
    use test_case::test_case;

    #[test_case("/.*", "/"; "everything")]
    #[test_case("/news/2026/.*", "/news/2026/"; "a folder")]
    #[test_case("/feed.xml", "/feed.xml"; "a bare dot")]
    #[test_case(r"/a\.b/\d+", "/a.b/"; "escapes")]
    #[test_case("/news/?", "/news"; "an optional end")]
    #[test_case("/a/.*|/b/.*", "/"; "alternatives")]
    fn a_pattern_is_purged_by_what_all_its_matches_start_with(pattern: &str, start: &str) {
        assert_eq!(super::literal_start(pattern), start);
    }
}
