//! Certificates that the node obtains itself.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use url::{Host, Url};

use super::diagnostic::{Fault, quoted};
use super::files::Authorities;
use super::scalar::Secret;
use super::value::{At, scalar, section};

pub const MAX_ACME_NAMES: usize = 256;

section! {
    pub struct Acme {
        /// Where the authority may write to you.
        email: Option<Email>,
        /// The authority's directory.
        directory: Directory = "https://acme-v02.api.letsencrypt.org/directory",
        /// A PEM file of the authorities to trust for the directory's own certificate. Default: the system's.
        ca: Option<Authorities>,
        /// Your account with an authority that asks for external account binding.
        eab: Option<ExternalAccount>,
    }

    pub struct ExternalAccount {
        /// The key's id.
        key_id: String,
        /// The HMAC key, in base64url as the authority gives it.
        secret: At<Secret>,
    }
}

/// In lower case and in ASCII, as a client sends it.
#[derive(Clone, Debug, PartialEq)]
pub struct DnsName(pub String);

#[derive(Clone, Debug, PartialEq)]
pub struct Email(pub String);

#[derive(Clone, Debug, PartialEq)]
pub struct Directory(pub Url);

scalar!(DnsName, DnsName::parse);
scalar!(Email, Email::parse);
scalar!(Directory, Directory::parse);

impl DnsName {
    pub fn parse(text: &str) -> Result<Self, Fault> {
        const FILES: &str = "obtain it with another tool, and name its files in `tls.certificates`";
        let is_label = |label: &str| {
            (1..64).contains(&label.len())
                && label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
                && label.trim_matches('-') == label
        };
        match Host::parse(text.trim().trim_end_matches('.')) {
            _ if text.contains('*') => {
                Err(Fault::new("a wildcard certificate needs the DNS-01 challenge, which Tanggul does not do", FILES))
            }
            Ok(Host::Domain(word)) if ["true", "false", "yes", "no", "on", "off"].contains(&&*word) => {
                Err(Fault::new("this takes the site's names", "write it like [news.example, www.news.example]"))
            }
            Ok(Host::Domain(name)) if name.len() <= 240 && name.split('.').all(is_label) => Ok(DnsName(name)),
            Ok(Host::Ipv4(_) | Host::Ipv6(_)) => {
                Err(Fault::new("Tanggul obtains no certificate for an address", FILES))
            }
            _ => Err(Fault::new(
                format!("{} is not a host name", quoted(text)),
                "write it like news.example, with no scheme, port or path",
            )),
        }
    }
}

impl Email {
    pub fn parse(text: &str) -> Result<Self, Fault> {
        let address = text.trim().trim_start_matches("mailto:");
        match address.split_once('@') {
            Some((user, host)) if !user.is_empty() && !user.contains([' ', ',']) && DnsName::parse(host).is_ok() => {
                Ok(Email(address.to_owned()))
            }
            _ => Err(Fault::new(format!("{} is not an email address", quoted(text)), "write it like ops@news.example")),
        }
    }
}

impl Directory {
    pub fn parse(text: &str) -> Result<Self, Fault> {
        let url =
            Url::parse(text).ok().filter(|url| url.scheme() == "https" && url.as_str().parse::<http::Uri>().is_ok());
        url.map(Directory).ok_or_else(|| Fault::new("this is not an HTTPS URL", "copy the authority's directory URL"))
    }
}

impl ExternalAccount {
    /// Some authorities pad it, or give it in plain base64.
    pub fn key(&self) -> Option<Vec<u8>> {
        let text = self.secret.0.trim().trim_end_matches('=').replace('+', "-").replace('/', "_");
        BASE64_URL_SAFE_NO_PAD.decode(text).ok().filter(|key| !key.is_empty())
    }
}
