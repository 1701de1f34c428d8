//! Reads logs, plain or gzip, and hands out their requests in order of time.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::MultiGzDecoder;
use serde::Serialize;

use super::line::Logged;
use crate::engine::{Micros, SECOND};

const MAX_LINE: u64 = 64 << 10;
const MAX_EXAMPLES: usize = 5;
/// The most that waits to be put in order. A denser log gets a shorter window.
const MAX_WAITING_BYTES: usize = 96 << 20;
const READ_BUFFER: usize = 64 << 10;

pub struct Log {
    name: String,
    lines: Box<dyn BufRead>,
    number: u64,
    /// The time of its last line.
    reached: Micros,
}

#[derive(Default, Serialize)]
pub struct Trouble {
    pub unreadable: u64,
    pub unreadable_examples: Vec<Example>,
    /// Lines that were out of order by more than the window, and were replayed late.
    pub late: u64,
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
        let lines: Box<dyn BufRead> = match input.fill_buf()? {
            [0x1f] | [0x1f, 0x8b, ..] => Box::new(BufReader::with_capacity(READ_BUFFER, MultiGzDecoder::new(input))),
            _ => Box::new(input),
        };
        Ok(Log { name, lines, number: 0, reached: 0 })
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
            match if too_long { Err("it is longer than 64 KiB") } else { Logged::parse(text) } {
                Ok(logged) => return Ok(Some(logged)),
                Err(_) if text.is_empty() => {}
                Err(why) => {
                    trouble.unreadable += 1;
                    if trouble.unreadable_examples.len() < MAX_EXAMPLES {
                        let text = String::from_utf8_lossy(&text[..text.len().min(200)]).into_owned();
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
    let (mut trouble, mut line) = (Trouble::default(), Vec::new());
    let mut waiting: BTreeMap<u64, Vec<Logged>> = BTreeMap::new();
    let (mut waiting_bytes, mut now, mut late) = (0, 0, 0);
    loop {
        let behind = (0..logs.len()).min_by_key(|index| logs[*index].reached);
        let horizon = behind.map_or(Micros::MAX, |index| logs[index].reached.saturating_sub(window));
        while let Some(first) =
            waiting.first_entry().filter(|first| *first.key() < horizon / SECOND || waiting_bytes > MAX_WAITING_BYTES)
        {
            let mut second = first.remove();
            second.sort_by_key(|logged| logged.at);
            for logged in second {
                waiting_bytes -= logged.bytes();
                late += u64::from(logged.at / SECOND < now / SECOND);
                now = logged.at.max(now);
                each(&logged, now);
            }
        }
        let Some(index) = behind else { return Trouble { late, ..trouble } };
        match logs[index].next(&mut line, &mut trouble) {
            Ok(Some(logged)) => {
                // A step at a time, so that one line with a wild date does not carry the window off with it.
                let reached = &mut logs[index].reached;
                *reached = if *reached == 0 { logged.at } else { logged.at.min(*reached + window.max(SECOND)) };
                waiting_bytes += logged.bytes();
                waiting.entry(logged.at / SECOND).or_default().push(logged);
            }
            ended => {
                let log = logs.remove(index);
                trouble
                    .cut_short
                    .extend(ended.err().map(|error| format!("{}, after line {}: {error}", log.name, log.number)));
            }
        }
    }
}
