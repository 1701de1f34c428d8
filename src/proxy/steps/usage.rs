//! `api_keys.usage_path`: a key's own quota and use, for its holder.

use crate::html::{escape, fill};
use crate::node::{KeyEntry, QuotaEntry};
use crate::proxy::answer::Answer;
use crate::proxy::context::RequestContext;

const PAGE: &str = include_str!("usage.html");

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
    let content = match entry {
        Some(entry) => table(&entry),
        None if request.header(header).is_some() => "<p>That key is not known here.</p>".to_owned(),
        None => "<p>Enter your key to see what is left of its quota.</p>".to_owned(),
    };
    Answer::Page { status, html: fill(PAGE, &[("header", header)]).replace("{{content}}", &content) }
}

fn table(entry: &KeyEntry) -> String {
    let row = |QuotaEntry { limit, rate, capacity, remaining, .. }: &QuotaEntry| {
        format!(
            "<tr><td>{}<td>{}<td><meter max=\"{capacity}\" value=\"{remaining}\"></meter> {remaining} of {capacity}",
            escape(limit),
            escape(rate)
        )
    };
    let tier = entry.tier.as_deref().map(|tier| format!(", tier {}", escape(tier))).unwrap_or_default();
    format!(
        "<p><b>{}</b>{tier}. Since it started, this server has allowed {} of its requests and refused {}.</p>\n\
         <table><tr><th>Limit<th>Rate<th>Left now{}</table><p></p>",
        escape(&entry.name),
        entry.allowed,
        entry.refused,
        entry.quotas.iter().map(row).collect::<String>(),
    )
}
