//! Certificates, and a TLS client that shows which one it was given.

use std::io::{self, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::sync::{Arc, LazyLock};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::ring::kx_group;
use rustls::crypto::{CryptoProvider, SupportedKxGroup};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, Error, SignatureScheme, StreamOwned,
    SupportedProtocolVersion,
};
use tempfile::TempDir;

use super::{Connection, Request, Response};

pub type Der = CertificateDer<'static>;

/// A certificate authority. Its folder holds `ca.crt` and whatever it issues.
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    pub folder: Arc<TempDir>,
}

impl Authority {
    pub fn create() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "Test authority");
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let folder = Arc::new(TempDir::new().unwrap());
        std::fs::write(folder.path().join("ca.crt"), issuer.pem()).unwrap();
        Authority { issuer, folder }
    }

    /// Writes `STEM.crt` and `STEM.key`, with an ECDSA key.
    pub fn issue(&self, stem: &str, name: &str) -> Der {
        self.issue_until(stem, name, 2090)
    }

    /// It expires as `year` begins.
    pub fn issue_until(&self, stem: &str, name: &str, year: i32) -> Der {
        self.sign(stem, name, year, &KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap())
    }

    pub fn issue_rsa(&self, stem: &str, name: &str) -> Der {
        let made = Command::new("openssl").args(["genpkey", "-algorithm", "RSA"]).output().expect("cannot run openssl");
        self.sign(stem, name, 2090, &KeyPair::from_pem(str::from_utf8(&made.stdout).unwrap()).unwrap())
    }

    fn sign(&self, stem: &str, name: &str, year: i32, key: &KeyPair) -> Der {
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        let certificate = params.signed_by(key, &self.issuer).unwrap();
        std::fs::write(self.folder.path().join(format!("{stem}.crt")), certificate.pem()).unwrap();
        std::fs::write(self.folder.path().join(format!("{stem}.key")), key.serialize_pem()).unwrap();
        certificate.der().clone()
    }
}

/// Takes any certificate, and resumes its own earlier sessions.
pub struct TlsClient(pub Arc<ClientConfig>);

pub struct TlsConnection(pub BufReader<StreamOwned<ClientConnection, TcpStream>>);

impl TlsClient {
    pub const RSA: SignatureScheme = SignatureScheme::RSA_PSS_SHA256;
    pub const ECDSA: SignatureScheme = SignatureScheme::ECDSA_NISTP256_SHA256;

    /// `protocols` are its offers in ALPN.
    pub fn offering(protocols: &[&str]) -> Self {
        TlsClient::new(protocols, rustls::ALL_VERSIONS, &[Self::ECDSA, Self::RSA])
    }

    pub fn new(protocols: &[&str], versions: &[&'static SupportedProtocolVersion], keys: &[SignatureScheme]) -> Self {
        TlsClient::of(provider().clone(), protocols, versions, keys)
    }

    /// It sends a key for the first of them.
    pub fn with_groups(version: &'static SupportedProtocolVersion, groups: &[&'static dyn SupportedKxGroup]) -> Self {
        let provider = CryptoProvider { kx_groups: groups.to_vec(), ..CryptoProvider::clone(provider()) };
        TlsClient::of(provider.into(), &[], &[version], &[Self::ECDSA, Self::RSA])
    }

    fn of(
        provider: Arc<CryptoProvider>,
        protocols: &[&str],
        versions: &[&'static SupportedProtocolVersion],
        keys: &[SignatureScheme],
    ) -> Self {
        let mut config = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(versions)
            .unwrap()
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Credulous(keys.to_vec())))
            .with_no_client_auth();
        config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
        TlsClient(Arc::new(config))
    }

    /// An address as `name` sends no SNI.
    #[track_caller]
    pub fn connect(&self, to: SocketAddr, name: &str) -> TlsConnection {
        self.over(Connection::open(to, None).unwrap(), name).unwrap()
    }

    pub fn over(&self, connection: Connection, name: &str) -> io::Result<TlsConnection> {
        let mut tcp = connection.0.into_inner();
        let mut tls = ClientConnection::new(self.0.clone(), name.to_owned().try_into().unwrap()).unwrap();
        while tls.is_handshaking() {
            tls.complete_io(&mut tcp)?;
        }
        Ok(TlsConnection(BufReader::new(StreamOwned::new(tls, tcp))))
    }
}

impl TlsConnection {
    pub fn session(&self) -> &ClientConnection {
        &self.0.get_ref().conn
    }

    pub fn certificate(&self) -> Der {
        self.session().peer_certificates().unwrap()[0].clone()
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.0.get_mut().write_all(bytes.as_ref())?;
        self.0.get_mut().flush()
    }

    pub fn ask(&mut self, request: &Request) -> io::Result<Response> {
        self.write(request.bytes())?;
        Response::read(&mut self.0, false)
    }
}

fn provider() -> &'static Arc<CryptoProvider> {
    static BROWSERS: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
        pingora::tls::install_default_crypto_provider();
        let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
        CryptoProvider { kx_groups, ..CryptoProvider::clone(CryptoProvider::get_default().unwrap()) }.into()
    });
    &BROWSERS
}

#[derive(Debug)]
struct Credulous(Vec<SignatureScheme>);

impl ServerCertVerifier for Credulous {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = provider().signature_verification_algorithms;
        rustls::crypto::verify_tls12_signature(message, certificate, signed, &algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = provider().signature_verification_algorithms;
        rustls::crypto::verify_tls13_signature(message, certificate, signed, &algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.clone()
    }
}
