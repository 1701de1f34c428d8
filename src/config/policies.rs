//! The shipped policies, which are also built in.

use std::net::SocketAddr;
use std::path::Path;

use super::diagnostic::{Report, Span};
use super::root::Config;
use super::value::choice;

/// How each of them names its origin.
const UPSTREAM: &str = r#""${TANGGUL_UPSTREAM:-http://127.0.0.1:3000}""#;

choice! {
    pub enum BuiltIn {
        News,
        Wordpress,
        Api,
    }
}

impl BuiltIn {
    /// Its file, in front of `upstream` if one is given.
    pub fn file(self, upstream: Option<&str>) -> String {
        let text = match self {
            BuiltIn::News => include_str!("../../conf/tanggul.yaml"),
            BuiltIn::Wordpress => include_str!("../../conf/wordpress.yaml"),
            BuiltIn::Api => include_str!("../../conf/api.yaml"),
        };
        let written = upstream.map(|url| serde_json::Value::from(url.replace("${", "$${")).to_string());
        text.replace(UPSTREAM, written.as_deref().unwrap_or(UPSTREAM))
    }
}

pub fn built_in(
    policy: BuiltIn,
    upstream: &str,
    listen: Option<SocketAddr>,
    admin: Option<SocketAddr>,
) -> Result<Config, Report> {
    let environment = |name: &str| match name {
        "TANGGUL_LISTEN" => listen.map(|address| address.to_string()),
        "TANGGUL_ADMIN" => admin.map(|address| address.to_string()),
        _ => std::env::var(name).ok(),
    };
    let mut config = super::parse("built-in policy", &policy.file(Some(upstream)), Path::new(""), &environment)?.config;
    if admin.is_none() {
        config.admin.address.at = Span::default();
    }
    Ok(config)
}
