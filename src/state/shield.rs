//! What the shield has learned, as `shield.json` in `state_dir` and in an upgrade's hand-over. This is format
//! version 1.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::file;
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
        file::parse_versioned(json, VERSION)
    }

    /// The one in `folder`, if there is one.
    pub fn open(folder: &Path) -> Option<Self> {
        file::open(&folder.join(FILE_NAME), "the shield learns anew", Self::parse)
    }

    pub fn save(&self, folder: &Path) -> io::Result<()> {
        file::replace(&folder.join(FILE_NAME), |out| {
            serde_json::to_writer(&mut *out, self)?;
            out.write_all(b"\n")
        })
        .map(drop)
    }
}
