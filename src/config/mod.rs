//! YAML to a validated, typed configuration, with diagnostics and a schema.

mod acme;
mod address;
mod bans;
mod bots;
mod cache;
mod certificate;
mod check;
mod clients;
mod connections;
mod crawlers;
mod diagnostic;
mod digest;
mod files;
mod limits;
mod lint;
mod listeners;
mod lists;
mod matching;
mod pages;
mod path;
mod policies;
mod reader;
mod redirect;
mod redis;
mod regex;
mod root;
mod routes;
mod rules;
mod scalar;
mod shield;
mod source;
#[cfg(test)]
mod tests;
mod upstreams;
mod value;
mod yaml;

use std::path::Path;

pub use self::regex::Regex;
pub use acme::{Acme, Directory, DnsName, Email};
pub use address::{Origin, Resolver, ServerUrl, listen_address, network};
pub use bans::{BanAction, Bans, Kernel};
pub use bots::{Bot, Bots, Domain};
pub use cache::{Cache, CacheDisk, RouteCache};
pub use certificate::{Certificate, CertificateError, CertificateFiles};
pub use connections::Connections;
pub use diagnostic::{Fault, Report, printable};
pub use files::WatchedFile;
pub use limits::{
    Algorithm, BanScope, Free, KeyPart, LOGGED_IN, Limit, MAX_ROUTE_LIMITS, OnRedisFailure, Scope, Success, SyncMode,
    VERIFIED_BOT,
};
pub use listeners::Admin;
pub use lists::{Download, GeoFiles, List};
pub use matching::{CookiePattern, HostPattern, Match, Method, values};
pub use pages::{CONTENT, Language, PageKind};
pub use path::PathPattern;
pub use policies::{BuiltIn, Https, built_in};
use reader::{Environment, Reader};
pub use redirect::{UrlPart, UrlTemplate};
pub use redis::Redis;
pub use root::{Config, HeaderStyle, ResetStyle};
pub use routes::{HeaderEdits, Route};
pub use rules::{Action, Respond, Rule};
pub use scalar::{Name, Period, Rate, calendar_months, duration};
pub use shield::{Shield, ShieldMode};
pub use upstreams::{Balance, HealthCheck, Protocol, Server, Upstream};
use value::Value;
pub use value::{At, Several};

/// A configuration without errors, and the warnings about it.
#[derive(Debug)]
pub struct Loaded {
    pub config: Config,
    pub warnings: Report,
}

pub fn load(path: &Path) -> Result<Loaded, Report> {
    let text = source::read_text(path).map_err(Report::of)?;
    let environment = |name: &str| std::env::var(name).ok();
    parse(&path.display().to_string(), &text, path.parent().unwrap_or(Path::new("")), &environment)
}

pub fn parse(name: &str, text: &str, folder: &Path, environment: Environment<'_>) -> Result<Loaded, Report> {
    let mut report = Report::default();
    let reader = &mut Reader { name, text, folder: Some(folder), environment, report: &mut report };
    let config = reader.tree().and_then(|tree| {
        let mut config = Config::read(&tree, reader)?;
        config.bots.complete(reader);
        check::check(&tree, &config, reader);
        // With parts of the file left out for their errors, warnings would mislead.
        if reader.report.error_count() == 0 {
            lint::lint(&config, reader);
        }
        config.digest = digest::of(&tree, &config, reader);
        Some(config)
    });
    match config {
        Some(config) if report.error_count() == 0 => Ok(Loaded { config, warnings: report }),
        _ => Err(report),
    }
}

/// One rule that comes from outside the file, and the warnings about it. It may name what `config` defines, and
/// no file or environment variable.
pub fn parse_rule(text: &str, config: &Config) -> Result<(Rule, Report), Report> {
    let mut report = Report::default();
    let reader = &mut Reader { name: "rule", text, folder: None, environment: &|_| None, report: &mut report };
    let rule = reader.tree().and_then(|tree| At::<Rule>::read(&tree, reader));
    if let Some(rule) = &rule {
        check::rules::check(rule, reader.report.error_count() == 0, config, reader);
    }
    match rule.filter(|_| reader.report.error_count() == 0) {
        Some(rule) => {
            lint::rules::lint(&rule, config, reader);
            Ok((rule.value, report))
        }
        None => Err(report),
    }
}

/// YAML as JSON, in which every single value is a string.
pub fn yaml_to_json(text: &str) -> Result<serde_json::Value, Fault> {
    yaml::parse(text).map(|tree| tree.to_json()).map_err(|(_, fault)| fault)
}

/// The JSON Schema of the file.
pub fn schema() -> serde_json::Value {
    let mut schema = Config::schema();
    schema["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    schema["$defs"] = serde_json::json!({"match": Match::schema()});
    schema["title"] = "Tanggul configuration".into();
    schema["required"] = root::REQUIRED.map(|(name, _)| name).to_vec().into();
    schema
}

/// A configuration of `yaml`, with a listener and the upstream `site` added.
#[cfg(test)]
pub fn for_test(yaml: &str) -> Config {
    let text = format!("listeners: [127.0.0.1:0]\nupstreams: {{site: http://127.0.0.1:1}}\n{yaml}");
    parse("test.yaml", &text, Path::new(""), &|_| None).unwrap_or_else(|report| panic!("{report}")).config
}
