//! No text exhausts the reader or makes it panic.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::NEWS_POLICY;
use super::{assert_says, errors, read};
use crate::engine::Policy;

#[test]
fn deep_nesting_is_refused() {
    let indented: String = (0..100).map(|depth| format!("{}a:\n", " ".repeat(depth))).collect();
    for yaml in [format!("a: {}", "[".repeat(100_000)), format!("a:\n{}b", "- ".repeat(100_000)), indented] {
        assert_says(&errors(&yaml), &["deeper than the limit of 32"]);
    }
}

#[test]
fn nesting_built_from_aliases_is_refused() {
    let link = |n: usize| format!("a{}: &a{0} {}*a{n}{}\n", n + 1, "{<<: ".repeat(28), "}".repeat(28));
    let chain: String = (0..200).map(link).collect();
    assert_says(&errors(&format!("a0: &a0 {{}}\n{chain}bans: *a200")), &["deeper than the limit of 32"]);
}

#[test]
fn aliases_that_multiply_are_refused() {
    let level = |n: usize| format!("a{}: &a{0} [{}]\n", n + 1, format!("*a{n}, ").repeat(10));
    let levels: String = (0..12).map(level).collect();
    assert_says(&errors(&format!("a0: &a0 x\n{levels}")), &["too large"]);
    assert_says(&errors("access: &loop {allow: *loop}"), &["alias"]);
}

#[test]
fn thousands_of_errors_make_a_short_report() {
    let report = errors(&format!("access: {{deny: [{}]}}", "nobody, ".repeat(3000)));
    assert_says(&report, &["... and 2900 more"]);
    assert!(report.len() < 64 << 10);
}

/// Whatever the text, the outcome is a policy or a report that names a place.
fn assert_handled(text: &str) {
    match read(text) {
        Ok(loaded) => assert!(!Policy::new(&loaded.config).routes.is_empty()),
        Err(report) => assert_says(&report.to_string(), &["test.yaml:", "error"]),
    }
}

const PIECES: &[&str] = &[
    "",
    "\n",
    "\t",
    " ",
    ": ",
    "- ",
    "[",
    "]",
    "{",
    "}",
    "'",
    "\"",
    "*a",
    "&a ",
    "<<: ",
    "!!",
    "|",
    "? ",
    "#",
    "${",
    "~",
    "0",
    "-1",
    "1e308",
    "99999999999999999999",
    ".",
    "/",
    "%",
    "é",
    "İ",
    "🌊",
    "\u{feff}",
    "\u{85}",
    "---\n",
    "token: ",
    "://",
    "@",
    "tg_",
];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_text_panics(text in "\\PC{0,80}", pieces in prop::collection::vec(select(PIECES), 0..30)) {
        assert_handled(&text);
        assert_handled(&pieces.concat());
    }

    #[test]
    fn no_edit_of_the_news_policy_panics(edits in prop::collection::vec((any::<Index>(), 0..6usize, select(PIECES)), 1..5)) {
        let lines = NEWS_POLICY.lines().filter(|line| !line.trim_start().starts_with('#'));
        let mut text: Vec<char> = lines.flat_map(|line| line.chars().chain(['\n'])).collect();
        for (at, removed, piece) in edits {
            let at = at.index(text.len() - removed);
            text.splice(at..at + removed, piece.chars());
        }
        assert_handled(&text.into_iter().collect::<String>());
    }
}
