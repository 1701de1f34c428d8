//! A request as the shield sees it.

use std::borrow::Cow;

use super::tokens::{Keys, Kind, Token};
use crate::engine::policy::Policy;
use crate::engine::request::Request;
use crate::engine::time::Micros;
use crate::engine::who::Identity;
use crate::message::{split_absolute, split_once};
use crate::networks::Geo;

/// The challenge page moves to this address before it asks for the real page again, so that its query comes
/// along in `Referer`. That works where cookies do not, as in another site's frame.
const FROM_CHALLENGE_PATH: &[u8] = b"/.tanggul/from";

pub struct Visitor<'a> {
    pub policy: &'a Policy,
    pub request: &'a Request<'a>,
    pub who: &'a Identity,
    pub ja4: Option<&'a str>,
}

impl Visitor<'_> {
    /// `None` without a database.
    pub(super) fn geo(&self) -> Option<Geo> {
        self.policy.clients.has_geo().then_some(self.who.geo)
    }

    /// The token of this kind that it shows, and whether it was signed with the present key.
    pub(super) fn token(&self, keys: &Keys, kind: Kind, now: Micros) -> Option<(Token, bool)> {
        let carried = from_challenge_page(self.request, "pass").filter(|_| kind == Kind::Pass);
        let text = carried.as_deref().map(str::as_bytes).or_else(|| self.request.cookie(kind.cookie()?))?;
        keys.verify(kind, split_once(text, b'.').0, now)
    }
}

/// A value that the challenge page sent along with its request for the real page.
pub fn from_challenge_page<'a>(request: &Request<'a>, name: &str) -> Option<Cow<'a, str>> {
    let (address, query) = split_once(request.header("referer")?, b'?');
    let query = query.filter(|_| split_absolute(address).is_some_and(|(_, path)| path == FROM_CHALLENGE_PATH))?;
    form_urlencoded::parse(query).find(|(found, _)| found == name).map(|(_, value)| value)
}
