//! Data that is replaced while requests read it.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use arc_swap::ArcSwapOption;

/// Clones share one place, so a new edition reaches every part of a policy at once.
pub struct Latest<T>(Arc<ArcSwapOption<Edition<T>>>);

pub struct Edition<T> {
    pub value: T,
    /// When it was downloaded, written or built. `None` for what stands in the configuration.
    pub date: Option<SystemTime>,
    /// Of the file that it was read from.
    pub stamp: Option<FileStamp>,
}

/// Changes whenever a file is written, replaced or given other permissions.
#[derive(Clone, Copy, PartialEq)]
pub struct FileStamp {
    pub size: u64,
    inode: u64,
    changed: (i64, i64),
}

pub trait FromFile: Sized + Send + Sync + 'static {
    type Error: std::fmt::Display;

    /// Its content, and its date if it states one.
    fn from_file(path: &Path) -> Result<(Self, Option<SystemTime>), Self::Error>;

    /// What is odd about a file that could be read.
    fn warning(&self) -> Option<String> {
        None
    }
}

impl FileStamp {
    pub fn of(path: &Path) -> Option<Self> {
        let file = path.metadata().ok()?;
        Some(FileStamp { size: file.size(), inode: file.ino(), changed: (file.ctime(), file.ctime_nsec()) })
    }
}

impl<T: FromFile> Edition<T> {
    pub fn read(path: &Path) -> Result<Self, T::Error> {
        // The stamp comes first, so that a change during the reading shows as a change.
        let (stamp, written) = (FileStamp::of(path), path.metadata().and_then(|file| file.modified()).ok());
        T::from_file(path).map(|(value, date)| Edition { value, date: date.or(written), stamp })
    }
}

impl<T> Latest<T> {
    pub fn fixed(value: T) -> Self {
        Latest::from(Edition { value, date: None, stamp: None })
    }

    /// `None` until there is a first edition.
    #[inline]
    pub fn read<R>(&self, look: impl FnOnce(&T) -> R) -> Option<R> {
        self.0.load().as_ref().map(|edition| look(&edition.value))
    }

    pub fn edition(&self) -> Option<Arc<Edition<T>>> {
        self.0.load_full()
    }

    pub fn replace(&self, edition: Arc<Edition<T>>) {
        self.0.store(Some(edition));
    }
}

impl<T> From<Edition<T>> for Latest<T> {
    fn from(edition: Edition<T>) -> Self {
        Latest(Arc::new(ArcSwapOption::from_pointee(edition)))
    }
}

impl<T> Default for Latest<T> {
    fn default() -> Self {
        Latest(Arc::default())
    }
}

impl<T> Clone for Latest<T> {
    fn clone(&self) -> Self {
        Latest(self.0.clone())
    }
}

/// Content is no setting, so it never makes two configurations differ.
impl<T> PartialEq for Latest<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<T> std::fmt::Debug for Latest<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Latest")
    }
}
