//! Keeps bans in `state_dir`, so that they outlive a restart or a kill.
//!
//! The file is a header line and then one JSON record a line, appended as bans happen. Records merge
//! in any order, so an append is all that a change takes, and the file is written anew only when
//! it has grown well past the table.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::error::StateError;
use super::file;
use crate::clock::Clock;
use crate::engine::{Ban, Bans, Engine, Micros, SECOND};

const FILE_NAME: &str = "bans.jsonl";
const FORMAT: &str = "tanggul-bans";
const VERSION: u32 = 1;
const MAX_LINE: u64 = 4096;
const MAX_QUEUED: usize = 4096;
/// Appends beyond the table's own size that trigger a rewrite.
const SLACK: usize = 10_000;
const RETRY: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
struct Header {
    format: String,
    version: u32,
}

pub struct Journal {
    queue: SyncSender<Command>,
    behind: Arc<AtomicBool>,
}

enum Command {
    Append(Ban),
    /// Write what is queued, reply, and leave the file alone from then on.
    Release(SyncSender<()>),
    Resume,
}

impl Journal {
    /// Loads the file into the engine, and keeps it up to date from then on.
    pub fn open(folder: &Path, engine: Arc<Engine>, clock: Clock) -> Result<Self, StateError> {
        let path = folder.join(FILE_NAME);
        let cannot = |error: io::Error| StateError::File(path.clone(), error);
        fs::create_dir_all(folder).map_err(cannot)?;
        let damaged = match File::open(&path) {
            Ok(file) => read(BufReader::new(file), &engine.bans, clock.now()).map_err(cannot)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => 0,
            Err(error) => return Err(cannot(error)),
        };
        if damaged > 0 {
            let aside = path.with_extension(format!("jsonl.damaged-{}", clock.now() / SECOND));
            fs::copy(&path, &aside).map_err(cannot)?;
            tracing::error!(
                "{} is damaged ({damaged} unreadable lines): its readable bans are kept, and it is set aside as {}",
                path.display(),
                aside.display()
            );
        }
        let behind = Arc::new(AtomicBool::new(false));
        let mut writer =
            Writer { path: path.clone(), engine, clock, file: None, released: false, room: 0, behind: behind.clone() };
        writer.rewrite().map_err(cannot)?;
        let (queue, commands) = sync_channel(MAX_QUEUED);
        std::thread::Builder::new().name("journal".to_owned()).spawn(move || writer.run(&commands)).map_err(cannot)?;
        Ok(Journal { queue, behind })
    }

    pub fn append(&self, ban: Ban) {
        if self.queue.try_send(Command::Append(ban)).is_err() {
            self.behind.store(true, Relaxed);
        }
    }

    /// Waits briefly for what is queued. The file is then another process's, until `resume`.
    pub fn release(&self) {
        let (done, wait) = sync_channel(1);
        if self.queue.try_send(Command::Release(done)).is_ok() {
            let _ = wait.recv_timeout(RETRY);
        }
    }

    pub fn resume(&self) {
        let _ = self.queue.try_send(Command::Resume);
    }
}

/// Merges a journal into `bans`, and returns how many of its lines were unreadable.
pub fn read(mut input: impl BufRead, bans: &Bans, now: Micros) -> io::Result<usize> {
    let mut damaged = 0;
    let mut line = Vec::new();
    for number in 0.. {
        line.clear();
        if input.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)? == 0 {
            return Ok(damaged + usize::from(number == 0));
        }
        let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        match serde_json::from_slice::<Header>(text) {
            Ok(header) if header.format == FORMAT && header.version > VERSION => {
                return Err(io::Error::other(format!(
                    "it has format version {}, which needs a newer Tanggul",
                    header.version
                )));
            }
            Ok(header) if header.format == FORMAT => {}
            _ if text.is_empty() => {}
            _ => match serde_json::from_slice::<Ban>(text) {
                Ok(ban) => _ = bans.merge(&ban, now),
                Err(_) => damaged += 1,
            },
        }
    }
    Ok(damaged)
}

/// Writes a whole journal.
pub fn write(mut output: impl Write, records: &[Ban]) -> io::Result<()> {
    write_line(&mut output, &Header { format: FORMAT.to_owned(), version: VERSION })?;
    records.iter().try_for_each(|ban| write_line(&mut output, ban))?;
    output.flush()
}

fn write_line(output: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    output.write_all(&line)
}

struct Writer {
    path: PathBuf,
    engine: Arc<Engine>,
    clock: Clock,
    file: Option<File>,
    /// The file is another process's.
    released: bool,
    room: usize,
    behind: Arc<AtomicBool>,
}

impl Writer {
    fn run(mut self, commands: &Receiver<Command>) {
        let (mut failing, mut tried) = (false, Instant::now());
        loop {
            let result = match commands.recv_timeout(RETRY) {
                // While the disk fails, the table is written whole now and then instead.
                Ok(Command::Append(_)) if failing && tried.elapsed() < RETRY => continue,
                Ok(Command::Append(_)) if failing => self.catch_up(),
                Ok(Command::Append(ban)) => self.append(&ban),
                Ok(Command::Release(done)) => {
                    let result = self.catch_up().and_then(|()| self.file.as_ref().map_or(Ok(()), File::sync_data));
                    (self.file, self.released) = (None, true);
                    let _ = done.send(());
                    result
                }
                Ok(Command::Resume) => {
                    self.released = false;
                    self.rewrite()
                }
                Err(RecvTimeoutError::Timeout) => self.catch_up(),
                Err(RecvTimeoutError::Disconnected) => return,
            };
            if let Err(error) = &result {
                self.behind.store(true, Relaxed);
                if !failing {
                    tracing::error!(
                        "cannot write {}, so new bans would not outlive a restart: {error}",
                        self.path.display()
                    );
                }
            }
            (failing, tried) = (result.is_err(), Instant::now());
        }
    }

    fn append(&mut self, ban: &Ban) -> io::Result<()> {
        let Some(file) = &mut self.file else { return Ok(()) };
        write_line(file, ban)?;
        self.room = self.room.saturating_sub(1);
        if self.room == 0 { self.rewrite() } else { self.catch_up() }
    }

    fn catch_up(&mut self) -> io::Result<()> {
        if !self.released && self.behind.swap(false, Relaxed) { self.rewrite() } else { Ok(()) }
    }

    fn rewrite(&mut self) -> io::Result<()> {
        let records = self.engine.bans.records(self.clock.now());
        let file = file::replace(&self.path, |out| write(out, &records))?;
        (self.file, self.room) = (Some(file), records.len() + SLACK);
        Ok(())
    }
}
