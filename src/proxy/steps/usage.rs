//! `api_keys.usage_path`: a key's own quota and use, for its holder.

use crate::config::PageKind;
use crate::html::{escape, push_filled};
use crate::node::{KeyEntry, QuotaEntry};
use crate::proxy::answer::Answer;
use crate::proxy::context::RequestContext;
use crate::proxy::page::words::{self, Tongue};
use crate::proxy::page::{Page, tongue};

const FORM: &str = include_str!("usage.html");

pub async fn answer(ctx: &RequestContext<'_>) -> Answer {
    let (snapshot, request) = (ctx.snapshot(), ctx.request());
    let header = snapshot.config.api_keys.header.as_str();
    let entry = match ctx.who().key {
        Some(key) => Some(ctx.node().quotas.of_key(snapshot, key, true).await),
        None => None,
    };
    let status = if entry.is_some() { 200 } else { 401 };
    if !request.prefers_html() {
        let missing = serde_json::json!({"error": "unknown_key", "message": format!("Send a valid API key in the {header} header")});
        return Answer::Json {
            status,
            json: entry.map_or(missing, |entry| serde_json::json!(entry)).to_string() + "\n",
        };
    }
    let tongue = tongue(ctx);
    let shown = match entry {
        Some(entry) => quotas(&entry, tongue),
        None => format!(
            "<p>{}</p>",
            tongue.say(if request.header(header).is_some() { words::UNKNOWN_KEY } else { words::ENTER_KEY })
        ),
    };
    let labels = [("key", words::KEY), ("show", words::SHOW), ("failed", words::UNCHECKED_KEY)]
        .map(|(name, it)| (name, tongue.say(it)));
    let content = &mut format!("<div id=\"usage\" aria-live=\"polite\">{shown}</div>\n");
    push_filled(content, FORM, &[&labels[..], &[("header", header)]].concat());
    Answer::Page {
        status,
        html: Page { status, headline: tongue.say(words::USAGE), content, wait: None }.render(ctx, PageKind::Usage),
    }
}

fn quotas(entry: &KeyEntry, tongue: Tongue) -> String {
    let item = |QuotaEntry { limit, rate, capacity, remaining, reset_seconds, dry_run, .. }: &QuotaEntry| {
        let left = tongue.say_with(words::LEFT, &[&remaining.to_string(), &capacity.to_string()]);
        let more = if *reset_seconds > 0 {
            tongue.say_with(words::MORE_IN, &[&tongue.duration(*reset_seconds)])
        } else {
            String::new()
        };
        let state = match dry_run {
            true => tongue.say(words::NOT_ENFORCED).to_owned(),
            false => format!("<meter max=\"{capacity}\" value=\"{remaining}\"></meter>{left} {more}"),
        };
        format!("<dt>{} <small>{}</small><dd>{state}", escape(limit), escape(rate))
    };
    let tier = entry.tier.as_deref().map(|tier| format!(" ({})", escape(tier))).unwrap_or_default();
    let used = tongue.say_with(words::KEY_USE, &[&entry.allowed.to_string(), &entry.refused.to_string()]);
    format!(
        "<p><b>{}</b>{tier}. {used}</p>\n<dl>{}</dl>",
        escape(&entry.name),
        entry.quotas.iter().map(item).collect::<String>()
    )
}
