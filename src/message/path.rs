//! The folding that makes every spelling of a path compare alike, and matching against patterns.

use std::borrow::Cow;

use percent_encoding::percent_decode;

/// The path of `target`, if one look shows that folding would leave it as it is. Most are so.
pub fn folded_path(target: &[u8]) -> Option<&[u8]> {
    const STOPS: u8 = 1;
    const STOPS_AFTER_SLASH: u8 = 2;
    /// For each byte, when it stops the look, and what stops it next.
    const KINDS: [(u8, u8); 256] = {
        let (mut kinds, mut at) = ([(0, 0); 256], 0);
        while at < kinds.len() {
            kinds[at] = match at as u8 {
                b'?' | b'#' | b'%' | b';' | b'\\' | b'A'..=b'Z' | 0x80.. => (STOPS, STOPS),
                b'/' => (STOPS_AFTER_SLASH, STOPS | STOPS_AFTER_SLASH),
                b'.' => (STOPS_AFTER_SLASH, STOPS),
                _ => (0, STOPS),
            };
            at += 1;
        }
        kinds
    };
    let mut stops = STOPS;
    let end = target.iter().position(|b| {
        let (kind, next) = KINDS[usize::from(*b)];
        kind & std::mem::replace(&mut stops, next) != 0
    });
    match target.split_at(end.unwrap_or(target.len())) {
        ([b'/', .., b'/'], _) => None,
        (path @ [b'/', ..], [] | [b'?', ..]) => Some(path),
        _ => None,
    }
}

/// The first half of folding: `decoded`, in lower case.
pub fn unescaped(path: &[u8]) -> Cow<'_, [u8]> {
    if folded_path(path).is_some_and(|folded| folded.len() == path.len()) {
        return Cow::Borrowed(path);
    }
    let decoded: Cow<'_, [u8]> = percent_decode(path).into();
    Cow::Owned(without_filler(String::from_utf8_lossy(&decoded).to_lowercase().as_bytes()))
}

/// The same, but with semicolons and backslashes left as they are.
pub fn unescaped_literally(path: &[u8]) -> Vec<u8> {
    let mut lower = percent_decode(path).decode_utf8_lossy().to_lowercase().into_bytes();
    lower.dedup_by(|a, b| (*a, *b) == (b'/', b'/'));
    lower.pop_if(|last| *last == b'/');
    if lower.is_empty() { b"/".to_vec() } else { lower }
}

/// Decodes, and drops `;params` and empty segments.
pub fn decoded(path: &[u8]) -> Vec<u8> {
    without_filler(&Cow::from(percent_decode(path)))
}

/// A backslash is a slash, as it is to IIS and to URL parsers that follow browsers.
fn without_filler(path: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(path.len() + 1);
    let segments = path.split(|b| matches!(b, b'/' | b'\\')).filter_map(|segment| segment.split(|b| *b == b';').next());
    for segment in segments.filter(|segment| !segment.is_empty()) {
        out.push(b'/');
        out.extend_from_slice(segment);
    }
    if out.is_empty() {
        out.push(b'/');
    }
    out
}

/// The second half of folding: `resolve_dots`, with no slash left at the end.
pub fn without_dots(path: &[u8]) -> Cow<'_, [u8]> {
    let mut path = resolve_dots(path);
    if path.len() > 1 && path.ends_with(b"/") {
        path.to_mut().pop();
    }
    path
}

/// Resolves `.` and `..` as RFC 3986 does, and leaves every other byte alone.
pub fn resolve_dots(path: &[u8]) -> Cow<'_, [u8]> {
    if !path.windows(2).any(|pair| pair == b"/.") {
        return Cow::Borrowed(path);
    }
    let mut out = Vec::with_capacity(path.len());
    let mut segments = path.split(|b| *b == b'/').skip(1).peekable();
    while let Some(segment) = segments.next() {
        if segment == b".." {
            out.truncate(out.iter().rposition(|b| *b == b'/').unwrap_or(0));
        } else if segment != b"." {
            out.push(b'/');
            out.extend_from_slice(segment);
            continue;
        }
        if segments.peek().is_none() {
            out.push(b'/');
        }
    }
    Cow::Owned(out)
}

/// Cuts `;params` before anything is decoded, as servlet containers do.
pub fn without_parameters(path: &[u8]) -> Vec<u8> {
    rebuilt(path, |segment| segment.split(|b| *b == b';').next().unwrap_or_default())
}

/// Resolves dot segments, `%2e` included, and decodes nothing else, as URL parsers that follow browsers do.
pub fn without_escaped_dots(path: &[u8]) -> Vec<u8> {
    let dotted = rebuilt(path, |segment| match segment {
        _ if percent_decode(segment).eq(*b".") => b".",
        _ if percent_decode(segment).eq(*b"..") => b"..",
        _ => segment,
    });
    resolve_dots(&dotted).into_owned()
}

fn rebuilt(path: &[u8], change: impl Fn(&[u8]) -> &[u8]) -> Vec<u8> {
    segments(path).flat_map(|segment| [b"/", change(segment)]).flatten().copied().collect()
}

/// The segments after the leading slash.
pub fn segments(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|b| *b == b'/').skip(1)
}

/// Whether the segments of `pattern` match the first ones of `path`.
pub fn matches_prefix(pattern: &[u8], path: &[u8]) -> bool {
    let mut path = segments(path);
    segments(pattern.strip_suffix(b"/").unwrap_or(pattern))
        .all(|wanted| path.next().is_some_and(|found| glob(wanted, found)))
}

/// Whether `text` matches `pattern`, in which `*` stands for any text. Each piece between stars is
/// searched for once, so no input makes it backtrack.
pub fn glob(pattern: &[u8], text: &[u8]) -> bool {
    let mut pieces = pattern.split(|b| *b == b'*');
    let Some(mut rest) = pieces.next().and_then(|first| text.strip_prefix(first)) else { return false };
    let Some(last) = pieces.next_back() else { return rest.is_empty() };
    for piece in pieces {
        let Some(at) = memchr::memmem::find(rest, piece) else { return false };
        rest = &rest[at + piece.len()..];
    }
    rest.ends_with(last)
}
