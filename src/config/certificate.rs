//! A certificate chain with its private key, checked to belong together.

use std::sync::Arc;

use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::CertifiedKey;
use x509_parser::extensions::GeneralName;

use super::files::{TextFile, certificates};
use super::source::read_text;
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
    /// Unix time at which it expires.
    pub not_after: i64,
}

impl CertificateFiles {
    /// The same paths with what they hold now.
    pub fn read_again(&self) -> Result<Self, String> {
        let again =
            |file: &TextFile| read_text(&file.path).map(|text| TextFile { path: file.path.clone(), text: text.into() });
        Ok(CertificateFiles { cert: again(&self.cert)?, key: again(&self.key)? })
    }

    pub fn load(&self) -> Result<Certificate, String> {
        let (cert_path, key_path) = (self.cert.path.display(), self.key.path.display());
        let chain = certificates(&self.cert.text).map_err(|cause| format!("{cert_path}: {cause}"))?;
        let key = PrivateKeyDer::from_pem_slice(self.key.text.as_bytes())
            .map_err(|_| format!("{key_path}: it holds no unencrypted PEM private key"))?;
        let key = rustls::crypto::ring::sign::any_supported_type(&key).map_err(|_| {
            format!("{key_path}: the key must be RSA of 2048 to 4096 bits, ECDSA P-256 or P-384, or Ed25519")
        })?;
        let key = Arc::new(CertifiedKey::new(chain, key));
        key.keys_match().map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => {
                format!("the key {key_path} does not match the certificate {cert_path}")
            }
            error => format!("{cert_path}: {error}"),
        })?;

        let leaf = key.end_entity_cert().map_err(|error| format!("{cert_path}: {error}"))?;
        let (_, leaf) = x509_parser::parse_x509_certificate(leaf).map_err(|error| format!("{cert_path}: {error}"))?;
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
        let not_after = leaf.validity().not_after.timestamp();
        Ok(Certificate { key, names, not_after })
    }
}
