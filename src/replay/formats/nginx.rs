//! Any `log_format` of nginx's.

use std::borrow::Cow;

use regex::bytes::Regex;

use super::text::{quoted, status, time, unix_time};
use crate::config::Fault;
use crate::engine::parse_node;
use crate::replay::line::{Fields, Logged};

// The variables that say each thing, best first.
const PEER: &[&str] = &["remote_addr", "realip_remote_addr", "proxy_protocol_addr"];
const FORWARDED: &[&str] = &["http_x_forwarded_for", "http_cf_connecting_ip", "http_x_real_ip", "http_true_client_ip"];
const TIME: &[&str] = &["msec", "time_iso8601", "time_local"];
const PATH: &[&str] = &["uri", "document_uri"];
const HOST: &[&str] = &["host", "http_host", "server_name"];

#[derive(Clone, Debug)]
pub struct LogFormat {
    pattern: Regex,
    /// The variable of each group.
    names: Vec<String>,
}

impl LogFormat {
    /// The format alone, or the whole directive as it stands in nginx's file.
    pub fn parse(text: &str) -> Result<Self, Fault> {
        let fault = |message: &str| {
            Fault::new(message, "give it in single quotes, as in '$remote_addr [$time_local] \"$request\" $status'")
        };
        let format = without_directive(text.trim_start_matches('\u{feff}').trim());
        // Together, so that the query begins at its question mark.
        let format = format.replace("$is_args$args", "$is_args").replace("$is_args$query_string", "$is_args");
        let (mut pattern, mut names, mut rest) = (String::from("(?s-u)^"), Vec::new(), format.trim());
        while let Some((before, after)) = rest.split_once('$') {
            let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
            let (name, after) = match after.strip_prefix('{') {
                Some(inside) => inside.split_once('}').ok_or_else(|| fault("`${` is never closed"))?,
                None => after.split_at(after.find(|c| !is_name(c)).unwrap_or(after.len())),
            };
            let name = name.to_ascii_lowercase();
            pattern += &format!("{}({})", literal(before), shape(&name));
            names.push(name);
            rest = after;
        }
        let has = |wanted: &[&str]| names.iter().any(|name| wanted.contains(&name.as_str()));
        let needs = [
            (has(PEER) || has(FORWARDED), "the format has no $remote_addr"),
            (has(TIME), "the format has no $time_local, $time_iso8601 or $msec"),
            (has(&["request", "request_uri"]) || has(PATH), "the format has no $request, $request_uri or $uri"),
        ];
        if let Some((_, lack)) = needs.into_iter().find(|(has, _)| !has) {
            return Err(fault(lack));
        }
        let pattern = Regex::new(&(pattern + &literal(rest) + "$")).map_err(|_| fault("the format is too long"))?;
        Ok(LogFormat { pattern, names })
    }

    pub(super) fn read(&self, line: &[u8]) -> Result<Logged, &'static str> {
        let groups = self.pattern.captures(line).ok_or("it does not fit --format")?;
        let raw = |name: &&str| groups.get(self.names.iter().position(|own| own == name)? + 1).map(|it| it.as_bytes());
        let find = |names: &[&str]| names.iter().filter_map(raw).find(|value| !matches!(*value, b"" | b"-"));
        let value = |names: &[&str]| unescaped(find(names).unwrap_or_default());

        let stamp = find(TIME).unwrap_or_default();
        let at = time(stamp).or_else(|| unix_time(str::from_utf8(stamp).ok()?.parse().ok()?));
        let (forwarded, request, host) = (value(FORWARDED), value(&["request"]), value(HOST));
        let last_hop = || parse_node(forwarded.rsplit(|b| *b == b',').next()?.trim_ascii());
        let peer = find(PEER).and_then(parse_node).or_else(last_hop).ok_or("it has no IP address")?;
        let query = find(&["args", "query_string"]).or_else(|| find(&["is_args"])?.strip_prefix(b"?")).map(unescaped);
        let with_query = || [value(PATH)].into_iter().chain(query).collect::<Vec<_>>().join(&b'?').into();
        let target = find(&["request_uri"]).map_or_else(with_query, unescaped);
        let line = match &*request {
            [] => Fields { method: find(&["request_method"]).unwrap_or(b"GET"), target: &target, ..Fields::default() },
            request => Fields::of_request(request),
        };
        let fields = Fields { host: &host, user_agent: &value(&["http_user_agent"]), forwarded: &forwarded, ..line };
        Logged::new(at.ok_or("its time cannot be read")?, peer, find(&["status"]).and_then(status).unwrap_or(0), fields)
    }
}

/// What a variable's value looks like. Those with spaces, or with nothing between them, need more than "anything".
fn shape(name: &str) -> &'static str {
    match name {
        "time_local" => r"\d+/\w+/[\d:]+ [+-]\d+",
        "time_iso8601" => r"[\d-]+T[\d:]+(?:Z|[+-][\d:]+)",
        "status" => r"\d{3}",
        "is_args" => r"\?(?:[^\\]|\\.)*?|-?",
        "request" => r#"[^ "]+ (?:[^"\\]|\\.)*? HTTP/[\d.]+|(?:[^\\]|\\.)*?"#,
        "uri" | "document_uri" | "request_uri" => r"/(?:[^\\]|\\.)*?|-?",
        "scheme" => "[a-z]*",
        _ if PEER.contains(&name) => r"[\da-fA-F:.]+|unix:|-?",
        _ => r"(?:[^\\]|\\.)*?",
    }
}

fn literal(text: &str) -> String {
    text.bytes().map(|byte| format!(r"\x{byte:02x}")).collect()
}

fn unescaped(value: &[u8]) -> Cow<'_, [u8]> {
    if !value.contains(&b'\\') {
        return value.into();
    }
    quoted(&mut &[b"\"", value, b"\""].concat()[..]).map_or(value.into(), |undone| undone.into_owned().into())
}

/// Joins the quoted strings of `log_format name [escape=json] '...' '...';`, and undoes nginx's escapes.
fn without_directive(text: &str) -> String {
    if !text.starts_with("log_format") && !text.starts_with('\'') {
        return text.replace(r"\t", "\t");
    }
    let (mut format, mut quote, mut chars) = (String::new(), None, text.chars());
    while let Some(c) = chars.next() {
        match (quote, c) {
            (None, '\'' | '"') => quote = Some(c),
            (None, '#') => _ = chars.find(|c| *c == '\n'),
            (None, _) => {}
            (Some(open), _) if open == c => quote = None,
            (Some(_), '\\') => format.extend(chars.next().map(|c| if c == 't' { '\t' } else { c })),
            (Some(_), _) => format.push(c),
        }
    }
    format
}
