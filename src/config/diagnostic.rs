//! Errors and warnings about a file, each with its place, a snippet and the likely fix.

use std::fmt::{self, Write};

/// How many errors, and how many warnings, are spelled out. The rest are only counted.
const MAX_SHOWN: usize = 100;
/// Characters of a long line that are shown before the fault, and in all.
const SNIPPET_LEAD: usize = 60;
const SNIPPET_WIDTH: usize = 140;
/// The endings of keys whose values are never shown.
pub const SECRET_KEYS: [&str; 7] = ["token", "password", "secret", "secrets", "authorization", "api-key", "sha256"];

/// A stretch of one line, counted from 1 in characters. Line 0 marks a default that nobody wrote.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub line: usize,
    pub column: usize,
    pub len: usize,
}

impl Span {
    pub const START: Span = Span { line: 1, column: 1, len: 1 };

    pub fn is_written(self) -> bool {
        self.line > 0
    }
}

/// What is wrong with a value, before it is tied to a place.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{message}; {help}")]
pub struct Fault {
    pub message: String,
    pub help: String,
    /// The line may hold a secret, so it must not be quoted.
    pub secret: bool,
}

impl Fault {
    pub fn new(message: impl Into<String>, help: impl Into<String>) -> Self {
        Fault { message: message.into(), help: help.into(), secret: false }
    }

    pub fn secret(self) -> Self {
        Fault { secret: true, ..self }
    }

    /// `name` is not among `known`: suggests the nearest, or lists them.
    pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let known: Vec<&str> = known.into_iter().take(1000).collect();
        let help = match nearest(name, &known) {
            Some(candidate) => format!("did you mean `{candidate}`?"),
            None if known.is_empty() => format!("no {what} is defined yet"),
            None => format!("use one of: {}", known[..known.len().min(24)].join(", ")),
        };
        Fault::new(format!("unknown {what} {}", quoted(name)), help)
    }
}

/// The word in `known` that `name` is likely a misspelling of.
pub fn nearest<'a>(name: &str, known: &[&'a str]) -> Option<&'a str> {
    let typed: String = name.chars().take(64).collect::<String>().to_lowercase().replace('-', "_");
    let likenesses =
        known.iter().map(|candidate| (strsim::jaro_winkler(&typed, &candidate.to_lowercase()), *candidate));
    likenesses.filter(|(likeness, _)| *likeness > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, word)| word)
}

/// Everything found in a configuration and the files that it names.
#[derive(Debug, Default)]
pub struct Report {
    errors: Findings,
    warnings: Findings,
}

#[derive(Debug, Default)]
struct Findings {
    shown: Vec<(String, Span, String)>,
    count: usize,
}

impl Report {
    /// A report of one error that has no place in a file.
    pub fn of(message: impl fmt::Display) -> Self {
        let shown = vec![(String::new(), Span::default(), format!("error: {}\n", printable(&message.to_string())))];
        Report { errors: Findings { shown, count: 1 }, ..Report::default() }
    }

    pub fn error(&mut self, file: &str, text: &str, at: Span, fault: &Fault) {
        self.errors.add("error", file, text, at, fault);
    }

    pub fn warning(&mut self, file: &str, text: &str, at: Span, fault: &Fault) {
        self.warnings.add("warning", file, text, at, fault);
    }

    pub fn error_count(&self) -> usize {
        self.errors.count
    }

    pub fn warning_count(&self) -> usize {
        self.warnings.count
    }
}

impl Findings {
    fn add(&mut self, level: &str, file: &str, text: &str, at: Span, fault: &Fault) {
        self.count += 1;
        if self.shown.len() < MAX_SHOWN {
            let at = if at.is_written() { at } else { Span::START };
            self.shown.push((file.to_owned(), at, render(level, file, text, at, fault)));
            self.shown.sort_by(|a, b| (&a.0, a.1).cmp(&(&b.0, b.1)));
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for findings in [&self.errors, &self.warnings] {
            for (_, _, text) in &findings.shown {
                writeln!(f, "{text}")?;
            }
            if findings.count > findings.shown.len() {
                writeln!(f, "... and {} more\n", findings.count - findings.shown.len())?;
            }
        }
        Ok(())
    }
}

fn render(level: &str, file: &str, text: &str, at: Span, fault: &Fault) -> String {
    let message = printable(&masked(&fault.message));
    let mut out = format!("{}:{}:{}: {level}: {message}\n", printable(file), at.line, at.column);
    let gutter = " ".repeat(at.line.to_string().len());
    let line = text.lines().nth(at.line - 1);
    if let Some(line) = line.filter(|_| !fault.secret) {
        let skipped = at.column.saturating_sub(SNIPPET_LEAD);
        let shown: String = masked(line).chars().skip(skipped).take(SNIPPET_WIDTH).collect();
        let lead = " ".repeat(at.column.saturating_sub(skipped + 1));
        let carets = "^".repeat(at.len.clamp(1, SNIPPET_WIDTH - SNIPPET_LEAD));
        let _ = writeln!(out, " {} | {}\n {gutter} | {lead}{carets}", at.line, printable(&shown));
    }
    let _ = writeln!(out, " {gutter} = help: {}", printable(&fault.help));
    if line.is_some_and(|line| line.contains('\u{a0}')) {
        let _ =
            writeln!(out, " {gutter} = note: the line holds a no-break space, which YAML does not take for a space");
    }
    out
}

/// `text` with a star for each character that may be part of a secret: a fault is often on the same
/// line as one, and reports end up in logs and tickets.
fn masked(text: &str) -> String {
    let lower = text.to_ascii_lowercase();
    let mut hidden = vec![false; text.len()];
    let value = |start: usize| {
        let rest = text[start..].trim_start_matches(['"', '\'', ' ']).strip_prefix([':', '='])?.trim_start();
        // A plain value ends at a comma only within braces, and a message closes its own quotation.
        let len = match rest.chars().next()? {
            quote @ ('"' | '\'') => rest.rfind(quote).filter(|at| *at > 0).map(|at| at + 1),
            '[' => rest.rfind(']').map(|at| at + 1),
            _ if lower[..start].contains('{') => rest.find([',', '}']),
            _ => None,
        };
        let from = text.len() - rest.len();
        Some(from..from + len.unwrap_or(rest.trim_end_matches('`').len()))
    };
    // A few of each word are enough for any line that a person writes, and keep a huge one quick.
    let after = |word: &'static str| lower.match_indices(word).take(64).map(move |(at, _)| at + word.len());
    let values = SECRET_KEYS.into_iter().flat_map(after).filter_map(value);
    let users = after("://").filter_map(|start| Some(start..start + text[start..].rfind('@')?));
    let keys = after("tg_").map(|start| start..start + text[start..].bytes().take_while(u8::is_ascii_hexdigit).count());
    for range in values.chain(users).chain(keys.filter(|key| key.len() >= 16)) {
        hidden[range].fill(true);
    }
    text.char_indices().map(|(at, c)| if hidden[at] { '*' } else { c }).collect()
}

/// `text` in backticks, cut to a length that suits a message.
pub fn quoted(text: &str) -> String {
    let shown: String = text.chars().take(80).collect();
    format!("`{shown}{}`", if shown.len() < text.len() { "..." } else { "" })
}

/// `text` with nothing in it that a terminal would obey.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|c| match c {
            '\t' => ' ',
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => char::REPLACEMENT_CHARACTER,
            c if c.is_control() => char::REPLACEMENT_CHARACTER,
            c => c,
        })
        .collect()
}
