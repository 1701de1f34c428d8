//! Tells a line's format, and reads it.

mod aws;
mod combined;
mod haproxy;
mod json;
mod nginx;
#[cfg(test)]
mod tests;
mod text;

pub use nginx::LogFormat;

use self::text::words;
use super::line::Logged;

/// Reads the lines of one log.
#[derive(Default)]
pub struct Parser {
    format: Option<LogFormat>,
    /// From the `#Fields` line of a CloudFront log.
    columns: Option<Vec<u8>>,
}

impl Parser {
    pub fn new(format: Option<LogFormat>) -> Self {
        Parser { format, columns: None }
    }

    /// `None` for a line that is not meant to hold a request. The error says what was expected.
    pub fn parse(&mut self, line: &[u8]) -> Option<Result<Logged, &'static str>> {
        match memchr::memchr2(0, b'\r', line).map(|at| line[at]) {
            Some(0) => Some(Err("it holds NUL bytes; if the log is UTF-16, save it as UTF-8")),
            Some(_) => Some(Err("it holds a carriage return; lines must end with a line feed")),
            None if let Some(columns) = line.strip_prefix(b"#Fields:") => {
                self.columns = Some(columns.to_vec());
                None
            }
            None => (!line.is_empty() && !line.starts_with(b"#Version:")).then(|| self.request(line)),
        }
    }

    fn request(&self, line: &[u8]) -> Result<Logged, &'static str> {
        match &self.format {
            Some(format) => format.read(line),
            _ if line.starts_with(b"{") => json::parse(line),
            // Syslog and `docker compose logs` put words of their own, with no quote in them, before a line.
            _ if let Some(quote @ 1..) = memchr::memchr(b'"', line)
                && line[quote - 1] == b'{' =>
            {
                json::parse(&line[quote - 1..])
            }
            _ if self.columns.is_some() || (line.get(4) == Some(&b'-') && line.get(10) == Some(&b'\t')) => {
                let columns = self.columns.as_deref().unwrap_or(aws::CLOUDFRONT_COLUMNS);
                let values: Vec<_> = words(columns).zip(line.split(|b| *b == b'\t')).collect();
                aws::cloudfront(|name| values.iter().find(|(own, _)| *own == name.as_bytes()).map_or(&[], |it| it.1))
            }
            _ => combined::parse(line)
                .or_else(|why| haproxy::parse(line).or_else(|| aws::balancer(line)).unwrap_or(Err(why))),
        }
    }
}
