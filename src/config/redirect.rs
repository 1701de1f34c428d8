//! The `to` of a redirect. Its site is fixed by the configuration, whatever the client sends.

use super::diagnostic::{Fault, quoted};
use super::value::scalar;
use crate::message::{is_valid_host, strip_prefix_any_case};

const PLACEHOLDERS: [&str; 5] = ["{path}", "{query}", "{host}", "{scheme}", "{1}"];

#[derive(Clone, Debug, PartialEq)]
pub struct UrlTemplate {
    pub written: String,
    /// The scheme and the authority. Empty for a URL on the same site.
    pub site: Vec<UrlPart>,
    pub target: Vec<UrlPart>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum UrlPart {
    Text(String),
    Scheme,
    Host,
    Path,
    Query,
    /// A group of `path_regex`, from 1.
    Group(usize),
}

impl UrlTemplate {
    pub fn parts(&self) -> impl Iterator<Item = &UrlPart> {
        self.site.iter().chain(&self.target)
    }

    fn parse(text: &str) -> Result<Self, Fault> {
        if text.len() > 2048 || text.contains(char::is_control) {
            return Err(Fault::new("this is not a URL", "keep it on one line, within 2048 bytes"));
        }
        if text.contains(' ') {
            return Err(Fault::new("a URL holds no space", "write %20 for one; nginx's `permanent` is `status: 301`"));
        }
        let is_scheme = |scheme: &&str| strip_prefix_any_case(text.as_bytes(), scheme).is_some();
        let site_end = ["http://", "https://", "{scheme}://", "$scheme://"].into_iter().find(is_scheme).map(|scheme| {
            let ends = text
                .char_indices()
                .skip(scheme.len())
                .find(|(at, c)| matches!(c, '/' | '?' | '#') || (*c == '{' && !text[*at..].starts_with("{host}")));
            (scheme.len(), ends.map_or(text.len(), |(at, _)| at))
        });
        let (site, target) = text.split_at(site_end.map_or(0, |(_, end)| end));
        let (site, target) = (parts(site)?, parts(target)?);
        let is_usable = match (site_end, target.first()) {
            (Some((start, end)), _) => end > start && is_valid_host(text[start..end].replace("{host}", "a").as_bytes()),
            (None, Some(UrlPart::Text(start))) => start.starts_with(['/', '$']) && !start.starts_with("//"),
            (None, first) => matches!(first, Some(UrlPart::Path | UrlPart::Group(_))),
        };
        if !is_usable {
            let help = "start it with https:// and a host name in ASCII, or with one slash";
            return Err(Fault::new(format!("{} names no fixed site", quoted(text)), help));
        }
        Ok(UrlTemplate { written: text.to_owned(), site, target })
    }
}

fn parts(mut text: &str) -> Result<Vec<UrlPart>, Fault> {
    let mut parts = Vec::new();
    while !text.is_empty() {
        let len = match text.find('{') {
            Some(0) => text.find('}').map_or(text.len(), |at| at + 1),
            found => found.unwrap_or(text.len()),
        };
        let (piece, rest) = text.split_at(len);
        parts.push(match piece.as_bytes() {
            b"{scheme}" => UrlPart::Scheme,
            b"{host}" => UrlPart::Host,
            b"{path}" => UrlPart::Path,
            b"{query}" => UrlPart::Query,
            [b'{', digit @ b'1'..=b'9', b'}'] => UrlPart::Group(usize::from(digit - b'0')),
            [b'{', ..] => return Err(Fault::unknown("placeholder", piece, PLACEHOLDERS)),
            _ => UrlPart::Text(piece.to_owned()),
        });
        text = rest;
    }
    Ok(parts)
}

scalar!(UrlTemplate, UrlTemplate::parse);
