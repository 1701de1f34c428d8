//! A log file that is opened anew when its path no longer leads to it, so rotation needs no signal.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub struct Rotating {
    path: PathBuf,
    file: Option<File>,
    is_failing: bool,
}

impl Rotating {
    /// A path that is wrong is an error. A disk that takes no writes may yet do so.
    pub fn open(path: &Path) -> io::Result<Self> {
        use io::ErrorKind::{PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
        let mut log = Rotating { path: path.to_owned(), file: None, is_failing: false };
        match append(path) {
            Ok(file) => log.file = Some(file),
            Err(error)
                if matches!(error.kind(), StorageFull | QuotaExceeded | ReadOnlyFilesystem | PermissionDenied) =>
            {
                log.note(Some(&error))
            }
            Err(error) => return Err(error),
        }
        Ok(log)
    }

    fn note(&mut self, error: Option<&io::Error>) {
        let path = self.path.display();
        match (error, std::mem::replace(&mut self.is_failing, error.is_some())) {
            (Some(error), false) => {
                tracing::warn!("cannot write the access log {path}, so its lines are lost: {error}")
            }
            (None, true) => tracing::info!("the access log {path} is written again"),
            _ => {}
        }
    }
}

impl Write for Rotating {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let identity = |metadata: io::Result<std::fs::Metadata>| metadata.ok().map(|it| (it.dev(), it.ino()));
        if self.file.as_ref().is_none_or(|file| identity(std::fs::metadata(&self.path)) != identity(file.metadata())) {
            self.file = append(&self.path).ok().or(self.file.take());
        }
        let written = self.file.as_ref().ok_or(io::ErrorKind::NotFound.into()).and_then(|mut file| file.write(bytes));
        self.note(written.as_ref().err());
        written
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn append(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).open(path)
}
