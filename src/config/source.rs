//! Reads a file as people save it: any line ends, a BOM, UTF-8 or UTF-16.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};

/// The largest file that is read, be it the configuration or one that it names.
pub const MAX_FILE_BYTES: u64 = 32 << 20;

#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {cause}", path.display())]
pub struct ReadError {
    path: PathBuf,
    cause: Unreadable,
}

#[derive(Debug, thiserror::Error)]
enum Unreadable {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20)]
    TooLarge,
    #[error("line {line} is not {encoding}; save the file as UTF-8")]
    Malformed { line: usize, encoding: &'static str },
    #[error("it holds NUL bytes, so it is not text; save it as UTF-8")]
    Binary,
}

/// The file's text with `\n` line ends.
pub fn read_text(path: &Path) -> Result<String, ReadError> {
    read(path).map_err(|cause| ReadError { path: path.to_owned(), cause })
}

fn read(path: &Path) -> Result<String, Unreadable> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(Unreadable::TooLarge);
    }
    // YAML 1.2 §5.2 allows UTF-16 without a BOM, which `decode` would not know. A BOM overrules this.
    let without_bom = match bytes[..] {
        [1..=255, 0, ..] => UTF_16LE,
        [0, 1..=255, ..] => UTF_16BE,
        _ => UTF_8,
    };
    let (text, encoding, malformed) = without_bom.decode(&bytes);
    if malformed {
        let line = text.split('\u{fffd}').next().unwrap_or_default().split('\n').count();
        return Err(Unreadable::Malformed { line, encoding: encoding.name() });
    }
    if text.contains('\0') {
        return Err(Unreadable::Binary);
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}
