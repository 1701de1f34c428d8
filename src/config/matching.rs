//! `match`, which routes and rules share.

use http::HeaderName;
use ipnet::IpNet;
use serde_json::{Value as Json, json};

use super::diagnostic::{Fault, quoted};
use super::path::PathPattern;
use super::reader::Reader;
use super::regex::Regex;
use super::scalar::Name;
use super::value::{At, Named, Several, Value, scalar, section};
use super::yaml::Node;
use crate::networks::Country;

/// ISO 3166-1, and the XK that the databases give Kosovo.
const COUNTRIES: &str = "AD AE AF AG AI AL AM AO AQ AR AS AT AU AW AX AZ BA BB BD BE BF BG BH BI BJ BL BM BN BO BQ BR \
    BS BT BV BW BY BZ CA CC CD CF CG CH CI CK CL CM CN CO CR CU CV CW CX CY CZ DE DJ DK DM DO DZ EC EE EG EH ER ES ET \
    FI FJ FK FM FO FR GA GB GD GE GF GG GH GI GL GM GN GP GQ GR GS GT GU GW GY HK HM HN HR HT HU ID IE IL IM IN IO IQ \
    IR IS IT JE JM JO JP KE KG KH KI KM KN KP KR KW KY KZ LA LB LC LI LK LR LS LT LU LV LY MA MC MD ME MF MG MH MK ML \
    MM MN MO MP MQ MR MS MT MU MV MW MX MY MZ NA NC NE NF NG NI NL NO NP NR NU NZ OM PA PE PF PG PH PK PL PM PN PR PS \
    PT PW PY QA RE RO RS RU RW SA SB SC SD SE SG SH SI SJ SK SL SM SN SO SR SS ST SV SX SY SZ TC TD TF TG TH TJ TK TL \
    TM TN TO TR TT TV TW TZ UA UG UM US UY UZ VA VC VE VG VI VN VU WF WS XK YE YT ZA ZM ZW";

section! {
    pub struct Match {
        /// Path prefixes, by whole segments. `*` stands for any text within one segment.
        paths: Option<Several<At<PathPattern>>>,
        /// Whole paths.
        exact: Option<Several<At<PathPattern>>>,
        /// Regular expressions, found anywhere in the decoded path, in any letter case.
        path_regex: Option<Several<At<Regex>>>,
        /// File extensions of the last segment.
        extensions: Option<Several<At<Extension>>>,
        /// HTTP methods. GET implies HEAD.
        methods: Option<Several<Method>>,
        /// Host names. `*.example.com` stands for every name below example.com.
        hosts: Option<Several<At<HostPattern>>>,
        /// Query parameters, as `name` or `name=value`, of which one must be present. In a value, `*` stands for any text.
        query: Option<Several<At<String>>>,
        /// The client's addresses and CIDRs.
        networks: Option<Several<IpNet>>,
        /// Entries of `lists` that hold the client.
        lists: Option<Several<At<Name>>>,
        /// The client's countries, by their two-letter codes.
        countries: Option<At<Several<Country>>>,
        /// The client's autonomous systems.
        asns: Option<At<Several<Asn>>>,
        /// Text within the User-Agent, in any letter case.
        user_agents: Option<Several<At<AgentText>>>,
        /// Regular expressions, found anywhere in the User-Agent, in any letter case.
        user_agent_regex: Option<Several<At<Regex>>>,
        /// Crawlers or groups of them, which the User-Agent claims to be.
        bots: Option<Several<At<Name>>>,
        /// Whether it is a crawler in `bots.verify` whose claim was confirmed.
        verified_bot: Option<At<bool>>,
        /// Headers that must all be present, each with one of its values. `*` stands for any text.
        headers: Option<HeaderPatterns>,
        /// Cookies, as `name` or `name=value`. `*` stands for any text.
        cookies: Option<Several<At<CookiePattern>>>,
        /// Another match, which must not hold. Of a list, none may.
        not: Option<Several<SharedMatch>>,
    }
}

impl Match {
    /// This match, and those under its `not` at any depth.
    pub fn with_exceptions(&self) -> Vec<&Match> {
        std::iter::once(self).chain(values(&self.not).flat_map(|not| not.with_exceptions())).collect()
    }

    /// Whether two requests for one URL can fare differently.
    pub fn depends_on_client(&self) -> bool {
        self.with_exceptions().into_iter().any(|it| {
            let by_address = it.networks.is_some() || it.lists.is_some() || it.countries.is_some() || it.asns.is_some();
            let by_agent = it.user_agents.is_some() || it.user_agent_regex.is_some() || it.bots.is_some();
            by_address || by_agent || it.verified_bot.is_some() || it.headers.is_some() || it.cookies.is_some()
        })
    }
}

/// The values of a key, of which one that is left out has none.
pub fn values<T>(key: &Option<Several<T>>) -> std::slice::Iter<'_, T> {
    key.as_deref().unwrap_or_default().iter()
}

/// A match that the schema refers to, where it spells out a route's. Spelt out under `not`, it would never end.
#[derive(Clone, Debug, PartialEq)]
pub struct SharedMatch(Match);

impl std::ops::Deref for SharedMatch {
    type Target = Match;

    fn deref(&self) -> &Match {
        &self.0
    }
}

impl Value for SharedMatch {
    const NEEDS_VALUE: bool = true;

    fn read(node: &Node, reader: &mut Reader<'_>) -> Option<Self> {
        Match::read(node, reader).map(SharedMatch)
    }

    fn schema() -> Json {
        json!({"$ref": "#/$defs/match"})
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct HeaderPatterns(pub Named<Several<At<String>>, HeaderName>);

impl Value for HeaderPatterns {
    const NEEDS_ITEMS: bool = true;

    fn read(node: &Node, reader: &mut Reader<'_>) -> Option<Self> {
        let (errors, patterns) = (reader.report.error_count(), HeaderPatterns(Named::read(node, reader)?));
        if patterns.0.iter().next().is_none() && reader.report.error_count() == errors {
            reader.error(node.at, Fault::new("this names no header", "write it like {x-debug: \"*\"}"));
        }
        Some(patterns)
    }

    fn schema() -> Json {
        json!({"type": "object", "minProperties": 1, "additionalProperties": Several::<http::HeaderValue>::schema()})
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Asn(pub u32);

#[derive(Clone, Debug, PartialEq)]
pub struct AgentText(pub String);

#[derive(Clone, Debug, PartialEq)]
pub struct CookiePattern {
    pub name: String,
    pub value: Option<String>,
}

/// A file extension in lower case, with its dot.
#[derive(Clone, Debug, PartialEq)]
pub struct Extension(pub String);

/// A method in upper case.
#[derive(Clone, Debug, PartialEq)]
pub struct Method(pub String);

impl Method {
    pub fn matches(&self, method: &str) -> bool {
        self.0.eq_ignore_ascii_case(method) || (self.0 == "GET" && method.eq_ignore_ascii_case("HEAD"))
    }

    fn parse(text: &str) -> Result<Self, Fault> {
        const COMMON: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
        const RARE: &str = "TRACE QUERY PURGE BAN SEARCH REPORT PROPFIND PROPPATCH MKCOL MKCALENDAR COPY MOVE LOCK UNLOCK LINK UNLINK ACL MERGE";
        let upper = text.to_ascii_uppercase();
        // Only registered methods: a misspelt one would silently leave its route unprotected.
        if COMMON.into_iter().chain(RARE.split(' ')).any(|method| method == upper) {
            return Ok(Method(upper));
        }
        let mut fault = Fault::unknown("method", text, COMMON);
        if text.contains([',', ' ', '|']) {
            fault.help = "write several methods as [GET, POST]".to_owned();
        }
        Err(fault)
    }
}

/// A host name in lower-case ASCII, perhaps starting with `*`.
#[derive(Clone, Debug, PartialEq)]
pub struct HostPattern(pub String);

impl HostPattern {
    /// `host` has no port and no final dot.
    pub fn matches(&self, host: &[u8]) -> bool {
        match self.0.strip_prefix('*') {
            Some(suffix) => host
                .len()
                .checked_sub(suffix.len())
                .is_some_and(|at| host[at..].eq_ignore_ascii_case(suffix.as_bytes())),
            None => host.eq_ignore_ascii_case(self.0.as_bytes()),
        }
    }

    fn parse(text: &str) -> Result<Self, Fault> {
        if text == "*" {
            return Ok(HostPattern(text.to_owned()));
        }
        let (star, name) = text.strip_prefix("*.").map_or(("", text), |name| ("*.", name));
        let host =
            url::Host::parse(name.trim_end_matches('.')).ok().filter(|_| !name.contains('*')).ok_or_else(|| {
                Fault::new(
                    format!("{} is not a host name", quoted(text)),
                    "write news.example or \"*.news.example\", with no scheme, port or path",
                )
            })?;
        Ok(HostPattern(format!("{star}{host}")))
    }
}

scalar!(Method, Method::parse);
scalar!(HostPattern, HostPattern::parse);
scalar!(Extension, |text| match text.trim_start_matches(['*', '.']) {
    name if name.is_empty() || name.contains(['/', '*', ',', ' ']) => {
        Err(Fault::new(format!("{} is not a file extension", quoted(text)), "write them like [jpg, css]"))
    }
    name => Ok(Extension(format!(".{}", name.to_lowercase()))),
});
scalar!(Country, |text| {
    let help = match text.to_ascii_uppercase().as_str() {
        "UK" => "the United Kingdom's code is GB",
        _ => "write two-letter ISO 3166 codes, like [ID, SG]",
    };
    let known = Country::parse(text).filter(|country| COUNTRIES.split(' ').any(|code| code == country.as_str()));
    known.ok_or_else(|| Fault::new(format!("{} is not a country code", quoted(text)), help))
});
scalar!(Asn, json!({"type": ["integer", "string"]}), |text| {
    let number = text.to_ascii_uppercase().trim_start_matches("AS").trim().parse();
    number.map(Asn).map_err(|_| Fault::new(format!("{} is not an ASN", quoted(text)), "write it like 64500 or AS64500"))
});
scalar!(AgentText, |text| match text.len() {
    0 => Err(Fault::new("every User-Agent holds this empty text", "for a missing one, write user_agent_regex: ['^$']")),
    1..=256 => Ok(AgentText(text.to_owned())),
    _ => Err(Fault::new("this text is too long", "use at most 256 characters of the User-Agent")),
});
scalar!(CookiePattern, |text| {
    let (name, value) = text.split_once('=').map_or((text, None), |(name, value)| (name.trim(), Some(value.trim())));
    if name.is_empty() || name.contains([';', ',', ' ']) {
        return Err(Fault::new("this is not a cookie's name", "write them like [\"session_*\", theme=dark]"));
    }
    Ok(CookiePattern { name: name.to_owned(), value: value.map(str::to_owned) })
});
