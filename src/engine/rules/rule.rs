//! One rule's effects, and the sum of those that a request has met.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::config::{self, Action, Config, MAX_ROUTE_LIMITS, Name, Respond, UrlTemplate};
use crate::engine::matching::Reach;
use crate::engine::time::{Micros, micros};

#[derive(Debug)]
pub struct Rule {
    pub name: Name,
    pub ending: Option<Ending>,
    pub tier: Option<Name>,
    /// Indexes into `Policy::limits`.
    pub limits: Vec<usize>,
    pub dry_run: bool,
    /// When an emergency rule expires. `None` for one in the file.
    pub until: Option<Micros>,
    pub fingerprint: Option<Fingerprint>,
    /// A cache in front must not give its answer to others, or keep it.
    pub is_private: bool,
    /// Its limits are meant for crawlers, so a verified one is not exempt from them.
    pub names_crawlers: bool,
    /// It turns requests away.
    pub refuses: bool,
    pub(super) reads_lists: bool,
    pub(super) reads_query: bool,
}

#[derive(Debug)]
pub enum Ending {
    Allow,
    Deny,
    Challenge,
    Redirect { to: UrlTemplate, status: Option<u16> },
    Respond(Box<Respond>),
    Ban(Micros),
}

/// What a shield's signature asks of a request's traits. This is part of format version 1 of emergency rules.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    /// A bit for each trait that must match.
    pub mask: u8,
    pub traits: [u64; 5],
}

/// What the rules have made of a request.
#[derive(Clone, Debug, Default)]
pub struct Ruling {
    /// In order, dry runs included.
    pub matched: SmallVec<[Arc<Rule>; 2]>,
    /// The last of them ended the search.
    pub(super) is_ended: bool,
    /// Where a redirect leads.
    pub location: Vec<u8>,
}

impl Rule {
    pub fn new(name: Name, rule: &config::Rule, config: &Config) -> Self {
        let action = rule.action.as_ref().map(|action| match action.value {
            Action::Allow => Ending::Allow,
            Action::Deny => Ending::Deny,
            Action::Challenge => Ending::Challenge,
        });
        let redirect = rule.redirect.as_ref().map(|redirect| Ending::Redirect {
            to: redirect.to.value.clone(),
            status: redirect.status.as_ref().map(|status| status.0),
        });
        let respond = rule.respond.as_ref().map(|respond| Ending::Respond(Box::new(respond.value.clone())));
        let ban = rule.ban.as_ref().map(|length| Ending::Ban(micros(length.0)));
        let index = |wanted: &config::At<Name>| config.limits.iter().position(|(name, _)| name == wanted);
        Rule {
            name,
            ending: action.or(redirect).or(respond).or(ban),
            tier: rule.tier.as_ref().map(|tier| tier.value.clone()),
            limits: rule.limits.iter().filter_map(index).collect(),
            dry_run: rule.dry_run,
            until: None,
            fingerprint: None,
            is_private: rule.r#match.depends_on_client(),
            names_crawlers: rule.r#match.bots.is_some()
                || rule.r#match.user_agents.is_some()
                || rule.r#match.user_agent_regex.is_some()
                || rule.r#match.verified_bot.is_some(),
            refuses: rule.refuses(),
            reads_lists: rule.r#match.lists.is_some(),
            reads_query: rule.r#match.query.is_some(),
        }
    }

    /// A browser must not remember its redirect, which would outlast it.
    pub fn for_emergency(self, until: Micros, fingerprint: Option<Fingerprint>) -> Self {
        Rule { until: Some(until), fingerprint, is_private: true, ..self }
    }

    pub fn is_in_force(&self, now: Micros) -> bool {
        self.until.is_none_or(|until| now < until)
    }

    /// What is left of a rule that both grants and limits, for a path that only some readings match.
    pub(super) fn without_grants(&self) -> Option<Rule> {
        (self.reach() == Reach::EveryReading && !self.limits.is_empty()).then(|| Rule {
            name: self.name.clone(),
            ending: None,
            tier: None,
            limits: self.limits.clone(),
            ..*self
        })
    }

    pub(super) fn reach(&self) -> Reach {
        match self.ending {
            Some(Ending::Allow) => Reach::EveryReading,
            None if self.tier.is_some() => Reach::EveryReading,
            _ => Reach::AnyReading,
        }
    }
}

impl Ruling {
    /// The rule that ended the search.
    pub fn ended_by(&self) -> Option<&Arc<Rule>> {
        self.matched.last().filter(|_| self.is_ended)
    }

    /// The rule to name in a log.
    pub fn foremost(&self) -> Option<&Name> {
        self.ended_by().or_else(|| self.enforced().next()).or(self.matched.first()).map(|rule| &rule.name)
    }

    /// The first that is given.
    pub fn tier(&self) -> Option<&Name> {
        self.enforced().find_map(|rule| rule.tier.as_ref())
    }

    /// Each added limit, with its rule.
    pub fn limits(&self) -> impl Iterator<Item = (usize, &Rule)> {
        let all = self.enforced().flat_map(|rule| rule.limits.iter().map(|limit| (*limit, &**rule)));
        // Only distinct limits count toward the bound, so that repeats cannot crowd one out.
        let mut seen = SmallVec::<[usize; MAX_ROUTE_LIMITS]>::new();
        all.filter(move |(limit, _)| {
            if !seen.contains(limit) && seen.len() < MAX_ROUTE_LIMITS {
                seen.push(*limit);
            }
            seen.contains(limit)
        })
    }

    fn enforced(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.matched.iter().filter(|rule| !rule.dry_run)
    }
}

impl PartialEq for Ruling {
    fn eq(&self, other: &Self) -> bool {
        self.is_ended == other.is_ended
            && self.matched.iter().map(|rule| &rule.name).eq(other.matched.iter().map(|rule| &rule.name))
    }
}
