//! HAProxy's `option httplog` and `option httpslog`, with or without syslog's words before them.

use super::text::{status, time, words};
use crate::engine::parse_node;
use crate::replay::line::{Fields, Logged};

/// `address:port [time] frontend backend/server timers status bytes ... {captured|headers} "request"`.
/// `None` if it is of another format.
pub fn parse(line: &[u8]) -> Option<Result<Logged, &'static str>> {
    let open = memchr::memmem::find_iter(line, b" [").find(|at| line.get(at + 4) == Some(&b'/'))?;
    let (stamp, rest) = line[open + 2..].split_at(memchr::memchr(b']', &line[open + 2..])?);
    let [timers, code] = [3, 4].map(|at| words(rest).nth(at));
    timers.filter(|timers| memchr::memchr_iter(b'/', timers).count() == 4)?;
    let read = || {
        // It is the machine's local time, and does not say which that is.
        let at = time(&[stamp, b" +0000"].concat()).ok_or("its time is not like [25/Dec/2026:08:30:00.123]")?;
        // The port follows an IPv6 address with no brackets.
        let client = words(&line[..open]).next_back().unwrap_or_default();
        let peer = parse_node(&client[..memchr::memrchr(b':', client).unwrap_or(0)]).ok_or("it has no address:port")?;
        // HAProxy escapes quotes, and leaves out the last when it cuts a line short.
        let mut parts = rest.split(|b| *b == b'"');
        let (before, request) = (parts.next().unwrap_or_default(), parts.next().ok_or("it has no \"request\"")?);
        // Captured headers have no names, and a User-Agent is the one that starts like `name/1`.
        let mut captured = before.split(|b| *b == b'{').nth(1).unwrap_or_default().split(|b| b"|}".contains(b));
        let user_agent = captured.find(|value| {
            value.split(|b| *b == b'/').nth(1).is_some_and(|it| it.first().is_some_and(u8::is_ascii_digit))
        });
        let fields = Fields { user_agent: user_agent.unwrap_or_default(), ..Fields::of_request(request) };
        Logged::new(at, peer, code.and_then(status).unwrap_or(0), fields)
    };
    Some(read())
}
