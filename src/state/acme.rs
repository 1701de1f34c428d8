//! What is known of one name's certificate, or of the account. This is format version 1, on disk and in Redis.
//!
//! Times are Unix seconds.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::file;

const VERSION: u32 = 1;
/// The name of the account's record. No host has it.
pub const ACCOUNT: &str = "_account";
/// A stamp has this many bits for changes, under the time at which its certificate was obtained.
const CHANGE_BITS: u32 = 20;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    /// Of two records the one with the greater stands, and so the later certificate always does.
    pub stamp: u64,
    pub account: Option<Account>,
    pub certificate: Option<Issued>,
    /// What is under way, so that another process can finish it.
    pub order: Option<Order>,
    pub challenge: Option<Challenge>,
    /// The method that last worked.
    pub method: Option<Method>,
    pub failure: Option<Failure>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Account {
    /// As instant-acme writes them.
    pub credentials: serde_json::Value,
    pub email: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Issued {
    /// Both in PEM.
    pub chain: String,
    pub key: String,
    pub not_before: i64,
    pub not_after: i64,
    pub obtained_at: i64,
    pub renew_at: i64,
    /// When the authority is next asked about `renew_at`.
    pub ask_at: i64,
    /// How many before it, in a row, were replaced within a tenth of their life.
    pub hasty: u32,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub url: String,
    pub key: String,
    pub method: Method,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Challenge {
    pub method: Method,
    /// The key authorization: the token, a dot, and the account's thumbprint.
    pub answer: String,
    pub until: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
pub enum Method {
    #[strum(to_string = "HTTP-01")]
    Http01,
    #[strum(to_string = "TLS-ALPN-01")]
    TlsAlpn01,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// Attempts in a row, and those of them that the authority counts against a quota.
    pub count: u32,
    pub counted: u32,
    pub retry_at: i64,
    pub reason: String,
    pub fix: String,
}

/// The records of one authority. Only the owner can read them.
#[derive(Clone)]
pub struct Folder(pub PathBuf);

impl Default for Record {
    fn default() -> Self {
        let (stamp, account, certificate, order, challenge, method, failure) = Default::default();
        Record { version: VERSION, stamp, account, certificate, order, challenge, method, failure }
    }
}

impl Record {
    pub fn parse(json: &[u8]) -> io::Result<Self> {
        file::parse_versioned(json, VERSION)
    }

    pub fn changed(&self, change: impl FnOnce(&mut Record)) -> Record {
        let mut next = self.clone();
        change(&mut next);
        // At random, so that two nodes that are out of touch do not come to the same stamp.
        let step = fastrand::u64(1..1 << 16);
        let obtained_at = next.certificate.as_ref().map_or(0, |issued| issued.obtained_at.clamp(0, 1 << 32) as u64);
        Record { stamp: self.stamp.saturating_add(step).max(obtained_at << CHANGE_BITS), ..next }
    }
}

impl Folder {
    /// Where a service, or else a user, keeps such things.
    pub fn usual() -> Option<PathBuf> {
        let named = |name| std::env::split_paths(&std::env::var_os(name)?).find(|path| path.is_absolute());
        let of_user = || named("XDG_STATE_HOME").or_else(|| Some(std::env::home_dir()?.join(".local/state")));
        named("STATE_DIRECTORY").or_else(|| Some(of_user()?.join("tanggul")))
    }

    pub fn read(&self, name: &str) -> Option<Record> {
        file::open(&self.path(name, "json"), "what it held is obtained anew", Record::parse)
    }

    /// The longest-lasting that any authority has given.
    pub fn any_certificate(&self, name: &str) -> Option<Issued> {
        let folders = std::fs::read_dir(self.0.parent()?).ok()?.flatten().map(|entry| Folder(entry.path()));
        folders.filter_map(|folder| folder.read(name)?.certificate).max_by_key(|issued| issued.not_after)
    }

    pub fn write(&self, name: &str, record: &Record) -> io::Result<()> {
        create(&self.0)?;
        file::replace(&self.path(name, "json"), |out| Ok(serde_json::to_writer_pretty(out, record)?)).map(drop)
    }

    /// Against other processes, as during an upgrade. `WouldBlock` if one has it.
    pub fn lock(&self, name: &str) -> io::Result<File> {
        create(&self.0)?;
        let file = File::options().create(true).append(true).mode(0o600).open(self.path(name, "lock"))?;
        file.try_lock()?;
        Ok(file)
    }

    fn path(&self, name: &str, extension: &str) -> PathBuf {
        self.0.join(format!("{name}.{extension}"))
    }
}

fn create(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}
