//! An account with an authority, and its advice on when to renew (RFC 9773).

use instant_acme::{Account, AccountBuilder, CertificateIdentifier, Error, ExternalAccountKey, NewAccount};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, Der};
use x509_parser::extensions::ParsedExtension;

use super::schedule::Advice;
use super::transport::Transport;
use crate::config::Acme;
use crate::state::acme::{self as stored, Issued};

pub struct Authority<'a> {
    settings: &'a Acme,
    transport: Transport,
}

impl<'a> Authority<'a> {
    pub fn new(settings: &'a Acme) -> Self {
        Authority { settings, transport: Transport::new(settings) }
    }

    /// The seconds for which it last asked to be left alone.
    pub fn retry_after(&self) -> i64 {
        self.transport.retry_after()
    }

    /// Makes an account, which agrees to the authority's terms.
    pub async fn register(&self) -> Result<stored::Account, Error> {
        let contacts = self.contacts();
        let contact = &contacts.iter().map(String::as_str).collect::<Vec<_>>();
        let new = NewAccount { contact, terms_of_service_agreed: true, only_return_existing: false };
        let binding = self.settings.eab.as_ref();
        let binding = binding.and_then(|it| Some(ExternalAccountKey::new(it.key_id.clone(), &it.key()?)));
        let created = self.builder().create(&new, self.settings.directory.0.to_string(), binding.as_ref());
        Ok(stored::Account { credentials: serde_json::to_value(created.await?.1)?, email: self.email() })
    }

    /// Also gives the authority the present address, where that has changed and it will take it.
    pub async fn sign_in(&self, stored: &mut stored::Account) -> Result<Account, Error> {
        let account = self.builder().from_credentials(serde_json::from_str(&stored.credentials.to_string())?).await?;
        if let Some(contact) = self.contacts().first().filter(|_| stored.email != self.email())
            && account.update_contacts(&[contact]).await.is_ok()
        {
            stored.email = self.email();
        }
        Ok(account)
    }

    pub async fn advice(&self, stored: &mut stored::Account, issued: &Issued) -> Result<Advice, Error> {
        let id = identifier(issued).ok_or(Error::Unsupported("a certificate with no issuer's key"))?;
        let (info, lasts) = self.sign_in(stored).await?.renewal_info(&id).await?;
        let window = info.suggested_window.start.unix_timestamp()..info.suggested_window.end.unix_timestamp();
        Ok(Advice { window, lasts: lasts.as_secs() as i64 })
    }

    fn builder(&self) -> AccountBuilder {
        Account::builder_with_http(Box::new(self.transport.clone()))
    }

    fn email(&self) -> Option<String> {
        self.settings.email.as_ref().map(|email| email.0.clone())
    }

    fn contacts(&self) -> Vec<String> {
        self.email().iter().map(|email| format!("mailto:{email}")).collect()
    }
}

/// RFC 9773 §4.1.
pub(super) fn identifier(issued: &Issued) -> Option<CertificateIdentifier<'static>> {
    let leaf = CertificateDer::from_pem_slice(issued.chain.as_bytes()).ok()?;
    let (_, leaf) = x509_parser::parse_x509_certificate(&leaf).ok()?;
    let issuer = leaf.iter_extensions().find_map(|extension| match extension.parsed_extension() {
        ParsedExtension::AuthorityKeyIdentifier(id) => id.key_identifier.as_ref(),
        _ => None,
    })?;
    Some(CertificateIdentifier::new(Der::from_slice(issuer.0), Der::from_slice(leaf.raw_serial())).into_owned())
}
