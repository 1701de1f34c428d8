//! What each party got, without ids and times.

use std::io::{self, BufRead, Read};

use serde_json::Value;

use crate::support::Received;

pub struct Transcript {
    pub client: Vec<Message>,
    pub origin: Vec<Message>,
    pub log: Vec<Value>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Message {
    start: String,
    /// In the order of their names, which HTTP gives no meaning. Those that share a name keep theirs.
    fields: Vec<(String, String)>,
    body: String,
    /// How it broke off, if it did.
    broken: Option<String>,
}

impl Message {
    pub fn new(start: String, mut fields: Vec<(String, String)>, body: &[u8], broken: Option<String>) -> Self {
        let mut body = body.escape_ascii().to_string();
        for (name, value) in &mut fields {
            match name.to_ascii_lowercase().as_str() {
                "x-request-id" if value.len() == 32 => {
                    body = body.replace(&std::mem::replace(value, "ID".into()), "ID")
                }
                // The origin's own date is kept.
                "date" if !value.contains("2020") => *value = "TIME".into(),
                "retry-after" => body = body.replace(&std::mem::replace(value, "TIME".into()), "TIME"),
                "x-ratelimit-reset" => *value = "TIME".into(),
                "ratelimit" => value.truncate(value.find(";t=").unwrap_or(value.len())),
                _ => {}
            }
        }
        fields.sort_by_key(|(name, _)| name.to_ascii_lowercase());
        let filler = body.matches('~').count();
        Message { start, fields, body: format!("{} and {filler} ~", body.replace('~', "")), broken }
    }

    pub fn of_request(request: Received) -> Self {
        Message::new(format!("{} {}", request.method, request.target), request.headers, &request.body, None)
    }

    /// A response over HTTP/1, interim or final. `None` if the connection ends before it.
    pub fn read(input: &mut impl BufRead, to_head_request: bool) -> Option<Self> {
        let start = line(input).ok()?;
        let mut fields = Vec::new();
        while let Some((name, value)) = line(input).expect("a head broke off").split_once(": ") {
            fields.push((name.to_owned(), value.to_owned()));
        }
        let mut body = Vec::new();
        let is_bodiless = to_head_request || start.starts_with("HTTP/1.1 1") || ["204", "304"].contains(&&start[9..12]);
        let broken = if is_bodiless { None } else { read_body(input, &fields, &mut body).err() };
        Some(Message::new(start, fields, &body, broken.map(|error| error.kind().to_string())))
    }

    pub fn is_interim(&self) -> bool {
        self.start.starts_with("HTTP/1.1 1")
    }

    /// The reason phrase, the letter case of names, and `Connection`.
    pub fn forget_what_http2_lacks(&mut self) {
        self.start = self.start.trim_start_matches("HTTP/1.1 ")[..3].to_owned();
        self.fields.retain(|(name, _)| name != "Connection");
        for (name, _) in &mut self.fields {
            name.make_ascii_lowercase();
        }
    }
}

pub fn log_line(text: &str) -> Value {
    let mut line: Value = serde_json::from_str(text).unwrap();
    line["upstream_ms"] = line["upstream_ms"].is_number().into();
    for name in ["time", "request_id", "duration_ms"] {
        line[name] = Value::Null;
    }
    line
}

fn line(input: &mut impl BufRead) -> io::Result<String> {
    let mut line = Vec::new();
    if let Err(error) = input.read_until(b'\n', &mut line) {
        assert_ne!(error.kind(), io::ErrorKind::WouldBlock, "the node went silent");
        return Err(error);
    }
    let line = line.strip_suffix(b"\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok(line.iter().map(|byte| char::from(*byte)).collect())
}

fn read_body(input: &mut impl BufRead, fields: &[(String, String)], body: &mut Vec<u8>) -> io::Result<()> {
    fn exactly(input: &mut impl Read, len: u64, body: &mut Vec<u8>) -> io::Result<()> {
        if input.take(len).read_to_end(body)? as u64 == len { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }
    let field = |wanted: &str| fields.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
    if let Some((_, length)) = field("content-length") {
        return exactly(input, length.parse().unwrap(), body);
    }
    if field("transfer-encoding").is_none() {
        return input.read_to_end(body).map(drop);
    }
    loop {
        let len = u64::from_str_radix(&line(input)?, 16).unwrap();
        exactly(input, len, body)?;
        assert_eq!(line(input)?, "");
        if len == 0 {
            return Ok(());
        }
    }
}
