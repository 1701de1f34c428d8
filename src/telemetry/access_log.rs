//! One JSON line for each request.

use std::borrow::Cow;
use std::io::{self, Write};
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::lines::Lines;
use super::metrics::Metrics;
use super::rotating::Rotating;
use crate::engine::Request;
use crate::networks::Geo;

pub struct AccessLog {
    pub path: PathBuf,
    lines: Lines,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot open the access log {path}: {1}", path = .0.display())]
pub struct OpenError(PathBuf, io::Error);

/// The client's own text, cut to a bound. No other header is logged, so no key or cookie is.
#[derive(Serialize)]
pub struct RequestFields<'a> {
    method: Cow<'a, str>,
    host: Cow<'a, str>,
    path: Cow<'a, str>,
    /// Parameter names only: values can hold keys, tokens and what people search for.
    #[serde(skip_serializing_if = "Option::is_none")]
    query: Option<String>,
    user_agent: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    referer: Option<String>,
}

#[derive(Serialize)]
pub struct Record<'a> {
    /// When the request arrived.
    pub time: jiff::Timestamp,
    pub request_id: &'a str,
    pub client: IpAddr,
    #[serde(flatten)]
    pub geo: Geo,
    #[serde(flatten)]
    pub request: RequestFields<'a>,
    pub route: Option<&'a str>,
    pub decision: &'static str,
    /// The limit that refused.
    pub limit: Option<&'a str>,
    /// The rule that ended the search, or else the first that matched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<&'a str>,
    /// Rules in a dry run that matched, and limits in one that would have refused.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dry_run: Vec<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_key: Option<&'a str>,
    /// The crawler, if its claim was verified.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bot: Option<&'a str>,
    /// The client's class, while the shield is raised.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shield: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache: Option<&'static str>,
    pub status: u16,
    pub bytes: usize,
    pub duration_ms: f64,
    /// Of the last attempt on an origin.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upstream_server: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upstream_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<&'static str>,
}

impl<'a> RequestFields<'a> {
    pub fn new(request: &'a Request<'_>) -> Self {
        let text = |bytes: &'a [u8], most: usize| String::from_utf8_lossy(&bytes[..bytes.len().min(most)]);
        let names = |query: &'a [u8]| {
            let query = text(query, 1024);
            query.split('&').filter_map(|pair| pair.split('=').next()).collect::<Vec<_>>().join("&")
        };
        RequestFields {
            method: text(request.method.as_bytes(), 32),
            host: text(request.authority, 256),
            path: text(&request.path, 1024),
            query: request.query.map(names),
            user_agent: text(request.header("user-agent").unwrap_or_default(), 512),
            referer: request.header("referer").map(|referer| without_secrets(&text(referer, 1024))),
        }
    }
}

/// A URL without its query, its fragment, or a user and password.
fn without_secrets(url: &str) -> String {
    let url = url.split(['?', '#']).next().unwrap_or_default();
    let Some((scheme, rest)) = url.split_once("//") else { return url.to_owned() };
    let host = rest.split('/').next().and_then(|authority| authority.rfind('@')).map_or(0, |at| at + 1);
    [scheme, "//", &rest[host..]].concat()
}

impl AccessLog {
    pub fn open(path: &Path, metrics: &Metrics) -> Result<Self, OpenError> {
        let dropped = metrics.log_lines_dropped.with_label_values(&["access"]);
        let lines = match path.to_str() {
            Some("-") => Lines::start("access-log", io::stdout(), dropped),
            _ => Rotating::open(path).and_then(|file| Lines::start("access-log", file, dropped)),
        };
        let lines = lines.map_err(|error| OpenError(path.to_owned(), error))?;
        Ok(AccessLog { path: path.to_owned(), lines })
    }

    pub fn write(&self, record: &Record<'_>) {
        let mut line = Vec::with_capacity(512);
        if record.serialize(&mut serde_json::Serializer::with_formatter(&mut line, AsciiOnly)).is_ok() {
            line.push(b'\n');
            self.lines.push(line);
        }
    }

    pub fn finish(&self) {
        self.lines.flush();
    }
}

/// Escapes everything beyond printable ASCII, so that no line holds what a terminal would obey.
struct AsciiOnly;

impl serde_json::ser::Formatter for AsciiOnly {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, writer: &mut W, fragment: &str) -> io::Result<()> {
        if fragment.bytes().fold(0, u8::max) < 0x7f {
            return writer.write_all(fragment.as_bytes());
        }
        fragment.encode_utf16().try_for_each(|unit| match unit {
            ..0x7f => writer.write_all(&[unit as u8]),
            _ => write!(writer, "\\u{unit:04x}"),
        })
    }
}
