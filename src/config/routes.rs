//! The `routes` section.

use http::{HeaderName, HeaderValue};

use super::cache::RouteCache;
use super::diagnostic::{Fault, quoted};
use super::limits::Newcomers;
use super::matching::Match;
use super::scalar::{Count, Name, Size};
use super::value::{At, Named, Several, scalar, section};
use crate::message::{is_any_of, is_token, split_once};

section! {
    pub struct Route {
        /// Its name in metrics and logs. Default: `route-N`, by its place in the list.
        name: Option<At<Name>>,
        /// Which requests it takes. Every key given must match, by any one of its values.
        r#match: Match = "{}",
        /// The upstream that serves it.
        upstream: At<Name>,
        /// The limits that a request must pass.
        limits: Vec<At<Name>>,
        /// Tokens that one request spends from each limit.
        cost: At<Count> = "1",
        /// `true` to cache its responses, or a map of options.
        cache: Option<RouteCache>,
        /// `true` to compress the responses that gain from it, or a map of options.
        compression: Option<Compression>,
        /// One budget for the pages of all clients with no history. Beyond it they are challenged.
        newcomers: Option<Newcomers>,
        /// Whether a request without a listed API key gets a 401.
        require_key: bool = "false",
        /// Whether the shield or `newcomers` may answer a browser's page request here with a challenge.
        challenge: bool = "true",
        /// For long polls and streams: its requests take no place in the origin's budget, and are bounded for each client.
        long_lived: bool = "false",
        /// Whether bodies wait at the node for a slow client. With `false`, both ways flow at the client's pace.
        spool: bool = "true",
        /// The largest request body. Default: `connections.max_body_size`.
        max_body_size: Option<Size>,
        /// Changes to the headers that the origin gets.
        request_headers: HeaderEdits = "{}",
        /// Changes to the headers that the client gets from the origin.
        response_headers: HeaderEdits = "{}",
        /// The protocols to which an HTTP/1.1 client may upgrade its connection.
        upgrades: Vec<UpgradeProtocol> = "[websocket]",
        /// Web origins, or "*", whose scripts may read this route's refusals.
        cors_origins: Vec<WebOrigin>,
    }

    pub struct Compression or enabled {
        /// Whether this route's responses are compressed.
        enabled: bool = "true",
        /// Whether private ones are too. Their size can then betray a secret in them.
        private: bool = "false",
    }

    pub struct HeaderEdits {
        /// Headers to set, replacing any of the same name.
        set: Named<HeaderValue, HeaderName>,
        /// Headers to add, beside any of the same name. A list adds a line for each value.
        add: Named<Several<HeaderValue>, HeaderName>,
        /// Headers to remove.
        remove: Vec<At<HeaderName>>,
    }
}

impl HeaderEdits {
    /// Whether any header is removed or replaced.
    pub fn takes_any(&self) -> bool {
        !self.remove.is_empty() || self.set.iter().next().is_some()
    }

    /// Whether a header of this name is removed or replaced.
    pub fn takes(&self, name: &str) -> bool {
        self.set.iter().map(|(name, _)| name).chain(&self.remove).any(|own| own.as_str().eq_ignore_ascii_case(name))
    }

    /// The headers that are set or added.
    pub fn written(&self) -> impl Iterator<Item = (&At<HeaderName>, &HeaderValue)> {
        self.set.iter().chain(self.add.iter().flat_map(|(name, values)| values.iter().map(move |value| (name, value))))
    }

    /// The `Host` that is set.
    pub fn host(&self) -> Option<&[u8]> {
        self.set.iter().find(|(name, _)| name.value == http::header::HOST).map(|(_, value)| value.as_bytes())
    }
}

impl Route {
    pub fn cache_options(&self) -> Option<&RouteCache> {
        self.cache.as_ref().filter(|cache| cache.enabled)
    }

    pub fn compression_options(&self) -> Option<&Compression> {
        self.compression.as_ref().filter(|compression| compression.enabled)
    }

    pub fn label(&self, index: usize) -> Name {
        self.name.as_ref().map_or_else(|| Name(format!("route-{}", index + 1).into()), |name| name.value.clone())
    }
}

/// A web origin as browsers write it in `Origin`, or `*`.
#[derive(Clone, Debug, PartialEq)]
pub struct WebOrigin(pub String);

/// A protocol's name in `Upgrade`, with a version or without.
#[derive(Clone, Debug, PartialEq)]
pub struct UpgradeProtocol(String);

impl UpgradeProtocol {
    /// A name without a version stands for every version.
    pub fn matches(&self, offered: &[u8]) -> bool {
        [offered, split_once(offered, b'/').0].iter().any(|name| name.eq_ignore_ascii_case(self.0.as_bytes()))
    }

    fn parse(text: &str) -> Result<Self, Fault> {
        let name = text.split('/').next().unwrap_or_default();
        if !text.splitn(2, '/').all(|part| is_token(part.as_bytes())) {
            return Err(Fault::new(
                format!("{} is not a protocol's name", quoted(text)),
                "write them like [websocket, derp]",
            ));
        }
        if is_any_of(name, &["h2c", "h2", "http", "tls"]) {
            let message = format!("an upgrade to {} would carry requests past every limit", quoted(text));
            return Err(Fault::new(message, "remove it; for an HTTP/2 origin, set `protocol: http2` on the upstream"));
        }
        Ok(UpgradeProtocol(text.to_owned()))
    }
}

scalar!(UpgradeProtocol, UpgradeProtocol::parse);
scalar!(WebOrigin, |text| match url::Url::parse(text) {
    _ if text == "*" => Ok(WebOrigin(text.to_owned())),
    Ok(url) if url.origin().is_tuple() && url.path() == "/" && !text.contains('*') =>
        Ok(WebOrigin(url.origin().ascii_serialization())),
    _ =>
        Err(Fault::new(format!("{} is not a web origin", quoted(text)), "write it like https://app.example, or \"*\"")),
});
