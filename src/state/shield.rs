//! What the shield has learned, as `shield.json` in `state_dir` and in an upgrade's hand-over. This is format
//! version 1.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::secrets::Secrets;
use crate::engine::shield::{Memory, SavedRoute};

const FILE_NAME: &str = "shield.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct ShieldState {
    version: u32,
    /// The mode in force, and the one that the configuration had then.
    pub mode: String,
    pub configured_mode: String,
    /// The nodes that shared the origins, this one included.
    pub nodes: usize,
    /// By upstream.
    pub budgets: BTreeMap<String, Vec<SavedRoute>>,
    pub memory: Memory,
    /// Only in a hand-over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secrets: Option<Secrets>,
}

impl ShieldState {
    pub fn new(modes: [&str; 2], nodes: usize, budgets: BTreeMap<String, Vec<SavedRoute>>, memory: Memory) -> Self {
        let [mode, configured_mode] = modes.map(str::to_owned);
        ShieldState { version: VERSION, mode, configured_mode, nodes, budgets, memory, secrets: None }
    }

    pub fn parse(json: &[u8]) -> io::Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        match serde_json::from_slice::<Versioned>(json)?.version {
            VERSION => Ok(serde_json::from_slice(json)?),
            other => Err(io::Error::other(format!("it has format version {other}, which needs a newer Tanggul"))),
        }
    }

    /// As one line.
    pub fn write(&self, out: impl Write) -> io::Result<()> {
        let mut out = BufWriter::new(out);
        serde_json::to_writer(&mut out, self)?;
        out.write_all(b"\n")?;
        out.flush()
    }

    /// The one in `folder`, if there is one. An unreadable file is set aside, and the shield learns anew.
    pub fn open(folder: &Path) -> Option<Self> {
        let path = folder.join(FILE_NAME);
        match fs::read(&path).and_then(|json| Self::parse(&json)) {
            Ok(state) => return Some(state),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => {
                let aside = path.with_extension("json.damaged");
                let _ = fs::rename(&path, &aside);
                tracing::warn!(
                    "{} is set aside as {}, and the shield learns anew: {error}",
                    path.display(),
                    aside.display()
                );
            }
        }
        None
    }

    /// It holds clients' addresses, so only its owner can read it.
    pub fn save(&self, folder: &Path) -> io::Result<()> {
        let draft = folder.join(FILE_NAME).with_extension("json.new");
        let file = File::options().create(true).write(true).truncate(true).mode(0o600).open(&draft)?;
        self.write(&file)?;
        file.sync_data()?;
        fs::rename(draft, folder.join(FILE_NAME))
    }
}
