//! A certificate chain with its private key, checked to belong together.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::CertifiedKey;
use x509_parser::extensions::GeneralName;

use super::files::{ChainError, TextFile, certificates};
use super::source::{ReadError, read_text};
use super::value::section;

section! {
    pub struct CertificateFiles {
        /// PEM file of the certificate, followed by its intermediates.
        cert: TextFile,
        /// PEM file of the private key, RSA or ECDSA.
        key: TextFile,
    }
}

#[derive(Debug)]
pub struct Certificate {
    pub key: Arc<CertifiedKey>,
    /// The DNS names that it is for, in lower case, wildcards included.
    pub names: Vec<String>,
    /// Unix times between which it is valid.
    pub not_before: i64,
    pub not_after: i64,
}

#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("{path}: {1}", path = .0.display())]
    Chain(PathBuf, ChainError),
    #[error("{}: it holds no unencrypted PEM private key", .0.display())]
    NoKey(PathBuf),
    #[error("{}: the key must be RSA of 2048 to 4096 bits, ECDSA P-256 or P-384, or Ed25519", .0.display())]
    KindOfKey(PathBuf),
    #[error("the key {} does not match the certificate {}", key.display(), cert.display())]
    Mismatch { key: PathBuf, cert: PathBuf },
}

impl CertificateFiles {
    /// The same paths with what they hold now.
    pub fn read_again(&self) -> Result<Self, CertificateError> {
        let again =
            |file: &TextFile| read_text(&file.path).map(|text| TextFile { path: file.path.clone(), text: text.into() });
        Ok(CertificateFiles { cert: again(&self.cert)?, key: again(&self.key)? })
    }

    pub fn load(&self) -> Result<Certificate, CertificateError> {
        Certificate::load(&self.cert, &self.key)
    }
}

impl Certificate {
    /// From PEM that is in no file. Errors name `source`.
    pub fn parse(source: &str, chain: &str, key: &str) -> Result<Self, CertificateError> {
        let [cert, key] = [chain, key].map(|text| TextFile { path: source.into(), text: text.into() });
        Certificate::load(&cert, &key)
    }

    fn load(cert: &TextFile, key: &TextFile) -> Result<Self, CertificateError> {
        let (cert_path, key_path) = (&cert.path, &key.path);
        let in_chain = |cause| CertificateError::Chain(cert_path.clone(), cause);
        let chain = certificates(&cert.text).map_err(in_chain)?;
        let key = PrivateKeyDer::from_pem_slice(key.text.as_bytes())
            .map_err(|_| CertificateError::NoKey(key_path.clone()))?;
        let key = rustls::crypto::ring::sign::any_supported_type(&key)
            .map_err(|_| CertificateError::KindOfKey(key_path.clone()))?;
        let key = Arc::new(CertifiedKey::new(chain, key));
        key.keys_match().map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => {
                CertificateError::Mismatch { key: key_path.clone(), cert: cert_path.clone() }
            }
            error => in_chain(ChainError::Unusable(error)),
        })?;

        let leaf = key.end_entity_cert().map_err(|error| in_chain(ChainError::Unusable(error)))?;
        let (_, leaf) = x509_parser::parse_x509_certificate(leaf).map_err(|error| in_chain(error.into()))?;
        let alternatives = leaf.subject_alternative_name().ok().flatten();
        let mut names: Vec<String> = alternatives
            .iter()
            .flat_map(|extension| &extension.value.general_names)
            .filter_map(|name| match name {
                GeneralName::DNSName(name) => Some(name.to_ascii_lowercase()),
                _ => None,
            })
            .collect();
        if names.is_empty() {
            names.extend(
                leaf.subject().iter_common_name().filter_map(|name| name.as_str().ok()).map(str::to_ascii_lowercase),
            );
        }
        let (not_before, not_after) = (leaf.validity().not_before.timestamp(), leaf.validity().not_after.timestamp());
        Ok(Certificate { key, names, not_before, not_after })
    }
}
