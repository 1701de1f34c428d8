//! Looking things up in header fields.

pub use httparse::Header;

pub fn header_lines<'a, 'n>(
    headers: &'a [Header<'a>],
    name: &'n str,
) -> impl DoubleEndedIterator<Item = &'a [u8]> + use<'a, 'n> {
    headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name)).map(|header| header.value.trim_ascii())
}

/// The comma-separated items of every line of a header.
pub fn header_items<'a, 'n>(
    headers: &'a [Header<'a>],
    name: &'n str,
) -> impl DoubleEndedIterator<Item = &'a [u8]> + use<'a, 'n> {
    let items = header_lines(headers, name).flat_map(|line| line.split(|b| *b == b','));
    items.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

/// Whether an origin may take `name` for `other`. CGI and its heirs read
/// `X_Forwarded_For` as `X-Forwarded-For`.
#[inline]
pub fn reads_as(name: &[u8], other: &str) -> bool {
    let fold = |b: u8| if b == b'_' { b'-' } else { b.to_ascii_lowercase() };
    name.len() == other.len() && name.iter().zip(other.bytes()).all(|(a, b)| fold(*a) == fold(b))
}

pub fn split_once(text: &[u8], mark: u8) -> (&[u8], Option<&[u8]>) {
    memchr::memchr(mark, text).map_or((text, None), |at| (&text[..at], Some(&text[at + 1..])))
}

pub fn strip_prefix_any_case<'t>(text: &'t [u8], prefix: &str) -> Option<&'t [u8]> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix.as_bytes()).then_some(rest)
}
