//! The names of cookies and parameters, as origins read them.

use std::borrow::Cow;

/// PHP skips leading spaces, ends a name at a NUL or at an array's `[…]`, and reads `.`, a space and any other `[`
/// as `_`.
pub fn php_name(name: &[u8]) -> Cow<'_, [u8]> {
    if !name.iter().any(|b| matches!(b, b'.' | b' ' | b'[' | 0)) {
        return Cow::Borrowed(name);
    }
    let name = &name[..memchr::memchr(0, name).unwrap_or(name.len())];
    let name = &name[name.iter().take_while(|b| **b == b' ').count()..];
    let end = memchr::memchr(b'[', name).filter(|at| name[*at..].contains(&b']')).unwrap_or(name.len());
    name[..end].iter().map(|b| if matches!(b, b'.' | b' ' | b'[') { b'_' } else { *b }).collect()
}

#[cfg(test)]
mod tests {
    use super::php_name;

    #[test]
    fn names_are_read_as_php_reads_them() {
        let names = ["s", "  s", "s\0x", "s[]", "s[a][b]", "a.b c", "a[b", "a.b[c.d]", "s ", ""];

        let read = names.map(|name| String::from_utf8(php_name(name.as_bytes()).into()).unwrap());

        assert_eq!(read, ["s", "s", "s", "s", "s", "a_b_c", "a_b", "a_b", "s_", ""]);
    }
}
