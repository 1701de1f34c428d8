//! Generates input for the property tests of parsers.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

/// Where each read ends when `len` bytes arrive in pieces of these sizes, repeated.
pub fn read_ends(len: usize, sizes: &[usize]) -> Vec<usize> {
    let ends = sizes.iter().cycle().scan(0, |end, size| {
        *end += size;
        Some(*end)
    });
    ends.take_while(|end| *end < len).chain([len]).collect()
}

pub fn read_sizes() -> impl Strategy<Value = Vec<usize>> {
    vec(1..12_usize, 1..8)
}

/// Any of `words` in any order, with a stray byte here and there.
pub fn jumble(words: &'static [&str]) -> impl Strategy<Value = Vec<u8>> {
    let word = prop_oneof![9 => select(words).prop_map(|word| word.as_bytes().to_vec()), 1 => vec(any::<u8>(), 1)];
    vec(word, 0..24).prop_map(|words| words.concat())
}

pub fn http_jumble() -> impl Strategy<Value = Vec<u8>> {
    jumble(&["\r\n", "\n", "\r", "GET / HTTP/1.1\r\n", "Host: a\r\n", "Content-Length:", "0", "ffffffffffffffff", " "])
}
