//! The logs of AWS's load balancers and of CloudFront.

use percent_encoding::percent_decode;

use super::text::{quoted, status, time, words};
use crate::engine::parse_node;
use crate::replay::line::{Fields, Logged};

/// CloudFront's first columns, for a log that has lost its `#Fields` line.
pub const CLOUDFRONT_COLUMNS: &[u8] = b"date time x-edge-location sc-bytes c-ip cs-method cs(Host) cs-uri-stem \
    sc-status cs(Referer) cs(User-Agent) cs-uri-query cs(Cookie) x-edge-result-type x-edge-request-id x-host-header";

/// `[type] time balancer client:port target:port three-times status status bytes bytes "request" "agent" ...`
/// `None` if it is of another format.
pub fn balancer(line: &[u8]) -> Option<Result<Logged, &'static str>> {
    let is_time = |word: &[u8]| word.get(10) == Some(&b'T') && word.ends_with(b"Z");
    // A classic balancer writes no type.
    let start = words(line).take(2).position(is_time)?;
    let word = |at: usize| words(line).nth(start + at);
    word(11).filter(|request| request.starts_with(b"\""))?;
    let (at, client) = (time(word(0)?)?, word(2)?);
    let peer = parse_node(&client[..memchr::memrchr(b':', client)?])?;
    let mut rest = line;
    let (request, agent) = (quoted(&mut rest)?, quoted(&mut rest).unwrap_or_default());
    let fields = Fields { user_agent: &agent, ..Fields::of_request(&request) };
    Some(Logged::new(at, peer, word(7).and_then(status).unwrap_or(0), fields))
}

/// `column` gives a value by its name, or nothing.
pub fn cloudfront<'a>(column: impl Fn(&str) -> &'a [u8]) -> Result<Logged, &'static str> {
    let value = |name| Some(column(name)).filter(|value| !matches!(*value, b"" | b"-"));
    let at = time(&[column("date"), b"T", column("time"), b"Z"].concat()).ok_or("it has no `date` and `time`")?;
    let peer = parse_node(column("c-ip")).ok_or("it has no `c-ip`")?;
    let target = [column("cs-uri-stem")].into_iter().chain(value("cs-uri-query")).collect::<Vec<_>>().join(&b'?');
    let user_agent: Vec<u8> = percent_decode(column("cs(User-Agent)")).collect();
    let fields = Fields {
        method: column("cs-method"),
        target: &target,
        host: value("x-host-header").unwrap_or(column("cs(Host)")),
        user_agent: &user_agent,
        forwarded: value("x-forwarded-for").unwrap_or_default(),
        ..Fields::default()
    };
    Logged::new(at, peer, status(column("sc-status")).unwrap_or(0), fields)
}
