//! Reading a request: how its bytes are split changes nothing, and no input panics.

use bytes::BytesMut;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use crate::downstream::{BadRequest, http1_head};
use crate::message::strategies::{http_jumble, read_ends, read_sizes};
use crate::message::{BodyDecoder, FramingError};

/// The content of a chunked body that arrives in these reads, and how many bytes it took if it ended.
fn decode(bytes: &[u8], ends: &[usize]) -> (Vec<u8>, Result<Option<usize>, FramingError>) {
    let (mut body, mut unread, mut content, mut start) = (BodyDecoder::CHUNKED_REQUEST, BytesMut::new(), Vec::new(), 0);
    for end in ends {
        unread.extend_from_slice(&bytes[std::mem::replace(&mut start, *end)..*end]);
        loop {
            match body.decode(&mut unread) {
                Ok(data) if data.is_empty() => break,
                Ok(data) => content.extend(data),
                Err(error) => return (content, Err(error)),
            }
        }
        if body.is_done() {
            return (content, Ok(Some(end - unread.len())));
        }
    }
    (content, Ok(None))
}

fn host_of(line: &str, host: &str) -> Option<String> {
    let text = format!("{line}\r\nHost: {host}\r\n\r\n");
    let head = http1_head::parse(text.as_bytes()).ok()?;
    Some(String::from_utf8_lossy(head.headers[0].value).into_owned())
}

proptest! {
    #![proptest_config(Config { cases: 1024, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_head_ends_at_its_first_blank_line_however_it_arrives(bytes in http_jumble(), sizes in read_sizes()) {
        let blank_line = |end: &usize| bytes[..*end].ends_with(b"\n\n") || bytes[..*end].ends_with(b"\n\r\n");
        let mut searched = 0;

        let found = read_ends(bytes.len(), &sizes)
            .into_iter()
            .find_map(|end| http1_head::end(&bytes[..end], std::mem::replace(&mut searched, end)));

        prop_assert_eq!(found, (0..=bytes.len()).find(blank_line));
    }

    #[test]
    fn no_start_of_a_head_that_parses_is_hopeless(lines in http_jumble()) {
        let bytes = [b"POST /a HTTP/1.1\r\n", &lines[..], b"\r\n\r\n"].concat();
        let bytes = &bytes[..http1_head::end(&bytes, 0).unwrap()];

        let given_up = (0..bytes.len()).any(|end| http1_head::is_hopeless(&bytes[..end]));

        prop_assert!(!(given_up && http1_head::parse(bytes).is_ok()));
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
        prop_assert_eq!(http1_head::parse(head.as_bytes()).ok().map(|head| head.body_length), expected);
    }

    #[test]
    fn a_chunked_body_ends_with_its_last_byte_whatever_its_chunks_hold_and_whatever_follows(
        chunks in vec(http_jumble(), 0..4),
        ending in select(&["0\r\n\r\n", "0;last\r\n\r\n", "0\r\nDigest: 1\r\n\r\n"][..]),
        rest in http_jumble(),
        sizes in read_sizes(),
    ) {
        let framed = |data: &Vec<u8>| [format!("{:x}\r\n", data.len()).as_bytes(), data, b"\r\n"].concat();
        let body: Vec<u8> = chunks.iter().filter(|data| !data.is_empty()).flat_map(framed).chain(ending.bytes()).collect();
        let bytes = [&body[..], &rest].concat();

        prop_assert_eq!(decode(&bytes, &read_ends(bytes.len(), &sizes)), (chunks.concat(), Ok(Some(body.len()))));
    }

    #[test]
    fn any_bytes_read_as_chunks_give_the_same_however_they_arrive(bytes in http_jumble(), sizes in read_sizes()) {
        let (in_pieces, whole) = (decode(&bytes, &read_ends(bytes.len(), &sizes)), decode(&bytes, &[bytes.len()]));

        prop_assert_eq!(in_pieces.1, whole.1);
        prop_assert!(in_pieces.0 == whole.0 || (whole.1.is_err() && in_pieces.0.starts_with(&whole.0)));
    }
}

#[test]
fn a_head_may_have_256_lines_and_no_more() {
    let fault =
        |lines| http1_head::parse(format!("GET / HTTP/1.0\r\n{}\r\n", "A: b\r\n".repeat(lines)).as_bytes()).err();

    assert_eq!([fault(256), fault(257)], [None, Some(BadRequest::HeadTooLarge)]);
}

#[test]
fn a_host_is_a_name_or_an_address_with_at_most_a_port() {
    for host in ["a", "A.example.", "a:80", "a_b-c", "192.0.2.1:8080", "[2001:db8::1]", "[::1]:443", ""] {
        assert_eq!(host_of("GET / HTTP/1.1", host).as_deref(), Some(host));
    }
    for host in ["a b/c", "a/b", "a@b", "a:b", "a:80:80", "[::1", "a?b", "a#b", "a\\b", "a\tb", "<a>", "\"a\""] {
        assert_eq!(host_of("GET / HTTP/1.1", host), None, "{host}");
    }
}

#[test]
fn the_host_in_an_absolute_target_replaces_the_field() {
    let host = |target| host_of(&format!("GET {target} HTTP/1.1"), "b");

    assert_eq!(["http://a/x", "HTTPS://a?x", "http://a"].map(host), ["a"; 3].map(|host| Some(host.to_owned())));
    assert_eq!(["http:///x", "http://u@a/", "a/x", "ftp://a/"].map(host), [None, None, None, None]);
}
