//! The `rules` section.

use http::{HeaderName, HeaderValue};
use serde_json::json;

use super::diagnostic::{Fault, quoted};
use super::files::Page;
use super::matching::SharedMatch;
use super::redirect::UrlTemplate;
use super::scalar::{Name, Period};
use super::value::{At, Named, choice, scalar, section};

section! {
    pub struct Rule {
        /// Its name in metrics and logs. Default: `rule-N`, by its place in the list.
        name: Option<At<Name>>,
        /// Which requests it takes, as in a route. Default: all.
        r#match: SharedMatch = "{}",
        /// `allow` ends the search, `deny` answers 403, and `challenge` lets only a browser that has solved one go on.
        action: Option<At<Action>>,
        /// Answers with a redirect.
        redirect: Option<At<Redirect>>,
        /// Answers with a fixed response.
        respond: Option<At<Respond>>,
        /// Bans the client for this long.
        ban: Option<At<Period>>,
        /// Gives the client this tier's sizes, unless its API key has a tier.
        tier: Option<At<Name>>,
        /// Limits that the request must pass beside its route's.
        limits: Vec<At<Name>>,
        /// Count and log, but do nothing.
        dry_run: bool = "false",
    }

    pub struct Redirect or to {
        /// A URL or a path. {path}, {query}, {host}, {scheme} and the groups {1} to {9} are filled in.
        to: At<UrlTemplate>,
        /// 301, 302, 303, 307 or 308. Default: 301, and 308 for a method other than GET and HEAD.
        status: Option<At<Status>>,
    }

    pub struct Respond or status {
        /// From 200 to 599.
        status: At<Status> = "200",
        /// Text of at most 64 KiB.
        body: Option<At<String>>,
        /// An HTML file of at most 64 KiB, in place of `body`.
        page: Option<At<Page>>,
        /// Headers to send.
        headers: Named<HeaderValue, HeaderName>,
    }
}

choice! {
    pub enum Action {
        Allow,
        Deny,
        Challenge,
    }
}

impl Rule {
    pub fn label(&self, index: usize) -> Name {
        self.name.as_ref().map_or_else(|| Name(format!("rule-{}", index + 1).into()), |name| name.value.clone())
    }

    /// How many of the keys that end the search it has.
    pub fn endings(&self) -> usize {
        let given = [self.action.is_some(), self.redirect.is_some(), self.respond.is_some(), self.ban.is_some()];
        given.into_iter().filter(|given| *given).count()
    }

    /// Whether it turns a request away.
    pub fn refuses(&self) -> bool {
        self.action.as_ref().is_some_and(|action| action.value != Action::Allow)
            || self.ban.is_some()
            || self.respond.as_ref().is_some_and(|respond| respond.status.0 >= 400)
    }
}

/// The status of a final response.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Status(pub u16);

scalar!(Status, json!({"type": ["integer", "string"]}), |text| match text.parse() {
    Ok(444) => Err(Fault::new("444 is nginx's own, and no status", "use `action: deny`, or `ban`")),
    Ok(status @ 200..=599) => Ok(Status(status)),
    _ => Err(Fault::new(format!("{} is not a status", quoted(text)), "write a number from 200 to 599")),
});
