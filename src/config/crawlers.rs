//! The crawlers that are built in, by purpose.

use strum::{IntoStaticStr, VariantArray};

use Purpose::{AiAssistant, AiSearch, AiTraining, Preview, Search};

#[derive(Clone, Copy, Debug, PartialEq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Purpose {
    Search,
    AiTraining,
    AiSearch,
    /// Fetches a page because a person asked an assistant about it.
    AiAssistant,
    /// Fetches a page to show a link's card.
    Preview,
}

pub struct BuiltIn {
    pub name: &'static str,
    pub purpose: Purpose,
    /// Text in a User-Agent that claims to be this crawler.
    pub tokens: &'static [&'static str],
    /// Domains under which its PTR names lie.
    pub domains: &'static [&'static str],
    /// Where its vendor publishes its addresses.
    pub ranges: Option<&'static str>,
}

const CLAUDE_RANGES: &str = "https://claude.com/crawling/bots.json";

pub const CRAWLERS: &[BuiltIn] = &[
    // The rest of google.com and all of googleusercontent.com are left out because anyone can send from them.
    crawler(
        "google",
        Search,
        &[
            "Googlebot",
            "Google-InspectionTool",
            "GoogleOther",
            "Storebot-Google",
            "AdsBot-Google",
            "Mediapartners-Google",
            "APIs-Google",
        ],
    )
    .under(&["googlebot.com", "rate-limited-proxy-*.google.com"])
    .listed_at("https://developers.google.com/static/crawling/ipranges/common-crawlers.json"),
    crawler("bing", Search, &["bingbot", "adidxbot", "BingPreview"])
        .under(&["search.msn.com"])
        .listed_at("https://www.bing.com/toolbox/bingbot.json"),
    crawler("apple", Search, &["Applebot"])
        .under(&["applebot.apple.com"])
        .listed_at("https://search.developer.apple.com/applebot.json"),
    // All of Yandex's many robots carry the second token.
    crawler("yandex", Search, &["YandexBot", "YandexMobileBot", "yandex.com/bots"]).under(&[
        "yandex.ru",
        "yandex.net",
        "yandex.com",
    ]),
    crawler("baidu", Search, &["Baiduspider"]).under(&["baidu.com", "baidu.jp"]),
    crawler("duckduckgo", Search, &["DuckDuckBot"]).listed_at("https://duckduckgo.com/duckduckbot.json"),
    crawler("gptbot", AiTraining, &["GPTBot"]).listed_at("https://openai.com/gptbot.json"),
    crawler("claudebot", AiTraining, &["ClaudeBot", "anthropic-ai"]).listed_at(CLAUDE_RANGES),
    crawler("ccbot", AiTraining, &["CCBot"])
        .under(&["crawl.commoncrawl.org"])
        .listed_at("https://index.commoncrawl.org/ccbot.json"),
    crawler("amazonbot", AiTraining, &["Amazonbot"]).under(&["crawl.amazonbot.amazon"]),
    crawler("bytespider", AiTraining, &["Bytespider"]),
    crawler("meta-externalagent", AiTraining, &["meta-externalagent", "FacebookBot"]),
    crawler("diffbot", AiTraining, &["Diffbot"]),
    crawler("ai2bot", AiTraining, &["AI2Bot"]),
    crawler("cohere", AiTraining, &["cohere-training-data-crawler"]),
    crawler("webzio", AiTraining, &["Webzio-Extended", "omgili"]),
    crawler("oai-searchbot", AiSearch, &["OAI-SearchBot"]).listed_at("https://openai.com/searchbot.json"),
    crawler("claude-searchbot", AiSearch, &["Claude-SearchBot"]).listed_at(CLAUDE_RANGES),
    crawler("perplexitybot", AiSearch, &["PerplexityBot"]).listed_at("https://www.perplexity.ai/perplexitybot.json"),
    crawler("meta-webindexer", AiSearch, &["meta-webindexer"]),
    crawler("chatgpt-user", AiAssistant, &["ChatGPT-User"]).listed_at("https://openai.com/chatgpt-user.json"),
    crawler("claude-user", AiAssistant, &["Claude-User"]).listed_at(CLAUDE_RANGES),
    crawler("perplexity-user", AiAssistant, &["Perplexity-User"])
        .listed_at("https://www.perplexity.ai/perplexity-user.json"),
    crawler("duckassistbot", AiAssistant, &["DuckAssistBot"]).listed_at("https://duckduckgo.com/duckassistbot.json"),
    crawler("mistralai-user", AiAssistant, &["MistralAI-User"]).listed_at("https://mistral.ai/mistralai-user-ips.json"),
    crawler("meta-externalfetcher", AiAssistant, &["meta-externalfetcher"]),
    // iMessage claims to be Facebook's and Twitter's, and like WhatsApp asks from the sender's phone.
    crawler("facebook", Preview, &["facebookexternalhit", "Facebot"]),
    crawler("twitter", Preview, &["Twitterbot"]),
    crawler("whatsapp", Preview, &["WhatsApp/"]),
    crawler("telegram", Preview, &["TelegramBot"]),
    crawler("slack", Preview, &["Slackbot", "Slack-ImgProxy"]),
    crawler("discord", Preview, &["Discordbot"]),
    crawler("linkedin", Preview, &["LinkedInBot"]),
    crawler("pinterest", Preview, &["Pinterestbot", "pinterest.com/bot"])
        .under(&["pinterest.com", "pinterestcrawler.com"]),
];

const fn crawler(name: &'static str, purpose: Purpose, tokens: &'static [&'static str]) -> BuiltIn {
    BuiltIn { name, purpose, tokens, domains: &[], ranges: None }
}

impl BuiltIn {
    const fn under(self, domains: &'static [&'static str]) -> Self {
        BuiltIn { domains, ..self }
    }

    const fn listed_at(self, url: &'static str) -> Self {
        BuiltIn { ranges: Some(url), ..self }
    }

    pub fn has_name(&self, name: &str) -> bool {
        is_spelling_of(name, self.name)
    }

    pub fn is_in_group(&self, name: &str) -> bool {
        is_spelling_of(name, self.purpose.into_str())
    }
}

/// The names of the groups, and then of the crawlers.
pub fn names<'a>() -> impl Iterator<Item = &'a str> {
    Purpose::VARIANTS.iter().map(|purpose| purpose.into_str()).chain(CRAWLERS.iter().map(|crawler| crawler.name))
}

/// Letter case, and `-` for `_`, make no difference.
fn is_spelling_of(typed: &str, name: &str) -> bool {
    typed.replace('_', "-").eq_ignore_ascii_case(&name.replace('_', "-"))
}
