//! Cookies by name: the shield's, which no origin sees and no cache key holds, and those that a pattern names.

use percent_encoding::percent_decode;

use super::fields::{Header, header_lines, split_once, strip_prefix_any_case};
use super::names::php_name;
use super::path::glob;

pub const READER_COOKIE: &str = "tanggul_reader";
pub const VOUCHED_COOKIE: &str = "tanggul_vouched";
pub const BROWSER_COOKIE: &str = "tanggul_browser";
pub const PASS_COOKIE: &str = "tanggul_pass";
pub const TICKET_COOKIE: &str = "tanggul_wait";

/// `Cookie` lines as one, without the shield's cookies.
pub fn without_own_cookies<'a>(lines: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let pairs = lines.flat_map(|line| line.split(|b| *b == b';')).map(<[u8]>::trim_ascii);
    let theirs: Vec<&[u8]> =
        pairs.filter(|pair| !pair.is_empty() && !is_own_cookie(split_once(pair, b'=').0.trim_ascii())).collect();
    theirs.join(&b"; "[..])
}

pub fn is_own_cookie(name: &[u8]) -> bool {
    [READER_COOKIE, VOUCHED_COOKIE, BROWSER_COOKIE, PASS_COOKIE, TICKET_COOKIE].iter().any(|own| own.as_bytes() == name)
}

/// Whether any origin could read `name` as one of `patterns`, which are in lower case. Some origins decode a name, and
/// some ignore its letter case.
pub fn names_cookie(patterns: &[impl AsRef<str>], name: &[u8]) -> bool {
    let matches = |name: &[u8]| patterns.iter().any(|pattern| glob(pattern.as_ref().as_bytes(), name));
    if name.iter().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-')) {
        return matches(name);
    }
    let lower = name.to_ascii_lowercase();
    let decoded =
        percent_decode(name).map(|b| if b == b'+' { b' ' } else { b.to_ascii_lowercase() }).collect::<Vec<_>>();
    matches(&lower) || matches(&php_name(&lower)) || matches(&php_name(&decoded))
}

/// Whether a response sets a cookie that `patterns` name. Deleting one does not count.
pub fn sets_cookie(fields: &[Header<'_>], patterns: &[impl AsRef<str>]) -> bool {
    header_lines(fields, "set-cookie").any(|line| {
        let mut parts = line.split(|b| *b == b';').map(<[u8]>::trim_ascii);
        let (name, value) = split_once(parts.next().unwrap_or_default(), b'=');
        let ends_it =
            |part| strip_prefix_any_case(part, "max-age=").is_some_and(|age| matches!(age, [b'0' | b'-', ..]));
        names_cookie(patterns, name.trim_ascii())
            && !matches!(value.unwrap_or_default(), b"" | b"\"\"" | b"+" | b"%20" | b"deleted")
            && !parts.any(ends_it)
    })
}
