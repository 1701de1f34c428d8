//! JA4, on hellos built here. The expected hashes are those of the specification's worked example.

use proptest::collection::vec;
use proptest::prelude::*;

use super::seeded;
use crate::engine::shield::ja4 as fingerprint;
use crate::message::hello::{Hello, read_hello};

const EXAMPLE: &str = "t13d1516h2_8daaf6152771_e5627efa2ab1";
const CIPHERS: [u16; 15] =
    [0x1301, 0x1302, 0x1303, 0xc02b, 0xc02f, 0xc02c, 0xc030, 0xcca9, 0xcca8, 0xc013, 0xc014, 0x9c, 0x9d, 0x2f, 0x35];
const ALGORITHMS: [u16; 8] = [0x403, 0x804, 0x401, 0x503, 0x805, 0x501, 0x806, 0x601];
const GREASE: u16 = 0x3a3a;

type Extension = (u16, Vec<u8>);

fn sized(width: usize, bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes()[4 - width..], bytes].concat()
}

fn codes(width: usize, codes: &[u16]) -> Vec<u8> {
    sized(width, &codes.iter().flat_map(|code| code.to_be_bytes()).collect::<Vec<_>>())
}

fn alpn(name: &[u8]) -> Extension {
    (16, sized(2, &[sized(1, name), sized(1, b"other")].concat()))
}

fn extensions(algorithms: &[u16]) -> Vec<Extension> {
    let unread = [0, 5, 10, 11, 18, 21, 23, 27, 35, 45, 51, 0x4469, 0xff01].map(|kind| (kind, vec![0]));
    [&[(43, codes(1, &[GREASE, 0x303, 0x304])), (13, codes(2, algorithms)), alpn(b"h2")][..], &unread].concat()
}

/// A TLS 1.2 ClientHello in records of at most `record` bytes.
fn hello(ciphers: &[u16], extensions: &[Extension], record: usize) -> Vec<u8> {
    let extensions: Vec<u8> =
        extensions.iter().flat_map(|(kind, body)| [&kind.to_be_bytes()[..], &sized(2, body)].concat()).collect();
    let body = [vec![3, 3], vec![7; 32], sized(1, &[9; 32]), codes(2, ciphers), vec![1, 0], sized(2, &extensions)];
    let message = [vec![1], sized(3, &body.concat())].concat();
    message.chunks(record).flat_map(|fragment| [vec![22, 3, 1], sized(2, fragment)].concat()).collect()
}

#[track_caller]
fn ja4(ciphers: &[u16], extensions: &[Extension]) -> String {
    fingerprint(&read_hello(&hello(ciphers, extensions, 16_384))).unwrap()
}

#[test]
fn the_specifications_example_has_its_fingerprint() {
    assert_eq!(ja4(&CIPHERS, &extensions(&ALGORITHMS)), EXAMPLE);
    assert_eq!(ja4(&CIPHERS, &extensions(&[])), "t13d1516h2_8daaf6152771_6d807ffa2a79");
}

#[test]
fn grease_and_order_make_no_difference_except_the_order_of_signature_algorithms() {
    let mut ciphers = [&CIPHERS[..], &[GREASE]].concat();
    let mut shuffled = [extensions(&[&[GREASE], &ALGORITHMS[..]].concat()), vec![(GREASE, Vec::new())]].concat();
    let mut algorithms = ALGORITHMS;
    ciphers.reverse();
    shuffled.reverse();
    algorithms.reverse();

    assert_eq!(ja4(&ciphers, &shuffled), EXAMPLE);
    assert_ne!(ja4(&CIPHERS, &extensions(&algorithms)), EXAMPLE);
}

#[test]
fn empty_lists_hash_to_zeros_and_counts_stop_at_99() {
    assert_eq!(ja4(&[], &[]), "t12i000000_000000000000_000000000000");
    assert_eq!(&ja4(&(1..=120).collect::<Vec<_>>(), &[])[..10], "t12i990000");
}

#[test]
fn the_first_protocol_is_shown_by_its_ends_or_by_those_of_its_hex() {
    let names: [(&[u8], &str); 6] =
        [(b"http/1.1", "h1"), (b"x", "xx"), (b"", "00"), (b"\xab", "ab"), (b"0\xab", "3b"), (b"0\xab\xcd1", "01")];

    for (name, shown) in names {
        assert_eq!(&ja4(&CIPHERS, &[alpn(name)])[8..10], shown);
    }
}

#[test]
fn a_hello_in_many_records_is_incomplete_until_its_last_byte() {
    let bytes = hello(&CIPHERS, &extensions(&ALGORITHMS), 3);

    assert!((0..bytes.len()).all(|len| read_hello(&bytes[..len]) == Hello::Incomplete));
    assert_eq!(fingerprint(&read_hello(&bytes)).unwrap(), EXAMPLE);
}

#[test]
fn the_offered_ticket_is_found_in_either_version() {
    let ticket =
        |extensions: &[Extension]| read_hello(&hello(&CIPHERS, extensions, 16_384)).ticket().map(<[u8]>::to_vec);
    let identities = sized(2, &[sized(2, b"new"), vec![0; 4]].concat());

    assert_eq!(ticket(&[(35, Vec::new()), (41, identities)]).unwrap(), b"new");
    assert_eq!(ticket(&[(35, b"old".to_vec())]).unwrap(), b"old");
    assert_eq!(ticket(&[(35, Vec::new()), (41, vec![0, 9])]), None);
}

#[test]
fn plain_http_and_a_hello_that_never_ends_are_unreadable() {
    assert_eq!(read_hello(b"GET / HTTP/1.1\r\n"), Hello::Unreadable);
    assert_eq!(read_hello(&[22, 3, 1, 0, 0].repeat(4000)), Hello::Unreadable);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, ..seeded() })]

    #[test]
    fn a_damaged_hello_is_refused_or_gives_a_well_formed_fingerprint(
        damage in vec(any::<(prop::sample::Index, u8)>(), 1..8),
        record in 1..400_usize,
        tail in vec(any::<u8>(), 0..40),
    ) {
        let mut bytes = [hello(&CIPHERS, &extensions(&ALGORITHMS), record), tail].concat();
        damage.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);

        if let Some(text) = fingerprint(&read_hello(&bytes)) {
            prop_assert!(text.len() == 36 && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_'), "{}", text);
        }
    }
}
