//! nginx's patterns and variables, typed where they are only text.

use crate::config::diagnostic::{Fault, Span, quoted};
use crate::config::matching::{Match, values};
use crate::config::reader::Reader;

/// The starts of the names of nginx's variables.
const VARIABLES: &str = "host uri args arg_ is_args query_string scheme request remote_ server_ http_ cookie_ proxy_ \
    upstream_ binary_remote_addr document_ connection_upgrade ssl_ geoip time_ msec status";

pub fn patterns(it: &Match, reader: &mut Reader<'_>) {
    let mut warn = |at: Span, text: &str, help: &str| {
        reader.warn(
            at,
            Fault::new(format!("{} looks like a regular expression, and is read as text", quoted(text)), help),
        );
    };
    for path in values(&it.paths).chain(values(&it.exact)) {
        let text = String::from_utf8_lossy(&path.written);
        // `/.*` is also how one writes "every dotfile", and `/wp-config.*` any ending.
        if text.contains(['\\', '|', '^', '['])
            || text.ends_with('$')
            || text.contains("(.")
            || text[1..].contains("/.*")
        {
            warn(path.at, &text, "move it to `path_regex`; in `paths`, a prefix covers all that lies below it");
        }
    }
    for extension in values(&it.extensions).filter(|extension| extension.0.contains(['\\', '|', '$', '('])) {
        warn(extension.at, &extension.0, "write them like [jpg, css]");
    }
    for agent in values(&it.user_agents).filter(|agent| is_regex(&agent.0) || agent.0.contains('*')) {
        warn(agent.at, &agent.0, "write each as plain text, like [curl, wget], or use `user_agent_regex`");
    }
    let header_values = it.headers.iter().flat_map(|headers| headers.0.iter()).flat_map(|(_, values)| values.iter());
    for value in header_values.filter(|value| is_regex(value)) {
        warn(value.at, value, "`*` stands for any text, and a list for one of several values");
    }
    for cookie in values(&it.cookies).filter(|cookie| is_regex(&cookie.name) || cookie.name.starts_with('$')) {
        warn(cookie.at, &cookie.name, "write the cookie's name; `*` stands for any text");
    }
    for host in values(&it.hosts).filter(|host| host.0.starts_with(['~', '.', '$']) || host.0 == "_") {
        let help = "write news.example and \"*.news.example\"; for every host, leave `hosts` out";
        reader.warn(host.at, Fault::new(format!("{} is nginx's pattern, and no host name", quoted(&host.0)), help));
    }
    for regex in values(&it.path_regex).chain(values(&it.user_agent_regex)) {
        if regex.as_str().starts_with('~') {
            let help = "leave out nginx's `~` or `~*`; letter case makes no difference here";
            reader.warn(regex.at, Fault::new("this `~` is part of the regular expression", help));
        }
    }
    for regex in values(&it.path_regex)
        .filter(|regex| regex.as_str().strip_prefix('^').is_some_and(|rest| rest.starts_with(char::is_alphabetic)))
    {
        reader.warn(regex.at, Fault::new("this can never match, since a path starts with a slash", "start it with ^/"));
    }
    for agent in values(&it.user_agents).filter(|agent| agent.0 == "-") {
        let help = "for a missing one, which nginx logs so, write user_agent_regex: ['^$']";
        reader.warn(agent.at, Fault::new("this takes every User-Agent with a hyphen", help));
    }
    for (name, _) in it.headers.iter().flat_map(|headers| headers.0.iter()) {
        if let Some(header) = name.as_str().trim_start_matches('$').strip_prefix("http_") {
            let help = format!("write {}", header.replace('_', "-"));
            reader.warn(name.at, Fault::new("this is nginx's variable, and no header's name", help));
        }
    }
    for regex in values(&it.path_regex).filter(|regex| regex.as_str().contains(r"\?")) {
        let help = "match a parameter with `query: [name]`";
        reader.warn(regex.at, Fault::new("`path_regex` sees the path without its query", help));
    }
}

pub fn variables(text: &str, at: Span, reader: &mut Reader<'_>) {
    if let Some(name) = names(text).find(|name| VARIABLES.split(' ').any(|start| name.starts_with(start))) {
        let help = "Tanggul sets Host, X-Real-IP and the X-Forwarded headers itself, and fills in nothing here";
        reader.warn(at, Fault::new(format!("nginx's {} is sent as it stands", quoted(&format!("${name}"))), help));
    }
}

pub fn variables_in_redirect(text: &str, at: Span, reader: &mut Reader<'_>) {
    let Some(name) = names(text).next() else { return };
    let help = "write {path}{query} for $request_uri, {path} for $uri, {query} for $is_args$args, and {1} for $1";
    reader.warn(at, Fault::new(format!("nginx's {} is sent as it stands", quoted(&format!("${name}"))), help));
}

/// The words that follow a `$`.
fn names(text: &str) -> impl Iterator<Item = &str> {
    let words =
        text.split('$').skip(1).filter_map(|rest| rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next());
    words.filter(|word| !word.is_empty())
}

fn is_regex(text: &str) -> bool {
    text.starts_with(['~', '^']) || text.ends_with('$') || text.contains(['\\', '|'])
}
