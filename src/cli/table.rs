//! Tables for people.

use crate::config::printable;
use crate::networks::Geo;

/// Columns padded to their widest cell. Cells may hold a client's text, so they are made printable.
pub fn table<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<[String; N]> =
        std::iter::once(heading.map(str::to_owned)).chain(rows).map(|row| row.map(|cell| printable(&cell))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(100));
    let line = |row: &[String; N]| {
        row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// One fact a line, behind its label.
pub fn pairs<'a>(facts: impl IntoIterator<Item = (&'a str, String)>) -> String {
    facts.into_iter().map(|(label, fact)| format!("{label:13}{}", printable(&fact))).collect::<Vec<_>>().join("\n")
}

/// Each line with its end.
pub fn printable_lines(text: &str) -> String {
    text.lines().map(|line| printable(line) + "\n").collect()
}

/// `end` has been rounded up to a second.
pub fn time_left(end: jiff::Timestamp) -> String {
    let seconds = (end.as_second() - jiff::Timestamp::now().as_second() - 1).max(1);
    humantime::format_duration(std::time::Duration::from_secs(seconds.unsigned_abs())).to_string()
}

/// The fact of a client's country and ASN, if either is known.
pub fn whereabouts(geo: Geo) -> Option<(&'static str, String)> {
    (geo != Geo::default()).then(|| ("From", geo.to_string()))
}
