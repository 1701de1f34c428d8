//! A configuration compiled for deciding: names become indexes, and matches are filed.

use std::collections::HashMap;
use std::net::IpAddr;

use arc_swap::ArcSwap;

use super::bot::Crawlers;
use super::identity::{Clients, KeyHolder, Listed, Source};
use super::limit::Limit;
use super::matching::{Matched, Router};
use super::purpose::is_prefetch;
use super::request::Request;
use super::rules::{Circumstances, RuleSet, Ruling};
use super::shield::{claims_to_be_a_browser, is_page_request};
use super::who::{Identity, Proof};
use crate::config::{self, Config, Free, LOGGED_IN, Name, VERIFIED_BOT};

/// Where regular expressions read the path, a longer one is refused. That bounds their work.
const MAX_REGEX_PATH_BYTES: usize = 8192;

pub struct Policy {
    pub clients: Clients,
    pub crawlers: Crawlers,
    pub limits: Vec<Limit>,
    pub routes: Vec<Route>,
    pub bans: config::Bans,
    pub shield: config::Shield,
    pub router: Router,
    pub rules: RuleSet,
    /// They come before the file's, and change without a reload.
    pub emergency_rules: ArcSwap<RuleSet>,
    pub has_newcomer_budgets: bool,
    /// Some limit has `key: reader`.
    pub tells_readers_apart: bool,
    /// Some limit does not count all that the cache answers.
    pub asks_the_cache: bool,
    usage_path: Option<Vec<u8>>,
}

pub struct Route {
    pub name: Name,
    /// Indexes into `Policy::limits`.
    pub limits: Vec<usize>,
    pub cost: u32,
    /// The limit that all clients with no history share.
    pub newcomers: Option<usize>,
    pub requires_key: bool,
    may_challenge: bool,
}

impl Policy {
    pub fn new(config: &Config) -> Self {
        let compile =
            |name: &Name, limit: &config::Limit| Limit::new(name, limit, config.shield.cookies_per_address.count);
        let mut limits: Vec<Limit> = config.limits.iter().map(|(name, limit)| compile(name, limit)).collect();
        let index: HashMap<&Name, usize> =
            config.limits.iter().zip(0..).map(|((name, _), at)| (&name.value, at)).collect();
        let route = |(at, route): (usize, &config::Route)| Route {
            name: route.label(at),
            limits: route.limits.iter().filter_map(|name| index.get(&name.value).copied()).collect(),
            cost: route.cost.0,
            newcomers: route.newcomers.as_ref().map(|budget| {
                // No limit of the operator's can have this name.
                let name = Name(format!("{}/newcomers", route.label(at)).into());
                limits.push(Limit { is_for_newcomers: true, ..compile(&name, &budget.limit()) });
                limits.len() - 1
            }),
            requires_key: route.require_key,
            may_challenge: route.challenge,
        };
        Policy {
            clients: Clients::new(config),
            crawlers: Crawlers::new(config.bots.verify.iter().map(|bot| bot.value.clone()).collect(), config),
            routes: config.routes.iter().map(|route| &route.value).enumerate().map(route).collect(),
            router: Router::new(config),
            rules: RuleSet::of_file(config),
            emergency_rules: ArcSwap::default(),
            has_newcomer_budgets: config.routes.iter().any(|route| route.newcomers.is_some()),
            tells_readers_apart: limits.iter().any(Limit::is_by_reader),
            asks_the_cache: limits.iter().any(|limit| limit.is_free(Free::Hits) || limit.is_free(Free::Assets)),
            usage_path: config.api_keys.usage_path.as_ref().map(|path| path.written.clone()),
            bans: config.bans.clone(),
            shield: config.shield.clone(),
            limits,
        }
    }

    /// Everything about a request that takes no state to know.
    pub fn identify(&self, request: &Request<'_>) -> Identity {
        let (address, source) = self.clients.address(request);
        let mut who = self.anonymous(address);
        (who.source, who.key) = (source, self.clients.key(request));
        who.bot = self.crawlers.claim(|| request.header("user-agent"), address);
        if !self.is_too_long(request) {
            who.routes = self.router.find(&who.subject(request));
        }
        who
    }

    /// What its address alone says of a client.
    #[inline]
    pub fn anonymous(&self, address: IpAddr) -> Identity {
        Identity {
            address,
            client: self.clients.group(address),
            source: Source::Peer,
            listed: self.clients.listed(address),
            key: None,
            bot: None,
            geo: self.clients.locate(address),
            routes: Matched::new(),
            ruling: None,
            is_newcomer: false,
            browser: None,
            cached: None,
        }
    }

    /// Finds its routes anew, once DNS has spoken on its claim to be a crawler.
    pub fn reroute(&self, request: &Request<'_>, who: &mut Identity) {
        if self.router.0.reads_verdict && who.is_verified_bot() && !self.is_too_long(request) {
            who.routes = self.router.find(&who.subject(request));
        }
    }

    /// Tries the rules. `None` if none matches.
    pub fn ruling(&self, request: &Request<'_>, who: &Identity, given: Circumstances<'_>) -> Option<Box<Ruling>> {
        if who.listed == Some(Listed::Deny) || self.is_too_long(request) {
            return None;
        }
        let (subject, mut ruling) = (who.subject(request), None);
        self.emergency_rules.load().apply(who, &subject, &given, &mut ruling);
        self.rules.apply(who, &subject, &given, &mut ruling);
        ruling
    }

    /// Whether a crawler's claim can change which route or rules a request meets.
    pub fn reads_verdict(&self) -> bool {
        self.router.0.reads_verdict || self.any_rules(|rules| rules.matcher.reads_verdict || rules.sets_challenges)
    }

    /// Whether anything but the shield sets challenges.
    pub fn sets_challenges(&self) -> bool {
        self.hands_out_cookies() || self.any_rules(|rules| rules.sets_challenges)
    }

    /// Whether readers need their cookies whatever the shield's mode.
    pub fn hands_out_cookies(&self) -> bool {
        self.has_newcomer_budgets || self.tells_readers_apart
    }

    /// Whether this is a person's browser asking for a page, on a route that lets it be challenged.
    pub fn can_challenge(&self, request: &Request<'_>, who: &Identity) -> bool {
        who.route().is_some_and(|route| self.routes[route].may_challenge)
            && who.bot.is_none()
            && claims_to_be_a_browser(request)
            && is_page_request(request)
            && !self.clients.shows_a_key(request)
    }

    /// Whether a challenge can earn it a quota of its own.
    pub fn can_prove_itself(&self, request: &Request<'_>, who: &Identity) -> bool {
        self.tells_readers_apart
            && who.is_anonymous()
            && who.proved_browser().is_none()
            && self.can_challenge(request, who)
            && !is_prefetch(request)
    }

    /// Such a request meets no route and no rule, and gets a 414.
    pub fn is_too_long(&self, request: &Request<'_>) -> bool {
        request.path.len() > MAX_REGEX_PATH_BYTES
            && (self.router.0.needs.has_regex || self.any_rules(|rules| rules.matcher.needs.has_regex))
    }

    pub fn lacks_key(&self, who: &Identity) -> bool {
        who.key.is_none() && self.requires_key(who)
    }

    /// Whether some reading of its path needs a key.
    pub fn requires_key(&self, who: &Identity) -> bool {
        who.routes.iter().any(|route| self.routes[*route].requires_key)
    }

    fn any_rules(&self, holds: impl Fn(&RuleSet) -> bool) -> bool {
        holds(&self.rules) || holds(&self.emergency_rules.load())
    }

    /// The node answers such a request itself, outside every route.
    pub fn asks_for_usage(&self, request: &Request<'_>) -> bool {
        self.usage_path.as_ref().is_some_and(|path| request.is_read() && *path == *request.path)
    }

    pub fn holder(&self, who: &Identity) -> Option<&KeyHolder> {
        self.clients.holders.get(who.key?)
    }

    /// Its key's, or else a rule's, or else that of verified crawlers or of browsers that have logged in.
    pub fn tier<'a>(&'a self, who: &'a Identity) -> Option<&'a str> {
        let given = self.holder(who).and_then(|holder| holder.tier.as_ref()).or_else(|| who.ruling.as_ref()?.tier());
        let is_logged_in = who.browser.is_some_and(|browser| browser.proof == Proof::Login);
        let earned = if who.is_verified_bot() { Some(VERIFIED_BOT) } else { is_logged_in.then_some(LOGGED_IN) };
        given.map(Name::as_str).or(earned.filter(|_| who.key.is_none()))
    }
}
