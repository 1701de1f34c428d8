//! The shield's cookies, which no origin sees and no cache key holds.

use super::fields::split_once;

pub const READER_COOKIE: &str = "tanggul_reader";
pub const VOUCHED_COOKIE: &str = "tanggul_vouched";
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
    [READER_COOKIE, VOUCHED_COOKIE, PASS_COOKIE, TICKET_COOKIE].iter().any(|own| own.as_bytes() == name)
}
