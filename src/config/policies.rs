//! The shipped policies, which are also built in.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use super::acme::{Directory, DnsName, Email};
use super::diagnostic::{Report, Span};
use super::root::Config;
use super::value::choice;

/// How each of them names its origin.
const UPSTREAM: &str = r#""${TANGGUL_UPSTREAM:-http://127.0.0.1:3000}""#;
/// How each of them lists its listeners.
const LISTENERS: &str = r#"  - address: "${TANGGUL_LISTEN:-0.0.0.0:8080}"
  # - address: 0.0.0.0:8443
  #   tls: {acme: [www.example.com]}    # or {certificates: [{cert: site.crt, key: site.key}]}
"#;

/// Automatic HTTPS in place of a policy's plain listener.
pub struct Https {
    pub names: Vec<DnsName>,
    /// Stands for every address of the machine.
    pub any: IpAddr,
    pub listen_http: Option<SocketAddr>,
    pub email: Option<Email>,
    pub directory: Option<Directory>,
    pub ca: Option<PathBuf>,
}

choice! {
    pub enum BuiltIn {
        News,
        Wordpress,
        Api,
    }
}

impl BuiltIn {
    /// Its file, in front of `upstream` if one is given.
    pub fn file(self, upstream: Option<&str>, https: Option<&Https>) -> String {
        let text = match self {
            BuiltIn::News => include_str!("../../conf/tanggul.yaml"),
            BuiltIn::Wordpress => include_str!("../../conf/wordpress.yaml"),
            BuiltIn::Api => include_str!("../../conf/api.yaml"),
        };
        let text = text.replace(LISTENERS, https.map(Https::yaml).as_deref().unwrap_or(LISTENERS));
        text.replace(UPSTREAM, upstream.map(literal).as_deref().unwrap_or(UPSTREAM))
    }
}

impl Https {
    fn yaml(&self) -> String {
        let (secure, plain) = (SocketAddr::new(self.any, 443), self.listen_http.unwrap_or((self.any, 80).into()));
        let names = self.names.iter().map(|name| literal(&name.0)).collect::<Vec<_>>().join(", ");
        let settings = [
            self.email.as_ref().map(|email| ("email", email.0.clone())),
            self.directory.as_ref().map(|directory| ("directory", directory.0.to_string())),
            self.ca.as_ref().map(|path| ("ca", path.display().to_string())),
        ];
        let settings: Vec<_> =
            settings.iter().flatten().map(|(key, value)| format!("{key}: {}", literal(value))).collect();
        format!(
            r#"  - address: "${{TANGGUL_LISTEN:-{secure}}}"
    tls: {{acme: [{names}]}}
  - address: "{plain}"
    redirect_to_https: true

# Certificates come from Let's Encrypt, unless `directory` names another authority. docs/https.md has more.
acme: {{{}}}
"#,
            settings.join(", ")
        )
    }
}

/// YAML for exactly this text.
fn literal(text: &str) -> String {
    serde_json::Value::from(text.replace("${", "$${")).to_string()
}

pub fn built_in(
    policy: BuiltIn,
    upstream: &str,
    listen: Option<SocketAddr>,
    admin: Option<SocketAddr>,
    https: Option<&Https>,
) -> Result<Config, Report> {
    let environment = |name: &str| match name {
        "TANGGUL_LISTEN" => listen.map(|address| address.to_string()),
        "TANGGUL_ADMIN" => admin.map(|address| address.to_string()),
        _ => std::env::var(name).ok(),
    };
    let mut config =
        super::parse("built-in policy", &policy.file(Some(upstream), https), Path::new(""), &environment)?.config;
    if admin.is_none() {
        config.admin.address.at = Span::default();
    }
    Ok(config)
}
