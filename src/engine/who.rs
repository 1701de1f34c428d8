//! Who sent a request, and which routes and rules it meets.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use super::bot::BotStatus;
use super::identity::{Listed, Source};
use super::matching::{Matched, Subject};
use super::purpose::{Content, is_embedded, is_prefetch};
use super::request::Request;
use super::rules::{Ending, Rule, Ruling};
use crate::config::Name;
use crate::message::split_absolute;
use crate::networks::Geo;

#[derive(Clone, Debug)]
pub struct Identity {
    pub address: IpAddr,
    /// The network that counts as this client.
    pub client: IpNet,
    pub source: Source,
    pub listed: Option<Listed>,
    /// An index into `Clients::holders`.
    pub key: Option<usize>,
    /// The crawler that the User-Agent claims to be, and what is known of that claim.
    pub bot: Option<(usize, BotStatus)>,
    pub geo: Geo,
    pub routes: Matched,
    /// `None` if no rule matches.
    pub ruling: Option<Box<Ruling>>,
    /// It has no history, and asks for a page on a route with `newcomers`.
    pub is_newcomer: bool,
    /// Known only where the policy tells readers apart.
    pub browser: Option<Browser>,
    /// What the cache would answer, where that matters to a limit.
    pub cached: Option<Content>,
}

/// A browser with a good cookie or pass.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Browser {
    pub id: u64,
    pub proof: Proof,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Proof {
    /// One of the few that any address is handed.
    FreeCookie,
    Challenge,
    Login,
}

impl Identity {
    pub fn route(&self) -> Option<usize> {
        self.routes.first().copied()
    }

    /// The id of a browser that has done more for its cookie than ask.
    pub fn proved_browser(&self) -> Option<u64> {
        self.browser.filter(|browser| browser.proof != Proof::FreeCookie).map(|browser| browser.id)
    }

    pub fn has_open_claim(&self) -> bool {
        matches!(self.bot, Some((_, BotStatus::Unknown)))
    }

    pub fn is_verified_bot(&self) -> bool {
        matches!(self.bot, Some((_, BotStatus::Verified)))
    }

    /// In order, dry runs included.
    pub fn matched_rules(&self) -> &[Arc<Rule>] {
        self.ruling.as_ref().map_or(&[], |ruling| &ruling.matched)
    }

    /// The rule that ended the search.
    pub fn ended_by(&self) -> Option<&Arc<Rule>> {
        self.ruling.as_ref()?.ended_by()
    }

    pub fn ending(&self) -> Option<&Ending> {
        self.ended_by()?.ending.as_ref()
    }

    /// The rule to name in a log.
    pub fn foremost_rule(&self) -> Option<&Name> {
        self.ruling.as_ref()?.foremost()
    }

    pub fn is_refused_by_rule(&self) -> bool {
        self.ended_by().is_some_and(|rule| rule.refuses)
    }

    /// Whether a rule answers it with a redirect or a fixed response.
    pub fn is_answered_by_rule(&self) -> bool {
        matches!(self.ending(), Some(Ending::Redirect { .. } | Ending::Respond(_)))
    }

    /// Whether a challenge could be meant for it. The others have proved more than a challenge would.
    pub fn is_anonymous(&self) -> bool {
        self.key.is_none() && !self.is_verified_bot() && self.listed != Some(Listed::Allow)
    }

    /// Whether it is known by nothing but its address or its cookie, so that automatic bans can stop it.
    pub fn is_its_address(&self) -> bool {
        self.is_anonymous() && self.source != Source::SilentProxy
    }

    /// Whether a rule's ban can fall on it.
    pub fn can_be_trapped(&self, request: &Request<'_>) -> bool {
        self.is_its_address() && !is_involuntary(request)
    }

    pub fn subject<'a>(&self, request: &'a Request<'a>) -> Subject<'a> {
        Subject::new(request, self.address, self.geo, self.is_verified_bot())
    }
}

/// Anybody can have a reader's browser ask for a trap: from another site, or as a part of a page. Over plain HTTP a
/// browser sends no `Sec-Fetch` headers, so its others have to tell.
fn is_involuntary(request: &Request<'_>) -> bool {
    let is_foreign =
        |url: &[u8]| split_absolute(url).is_none_or(|(site, _)| !site.eq_ignore_ascii_case(request.authority));
    request.header("sec-fetch-site").is_some_and(|site| !matches!(site, b"none" | b"same-origin"))
        || request.header("sec-fetch-dest").is_some_and(|part| part != b"document")
        || is_embedded(request)
        || is_prefetch(request)
        || ["referer", "origin"].iter().any(|name| request.header(name).is_some_and(is_foreign))
}
