//! The `limits` section.

use http::HeaderName;

use super::address::header_name;
use super::diagnostic::{Fault, quoted};
use super::scalar::{CookieName, Count, Rate, boolean};
use super::value::{At, Named, Several, choice, scalar, section};

/// The most hits that a sliding log keeps for one key, and so the highest count of its rate.
pub const MAX_LOG_HITS: u32 = 1000;
/// The most limits on one route, and the most that rules add. It bounds the work of a request here and in Redis.
pub const MAX_ROUTE_LIMITS: usize = 16;
/// The tier of crawlers whose claim was confirmed.
pub const VERIFIED_BOT: &str = "verified_bot";
/// The tier of browsers that have logged in, or that the origin vouches for.
pub const LOGGED_IN: &str = "logged_in";

section! {
    pub struct Limit or rate {
        /// Requests in a period: 5/s, 30/m, 100/h, 1000/d or 20/10s.
        rate: At<Rate>,
        /// How many requests a bucket holds. Default: the count of the rate.
        burst: Option<At<Count>>,
        /// Other sizes for the tiers of API keys, and for `verified_bot` and `logged_in`.
        tiers: Named<Tier>,
        /// How requests are counted.
        algorithm: Algorithm = "token_bucket",
        /// Whose budget it is: reader, client, ip, subnet, country, asn, all, header:NAME, cookie:NAME, query:NAME, or a list of these.
        key: Several<KeyPart> = "client",
        /// Whether the budget is the fleet's or each node's own.
        scope: Scope = "global",
        /// Whether each request waits for Redis.
        sync: At<SyncMode> = "exact",
        /// What a global limit does while Redis is out of reach.
        on_redis_failure: OnRedisFailure = "local",
        /// Only answers with these statuses spend quota. Default: every request does.
        count_status: Option<Several<Count<200, 599>>>,
        /// What spends nothing of it: hits, assets, prefetches, preflights.
        free: Vec<Free>,
        /// How to tell a login that worked, which spends nothing.
        success: Option<Success>,
        /// For `batched`: tokens that a node may spend before Redis has heard of them. Default: a tenth of the burst, at least 1.
        allowance: Option<At<Count>>,
        /// Whether its refusals count toward a ban. With `route`, the first bans close only the routes that have this limit.
        ban: BanScope = "true",
        /// Count and log, but refuse nobody.
        dry_run: bool = "false",
    }

    pub struct Success {
        /// An answer with one of these statuses.
        status: Vec<Count<200, 599>>,
        /// An answer that sets one of these cookies. `*` stands for any text. Its browser gets the tier `logged_in`.
        cookies: Vec<CookieName>,
    }

    pub struct Tier or rate {
        /// Requests in a period.
        rate: At<Rate>,
        /// How many requests a bucket holds. Default: the count of this tier's rate.
        burst: Option<At<Count>>,
    }

    pub struct Newcomers or rate {
        /// The pages that all clients with no history may ask for together, in a period.
        rate: At<Rate>,
        /// How many they may ask for at once. Default: the count of the rate.
        burst: Option<At<Count>>,
        /// Count and log, but challenge nobody.
        dry_run: bool = "false",
    }
}

choice! {
    pub enum Algorithm {
        TokenBucket,
        LeakyBucket,
        FixedWindow,
        SlidingWindow,
        SlidingLog,
    }

    pub enum Free {
        Hits,
        Assets,
        Prefetches,
        Preflights,
    }

    pub enum Scope {
        Global,
        Local,
    }

    pub enum SyncMode {
        Exact,
        Batched,
    }

    pub enum OnRedisFailure {
        Local,
        Refuse,
    }
}

/// What a limit's violations close to the client.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BanScope {
    Nothing,
    Route,
    Site,
}

scalar!(BanScope, serde_json::json!({"type": ["boolean", "string"]}), |text| match boolean(text) {
    Ok(true) => Ok(BanScope::Site),
    Ok(false) => Ok(BanScope::Nothing),
    Err(_) if text.eq_ignore_ascii_case("route") => Ok(BanScope::Route),
    Err(_) => Err(Fault::unknown("value", text, ["true", "false", "route"])),
});

impl Algorithm {
    pub fn has_burst(self) -> bool {
        matches!(self, Algorithm::TokenBucket | Algorithm::LeakyBucket)
    }
}

impl Limit {
    /// The base size, then each tier's, with the tier's name.
    pub fn sizes(&self) -> impl Iterator<Item = (Option<&str>, Tier)> {
        let base = Tier { rate: self.rate.clone(), burst: self.burst.clone() };
        std::iter::once((None, base)).chain(self.tiers.iter().map(|(name, tier)| (Some(name.as_str()), tier.clone())))
    }
}

impl Newcomers {
    /// The limit that keeps this budget. Batched, so that a first page does not wait for Redis.
    pub fn limit(&self) -> Limit {
        Limit {
            rate: self.rate.clone(),
            burst: self.burst.clone(),
            tiers: Named::default(),
            algorithm: Algorithm::TokenBucket,
            key: Several(vec![KeyPart::All]),
            scope: Scope::Global,
            sync: At { value: SyncMode::Batched, at: self.rate.at },
            on_redis_failure: OnRedisFailure::Local,
            count_status: None,
            free: Vec::new(),
            success: None,
            allowance: None,
            ban: BanScope::Nothing,
            dry_run: self.dry_run,
        }
    }
}

impl Tier {
    /// The most that can be spent at once.
    pub fn capacity(&self, algorithm: Algorithm) -> u32 {
        self.burst.as_ref().filter(|_| algorithm.has_burst()).map_or(self.rate.count, |burst| burst.0)
    }
}

/// One part of what a budget is kept by.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum KeyPart {
    Reader,
    Client,
    Ip,
    Subnet,
    Country,
    Asn,
    All,
    Header(HeaderName),
    Cookie(String),
    Query(String),
}

impl KeyPart {
    pub fn client_chooses(&self) -> bool {
        matches!(self, KeyPart::Header(_) | KeyPart::Cookie(_) | KeyPart::Query(_))
    }

    fn parse(text: &str) -> Result<Self, Fault> {
        let (kind, name) = text.split_once(':').map_or((text, ""), |(kind, name)| (kind.trim(), name.trim()));
        match (kind.to_ascii_lowercase().as_str(), name) {
            ("reader", "") => Ok(KeyPart::Reader),
            ("client", "") => Ok(KeyPart::Client),
            ("ip", "") => Ok(KeyPart::Ip),
            ("subnet", "") => Ok(KeyPart::Subnet),
            ("country", "") => Ok(KeyPart::Country),
            ("asn", "") => Ok(KeyPart::Asn),
            ("all", "") => Ok(KeyPart::All),
            (kind @ ("header" | "cookie" | "query"), "") => {
                Err(Fault::new(format!("{} needs a name", quoted(text)), format!("write {kind}:NAME, with no space")))
            }
            ("header", name) => header_name(name).map(KeyPart::Header),
            ("cookie", name) => Ok(KeyPart::Cookie(name.to_owned())),
            ("query", name) => Ok(KeyPart::Query(name.to_owned())),
            _ => Err(Fault::unknown(
                "key kind",
                text,
                [
                    "reader",
                    "client",
                    "ip",
                    "subnet",
                    "country",
                    "asn",
                    "all",
                    "header:NAME",
                    "cookie:NAME",
                    "query:NAME",
                ],
            )),
        }
    }
}

scalar!(KeyPart, KeyPart::parse);
