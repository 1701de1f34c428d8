//! What a match is asked about.

use std::cell::OnceCell;
use std::net::IpAddr;

use crate::engine::request::Request;
use crate::networks::Geo;

/// All that a match can ask about, but for the readings of the path. What takes parsing is parsed once, so that
/// many rules do not multiply the cost of a long request.
pub struct Subject<'a> {
    pub request: &'a Request<'a>,
    pub address: IpAddr,
    pub geo: Geo,
    pub is_verified_bot: bool,
    parameters: OnceCell<Vec<String>>,
    cookies: OnceCell<Vec<(&'a [u8], &'a [u8])>>,
}

impl<'a> Subject<'a> {
    pub fn new(request: &'a Request<'a>, address: IpAddr, geo: Geo, is_verified_bot: bool) -> Self {
        Subject { request, address, geo, is_verified_bot, parameters: OnceCell::new(), cookies: OnceCell::new() }
    }

    /// `name` is in lower case.
    pub fn has_parameter(&self, name: &str) -> bool {
        let Some(query) = self.request.query else { return false };
        let names = self.parameters.get_or_init(|| {
            let mut names: Vec<_> = form_urlencoded::parse(query).map(|(name, _)| name.to_ascii_lowercase()).collect();
            names.sort_unstable();
            names
        });
        names.binary_search_by(|known| known.as_str().cmp(name)).is_ok()
    }

    /// The longest names first.
    pub fn cookies(&self) -> &[(&'a [u8], &'a [u8])] {
        self.cookies.get_or_init(|| {
            let mut cookies: Vec<_> = self.request.cookies().filter(|(name, _)| !name.is_empty()).collect();
            cookies.sort_unstable_by_key(|(name, _)| std::cmp::Reverse(name.len()));
            cookies
        })
    }
}
