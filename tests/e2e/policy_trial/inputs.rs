//! Where `replay` reads from, and what it lets reach a terminal.

use std::io::Write;
use std::process::Command;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value as Json, json};

use super::{Trial, assert_says, complaint, decisions, line, printed, visits};

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn plain_and_gzip_give_one_report_from_a_file_or_standard_input() {
    let (trial, log) = (Trial::limited("3/m", ""), visits("192.0.2.1", 0, 5));
    let expected = trial.report(&log, &[]);
    assert_eq!(decisions(&expected), [3, 2, 0, 0]);
    for content in [log.clone().into_bytes(), gzip(&log), [gzip(&log[..100]), gzip(&log[100..])].concat()] {
        assert_eq!(trial.report(content, &[]), expected);
        for arguments in [&["--json", "-"][..], &["--json"]] {
            let piped = printed(trial.command("replay", arguments).stdin(trial.open("access.log")));
            assert_eq!(serde_json::from_str::<Json>(&piped).unwrap(), expected);
        }
    }
}

#[test]
fn a_truncated_gzip_is_replayed_as_far_as_it_goes_and_named() {
    let trial = Trial::limited("3/m", "");
    let second = gzip(&visits("192.0.2.2", 1, 5));
    let log = [&gzip(&visits("192.0.2.1", 0, 5)), &second[..12]].concat();
    assert_eq!(decisions(&trial.report(&log, &[])), [3, 2, 0, 0]);
    assert_says(&trial.replay(&log, &[]), &["Cut short: access.log, after line 5"]);
}

#[test]
fn several_files_share_one_budget_in_the_order_of_their_times() {
    let trial = Trial::limited("3/m", "");
    trial.write("newer.gz", gzip(&(visits("192.0.2.1", 1, 2) + &visits("192.0.2.1", 3600, 3))));
    assert_eq!(decisions(&trial.report(visits("192.0.2.1", 0, 2), &["newer.gz"])), [6, 1, 0, 0]);
}

#[test]
fn the_window_sets_how_late_a_line_may_be() {
    let trial = Trial::limited("5/s", "");
    let log: String = (100..200).chain([150]).map(|second| visits("192.0.2.1", second, 1)).collect();
    assert_eq!(trial.report(&log, &[])["late"], 0);
    assert_says(&trial.replay(&log, &["--window", "10s"]), &["1 line came later than --window allows"]);
}

#[test]
fn logs_joined_newest_first_refuse_nobody_more() {
    let trial = Trial::limited("5/s", "");
    let log: String = (500..1000).chain(0..500).map(|second| visits("192.0.2.1", second, 1)).collect();
    assert_eq!(decisions(&trial.report(&log, &[])), [1000, 0, 0, 0]);
    assert_says(&trial.replay(&log, &[]), &["1 jump back in time"]);
}

#[test]
fn blank_lines_are_ignored_and_unreadable_ones_counted_with_the_first_five_shown() {
    let (trial, good) = (Trial::limited("5/s", ""), visits("192.0.2.1", 0, 1));
    let log = format!("{good}\n \t\r\n{}{good}", "nonsense\n".repeat(7));
    let report = trial.report(&log, &[]);
    assert_eq!([&report["requests"], &report["unreadable"]], [2, 7]);
    let example = |line| json!({"file": "access.log", "line": line, "why": "it has no [time]", "text": "nonsense"});
    assert_eq!(report["unreadable_examples"], json!([4, 5, 6, 7, 8].map(example)));
    assert_says(&trial.replay(&log, &[]), &["7 lines could not be read", "access.log:4: it has no [time] nonsense"]);
}

#[test]
fn an_empty_log_is_a_report_of_nothing() {
    let trial = Trial::limited("5/s", "");
    assert_says(&trial.replay("", &[]), &["0 requests of 0 clients.", "allowed 0 0.00%"]);
}

#[test]
fn a_log_that_cannot_be_opened_ends_it_with_the_cause() {
    let trial = Trial::limited("5/s", "");
    trial.write("old.bz2", "BZh91AY");
    for (name, cause) in [("absent.log", "No such file"), (".", "Is a directory"), ("old.bz2", "bzcat")] {
        assert_says(&complaint(&mut trial.command("replay", &[name])), &[&format!("cannot read {name}"), cause]);
    }
}

#[test]
fn nothing_in_a_log_can_give_orders_to_the_terminal() {
    const ORDERS: &str = "\x1b[2J\x07\x7f\u{9b}2J\u{202e}";
    let trial = Trial::limited("1/m", "");
    let log = line("192.0.2.1", 0, &format!("GET /{ORDERS}"), 200, &format!("Googlebot{ORDERS}")).repeat(2);
    for options in [&[][..], &["--json"]] {
        let said = trial.replay(format!("{log}bad{ORDERS}\n"), options);
        assert_says(&said, &["bad\u{fffd}[2J", "google"]);
        assert!(!said.contains(['\x1b', '\x07', '\x7f', '\u{9b}', '\u{202e}']), "{said:?}");
    }
}

#[test]
fn the_progress_bar_is_drawn_only_on_a_terminal() {
    let trial = Trial::limited("5/s", "");
    trial.write("access.log", visits("192.0.2.1", 0, 100));
    let piped = trial.command("replay", &["access.log"]).env("TERM", "xterm").output().unwrap();
    assert!(piped.stderr.is_empty() && !piped.stdout.contains(&0x1b));

    let mut script = Command::new("script");
    script.args(["-qec", r#""$BINARY" replay -c site.yaml access.log"#, "/dev/null"]).current_dir(trial.0.path());
    script.envs([("BINARY", env!("CARGO_BIN_EXE_tanggul")), ("SHELL", "/bin/sh"), ("TERM", "xterm")]);
    assert_says(&printed(&mut script), &["KiB, ", " left", "100 requests"]);
}
