//! Reading an origin's response: how its bytes are split changes nothing, and no input panics.

use bytes::BytesMut;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use super::response::{self, Asked, OriginHead};
use crate::message::{BodyDecoder, Header};

const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

#[derive(Debug, PartialEq)]
struct Read {
    fields: Vec<String>,
    body: Vec<u8>,
    reusable: bool,
}

/// Reads a response that arrives in pieces of these sizes, and then the end of the stream.
fn read_in(mut bytes: &[u8], sizes: &[usize]) -> Option<Read> {
    let (mut sizes, mut unread) = (sizes.iter().cycle(), BytesMut::new());
    let mut more = |unread: &mut BytesMut| {
        let piece = bytes.split_off(..bytes.len().min(*sizes.next().unwrap())).unwrap();
        unread.extend_from_slice(piece);
        !piece.is_empty()
    };
    let look = |origin: &OriginHead<'_>| {
        let line = |field: &Header<'_>| format!("{}={}", field.name, String::from_utf8_lossy(field.value));
        let fields = origin.head.fields.iter().map(line).collect();
        (Read { fields, body: Vec::new(), reusable: origin.is_reusable }, origin.body)
    };
    let (mut read, mut body) = loop {
        match response::read(&mut unread, &Asked::default(), look).ok()? {
            Some(head) => break head,
            None => more(&mut unread).then_some(())?,
        }
    };
    while !body.is_done() {
        let data = body.decode(&mut unread).ok()?;
        if data.is_empty() && !body.is_done() && !more(&mut unread) {
            body.close().ok()?;
        }
        read.body.extend(data);
    }
    Some(read)
}

fn read(text: &str) -> Option<Read> {
    read_in(text.as_bytes(), &[usize::MAX])
}

fn with_fields(fields: &str) -> Option<Read> {
    read(&format!("HTTP/1.1 200 OK\r\n{fields}\r\n\r\n2\r\nok\r\n0\r\n\r\n"))
}

#[test]
fn a_response_with_an_unclear_end_is_refused() {
    for length in ["2\r\nContent-Length: 3", "2, 3", "+2", "-1", "0x2", "", "99999999999999999999", "200"] {
        assert_eq!(with_fields(&format!("Content-Length: {length}")), None, "{length}");
    }
    for chunks in ["2\r\nokk\r\n0\r\n\r\n", "g\r\n", "2\r\nok\r\n", "10000000000000000\r\n", "0\r\n"] {
        assert_eq!(read(&format!("{CHUNKED}{chunks}")), None, "{chunks}");
    }
    for codings in ["gzip, chunked", "chunked, identity", "chunked, chunked", "GZIP"] {
        assert_eq!(with_fields(&format!("Transfer-Encoding: {codings}")), None, "{codings}");
    }
    assert_eq!(read("HTTP/1.1 101 Switching\r\n\r\n"), None);
}

#[test]
fn a_connection_is_reused_only_when_both_sides_know_where_the_response_ended() {
    let reusable = |fields| with_fields(fields).unwrap().reusable;

    assert_eq!(["Content-Length: 2, 2", "Transfer-Encoding: identity, Chunked"].map(reusable), [true; 2]);
    let doubtful = [
        "A: 1",
        "Transfer-Encoding: identity",
        "Content-Length: 2\r\nTransfer-Encoding: chunked",
        "Content-Length: 2\r\nConnection: a, Close",
    ];
    assert_eq!(doubtful.map(reusable), [false; 4]);
    assert!(!read("HTTP/1.0 204 None\r\n\r\n").unwrap().reusable);
}

#[test]
fn fields_of_one_hop_go_and_folded_ones_become_one_line() {
    let read = with_fields("Connection: b\r\nA: 1\r\n 2\r\nB: 3\r\nKeep-Alive: 4\r\nC : 5").unwrap();

    assert_eq!(read.fields, ["A=1 2", "C=5"]);
}

#[test]
fn a_line_between_chunks_is_bounded() {
    let mut unread = BytesMut::from(format!("1;{}", "x".repeat(65 << 10)).as_str());

    assert!({ BodyDecoder::CHUNKED_RESPONSE }.decode(&mut unread).is_err());
}

proptest! {
    #![proptest_config(Config { cases: 1024, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Config::default() })]

    #[test]
    fn chunks_are_joined_however_they_arrive(
        chunks in vec((vec(any::<u8>(), 1..40), select(&["", ";a=b", " "][..])), 0..6),
        trailers in select(&["", "A: 1\r\n", "A: 1\r\nB: 2\r\n"][..]),
        sizes in vec(1..50_usize, 1..6),
    ) {
        let mut bytes = CHUNKED.as_bytes().to_vec();
        for (data, note) in &chunks {
            bytes.extend([format!("{:X}{note}\r\n", data.len()).as_bytes(), data, b"\r\n"].concat());
        }
        bytes.extend(format!("0\r\n{trailers}\r\nthe next response").bytes());

        let read = read_in(&bytes, &sizes).unwrap();

        prop_assert_eq!(read.body, chunks.into_iter().flat_map(|(data, _)| data).collect::<Vec<u8>>());
    }

    #[test]
    fn any_bytes_read_the_same_however_they_arrive(
        words in vec(select(&[
            "\r\n", "\r\n", "\r\n\r\n", "\n", "\r", " ", "A: b", "Content-Length: 2", "Transfer-Encoding: chunked",
            "Connection: a", "1", "0", "ffffffffffffffff", ";", "\0",
        ][..]), 0..16),
        start in select(&["HTTP/1.1 200 OK\r\n", "HTTP/1.0 304\r\nA: b", CHUNKED][..]),
        sizes in vec(1..12_usize, 1..6),
    ) {
        let text = [start, &words.concat()].concat();

        prop_assert_eq!(read_in(text.as_bytes(), &sizes), read(&text));
    }
}
