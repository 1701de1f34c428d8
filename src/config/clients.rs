//! The sections that say who is asking: `client_ip`, `access`, `api_keys` and `bots`.

use std::collections::HashSet;

use http::HeaderName;
use ipnet::IpNet;
use serde_json::Value as Json;

use super::address::Resolver;
use super::diagnostic::{Fault, quoted};
use super::files::{RangeFile, TextFile};
use super::limits::VERIFIED_BOT;
use super::path::PathPattern;
use super::reader::Reader;
use super::scalar::{Count, Name, Period};
use super::value::{At, Value, scalar, section};
use super::yaml::{Kind, Node};

section! {
    pub struct ClientIp {
        /// Only peers in these networks may speak for a client.
        trusted_proxies: Vec<At<IpNet>>,
        /// Where they name it: x-forwarded-for, forwarded, or any header that holds one address.
        header: HeaderName = "x-forwarded-for",
        /// IPv6 addresses that share this many bits are one client.
        ipv6_prefix: Count<1, 128> = "64",
    }

    pub struct Access {
        /// Networks that skip limits and bans.
        allow: Vec<IpNet>,
        /// Networks that get a 403. Between the two lists the longest prefix wins.
        deny: Vec<IpNet>,
    }

    pub struct ApiKeys {
        /// The request header that carries a key. A leading `Bearer ` is ignored.
        header: HeaderName = "x-api-key",
        /// The listed keys.
        keys: Vec<ApiKey>,
        /// A YAML file with more of them.
        file: Option<At<KeyFile>>,
        /// A path on the public listeners at which a key's holder can read its quota and use. Default: none.
        usage_path: Option<PathPattern>,
    }

    pub struct ApiKey {
        /// Whose key it is. Keys with one name share their budgets.
        name: Name,
        /// The SHA-256 of the key, as `tanggul key new` prints it.
        sha256: At<Sha256>,
        /// The tier whose sizes it gets. Default: the base sizes.
        tier: Option<At<Name>>,
    }

    pub struct Bots {
        /// The crawlers to verify: built-in names, or custom entries.
        verify: Vec<At<Bot>>,
        /// DNS servers to ask. Default: the system's.
        resolvers: Vec<Resolver>,
        /// The longest that one verification may take.
        timeout: Period = "2s",
    }

    pub struct Bot or name {
        /// google, bing, apple, yandex, baidu, duckduckgo, or a name of your own.
        name: Name,
        /// Text in a User-Agent that claims to be this crawler.
        user_agents: Vec<AgentToken>,
        /// Domains under which its PTR names lie.
        domains: Vec<Domain>,
        /// Its published range files.
        ranges: Vec<RangeFile>,
    }
}

/// The built-in crawlers: name, User-Agent tokens and PTR domains. The rest of google.com and all
/// of googleusercontent.com are left out because anyone can send from them.
pub const CRAWLERS: &[(&str, &[&str], &[&str])] = &[
    (
        "google",
        &[
            "Googlebot",
            "Google-InspectionTool",
            "GoogleOther",
            "Storebot-Google",
            "AdsBot-Google",
            "Mediapartners-Google",
            "APIs-Google",
        ],
        &["googlebot.com", "rate-limited-proxy-*.google.com"],
    ),
    ("bing", &["bingbot", "adidxbot", "BingPreview"], &["search.msn.com"]),
    ("apple", &["Applebot"], &["applebot.apple.com"]),
    ("yandex", &["YandexBot"], &["yandex.ru", "yandex.net", "yandex.com"]),
    ("baidu", &["Baiduspider"], &["baidu.com", "baidu.jp"]),
    ("duckduckgo", &["DuckDuckBot"], &[]),
];

impl Bot {
    /// This entry, with the tokens and domains of the built-in crawler of its name.
    pub fn completed(&self) -> Bot {
        let mut bot = self.clone();
        if let Some((name, agents, domains)) =
            CRAWLERS.iter().find(|(name, ..)| name.eq_ignore_ascii_case(self.name.as_str()))
        {
            bot.name = Name((*name).into());
            bot.user_agents.extend(agents.iter().map(|agent| AgentToken((*agent).to_owned())));
            bot.domains.extend(domains.iter().map(|domain| Domain((*domain).to_owned())));
        }
        bot
    }
}

impl Bots {
    pub fn every_built_in() -> Self {
        let bot = |name: &str| Bot {
            name: Name(name.into()),
            user_agents: Vec::new(),
            domains: Vec::new(),
            ranges: Vec::new(),
        };
        let verify = CRAWLERS.iter().map(|(name, ..)| At { value: bot(name), at: Default::default() }).collect();
        Bots { verify, resolvers: Vec::new(), timeout: Period(Default::default()) }
    }
}

impl ApiKeys {
    pub fn all(&self) -> impl Iterator<Item = &ApiKey> {
        self.keys.iter().chain(self.file.iter().flat_map(|file| &file.0))
    }
}

/// Reports keys that are listed twice or take the crawlers' tier.
pub fn check_keys(keys: &[ApiKey], reader: &mut Reader<'_>) {
    let mut seen = HashSet::new();
    for key in keys {
        if !seen.insert(key.sha256.0) {
            reader.error(key.sha256.at, Fault::new("this key is listed twice", "keep one entry"));
        }
        if let Some(tier) = key.tier.as_ref().filter(|tier| tier.as_str() == VERIFIED_BOT) {
            reader
                .error(tier.at, Fault::new("`verified_bot` is the tier of crawlers", "give the key a tier of its own"));
        }
    }
}

/// A list of keys, at the top of its file or under `keys:`.
#[derive(Clone, Debug, PartialEq)]
pub struct KeyFile(pub Vec<ApiKey>);

impl Value for KeyFile {
    fn read(node: &Node, outer: &mut Reader<'_>) -> Option<Self> {
        let file = TextFile::read(node, outer)?;
        let name = file.path.display().to_string();
        let reader = &mut Reader {
            name: &name,
            text: &file.text,
            folder: outer.folder,
            environment: outer.environment,
            report: outer.report,
        };
        let tree = reader.tree()?;
        let keys: Vec<ApiKey> = match tree.kind {
            Kind::List(_) => Vec::read(&tree, reader)?,
            _ => reader.section(&tree, &["keys"], None)?.field(reader, "keys", None)?,
        };
        check_keys(&keys, reader);
        Some(KeyFile(keys))
    }

    fn schema() -> Json {
        TextFile::schema()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sha256(pub [u8; 32]);

#[derive(Clone, Debug, PartialEq)]
pub struct AgentToken(pub String);

/// A DNS name in lower case with no dot at either end. Its first label may hold a `*`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Domain(pub String);

scalar!(Sha256, |text| {
    let mut digest = [0; 32];
    hex::decode_to_slice(text, &mut digest).map(|()| Sha256(digest)).map_err(|_| {
        Fault::new(
            "`sha256` must be 64 hex digits",
            "list the key's hash, never the key: `tanggul key new` prints the entry",
        )
        .secret()
    })
});
scalar!(AgentToken, |text| match text.len() {
    3..=256 => Ok(AgentToken(text.to_owned())),
    _ => Err(Fault::new(
        format!("{} cannot tell a crawler from a browser", quoted(text)),
        "use 3 to 256 characters of its User-Agent"
    )),
});
scalar!(Domain, |text| {
    let name = text.trim_start_matches("*.").trim_matches('.').to_ascii_lowercase();
    let legal = name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.*".contains(&b));
    match name.split_once('.') {
        Some((_, parent)) if legal && !parent.contains('*') && !name.contains("..") => Ok(Domain(name)),
        _ => Err(Fault::new(format!("{} is not a crawler's domain", quoted(text)), "write it like crawl.example.com")),
    }
});
