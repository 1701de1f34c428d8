//! The listeners' certificates.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use crate::config::{CertificateError, Config};
use crate::tls::{Certificates, Loaded};

const POLL: Duration = Duration::from_secs(1);

/// A listener's address, its files, and the names that it lists for ACME.
pub type ListenerCertificates = (SocketAddr, Vec<Arc<Loaded>>, Vec<String>);

pub fn load(config: &Config) -> Result<Vec<ListenerCertificates>, CertificateError> {
    let with_tls = config.listeners.iter().filter_map(|listener| Some((*listener.address, listener.tls.as_ref()?)));
    with_tls
        .map(|(address, tls)| {
            Ok((
                address,
                tls.certificates
                    .iter()
                    .map(|files| Loaded::new(files.value.clone()))
                    .collect::<Result<_, CertificateError>>()?,
                tls.acme.iter().map(|name| name.0.clone()).collect(),
            ))
        })
        .collect()
}

pub async fn keep_fresh(certificates: Arc<Certificates>) {
    loop {
        tokio::time::sleep(POLL).await;
        let certificates = certificates.clone();
        let _ = tokio::task::spawn_blocking(move || certificates.refresh()).await;
    }
}
