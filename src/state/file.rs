//! Replaces a file through a second one and a rename, so that a kill at any moment leaves a whole one.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// Only its owner can read it. Returns it, open at its end.
pub fn replace(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let draft = path.with_added_extension("new");
    let file = File::options().create(true).write(true).truncate(true).mode(0o600).open(&draft)?;
    let mut out = BufWriter::new(file);
    let finish = || {
        write(&mut out)?;
        let file = out.into_inner()?;
        file.sync_data()?;
        fs::rename(&draft, path)?;
        Ok(file)
    };
    // On a full disk, half a draft would hold the little room that is left.
    finish().inspect_err(|_| drop(fs::remove_file(&draft)))
}

/// `None` if there is no such file. One that cannot be read is set aside, and `loss` says what follows from that.
pub fn open<T>(path: &Path, loss: &str, parse: impl FnOnce(&[u8]) -> io::Result<T>) -> Option<T> {
    match fs::read(path).and_then(|bytes| parse(&bytes)) {
        Ok(state) => return Some(state),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Err(error) => {
            let aside = path.with_added_extension("damaged");
            let _ = fs::rename(path, &aside);
            tracing::warn!("{} is set aside as {}, and {loss}: {error}", path.display(), aside.display());
        }
    }
    None
}

/// JSON whose `version` must be this one.
pub fn parse_versioned<T: serde::de::DeserializeOwned>(json: &[u8], version: u32) -> io::Result<T> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u32,
    }
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    match serde_json::from_slice::<Versioned>(json)?.version {
        found if found == version => Ok(serde_json::from_slice(json)?),
        other => Err(io::Error::other(format!("it has format version {other}, which needs a newer Tanggul"))),
    }
}
