//! The node's own requests to the outside, such as the download of a list of networks.

use std::time::Duration;

use rustls::pki_types::CertificateDer;
use ureq::Agent;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use url::Url;

use crate::message::is_loopback_host;
use crate::networks::{ListError, NetworkSet, read_list};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);
const TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Debug, thiserror::Error)]
pub enum DownloadError {
    #[error("{}", without_url(.0))]
    Http(#[from] ureq::Error),
    #[error("the server answered {0}")]
    Status(u16),
    #[error(transparent)]
    List(#[from] ListError),
}

/// Blocks.
pub fn download(url: &Url) -> Result<NetworkSet, DownloadError> {
    let response = agent(url, None, TIMEOUT).get(url.as_str()).call()?;
    match response.status().as_u16() {
        200 => Ok(read_list(response.into_body().into_reader())?),
        status => Err(DownloadError::Status(status)),
    }
}

/// It trusts `authorities` or else the system's, and goes through the proxy that the environment names.
pub fn agent(url: &Url, authorities: Option<&[CertificateDer<'static>]>, timeout: Duration) -> Agent {
    let authorities = authorities.map_or_else(|| rustls_native_certs::load_native_certs().certs, <[_]>::to_vec);
    let authorities: Vec<_> = authorities.iter().map(|der| Certificate::from_der(der).to_owned()).collect();
    let mut settings = Agent::config_builder()
        .tls_config(TlsConfig::builder().root_certs(RootCerts::new_with_certs(&authorities)).build())
        .https_only(url.scheme() == "https")
        .http_status_as_error(false)
        .user_agent(concat!("Tanggul/", env!("CARGO_PKG_VERSION")))
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_per_read(Some(SILENCE_TIMEOUT))
        .timeout_global(Some(timeout));
    if url.host_str().is_some_and(is_loopback_host) {
        settings = settings.proxy(None);
    }
    settings.build().new_agent()
}

/// A URL may hold a token, which no log may show.
fn without_url(error: &ureq::Error) -> String {
    match error {
        ureq::Error::BadUri(_) => "its URL, or one that it redirects to, is not usable".to_owned(),
        ureq::Error::RequireHttpsOnly(_) => "it redirects from HTTPS to plain HTTP".to_owned(),
        other => other.to_string(),
    }
}
