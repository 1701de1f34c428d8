//! A listener's TLS settings.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::{Ticketer, kx_group};
use rustls::server::{ResolvesServerCert, ServerSessionMemoryCache};
use rustls::{NamedGroup, ServerConfig};
use tokio_rustls::TlsAcceptor;

use crate::message::hello::Hello;

/// Sessions kept for TLS 1.2 clients that do not take tickets.
const MAX_SESSIONS: usize = 4096;

/// rustls takes P-384 from any client that lists it, as every browser does. That costs the browser a round trip, since it
/// has sent no key for it, and the node several times the work. So only clients with no other group are offered it.
pub struct Acceptors {
    usual: TlsAcceptor,
    with_p384: TlsAcceptor,
}

/// As a client, the node sends a key for the first group.
#[allow(deprecated, reason = "ring has no post-quantum group, but it is what Pingora is built with")]
pub fn provider() -> CryptoProvider {
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    CryptoProvider { kx_groups, ..rustls::crypto::ring::default_provider() }
}

fn is_usual(group: NamedGroup) -> bool {
    matches!(group, NamedGroup::X25519 | NamedGroup::secp256r1)
}

impl Acceptors {
    pub fn new(certificates: Arc<dyn ResolvesServerCert>) -> Result<Self, rustls::Error> {
        let (ticketer, sessions) = (Ticketer::new()?, ServerSessionMemoryCache::new(MAX_SESSIONS));
        let acceptor = |provider: CryptoProvider| {
            let builder = ServerConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
            let mut config = builder.with_no_client_auth().with_cert_resolver(certificates.clone());
            config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec(), b"http/1.0".to_vec()];
            (config.ticketer, config.session_storage) = (ticketer.clone(), sessions.clone());
            config.send_tls13_tickets = 1;
            Ok::<_, rustls::Error>(Arc::new(config).into())
        };
        let mut usual = provider();
        usual.kx_groups.retain(|group| is_usual(group.name()));
        Ok(Acceptors { usual: acceptor(usual)?, with_p384: acceptor(provider())? })
    }

    pub fn for_client(&self, hello: &Hello) -> &TlsAcceptor {
        let has_usual_group = hello.groups().into_iter().any(|group| is_usual(group.into()));
        if has_usual_group { &self.usual } else { &self.with_p384 }
    }
}
