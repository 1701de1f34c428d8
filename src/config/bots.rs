//! The `bots` section, and the crawlers that are built in.

use super::address::Resolver;
use super::diagnostic::{Fault, quoted};
use super::files::RangeFile;
use super::scalar::{Name, Period};
use super::value::{At, scalar, section};

section! {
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

#[derive(Clone, Debug, PartialEq)]
pub struct AgentToken(pub String);

/// A DNS name in lower case with no dot at either end. Its first label may hold a `*`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Domain(pub String);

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
