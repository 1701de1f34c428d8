//! Files that the configuration names. They are read with it, so `check` finds their faults too.

use std::path::PathBuf;
use std::sync::Arc;

use ipnet::IpNet;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value as Json, json};

use super::address::network;
use super::diagnostic::Fault;
use super::reader::Reader;
use super::source::read_text;
use super::value::Value;
use super::yaml::Node;

impl Value for PathBuf {
    fn read(node: &Node, reader: &mut Reader<'_>) -> Option<Self> {
        let written = reader.scalar(node, |text| match text {
            "" => Err(Fault::new("this path is empty", "name a file or folder, or remove the key")),
            _ => Ok(text.to_owned()),
        })?;
        Some(if written == "-" { written.into() } else { reader.path(&written) })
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
        let help = "a relative path starts at the folder of the configuration file";
        let text = read_text(&path).map_err(|cause| reader.error(node.at, Fault::new(cause.to_string(), help))).ok()?;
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

/// The networks in a crawler's published range file.
#[derive(Clone, Debug, PartialEq)]
pub struct RangeFile(pub Vec<IpNet>);

#[derive(Debug, thiserror::Error)]
enum RangeError {
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("it has no list of `prefixes`")]
    NoList,
    #[error("an entry has no `ipv4Prefix` or `ipv6Prefix`")]
    NoPrefix,
    #[error("{}", .0.message)]
    Prefix(Fault),
}

impl Value for RangeFile {
    fn read(node: &Node, reader: &mut Reader<'_>) -> Option<Self> {
        let help = r#"a range file looks like {"prefixes": [{"ipv4Prefix": "192.0.2.0/24"}]}"#;
        TextFile::parsed(node, reader, help, |file| {
            let json: Json = serde_json::from_str(&file.text)?;
            let prefixes = json["prefixes"].as_array().ok_or(RangeError::NoList)?;
            let one = |entry: &Json| {
                let text = entry["ipv4Prefix"].as_str().or(entry["ipv6Prefix"].as_str());
                network(text.ok_or(RangeError::NoPrefix)?.trim()).map_err(RangeError::Prefix)
            };
            prefixes.iter().map(one).collect::<Result<_, _>>().map(RangeFile)
        })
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
