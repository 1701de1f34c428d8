//! The parsers that meet a client's bytes first: how the bytes are split changes nothing, and no
//! input panics.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use super::frames::Scanner;
use super::head::{self, Framing, Head};
use super::preamble::{self, Parsed};
use crate::engine::Request;
use crate::telemetry::CloseReason;

const V2_START: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";

/// Where each read ends when `len` bytes arrive in pieces of these sizes, repeated.
fn read_ends(len: usize, sizes: &[usize]) -> Vec<usize> {
    let ends = sizes.iter().cycle().scan(0, |end, size| {
        *end += size;
        Some(*end)
    });
    ends.take_while(|end| *end < len).chain([len]).collect()
}

fn read_sizes() -> impl Strategy<Value = Vec<usize>> {
    vec(1..12_usize, 1..8)
}

/// Any of `words` in any order, with a stray byte here and there.
fn jumble(words: &'static [&str]) -> impl Strategy<Value = Vec<u8>> {
    let word = prop_oneof![9 => select(words).prop_map(|word| word.as_bytes().to_vec()), 1 => vec(any::<u8>(), 1)];
    vec(word, 0..24).prop_map(|words| words.concat())
}

fn http_jumble() -> impl Strategy<Value = Vec<u8>> {
    jumble(&["\r\n", "\n", "\r", "GET / HTTP/1.1\r\n", "Host: a\r\n", "Content-Length:", "0", "ffffffffffffffff", " "])
}

fn framing_of(bytes: &[u8]) -> Option<Framing> {
    let mut room = Head::ROOM;
    let head = Head::parse(bytes, &mut room).ok()?;
    head.framing(&Request::new(Ipv4Addr::LOCALHOST.into(), head.method, head.target, head.headers)?)
}

fn v2(command: u8, family: u8, payload: &[u8]) -> Vec<u8> {
    [V2_START, &[command, family], &(payload.len() as u16).to_be_bytes(), payload].concat()
}

/// A valid PROXY header, and the client that it names.
fn proxy_header() -> impl Strategy<Value = (Vec<u8>, Option<IpAddr>)> {
    let v1 = |family, ip: IpAddr| (format!("PROXY {family} {ip} {ip} 50000 443\r\n").into_bytes(), Some(ip));
    let binary = |family, octets: &[u8], padding: usize| {
        let padding = [&[4, 0, padding as u8][..], &vec![0; padding]].concat();
        v2(0x21, family, &[octets, octets, &[195, 80, 1, 187], &padding].concat())
    };
    prop_oneof![
        any::<Ipv4Addr>().prop_map(move |ip| v1("TCP4", ip.into())),
        any::<Ipv6Addr>().prop_map(move |ip| v1("TCP6", ip.into())),
        Just((b"PROXY UNKNOWN\r\n".to_vec(), None)),
        (any::<Ipv4Addr>(), 0..99_usize).prop_map(move |(ip, pad)| (binary(0x11, &ip.octets(), pad), Some(ip.into()))),
        (any::<Ipv6Addr>(), 0..99_usize).prop_map(move |(ip, pad)| (binary(0x21, &ip.octets(), pad), Some(ip.into()))),
        (any::<u8>(), vec(any::<u8>(), 0..40)).prop_map(|(family, rest)| (v2(0x20, family, &rest), None)),
    ]
}

fn scan(bytes: &[u8], ends: &[usize]) -> (u64, u32, bool) {
    let (mut scanner, mut start) = (Scanner::new(), 0);
    for end in ends {
        scanner.scan(&bytes[std::mem::replace(&mut start, *end)..*end]);
    }
    (scanner.blocks_ended, scanner.resets, scanner.in_headers())
}

proptest! {
    #![proptest_config(Config { cases: 1024, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_head_ends_at_its_first_blank_line_however_it_arrives(bytes in http_jumble(), sizes in read_sizes()) {
        let blank_line = |end: &usize| bytes[..*end].ends_with(b"\n\n") || bytes[..*end].ends_with(b"\n\r\n");
        let mut searched = 0;

        let found = read_ends(bytes.len(), &sizes)
            .into_iter()
            .find_map(|end| head::end(&bytes[..end], std::mem::replace(&mut searched, end)));

        prop_assert_eq!(found, (0..=bytes.len()).find(blank_line));
    }

    #[test]
    fn no_start_of_a_head_that_parses_is_hopeless(lines in http_jumble()) {
        let bytes = [b"POST /a HTTP/1.1\r\n", &lines[..], b"\r\n\r\n"].concat();
        let bytes = &bytes[..head::end(&bytes, 0).unwrap()];

        let given_up = (0..bytes.len()).any(|end| head::is_hopeless(&bytes[..end]));

        prop_assert!(!(given_up && framing_of(bytes).is_some()));
    }

    #[test]
    fn a_request_has_one_host_and_at_most_one_plain_framing(lines in vec(select(&[
        "Host: a", "Content-Length: 5", "Transfer-Encoding: Chunked", "Accept: */*",
        "Content-Length: +5", "Content-Length: 5, 5", "Content-Length:", "Content-Length: 99999999999999999999",
        "Content-Length : 5", "Transfer-Encoding: gzip, chunked", " folded",
    ][..]), 0..4)) {
        let head: String = ["POST / HTTP/1.1"].iter().chain(&lines).chain(&[""]).flat_map(|line| [*line, "\r\n"]).collect();
        let mut telling: Vec<&str> = lines.iter().copied().filter(|line| *line != "Accept: */*").collect();
        telling.sort();

        let expected = match telling[..] {
            ["Host: a"] => Some(Some(0)),
            ["Content-Length: 5", "Host: a"] => Some(Some(5)),
            ["Host: a", "Transfer-Encoding: Chunked"] => Some(None),
            _ => None,
        };
        prop_assert_eq!(framing_of(head.as_bytes()).map(|framing| framing.length), expected);
    }

    #[test]
    fn a_chunked_body_ends_with_its_last_byte_whatever_its_chunks_hold(
        chunks in vec(http_jumble(), 0..4),
        ending in select(&["0\r\n\r\n", "0;last\r\n\r\n", "0\r\nDigest: 1\r\n\r\n"][..]),
        sizes in read_sizes(),
    ) {
        let framed = |data: &Vec<u8>| [format!("{:x}\r\n", data.len()).as_bytes(), data, b"\r\n"].concat();
        let body: Vec<u8> = chunks.iter().filter(|data| !data.is_empty()).flat_map(framed).chain(ending.bytes()).collect();
        let mut next = 0;

        let found = read_ends(body.len(), &sizes).into_iter().find(|end| head::chunks_end(&body[..*end], &mut next));

        prop_assert_eq!(found, Some(body.len()));
    }

    #[test]
    fn any_bytes_read_as_chunks_end_or_not_however_they_arrive(bytes in http_jumble(), sizes in read_sizes()) {
        let mut next = 0;

        let ended = read_ends(bytes.len(), &sizes).into_iter().any(|end| head::chunks_end(&bytes[..end], &mut next));

        prop_assert_eq!(ended, head::chunks_end(&bytes, &mut 0));
    }

    #[test]
    fn a_proxy_header_is_incomplete_until_its_last_byte((header, client) in proxy_header(), rest in http_jumble()) {
        let bytes = [&header[..], &rest].concat();

        for end in 0..=bytes.len() {
            let expected = if end < header.len() { Parsed::Incomplete } else { Parsed::Header(header.len(), client) };
            prop_assert_eq!(preamble::parse(&bytes[..end]), expected);
        }
    }

    #[test]
    fn more_bytes_never_change_the_verdict_on_a_damaged_proxy_header(
        (mut bytes, _) in proxy_header(),
        damage in vec(any::<(usize, u8)>(), 1..3),
        rest in jumble(&["\r\n", "\r", "\n", " ", "é", "PROXY TCP4 192.0.2.1"]),
    ) {
        let len = bytes.len();
        damage.into_iter().for_each(|(at, byte)| bytes[at % len] = byte);
        bytes.extend(rest);

        let first = (0..=bytes.len()).map(|end| preamble::parse(&bytes[..end])).find(|seen| *seen != Parsed::Incomplete);

        prop_assert_eq!(first.unwrap_or(Parsed::Incomplete), preamble::parse(&bytes));
    }

    #[test]
    fn the_scanner_counts_header_blocks_and_resets_however_frames_arrive(
        frames in vec((0..10_u8, any::<u8>(), vec(any::<u8>(), 0..20)), 0..12),
        sizes in read_sizes(),
    ) {
        let mut bytes = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
        for (kind, flags, payload) in &frames {
            bytes.extend([0, 0, payload.len() as u8, *kind, *flags, 0, 0, 0, 1].iter().chain(payload));
        }
        let ends_block = || frames.iter().filter(|frame| matches!(frame.0, 1 | 9)).map(|frame| frame.1 & 4 != 0);
        let blocks = ends_block().filter(|ends| *ends).count() as u64;
        let resets = frames.iter().filter(|frame| frame.0 == 3).count() as u32;

        let seen = scan(&bytes, &read_ends(bytes.len(), &sizes));

        prop_assert_eq!(seen, (blocks, resets, ends_block().next_back() == Some(false)));
    }

    #[test]
    fn the_scanner_makes_the_same_of_any_bytes_however_they_arrive(
        bytes in vec(prop_oneof![12 => Just(0), 6 => 0..10_u8, 1 => any::<u8>()], 0..200),
        sizes in read_sizes(),
    ) {
        prop_assert_eq!(scan(&bytes, &read_ends(bytes.len(), &sizes)), scan(&bytes, &[bytes.len()]));
    }
}

#[test]
fn a_head_may_have_256_lines_and_no_more() {
    let fault = |lines| {
        Head::parse(format!("GET / HTTP/1.1\r\n{}\r\n", "A: b\r\n".repeat(lines)).as_bytes(), &mut { Head::ROOM }).err()
    };

    assert_eq!([fault(256), fault(257)], [None, Some(CloseReason::HeaderSize)]);
}

#[test]
fn a_v1_header_that_runs_past_107_bytes_is_invalid() {
    let line = format!("{:<107}", "PROXY UNKNOWN");

    assert_eq!(preamble::parse(&line.as_bytes()[..106]), Parsed::Incomplete);
    assert_eq!(preamble::parse(line.as_bytes()), Parsed::Invalid);
}
