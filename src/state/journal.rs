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
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, TrySendError, sync_channel};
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
    failing: Arc<AtomicBool>,
}

enum Command {
    Append(Ban),
    /// Write what is queued, reply, and leave the file alone from then on.
    Release(SyncSender<()>),
    Resume,
    CatchUp,
}

impl Journal {
    /// Loads the file into the engine, and keeps it up to date from then on.
    pub fn open(folder: &Path, engine: Arc<Engine>, clock: Clock) -> Result<Self, StateError> {
        let path = folder.join(FILE_NAME);
        let cannot = |error: io::Error| StateError::File(path.clone(), error);
        let damaged = match File::open(&path) {
            Ok(file) => read(BufReader::new(file), &engine.bans, clock.now()).map_err(cannot)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => 0,
            Err(error) => return Err(cannot(error)),
        };
        if damaged > 0 {
            let aside = path.with_extension(format!("jsonl.damaged-{}", clock.now() / SECOND));
            let _ = fs::copy(&path, &aside);
            tracing::error!(
                "{} is damaged ({damaged} unreadable lines): its readable bans are kept, and it is set aside as {}",
                path.display(),
                aside.display()
            );
        }
        if let dropped @ 1.. = engine.bans.dropped() {
            tracing::error!("{dropped} ban(s) in {} do not fit the table: raise `bans.max_tracked`", path.display());
        }
        let (behind, failing) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicBool::new(false)));
        let mut writer = Writer {
            path: path.clone(),
            engine,
            clock,
            file: None,
            released: false,
            room: 0,
            behind: behind.clone(),
            failing: failing.clone(),
        };
        let written = writer.rewrite();
        writer.note(written);
        let (queue, commands) = sync_channel(MAX_QUEUED);
        std::thread::Builder::new().name("journal".to_owned()).spawn(move || writer.run(&commands)).map_err(cannot)?;
        Ok(Journal { queue, behind, failing })
    }

    pub fn append(&self, ban: Ban) {
        if self.queue.try_send(Command::Append(ban)).is_err() {
            self.behind.store(true, Relaxed);
        }
    }

    /// Has the whole file written anew.
    pub fn rewrite(&self) {
        self.behind.store(true, Relaxed);
        let _ = self.queue.try_send(Command::CatchUp);
    }

    pub fn is_failing(&self) -> bool {
        self.failing.load(Relaxed)
    }

    /// Waits briefly for what is queued. The file is then another process's, until `resume`.
    pub fn release(&self) {
        let (done, wait) = sync_channel(1);
        if self.insist(Command::Release(done)) {
            let _ = wait.recv_timeout(RETRY);
        }
    }

    pub fn resume(&self) {
        self.insist(Command::Resume);
    }

    /// Waits briefly for room in the queue, which a flood of bans can fill.
    fn insist(&self, mut command: Command) -> bool {
        let began = Instant::now();
        loop {
            match self.queue.try_send(command) {
                Err(TrySendError::Full(back)) if began.elapsed() < RETRY => command = back,
                sent => return sent.is_ok(),
            }
            std::thread::sleep(Duration::from_millis(1));
        }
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

/// Writes a whole journal, with the times of the system's clock. Returns how many records it has.
pub fn write(mut output: impl Write, bans: &Bans, clock: Clock) -> io::Result<usize> {
    let records = bans.records(clock.now());
    let count = records.len();
    write_line(&mut output, &Header { format: FORMAT.to_owned(), version: VERSION })?;
    records.into_iter().try_for_each(|ban| write_line(&mut output, &ban.shifted(clock.drift())))?;
    output.flush().map(|()| count)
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
    failing: Arc<AtomicBool>,
}

impl Writer {
    fn run(mut self, commands: &Receiver<Command>) {
        let mut tried = Instant::now();
        loop {
            let failing = self.failing.load(Relaxed);
            let result = match commands.recv_timeout(RETRY) {
                // While the disk fails, the table is written whole now and then instead.
                Ok(Command::Append(_)) if failing && tried.elapsed() < RETRY => continue,
                Ok(Command::Append(_)) if failing => self.catch_up(),
                Ok(Command::Append(ban)) => self.append(ban),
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
                Ok(Command::CatchUp) | Err(RecvTimeoutError::Timeout) => self.catch_up(),
                Err(RecvTimeoutError::Disconnected) => return,
            };
            self.note(result);
            tried = Instant::now();
        }
    }

    fn note(&self, result: io::Result<()>) {
        let (was_failing, path) = (self.failing.swap(result.is_err(), Relaxed), self.path.display());
        self.behind.fetch_or(result.is_err(), Relaxed);
        match result {
            Err(error) if !was_failing => {
                tracing::warn!("cannot write {path}, so new bans would not outlive a restart: {error}")
            }
            Ok(()) if was_failing && !self.released => tracing::info!("{path} is written again"),
            _ => {}
        }
    }

    fn append(&mut self, ban: Ban) -> io::Result<()> {
        let Some(file) = &mut self.file else { return Ok(()) };
        write_line(file, &ban.shifted(self.clock.drift()))?;
        self.room = self.room.saturating_sub(1);
        if self.room == 0 { self.rewrite() } else { self.catch_up() }
    }

    fn catch_up(&mut self) -> io::Result<()> {
        if !self.released && self.behind.swap(false, Relaxed) { self.rewrite() } else { Ok(()) }
    }

    fn rewrite(&mut self) -> io::Result<()> {
        let mut records = 0;
        let file = file::replace(&self.path, |out| write(out, &self.engine.bans, self.clock).map(|it| records = it))?;
        (self.file, self.room) = (Some(file), records + SLACK);
        Ok(())
    }
}
