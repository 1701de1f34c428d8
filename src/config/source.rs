//! Reads a file as people save it: any line ends, a BOM, UTF-8 or UTF-16.

use std::fs::File;
use std::io::Read;
use std::path::Path;

/// The largest file that is read, be it the configuration or one that it names.
pub const MAX_FILE_BYTES: u64 = 8 << 20;

/// The file's text with `\n` line ends, or the reason why there is none.
pub fn read_text(path: &Path) -> Result<String, String> {
    let cannot = |cause: String| format!("cannot read {}: {cause}", path.display());
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| cannot(error.to_string()))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(cannot(format!("it is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20)));
    }
    let text = decode(&bytes).map_err(cannot)?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

fn decode(bytes: &[u8]) -> Result<String, String> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks::<2>().0.iter().copied().map(unit).collect();
        String::from_utf16(&units).map_err(|_| "it is broken UTF-16; save it as UTF-8".to_owned())
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=255, 0, 1..=255, 0, ..] => utf16(u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=255, 0, 1..=255, ..] => utf16(u16::from_be_bytes)?,
        _ => std::str::from_utf8(bytes).map(str::to_owned).map_err(|error| {
            let line = 1 + bytes[..error.valid_up_to()].iter().filter(|b| **b == b'\n').count();
            format!("line {line} is not UTF-8; save the file as UTF-8")
        })?,
    };
    if text.contains('\0') {
        return Err("it holds NUL bytes, so it is not text; save it as UTF-8".to_owned());
    }
    Ok(text)
}
