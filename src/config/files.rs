//! Files that the configuration names. They are read with it, so `check` finds their faults too.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value as Json, json};

use super::diagnostic::Fault;
use super::reader::Reader;
use super::source::{ReadError, read_text};
use super::value::Value;
use super::yaml::Node;
use crate::networks::{Edition, FromFile, Latest};

pub const MAX_PAGE_BYTES: usize = 64 << 10;
const RELATIVE_PATHS: &str = "a relative path starts at the folder of the configuration file";

impl Value for PathBuf {
    fn read(node: &Node, reader: &mut Reader<'_>) -> Option<Self> {
        let written = reader.scalar(node, |text| match text {
            "" => Err(Fault::new("this path is empty", "name a file or folder, or remove the key")),
            _ => Ok(text.to_owned()),
        })?;
        let Some(folder) = reader.folder else {
            reader.error(node.at, Fault::new("only the configuration file may name a file", "write the text itself"));
            return None;
        };
        Some(if written == "-" { written.into() } else { folder.join(written) })
    }

    fn schema() -> Json {
        json!({"type": "string"})
    }
}

/// A text file and what it held when the configuration was read.
#[derive(Clone, PartialEq)]
pub struct TextFile {
    pub path: PathBuf,
    pub text: Arc<str>,
}

/// Only the path: the text may be a private key.
impl std::fmt::Debug for TextFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.path.fmt(f)
    }
}

impl Value for TextFile {
    fn read(node: &Node, reader: &mut Reader<'_>) -> Option<Self> {
        let path = PathBuf::read(node, reader)?;
        let fault = |cause: ReadError| Fault::new(cause.to_string(), RELATIVE_PATHS);
        let text = read_text(&path).map_err(|cause| reader.error(node.at, fault(cause))).ok()?;
        Some(TextFile { path, text: text.into() })
    }

    fn schema() -> Json {
        PathBuf::schema()
    }
}

impl TextFile {
    /// Reads the file that `node` names and hands it to `parse`.
    fn parsed<T, E: std::fmt::Display>(
        node: &Node,
        reader: &mut Reader<'_>,
        help: &str,
        parse: impl FnOnce(&TextFile) -> Result<T, E>,
    ) -> Option<T> {
        let file = TextFile::read(node, reader)?;
        let fault = |cause| Fault::new(format!("{}: {cause}", file.path.display()), help);
        parse(&file).map_err(|cause| reader.error(node.at, fault(cause))).ok()
    }
}

/// A file of data that a running node reads again when it changes.
pub struct WatchedFile<T> {
    pub path: PathBuf,
    pub latest: Latest<T>,
}

impl<T: FromFile> Value for WatchedFile<T> {
    fn read(node: &Node, reader: &mut Reader<'_>) -> Option<Self> {
        let path = PathBuf::read(node, reader)?;
        let fault = |cause| Fault::new(format!("cannot use {}: {cause}", path.display()), RELATIVE_PATHS);
        let edition = Edition::<T>::read(&path).map_err(|cause| reader.error(node.at, fault(cause))).ok()?;
        if let Some(warning) = edition.value.warning() {
            let help = "write one address, CIDR or range on each line, and start a comment with `#`";
            reader.warn(node.at, Fault::new(format!("{}: {warning}", path.display()), help));
        }
        Some(WatchedFile { path, latest: edition.into() })
    }

    fn schema() -> Json {
        PathBuf::schema()
    }
}

impl<T> Clone for WatchedFile<T> {
    fn clone(&self) -> Self {
        WatchedFile { path: self.path.clone(), latest: self.latest.clone() }
    }
}

impl<T> PartialEq for WatchedFile<T> {
    fn eq(&self, other: &Self) -> bool {
        self.path == other.path
    }
}

impl<T> std::fmt::Debug for WatchedFile<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.path.fmt(f)
    }
}

/// An HTML file that is small enough to send to every refused request.
#[derive(Clone, Debug, PartialEq)]
pub struct Page(pub Arc<str>);

impl Value for Page {
    fn read(node: &Node, reader: &mut Reader<'_>) -> Option<Self> {
        let file = TextFile::read(node, reader)?;
        if file.text.len() > MAX_PAGE_BYTES {
            let help = "keep it small: every refused request is sent it";
            reader.error(node.at, Fault::new("the page is larger than 64 KiB", help));
        }
        Some(Page(file.text))
    }

    fn schema() -> Json {
        PathBuf::schema()
    }
}

/// A PEM file of the certificate authorities to trust.
#[derive(Clone, Debug, PartialEq)]
pub struct Authorities {
    pub file: TextFile,
    pub certificates: Vec<CertificateDer<'static>>,
}

impl Value for Authorities {
    fn read(node: &Node, reader: &mut Reader<'_>) -> Option<Self> {
        TextFile::parsed(node, reader, "name a PEM file of CA certificates", |file| {
            certificates(&file.text).map(|certificates| Authorities { file: file.clone(), certificates })
        })
    }

    fn schema() -> Json {
        PathBuf::schema()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ChainError {
    #[error("broken PEM: {0}")]
    Pem(#[from] rustls::pki_types::pem::Error),
    #[error("it holds no PEM certificate")]
    Empty,
    #[error("broken certificate: {0}")]
    Der(#[from] x509_parser::nom::Err<x509_parser::error::X509Error>),
    #[error(transparent)]
    Unusable(rustls::Error),
}

/// The certificates in PEM text: at least one, and all well formed.
pub fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, ChainError> {
    let all: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>()?;
    if all.is_empty() {
        return Err(ChainError::Empty);
    }
    for certificate in &all {
        x509_parser::parse_x509_certificate(certificate)?;
    }
    Ok(all)
}
