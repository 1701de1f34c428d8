//! Log lines and their order.

use std::io::Cursor;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use super::formats::Parser;
use super::input::{Log, Trouble, in_order};
use super::line::{Field, Logged};
use crate::engine::{SECOND, timestamp};

const TIME: &str = "[25/Dec/2026:08:30:00 +0700]";
const COMBINED: &str = r#"192.0.2.7 - - [25/Dec/2026:08:30:00 +0700] "GET /a?b=c HTTP/1.1" 200 5 "http://r.example/" "Agent/1" "10.0.0.1""#;
const JSON: &str = r#"{"time":"2026-12-25T01:30:00.25Z","client":"2001:db8::7","method":"GET","host":"news.example","path":"/a","query":"q&page","user_agent":"A \"b\"","api_key":"acme","bot":"google","status":429,"bytes":5}"#;
const PIECES: &[&str] = &[
    "[",
    "]",
    "\"",
    "] \"",
    "\\",
    "\\x",
    "\\x2",
    " ",
    ":",
    "/",
    ".",
    "-",
    "+",
    ",",
    "é",
    "9999",
    "9999999999",
    "{",
    "",
];
/// A time in 2001, from which the tests of order count their seconds.
const START: i64 = 1_000_000_000;
const YEAR: i64 = 365 * 86_400;

#[track_caller]
fn parsed(line: &str) -> Logged {
    Parser::default().parse(line.as_bytes()).unwrap().unwrap_or_else(|why| panic!("{why}: {line}"))
}

fn text(logged: &Logged, field: Field) -> String {
    String::from_utf8_lossy(logged.field(field)).into_owned()
}

/// A log with one request at each of these seconds.
fn log(seconds: impl IntoIterator<Item = i64>) -> Log {
    let line = |second| format!("192.0.2.7 - - [{}] \"GET /\" 200 5\n", timestamp((START + second) as u64 * SECOND));
    Log::open("log".to_owned(), Cursor::new(seconds.into_iter().map(line).collect::<String>())).unwrap()
}

/// The seconds at which the requests are replayed, with a window of a minute.
fn replayed(logs: Vec<Log>) -> (Vec<i64>, Trouble) {
    let mut seconds = Vec::new();
    let trouble = in_order(logs, 60 * SECOND, |_, now| seconds.push((now / SECOND) as i64 - START));
    (seconds, trouble)
}

#[test]
fn a_combined_line_gives_its_request_agent_and_forwarded_address() {
    let logged = parsed(COMBINED);
    let fields = [Field::Method, Field::Target, Field::Host, Field::UserAgent, Field::Forwarded];
    assert_eq!(fields.map(|field| text(&logged, field)), ["GET", "/a?b=c", "", "Agent/1", "10.0.0.1"]);
    assert_eq!((logged.peer.to_string().as_str(), logged.status), ("192.0.2.7", 200));
}

#[test]
fn a_json_line_also_gives_its_host_key_and_crawler() {
    let logged = parsed(JSON);
    let fields = [Field::Target, Field::Host, Field::UserAgent, Field::ApiKey, Field::Bot];
    assert_eq!(fields.map(|field| text(&logged, field)), ["/a?q&page", "news.example", "A \"b\"", "acme", "google"]);
    assert_eq!((timestamp(logged.at).to_string().as_str(), logged.status), ("2026-12-25T01:30:00.25Z", 429));
}

#[test]
fn the_address_is_found_behind_a_virtual_host_or_a_collectors_prefix() {
    for (start, host, peer) in [
        ("192.0.2.7 - -", "", "192.0.2.7"),
        ("192.0.2.7 - ann [admin] lee", "", "192.0.2.7"),
        ("2001:db8::7 - -", "", "2001:db8::7"),
        ("::ffff:192.0.2.7 - -", "", "192.0.2.7"),
        ("192.0.2.7, 10.0.0.1 - -", "", "192.0.2.7"),
        ("news.example:443 192.0.2.7 - -", "news.example:443", "192.0.2.7"),
        ("Dec 25 08:30:00 web1 nginx[41]: 192.0.2.7 - -", "", "192.0.2.7"),
        ("web-1  | 192.0.2.7 - -", "", "192.0.2.7"),
    ] {
        let logged = parsed(&format!("{start} {TIME} \"GET / HTTP/1.0\" 200 -"));
        assert_eq!([text(&logged, Field::Host), logged.peer.to_string()], [host, peer], "{start}");
    }
}

#[test]
fn the_escapes_of_nginx_and_apache_are_undone() {
    for (written, meant) in [(r"a\x22b\x5C", r#"a"b\"#), (r#"a\"b\\"#, r#"a"b\"#), (r"caf\xC3\xa9", "café")] {
        let logged =
            parsed(&format!(r#"192.0.2.7 - - {TIME} "GET /{written} HTTP/1.1" 200 5 "{written}" "{written}" 0.1"#));
        assert_eq!(
            [text(&logged, Field::Target), text(&logged, Field::UserAgent)],
            [format!("/{meant}"), meant.into()]
        );
    }
}

#[test]
fn a_time_is_read_in_its_own_zone() {
    for (written, meant) in [
        ("25/Dec/2026:08:30:00 +0700", "2026-12-25T01:30:00Z"),
        ("31/DEC/2026:22:00:00 -0330", "2027-01-01T01:30:00Z"),
        ("5/Jan/2026:08:30:00.125 +0000", "2026-01-05T08:30:00.125Z"),
        ("31/Dec/2016:23:59:60 +0000", "2016-12-31T23:59:59Z"),
        ("2026-12-25T08:30:00+07:00", "2026-12-25T01:30:00Z"),
    ] {
        assert_eq!(timestamp(parsed(&format!("192.0.2.7 - - [{written}] \"GET /\" 200 5")).at).to_string(), meant);
    }
}

#[test]
fn an_unreadable_line_is_told_what_it_lacks() {
    for (good, bad, why) in [
        ("192.0.2.7", "reader.example", "IP address"),
        (TIME, "", "no [time]"),
        ("25/Dec", "31/Feb", "its time"),
        ("2026", "1969", "its time"),
        (" +0700", "", "its time"),
        ("GET /a?b=c HTTP/1.1", "-", "not a request"),
        ("GET /a?b=c HTTP/1.1", r"\x16\x03\x01", "not a request"),
        (" 200 ", " ok ", "no status"),
        ("Agent", "\0", "UTF-16"),
        ("Agent", "\r", "carriage return"),
        ("192", "{192", "JSON"),
    ] {
        let error = Parser::default().parse(COMBINED.replace(good, bad).as_bytes()).unwrap().unwrap_err();
        assert!(error.contains(why), "{bad:?}: {error}");
    }
}

#[test]
fn an_endless_line_is_skipped_and_the_next_is_read() {
    let text = format!("\u{feff}{COMBINED}\r\n{}\n{COMBINED}", "x".repeat(200_000));
    let (seconds, trouble) = replayed(vec![Log::open("log".to_owned(), Cursor::new(text)).unwrap()]);
    assert_eq!((seconds.len(), trouble.unreadable, trouble.unreadable_examples[0].line), (2, 1, 2));
}

#[test]
fn lines_within_the_window_are_put_in_order() {
    let (seconds, trouble) = replayed(vec![log((0..300).flat_map(|second| [second + 60, second]))]);
    assert!(seconds.is_sorted());
    assert_eq!((seconds.len(), seconds[0], trouble.late, trouble.jumps_back), (600, 0, 0, 0));
}

#[test]
fn a_line_beyond_the_window_is_counted_and_does_not_turn_time_back() {
    let (seconds, trouble) = replayed(vec![log((0..200).chain([5]).chain(200..300))]);
    assert!(seconds.is_sorted());
    assert_eq!((seconds.len(), seconds[300], trouble.late, trouble.jumps_back), (301, 299, 1, 0));
}

#[test]
fn several_logs_are_merged_whatever_their_order() {
    let logs = vec![log(1000..2000), log((1..1000).step_by(2)), log([]), log((0..1000).step_by(2))];
    assert_eq!(replayed(logs).0, Vec::from_iter(0..2000));
}

#[test]
fn a_wild_date_disturbs_no_other_line() {
    for place in [0, 1, 250] {
        let odd = (1..1000).step_by(2);
        let with_wild = odd.clone().take(place).chain([50 * YEAR]).chain(odd.skip(place));
        let (seconds, trouble) = replayed(vec![log(with_wild), log((0..1000).step_by(2))]);
        assert_eq!((seconds, trouble.late), ((0..1000).chain([50 * YEAR]).collect(), 0));
    }
    assert_eq!(replayed(vec![log([-20 * YEAR].into_iter().chain(0..500))]).0[1..], Vec::from_iter(0..500));
}

#[test]
fn an_older_log_joined_after_a_newer_one_keeps_its_spacing() {
    let (seconds, trouble) = replayed(vec![log((1000..2000).chain(0..1000))]);
    let at_once = seconds.chunk_by(|one, next| one == next).map(<[i64]>::len).max();
    assert_eq!((seconds.len(), at_once, trouble.jumps_back, trouble.late), (2000, Some(2), 1, 0));
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_line_is_replayed_or_counted_without_a_panic(
        line in select(&[COMBINED, JSON][..]),
        edits in prop::collection::vec((0..220usize, 0..6usize, select(PIECES)), 0..4),
        noise in prop::collection::vec(11..=255u8, 0..40),
    ) {
        let mut bytes = line.as_bytes().to_vec();
        for (at, len, piece) in edits {
            let at = at % bytes.len();
            bytes.splice(at..bytes.len().min(at + len), piece.bytes());
        }
        bytes.extend([b"\nx", &noise[..]].concat());
        let (seconds, trouble) = replayed(vec![Log::open("log".to_owned(), Cursor::new(bytes)).unwrap()]);
        prop_assert_eq!(seconds.len() as u64 + trouble.unreadable, 2);
    }

    #[test]
    fn in_any_order_no_line_is_lost_and_time_never_goes_back(
        blocks in prop::collection::vec((select(&[-20 * YEAR, 0, 100, 1000, 7000 * YEAR][..]), 0..12i64), 0..6),
    ) {
        let written: Vec<i64> = blocks.into_iter().flat_map(|(from, len)| from..from + len).collect();
        let (seconds, _) = replayed(vec![log(written.clone())]);
        prop_assert!(seconds.is_sorted() && seconds.len() == written.len());
    }
}
