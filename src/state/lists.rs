//! The last good copy of each downloaded list, in `lists/` of `state_dir`. This is format version 1: a line
//! with the version and the time of the download, and then one CIDR on each line.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use url::Url;

use super::file;
use crate::config::Config;
use crate::engine::sha256;
use crate::networks::{Edition, ListError, NetworkSet, read_list};

const HEADING: &str = "# Tanggul list, version 1, downloaded ";

/// `None` if there is no copy. One that is damaged counts as none.
pub fn open(folder: &Path, url: &Url) -> Option<Arc<Edition<NetworkSet>>> {
    let path = path(folder, url);
    let read = |file: File| -> Result<_, ListError> {
        let (mut text, mut heading) = (BufReader::new(file), String::new());
        text.by_ref().take(200).read_line(&mut heading)?;
        let date = heading.trim_start_matches('\u{feff}').strip_prefix(HEADING).map(str::trim);
        let date = date.and_then(|date| humantime::parse_rfc3339(date).ok());
        let date = date.ok_or_else(|| io::Error::other("its first line is not that of format version 1"))?;
        Ok(Arc::new(Edition { value: read_list(text)?, date: Some(date), stamp: None }))
    };
    read(File::open(&path).ok()?).inspect_err(|error| tracing::warn!("{} is ignored: {error}", path.display())).ok()
}

pub fn save(folder: &Path, url: &Url, set: &NetworkSet, date: SystemTime) -> io::Result<()> {
    file::replace(&path(folder, url), |out| {
        writeln!(out, "{HEADING}{}", humantime::format_rfc3339_seconds(date))?;
        set.iter().try_for_each(|net| writeln!(out, "{net}"))
    })
    .map(drop)
}

/// Gives a configuration the copies that a node has kept, for commands that download nothing. Returns the names
/// of the lists that still lack one.
pub fn restore(config: &Config) -> Vec<String> {
    let mut lists = config.every_list();
    for download in lists.iter().flat_map(|(_, list)| &list.downloads) {
        if let Some(copy) = config.state_dir.as_ref().and_then(|folder| open(folder, &download.url)) {
            download.latest.replace(copy);
        }
    }
    lists.retain(|(_, list)| !list.networks().is_whole());
    lists.into_iter().map(|(name, _)| name).collect()
}

/// By a hash, since a URL may hold a token.
fn path(folder: &Path, url: &Url) -> PathBuf {
    folder.join("lists").join(hex::encode(&sha256(url.as_str().as_bytes())[..16]) + ".txt")
}
