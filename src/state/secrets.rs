//! The shield's own secrets, where the configuration names none. This is format version 1, in
//! `state_dir` and in Redis.

use std::path::Path;
use std::{fs, io};

use ring::rand::{SecureRandom, SystemRandom};
use serde::{Deserialize, Serialize};

use super::error::StateError;
use super::file;

const FILE_NAME: &str = "secrets.json";
const VERSION: u32 = 1;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Secrets {
    version: u32,
    /// Rises with each rotation. The fleet keeps the highest.
    pub rotations: u64,
    /// The one that signs, then the one before it.
    pub secrets: Vec<String>,
}

impl Secrets {
    pub fn generate() -> Result<Self, StateError> {
        Secrets { version: VERSION, rotations: 0, secrets: Vec::new() }.rotated()
    }

    pub fn rotated(&self) -> Result<Self, StateError> {
        let mut secret = [0; 32];
        SystemRandom::new().fill(&mut secret).map_err(|_| StateError::NoRandomness)?;
        let secrets = [hex::encode(secret)].into_iter().chain(self.secrets.first().cloned()).collect();
        Ok(Secrets { version: VERSION, rotations: self.rotations.saturating_add(1), secrets })
    }

    pub fn parse(json: &[u8]) -> Option<Self> {
        file::parse_versioned(json, VERSION).ok().filter(|read: &Secrets| !read.secrets.is_empty())
    }

    /// The ones in `folder`, or new ones that are saved there. An unreadable file is set aside.
    /// A disk that takes no writes is only warned of.
    pub fn open(folder: &Path) -> Result<Self, StateError> {
        let path = folder.join(FILE_NAME);
        let cannot = |error: io::Error| StateError::File(path.clone(), error);
        match fs::read(&path).map(|json| Secrets::parse(&json)) {
            Ok(Some(secrets)) => return Ok(secrets),
            Ok(None) => {
                let aside = path.with_extension("json.damaged");
                let _ = fs::rename(&path, &aside);
                tracing::error!(
                    "{} is unreadable and is set aside as {}; readers get new cookies",
                    path.display(),
                    aside.display()
                );
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(cannot(error)),
        }
        let secrets = Secrets::generate()?;
        if let Err(error) = secrets.save(folder) {
            tracing::warn!(
                "cannot write {}, so readers would get new cookies after a restart: {error}",
                path.display()
            );
        }
        Ok(secrets)
    }

    pub fn is_saved(folder: &Path) -> bool {
        folder.join(FILE_NAME).exists()
    }

    pub fn save(&self, folder: &Path) -> io::Result<()> {
        file::replace(&folder.join(FILE_NAME), |out| Ok(serde_json::to_writer(out, self)?)).map(drop)
    }
}
