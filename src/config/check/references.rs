//! Names of lists and crawlers that are not defined, and databases that are missing.

use crate::config::crawlers;
use crate::config::diagnostic::{Fault, Span, quoted};
use crate::config::limits::KeyPart;
use crate::config::lists::CLOUDFLARE;
use crate::config::matching::{Match, values};
use crate::config::reader::Reader;
use crate::config::root::Config;
use crate::config::scalar::Name;
use crate::config::value::At;

pub fn check_sections(config: &Config, reader: &mut Reader<'_>) {
    for name in config.lists_outside_matches() {
        list(name, config, reader);
    }
    for (name, limit) in config.limits.iter() {
        let has = |part| limit.key.contains(&part).then_some(name.at);
        databases(has(KeyPart::Country), has(KeyPart::Asn), config, reader);
    }
}

pub fn check_match(condition: &Match, config: &Config, reader: &mut Reader<'_>) {
    for it in condition.with_exceptions() {
        for name in values(&it.query)
            .filter(|name| name.starts_with('=') || name.split('=').take(1).any(|name| name.contains(['&', '?', ','])))
        {
            let help = "write each by itself, as in [s, q, action=login]";
            reader.error(name.at, Fault::new(format!("{} is not a parameter's name", quoted(name)), help));
        }
        for name in values(&it.lists) {
            list(name, config, reader);
        }
        for name in values(&it.bots).filter(|name| config.bots.called(name.as_str()).is_empty()) {
            let listed = config.bots.verify.iter().map(|bot| bot.name.as_str());
            reader.error(name.at, Fault::unknown("crawler", name.as_str(), crawlers::names().chain(listed)));
        }
        databases(it.countries.as_ref().map(|key| key.at), it.asns.as_ref().map(|key| key.at), config, reader);
    }
}

fn list(name: &At<Name>, config: &Config, reader: &mut Reader<'_>) {
    let known = || config.lists.names().chain([CLOUDFLARE]);
    if !known().any(|known| known == name.as_str()) {
        reader.error(name.at, Fault::unknown("list", name.as_str(), known()));
    }
}

/// `country` and `asn` are where each database is needed.
fn databases(country: Option<Span>, asn: Option<Span>, config: &Config, reader: &mut Reader<'_>) {
    let needs = [
        ("country", country.filter(|_| config.geo.country.is_none())),
        ("asn", asn.filter(|_| config.geo.asn.is_none())),
    ];
    for (key, at) in needs.into_iter().filter_map(|(key, at)| Some((key, at?))) {
        reader.error(
            at,
            Fault::new(format!("this needs the database `geo.{key}`"), format!("add geo: {{{key}: FILE.mmdb}}")),
        );
    }
}
