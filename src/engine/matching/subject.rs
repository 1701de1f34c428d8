//! What a match is asked about.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::net::IpAddr;

use crate::engine::request::Request;
use crate::message::path::glob;
use crate::message::php_name;
use crate::networks::Geo;

/// All that a match can ask about, but for the readings of the path. What takes parsing is parsed once, so that
/// many rules do not multiply the cost of a long request.
pub struct Subject<'a> {
    pub request: &'a Request<'a>,
    pub address: IpAddr,
    pub geo: Geo,
    pub is_verified_bot: bool,
    parameters: OnceCell<Vec<(Vec<u8>, String)>>,
    cookies: OnceCell<Vec<Cookie<'a>>>,
}

type Cookie<'a> = (Cow<'a, [u8]>, &'a [u8]);

impl<'a> Subject<'a> {
    pub fn new(request: &'a Request<'a>, address: IpAddr, geo: Geo, is_verified_bot: bool) -> Self {
        Subject { request, address, geo, is_verified_bot, parameters: OnceCell::new(), cookies: OnceCell::new() }
    }

    /// `pattern` is a name in lower case, perhaps with `=` and a pattern for its value.
    pub fn has_parameter(&self, pattern: &str) -> bool {
        let Some(query) = self.request.query else { return false };
        let parameters = self.parameters.get_or_init(|| {
            let mut all = Vec::new();
            for (name, value) in form_urlencoded::parse(query) {
                let (name, value) = (name.as_bytes().to_ascii_lowercase(), value.to_ascii_lowercase());
                if let Cow::Owned(alike) = php_name(&name) {
                    all.push((alike, value.clone()));
                }
                all.push((name, value));
            }
            all.sort_unstable_by(|a, b| a.0.cmp(&b.0));
            all
        });
        let (name, wanted) = pattern.split_once('=').unwrap_or((pattern, "*"));
        let from = parameters.partition_point(|(known, _)| &known[..] < name.as_bytes());
        let mut named = parameters[from..].iter().take_while(|(known, _)| known == name.as_bytes());
        named.any(|(_, value)| glob(wanted.as_bytes(), value.as_bytes()))
    }

    /// Each under its own name and the one that PHP reads, with the longest names first.
    pub fn cookies(&self) -> &[Cookie<'a>] {
        self.cookies.get_or_init(|| {
            let mut cookies = Vec::new();
            for (name, value) in self.request.cookies().filter(|(name, _)| !name.is_empty()) {
                cookies.push((Cow::Borrowed(name), value));
                if let alike @ Cow::Owned(_) = php_name(name) {
                    cookies.push((alike, value));
                }
            }
            cookies.sort_unstable_by_key(|(name, _)| std::cmp::Reverse(name.len()));
            cookies
        })
    }
}
