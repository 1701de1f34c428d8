//! Reads logs, plain or gzip, and hands out their requests in order of time.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::MultiGzDecoder;
use serde::Serialize;

use super::formats::{LogFormat, Parser};
use super::line::Logged;
use crate::config::printable;
use crate::engine::{Micros, SECOND};

const MAX_LINE: u64 = 64 << 10;
const MAX_EXAMPLES: usize = 5;
/// The most that waits to be put in order. A denser log gets a shorter window.
const MAX_WAITING_BYTES: usize = 96 << 20;
const READ_BUFFER: usize = 64 << 10;
/// This many lines in a row must agree before a log's time is believed to have moved.
const RECENT: usize = 8;
/// Further than any date, and far from overflow.
const MAX_AHEAD: Micros = 1 << 60;
const OTHER_COMPRESSION: [(&[u8], &str); 3] =
    [(b"BZh", "bzcat"), (b"\xfd7zXZ", "xzcat"), (b"\x28\xb5\x2f\xfd", "zstdcat")];

pub struct Log {
    name: String,
    lines: Box<dyn BufRead>,
    parser: Parser,
    number: u64,
    recent: [Micros; RECENT],
    /// The earliest of `recent`, so that a wild date does not carry the window off with it.
    reached: Micros,
}

#[derive(Default, Serialize)]
pub struct Trouble {
    pub unreadable: u64,
    pub unreadable_examples: Vec<Example>,
    /// Lines that were out of order by more than the window, and were replayed late.
    pub late: u64,
    /// How often a log went back in time and stayed there.
    pub jumps_back: u64,
    /// Logs that could not be read to their end, and why.
    pub cut_short: Vec<String>,
}

#[derive(Serialize)]
pub struct Example {
    pub file: String,
    pub line: u64,
    pub why: &'static str,
    pub text: String,
}

impl Log {
    /// Gzip is known by its first byte, whatever the file is called.
    pub fn open(name: String, input: impl Read + 'static) -> io::Result<Self> {
        let mut input = BufReader::with_capacity(READ_BUFFER, input);
        let start = input.fill_buf()?;
        if let Some((_, program)) = OTHER_COMPRESSION.iter().find(|(magic, _)| start.starts_with(magic)) {
            return Err(io::Error::other(format!("only gzip is unpacked here; pipe it in through {program}")));
        }
        let lines: Box<dyn BufRead> = match start {
            [0x1f] | [0x1f, 0x8b, ..] => Box::new(BufReader::with_capacity(READ_BUFFER, MultiGzDecoder::new(input))),
            _ => Box::new(input),
        };
        Ok(Log { name: printable(&name), lines, parser: Parser::default(), number: 0, recent: [0; RECENT], reached: 0 })
    }

    pub fn with_format(self, format: Option<LogFormat>) -> Self {
        Log { parser: Parser::new(format), ..self }
    }

    /// Takes in the time of a line, and returns the latest of the recent ones.
    fn note(&mut self, at: Micros) -> Micros {
        self.recent.copy_within(1.., 0);
        self.recent[RECENT - 1] = at;
        self.reached = self.recent.into_iter().fold(at, Micros::min);
        self.recent.into_iter().fold(at, Micros::max)
    }

    fn next(&mut self, line: &mut Vec<u8>, trouble: &mut Trouble) -> io::Result<Option<Logged>> {
        loop {
            line.clear();
            let len = self.lines.by_ref().take(MAX_LINE).read_until(b'\n', line)?;
            if len == 0 {
                return Ok(None);
            }
            self.number += 1;
            let too_long = len as u64 == MAX_LINE && !line.ends_with(b"\n");
            if too_long {
                self.lines.skip_until(b'\n')?;
            }
            let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
            match if too_long { Some(Err("it is longer than 64 KiB")) } else { self.parser.parse(text) } {
                Some(Ok(logged)) => return Ok(Some(logged)),
                None => {}
                Some(Err(why)) => {
                    trouble.unreadable += 1;
                    if trouble.unreadable_examples.len() < MAX_EXAMPLES {
                        let text = printable(&String::from_utf8_lossy(&text[..text.len().min(200)]));
                        trouble.unreadable_examples.push(Example {
                            file: self.name.clone(),
                            line: self.number,
                            why,
                            text,
                        });
                    }
                }
            }
        }
    }
}

/// The logs are merged, so they may be one node's in any order, or several nodes' of the same hour.
/// The time that `each` is given never goes back.
pub fn in_order(mut logs: Vec<Log>, window: Micros, mut each: impl FnMut(&Logged, Micros)) -> Trouble {
    let (mut trouble, mut line, mut clock) = (Trouble::default(), Vec::new(), Clock::default());
    let mut waiting: BTreeMap<u64, Vec<Logged>> = BTreeMap::new();
    let (mut waiting_bytes, mut newest) = (0, 0);
    loop {
        // The logs are kept sorted, with the one that is furthest behind first.
        let horizon = logs.first().map_or(Micros::MAX, |log| log.reached.saturating_sub(window));
        while let Some(first) =
            waiting.first_entry().filter(|first| *first.key() < horizon / SECOND || waiting_bytes > MAX_WAITING_BYTES)
        {
            let mut second = first.remove();
            second.sort_by_key(|logged| logged.at);
            for logged in second {
                waiting_bytes -= logged.bytes();
                each(&logged, clock.advance(logged.at, newest, &mut trouble));
            }
        }
        let Some(log) = logs.first_mut() else { return trouble };
        match log.next(&mut line, &mut trouble) {
            Ok(Some(logged)) => {
                newest = log.note(logged.at);
                waiting_bytes += logged.bytes();
                waiting.entry(logged.at / SECOND).or_default().push(logged);
                let reached = log.reached;
                let overtaken = logs[1..].partition_point(|other| other.reached < reached);
                logs[..=overtaken].rotate_left(1);
            }
            ended => {
                let cause = |error| format!("{}, after line {}: {error}", log.name, log.number);
                trouble.cut_short.extend(ended.err().map(cause));
                logs.remove(0);
            }
        }
    }
}

/// The logs' time, made to run only forward.
#[derive(Default)]
struct Clock {
    reached: Micros,
    /// The sum of the jumps back.
    ahead: Micros,
}

impl Clock {
    /// `newest` is the latest time among the lines last read. When even that is past, an older log
    /// follows a newer one, as from `cat access.log*`. Its lines must keep their spacing: run at one
    /// instant, they would make a flood of every client.
    fn advance(&mut self, at: Micros, newest: Micros, trouble: &mut Trouble) -> Micros {
        if at / SECOND < self.reached / SECOND {
            if newest < self.reached {
                self.ahead = (self.ahead + self.reached - at).min(MAX_AHEAD);
                self.reached = at;
                trouble.jumps_back += 1;
            } else {
                trouble.late += 1;
            }
        }
        self.reached = self.reached.max(at);
        if self.ahead == MAX_AHEAD { 2 * MAX_AHEAD } else { self.reached + self.ahead }
    }
}
