//! Hands one input from `scripts/fuzz` to the parsers that its first byte chooses. Any panic is a bug.

use std::net::Ipv4Addr;
use std::sync::LazyLock;

use crate::cache::{self, Cache, CacheKey, Purge, PurgeOrder, Site};
use crate::clock::Clock;
use crate::compression::Gain;
use crate::config::{self, Config, Directory, DnsName, Email, Rate};
use crate::downstream::http1_head;
use crate::engine::shield::{Keys, Shield, Visitor, claims_to_be_a_browser, is_page_request, ja4};
use crate::engine::{Circumstances, Engine, Policy, RedisState, Request, SECOND};
use crate::listener::{Scanner, parse_proxy_header};
use crate::message::hello::read_hello;
use crate::message::{Accepted, Coding, field_lines};
use crate::proxy::{ResponseHead, Selection, Source, read_response};
use crate::replay::{LogFormat, Parser};
use crate::state::acme::Record;
use crate::telemetry::Metrics;

const NOW: u64 = 1_800_000_000 * SECOND;
const SETTINGS: &str = "listeners: [80]\nupstreams: {site: localhost}\nbots: {verify: google}\nmax_tracked_keys: 64\n\
    rules: [{match: {path_regex: '^/go(.*)', hosts: '*.example'}, redirect: '{scheme}://{host}{1}{query}'},\
    {match: {extensions: php, not: [{cookies: 'a*=b'}, {user_agent_regex: '^a'}, {bots: search}]}, action: deny},\
    {match: {query: a}, redirect: '{path}?next={path}{query}'}]\n\
    limits: {a: {rate: 5/s, key: [client, 'cookie:a', 'query:s']}}\n\
    routes: [{match: {paths: [/search, /a*/*b], hosts: '*.example'}, upstream: site, limits: a},\
    {upstream: site, limits: a, cache: {drop_query: 'utm_*'}}]\n";

/// One for each syntax of forwarding header.
static NODES: LazyLock<Vec<(Config, Policy, Engine, Shield)>> = LazyLock::new(|| {
    let node = |header| {
        let config = parse(&format!("{SETTINGS}client_ip: {{trusted_proxies: 127.0.0.1, header: {header}}}"))?;
        let (policy, engine) = (Policy::new(&config), Engine::new(&config, false));
        Some((config, policy, engine, Shield::new(Keys::new(["secret"]))))
    };
    ["x-forwarded-for", "forwarded"].map(node).into_iter().collect::<Option<_>>().expect("the settings are valid")
});

static CACHE: LazyLock<&Cache> = LazyLock::new(|| {
    let metrics = Metrics::new().expect("the metrics are valid");
    Cache::leak(&NODES[0].0.cache, 1, Clock::start(), metrics.into()).expect("the cache has no disk")
});

pub fn feed(input: &[u8]) {
    let Some((kind, bytes)) = input.split_first() else { return };
    let text = String::from_utf8_lossy(bytes);
    match kind {
        b'0' => drop(connection(bytes)),
        // Keys that name a file are left out, so that nothing on the machine is opened.
        b'1' if !["file", "page", "ranges", "geo", "tls", "acme", "\\"].iter().any(|key| text.contains(key)) => {
            drop(parse(&text).map(|config| Policy::new(&config)))
        }
        b'2' => drop((Rate::parse(&text), config::duration(&text), config::network(&text))),
        b'3' => {
            drop((Parser::default().parse(bytes), LogFormat::parse(&text).map(|it| Parser::new(Some(it)).parse(bytes))))
        }
        b'4' => {
            let hello = read_hello(bytes);
            drop((ja4(&hello), hello.ticket(), hello.first_protocol(), hello.groups()))
        }
        b'5' => drop((Purge::parse(&text, false), PurgeOrder::parse(&[], false, &[text.to_string()], true))),
        b'6' => drop(response(bytes.into())),
        b'7' => drop(crate::networks::read_list(bytes)),
        b'8' => drop((DnsName::parse(&text), Email::parse(&text), Directory::parse(&text))),
        b'9' => drop(Record::parse(bytes).map(|record| crate::acme::next_task(&record.changed(|_| {})))),
        b'a' => drop(fields(bytes)),
        b'b' => drop(disk(bytes)),
        b'c' => crate::html::push_filled(&mut String::new(), &text, &[("a", &text)]),
        _ => {}
    }
}

fn parse(yaml: &str) -> Option<Config> {
    config::parse("fuzz", yaml, "".as_ref(), &|_| None).ok().map(|loaded| loaded.config)
}

fn response(mut unread: bytes::BytesMut) -> Option<()> {
    let mut body = read_response(&mut unread, &Default::default(), |head| head.body).ok()??;
    body.decode(&mut unread).ok().map(drop)
}

/// Ranges, validators and lifetimes. The fields are both the request's and the response's.
fn fields(lines: &[u8]) -> Option<()> {
    let (fields, body) = (&field_lines(lines).collect::<Vec<_>>(), [0; 200]);
    cache::fuzz::fields(fields, NODES[0].0.routes.last()?.cache_options()?, NOW);
    let length = Some(body.len() as u64);
    let head = ResponseHead {
        source: Source::Origin,
        status: 200,
        reason: "",
        fields,
        unfiltered: &[],
        length,
        has_body: true,
    };
    let selection = Selection::of(&Request::new(Ipv4Addr::LOCALHOST.into(), "GET", b"/", fields)?, &head)?;
    let (mut promised, mut sent) = (None, 0);
    selection.with_head(&head, |head| promised = head.length);
    let mut cutter = selection.into_cutter()?;
    body.chunks(33).for_each(|piece| cutter.cut(piece.to_vec().into(), |data| sent += data.len() as u64));
    assert_eq!(promised, Some(sent));
    Some(())
}

fn disk(bytes: &[u8]) -> Option<()> {
    let request = Request::new(Ipv4Addr::LOCALHOST.into(), "GET", b"/", &[])?;
    cache::fuzz::files(&CACHE, &CacheKey::new(&request, Site::default(), None), bytes);
    Some(())
}

fn connection(bytes: &[u8]) -> Option<()> {
    parse_proxy_header(bytes);
    Scanner::new().scan(bytes);
    let head = http1_head::parse(&bytes[..http1_head::end(bytes, 0)?]).ok()?;
    let request = Request::new(Ipv4Addr::LOCALHOST.into(), head.method, head.target, &head.headers)?;
    is_page_request(&request);
    claims_to_be_a_browser(&request);
    Accepted::of(&head.headers).ranked(Coding::ALL);
    Gain::of(200, &head.headers, None, Default::default());
    for (config, policy, engine, shield) in NODES.iter() {
        let mut who = policy.identify(&request);
        who.ruling = policy.ruling(&request, &who, Circumstances::unknown(true, NOW));
        engine.decide(policy, &request, &who, RedisState::Alone, NOW);
        let visitor = Visitor { policy, request: &request, who: &who, ja4: None };
        shield.challenge(&visitor, &shield.rank(&visitor, NOW), 0, NOW);
        shield.redeem(&visitor, Default::default(), NOW);
        CacheKey::new(&request, Site { is_proxied: true, ..Site::default() }, config.routes.last()?.cache_options())
            .vary(&["cookie".to_owned(), "accept-encoding".to_owned()], &head.headers);
    }
    Some(())
}
