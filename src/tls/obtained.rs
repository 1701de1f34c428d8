//! What ACME has put in force on every listener: certificates, and the answers to the authority's challenges.

use std::collections::HashMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use rcgen::{CertificateParams, CustomExtension, KeyPair, PKCS_ECDSA_P256_SHA256};
use ring::digest::{SHA256, digest};
use rustls::ServerConfig;
use rustls::crypto::ring::sign::any_supported_type;
use rustls::server::{ClientHello, NoServerSessionStorage, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use crate::config::Certificate;
use crate::state::acme::{Challenge, Method};

/// RFC 8737 §6.2.
pub const ACME_PROTOCOL: &[u8] = b"acme-tls/1";

#[derive(Debug, Default)]
pub struct Obtained {
    certificates: ArcSwap<HashMap<String, Arc<Certificate>>>,
    challenges: ArcSwap<HashMap<String, Awaited>>,
}

#[derive(Clone, Debug)]
struct Awaited {
    challenge: Challenge,
    /// For TLS-ALPN-01.
    certificate: Option<Arc<CertifiedKey>>,
}

impl Obtained {
    pub fn get(&self, name: &str) -> Option<Arc<Certificate>> {
        self.certificates.load().get(name).cloned()
    }

    pub fn insert(&self, name: &str, certificate: Certificate) {
        let certificate = Arc::new(certificate);
        edit(&self.certificates, |all| drop(all.insert(name.to_owned(), certificate.clone())));
    }

    pub fn retain(&self, names: &[String]) {
        edit(&self.certificates, |all| all.retain(|name, _| names.contains(name)));
        edit(&self.challenges, |all| all.retain(|name, _| names.contains(name)));
    }

    pub fn set_challenge(&self, name: &str, challenge: Option<&Challenge>) {
        let awaited = challenge.map(|challenge| Awaited {
            certificate: (challenge.method == Method::TlsAlpn01).then(|| proof(name, &challenge.answer)).flatten(),
            challenge: challenge.clone(),
        });
        edit(&self.challenges, |all| {
            all.remove(name);
            all.extend(awaited.clone().map(|awaited| (name.to_owned(), awaited)));
        });
    }

    /// Those of a node that has died end so. `now` is in Unix seconds.
    pub fn end_challenges(&self, now: i64) {
        edit(&self.challenges, |all| all.retain(|_, awaited| awaited.challenge.until > now));
    }

    /// Whether an authority may connect at any moment, from an address that nobody can know.
    pub fn is_validating(&self) -> bool {
        !self.challenges.load().is_empty()
    }

    /// RFC 8555 §8.3.
    pub fn http_answer(&self, token: &[u8]) -> Option<String> {
        let challenges = self.challenges.load();
        let mut by_http =
            challenges.values().map(|awaited| &awaited.challenge).filter(|it| it.method == Method::Http01);
        by_http.find(|it| it.answer.split('.').next().map(str::as_bytes) == Some(token)).map(|it| it.answer.clone())
    }

    /// For a client that offers `ACME_PROTOCOL`.
    pub fn validation_config(self: &Arc<Self>, usual: &ServerConfig) -> Arc<ServerConfig> {
        let mut config = usual.clone();
        (config.cert_resolver, config.alpn_protocols) = (self.clone(), vec![ACME_PROTOCOL.to_vec()]);
        (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
        Arc::new(config)
    }
}

impl ResolvesServerCert for Obtained {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.challenges.load().get(hello.server_name()?)?.certificate.clone()
    }
}

fn edit<T: Clone>(shared: &ArcSwap<T>, change: impl Fn(&mut T)) {
    shared.rcu(|old| {
        let mut new = T::clone(old);
        change(&mut new);
        new
    });
}

/// RFC 8737 §3.
fn proof(name: &str, answer: &str) -> Option<Arc<CertifiedKey>> {
    let (mut parameters, key) =
        (CertificateParams::new([name.to_owned()]).ok()?, KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).ok()?);
    parameters
        .custom_extensions
        .push(CustomExtension::new_acme_identifier(digest(&SHA256, answer.as_bytes()).as_ref()));
    let certificate = parameters.self_signed(&key).ok()?.der().clone();
    Some(Arc::new(CertifiedKey::new(
        vec![certificate],
        any_supported_type(&key.serialize_der().try_into().ok()?).ok()?,
    )))
}
