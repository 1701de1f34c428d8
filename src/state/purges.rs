//! The purges that wait for Redis, as `purges.json` in `state_dir`. This is format version 1.

use std::io;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::file;

const FILE_NAME: &str = "purges.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Unsent<P> {
    version: u32,
    purges: Vec<P>,
}

pub fn open<P: DeserializeOwned>(folder: &Path) -> Vec<P> {
    let parse = |json: &[u8]| file::parse_versioned::<Unsent<P>>(json, VERSION);
    file::open(&folder.join(FILE_NAME), "other nodes may miss its purges", parse).map_or(Vec::new(), |left| left.purges)
}

pub fn save(folder: &Path, purges: Vec<impl Serialize>) -> io::Result<()> {
    let unsent = Unsent { version: VERSION, purges };
    file::replace(&folder.join(FILE_NAME), |out| Ok(serde_json::to_writer(out, &unsent)?)).map(drop)
}
