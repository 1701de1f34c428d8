//! PROXY headers and HTTP/2 frames: how the bytes are split changes nothing, and no input panics.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::frames::Scanner;
use super::proxy_protocol::{self, Parsed};
use crate::message::strategies::{http_jumble, jumble, read_ends, read_sizes};

const V2_START: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";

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
    fn a_proxy_header_is_incomplete_until_its_last_byte((header, client) in proxy_header(), rest in http_jumble()) {
        let bytes = [&header[..], &rest].concat();

        for end in 0..=bytes.len() {
            let expected = if end < header.len() { Parsed::Incomplete } else { Parsed::Header(header.len(), client) };
            prop_assert_eq!(proxy_protocol::parse(&bytes[..end]), expected);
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

        let first = (0..=bytes.len()).map(|end| proxy_protocol::parse(&bytes[..end])).find(|seen| *seen != Parsed::Incomplete);

        prop_assert_eq!(first.unwrap_or(Parsed::Incomplete), proxy_protocol::parse(&bytes));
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
fn a_v1_header_that_runs_past_107_bytes_is_invalid() {
    let line = format!("{:<107}", "PROXY UNKNOWN");

    assert_eq!(proxy_protocol::parse(&line.as_bytes()[..106]), Parsed::Incomplete);
    assert_eq!(proxy_protocol::parse(line.as_bytes()), Parsed::Invalid);
}
