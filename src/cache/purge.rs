//! What an operator or a CMS orders to be purged.

use serde::{Deserialize, Serialize};

use super::fields::split_tags;
use super::key::push_target;
use super::ledger::{Selector, url_hash};
use crate::config::{Fault, RouteCache};

const MAX_URL_BYTES: usize = 8192;
const MAX_TAG_BYTES: usize = 1024;
const MAX_IN_AN_ORDER: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PurgeOrder {
    pub urls: Vec<Purge>,
    pub tags: Vec<String>,
    /// What it covers is served stale until it has been fetched anew.
    pub soft: bool,
}

/// What to purge, on every scheme and port.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Purge {
    /// In lower case. `None` is every host.
    pub host: Option<String>,
    pub target: String,
    pub prefix: bool,
}

impl Purge {
    pub fn everything() -> Self {
        Purge { host: None, target: "/".to_owned(), prefix: true }
    }

    /// A URL with or without its scheme, or a path alone. A final `*` makes it a prefix.
    pub fn parse(text: &str, prefix: bool) -> Result<Self, Fault> {
        let fault = || {
            Fault::new(
                "this is not a URL",
                "write it like https://news.example/articles/1, or /articles/1 for every host",
            )
        };
        let text = text.trim().split('#').next().unwrap_or_default();
        let (text, prefix) = text.strip_suffix('*').map_or((text, prefix), |start| (start, true));
        let rest = match text.split_once("://").filter(|(scheme, _)| !scheme.contains('/')) {
            Some((scheme, rest))
                if ["http", "https"].contains(&&*scheme.to_ascii_lowercase()) && !rest.starts_with('/') =>
            {
                rest
            }
            Some(_) => return Err(fault()),
            None => text,
        };
        if rest.is_empty() || rest.len() > MAX_URL_BYTES {
            return Err(fault());
        }
        let (authority, target) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let host = Some(authority).filter(|authority| !authority.is_empty()).map(|authority| {
            let url = url::Url::parse(&format!("http://{authority}")).map_err(|_| fault())?;
            url.host_str().map(|host| host.trim_end_matches('.').to_owned()).ok_or_else(fault)
        });
        // As a browser would send it.
        const ESCAPED: &percent_encoding::AsciiSet = &percent_encoding::CONTROLS.add(b' ');
        let slash = if target.starts_with('/') { "" } else { "/" };
        Ok(Purge {
            host: host.transpose()?,
            target: format!("{slash}{}", percent_encoding::utf8_percent_encode(target, ESCAPED)),
            prefix,
        })
    }
}

impl std::fmt::Display for Purge {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}{}", self.host.as_deref().unwrap_or_default(), self.target, if self.prefix { "*" } else { "" })
    }
}

impl From<Purge> for PurgeOrder {
    fn from(purge: Purge) -> Self {
        PurgeOrder { urls: vec![purge], ..PurgeOrder::default() }
    }
}

impl PurgeOrder {
    /// Each of `tags` may be a list, as an origin writes one.
    pub fn parse(urls: &[String], prefix: bool, tags: &[String], soft: bool) -> Result<Self, Fault> {
        let urls: Vec<_> = urls.iter().map(|url| Purge::parse(url, prefix)).collect::<Result<_, _>>()?;
        let tags = tags.iter().flat_map(|list| split_tags(list.as_bytes()));
        let tags: Vec<String> = tags.map(|tag| String::from_utf8_lossy(tag).into_owned()).collect();
        if tags.iter().any(|tag| tag.len() > MAX_TAG_BYTES || tag.contains(char::is_control)) {
            return Err(Fault::new("this is not a tag", "a tag has up to 1024 bytes, and no control character"));
        }
        match urls.len() + tags.len() {
            0 => Err(Fault::new("there is nothing to purge", "name a URL or a tag")),
            1..=MAX_IN_AN_ORDER => Ok(PurgeOrder { urls, tags, soft }),
            _ => Err(Fault::new("this is too much for one purge", "send up to 1000 URLs and tags at a time")),
        }
    }

    /// One hard purge that takes at least all that this order does.
    pub fn cover(&self) -> Purge {
        match (&self.urls[..], &self.tags[..]) {
            ([only], []) => only.clone(),
            _ => Purge::everything(),
        }
    }

    /// A URL is purged as each of `routes` would have stored it.
    pub(super) fn selectors(&self, routes: &[&RouteCache]) -> Vec<Selector> {
        let mut selectors: Vec<_> = self.tags.iter().map(|tag| Selector::tag(tag.as_bytes())).collect();
        for Purge { host, target, prefix } in &self.urls {
            let (host, target) = (host.as_deref().unwrap_or_default().as_bytes(), target.as_bytes());
            if *prefix {
                selectors.push(Selector::prefix(host, target));
            } else {
                let spellings = spellings(target, routes.iter().copied());
                selectors.extend(spellings.iter().map(|target| Selector::Url(url_hash(host, target))));
            }
        }
        selectors
    }
}

impl std::fmt::Display for PurgeOrder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        const SHOWN: usize = 5;
        let all = self.urls.iter().map(Purge::to_string).chain(self.tags.iter().map(|tag| format!("the tag {tag}")));
        f.write_str(&all.take(SHOWN).collect::<Vec<_>>().join(", "))?;
        if let more @ 1.. = (self.urls.len() + self.tags.len()).saturating_sub(SHOWN) {
            write!(f, " and {more} more")?;
        }
        f.write_str(if self.soft { " softly" } else { "" })
    }
}

/// A target as it is, and as each route's query rules leave it.
pub(super) fn spellings<'a>(target: &[u8], routes: impl Iterator<Item = &'a RouteCache>) -> Vec<Vec<u8>> {
    let mut all = vec![target.to_vec()];
    let Some(mark) = memchr::memchr(b'?', target) else { return all };
    for options in routes {
        let mut kept = Vec::new();
        push_target(&mut kept, &target[..mark], Some(&target[mark + 1..]), Some(options));
        if !all.contains(&kept) {
            all.push(kept);
        }
    }
    all
}
