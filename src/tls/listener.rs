//! A listener's certificates: chosen by SNI, and swapped when their files change.

use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{NamedGroup, SignatureScheme};

use super::obtained::Obtained;
use crate::config::{Certificate, CertificateError, CertificateFiles};

#[derive(Debug)]
pub struct Certificates {
    current: ArcSwap<Vec<Arc<Loaded>>>,
    /// Those for which it shows what has been `obtained`.
    names: ArcSwap<Vec<String>>,
    obtained: Arc<Obtained>,
    /// The last fault in each pair of files, and whether it has been logged.
    faults: Mutex<Vec<Option<(String, bool)>>>,
}

#[derive(Debug)]
pub struct Loaded {
    pub files: CertificateFiles,
    pub certificate: Certificate,
}

impl Loaded {
    pub fn new(files: CertificateFiles) -> Result<Arc<Self>, CertificateError> {
        files.load().map(|certificate| Arc::new(Loaded { files, certificate }))
    }
}

impl Certificates {
    pub fn new(loaded: Vec<Arc<Loaded>>, names: Vec<String>, obtained: Arc<Obtained>) -> Arc<Self> {
        let (current, names) = (ArcSwap::from_pointee(loaded), ArcSwap::from_pointee(names));
        Arc::new(Certificates { current, names, obtained, faults: Mutex::default() })
    }

    pub fn current(&self) -> Arc<Vec<Arc<Loaded>>> {
        self.current.load_full()
    }

    pub fn replace(&self, loaded: Vec<Arc<Loaded>>, names: Vec<String>) {
        self.names.store(Arc::new(names));
        self.current.store(Arc::new(loaded));
    }

    /// Takes up renewed files. A renewal writes two files, so a fault is logged only when it is
    /// still there at the next look; the pair in use stays meanwhile.
    pub fn refresh(&self) {
        let before = self.current();
        let mut faults = self.faults.lock();
        faults.resize(before.len(), None);
        let renew = |(old, fault): (&Arc<Loaded>, &mut Option<(String, bool)>)| {
            let renewed =
                old.files.read_again().and_then(|files| (files != old.files).then(|| Loaded::new(files)).transpose());
            *fault = match (renewed.as_ref().map_err(ToString::to_string), fault.take()) {
                (Ok(_), _) => None,
                (Err(cause), Some((known, logged))) if cause == known => {
                    if !logged {
                        tracing::error!("keeping the certificate in use: {cause}");
                    }
                    Some((known, true))
                }
                (Err(cause), _) => Some((cause, false)),
            };
            let renewed = renewed
                .ok()
                .flatten()
                .inspect(|new| tracing::info!("using the renewed certificate {}", new.files.cert.path.display()));
            renewed.unwrap_or_else(|| old.clone())
        };
        let after = before.iter().zip(faults.iter_mut()).map(renew).collect();
        // Unless a reload has put other certificates here meanwhile.
        self.current.compare_and_swap(&before, Arc::new(after));
    }
}

impl ResolvesServerCert for Certificates {
    /// What has been obtained for the name, then a file's exact name, then a wildcard, then the first; among equals,
    /// the first whose kind of key the client can use.
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let all = self.current.load();
        let name = hello.server_name().unwrap_or_default().trim_end_matches('.');
        let names = self.names.load();
        let obtained = |name: &String| self.obtained.get(name).map(|found| found.key.clone());
        let own = names.iter().find(|own| *own == name).and_then(obtained);
        if own.as_ref().is_some_and(|own| own.key.choose_scheme(hello.signature_schemes()).is_some()) {
            return own;
        }
        let parent = name.split_once('.').map(|(_, parent)| parent);
        let usable = || {
            let with = |has_curve| {
                let (hello, all) = (&hello, all.iter().map(|loaded| &loaded.certificate));
                all.filter(move |found| lists_the_curve(hello, &found.key) == Some(has_curve))
            };
            with(true).chain(with(false))
        };
        let exact = usable().find(|found| found.names.iter().any(|own| own == name));
        let wildcard = || {
            usable().find(|found| found.names.iter().any(|own| parent.is_some() && own.strip_prefix("*.") == parent))
        };
        let of_files = exact.or_else(wildcard).or_else(|| usable().next()).map(|found| found.key.clone());
        of_files.or_else(|| names.iter().find_map(obtained))
    }
}

/// `None` if the client cannot check this key's signatures. Otherwise whether it has the key's curve, if there is one,
/// among its groups, as TLS 1.2 requires (RFC 8422 §5.1.1).
fn lists_the_curve(hello: &ClientHello<'_>, key: &CertifiedKey) -> Option<bool> {
    let curve = match key.key.choose_scheme(hello.signature_schemes())?.scheme() {
        SignatureScheme::ECDSA_NISTP256_SHA256 => NamedGroup::secp256r1,
        SignatureScheme::ECDSA_NISTP384_SHA384 => NamedGroup::secp384r1,
        _ => return Some(true),
    };
    Some(hello.named_groups().is_none_or(|groups| groups.contains(&curve)))
}
