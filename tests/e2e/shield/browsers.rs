//! The challenge in Chromium, as people have set it up and as sites embed it.

use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::json;

use super::Site;
use crate::support::{Browser, Node, Origin, Reply, eventually};

const EASY: &str = "shield: {mode: always, challenge_bits: 8}\nclient_ip: {trusted_proxies: [127.0.0.1]}";
const CHALLENGED: &str = r#"tanggul_requests_total{decision="challenged"}"#;
const IS_IN: &str = "document.querySelector('h1')?.textContent == 'News'";
const MESSAGE: &str = "document.getElementById('say').textContent";

/// A balancer in front of the node. It names each request's client in turn, and adds `field` to each response.
fn balancer(node: &Node, clients: &'static [&str], field: &'static str) -> Origin {
    let (to, turn) = (node.listeners[0], AtomicUsize::new(0));
    Origin::raw(move |seen, stream| {
        let request = crate::support::Request::new(to, &seen.method, &seen.target);
        let request = seen.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let response = request.for_client(clients[turn.fetch_add(1, SeqCst) % clients.len()]).try_send()?;
        let fields: String = response.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        write!(stream.get_mut(), "HTTP/1.1 {} Status\r\n{field}{fields}\r\n{}", response.status, response.text())
    })
}

fn other_site(html: String) -> Origin {
    Origin::new(move |_| Reply::new(200, html.clone()).header("Content-Type", "text/html"))
}

fn url(host: &str, server: &Origin, target: &str) -> String {
    format!("http://{host}:{}{target}", server.address.port())
}

#[test]
fn a_browser_that_blocks_cookies_is_told_so_once() {
    let (site, mut browser) = (
        Site::start(),
        Browser::with_preferences(json!({"profile": {"default_content_setting_values": {"cookies": 2}}})),
    );
    let node = site.node(EASY);

    browser.open(&format!("http://news.test:{}/", node.listeners[0].port()));

    browser.until(&format!("{MESSAGE}.includes('needs cookies')"));
    browser.screenshot("challenge-without-cookies");
    browser.until("performance.now() > 4000");
    assert_eq!(node.metric(CHALLENGED), 1.0);
}

#[test]
fn a_browser_with_no_javascript_or_under_a_strict_policy_sees_its_place_and_gets_in() {
    for (has_scripts, field) in [(false, ""), (true, "Content-Security-Policy: default-src 'self'\r\n")] {
        let (site, mut browser) = (Site::start(), Browser::start());
        let node = site.node(EASY);
        let front = balancer(&node, &["192.0.2.1"], field);
        browser.call("Emulation.setScriptExecutionDisabled", json!({"value": !has_scripts}));

        browser.open(&url("news.test", &front, "//2026/story?from=/a&b=1#comments"));

        assert!(browser.evaluate(MESSAGE).as_str().unwrap().contains("number 1 in line"));
        browser.screenshot(if has_scripts { "challenge-under-a-policy" } else { "challenge-without-scripts" });
        browser.until(IS_IN);
        let seen = &site.origin.received()[0];
        assert!(seen.header("referer").is_none() && seen.target.ends_with("/2026/story?from=/a&b=1"));
    }
}

#[test]
fn a_page_in_another_sites_frame_gets_in_though_its_address_alternates() {
    let (site, mut browser) = (Site::start(), Browser::start());
    let node = site.node(EASY);
    let front = balancer(&node, &["192.0.2.1", "198.51.100.1"], "");
    let other = other_site(format!("<iframe src='{}'></iframe>", url("news.test", &front, "/story")));

    browser.open(&url("other.test", &other, "/"));

    eventually("the origin is asked", || site.origin.count() > 0);
    assert_eq!((site.origin.last().target.as_str(), node.metric(CHALLENGED)), ("/story", 1.0));
}

#[test]
fn the_page_opens_at_its_fragment_and_the_origin_sees_the_first_referer() {
    let (site, mut browser) = (Site::start(), Browser::start());
    let node = site.node(EASY);
    let story = format!("http://news.test:{}/long?a=1#part-7", node.listeners[0].port());
    let other = other_site(format!("<a href='{story}'>Read</a>"));
    browser.open(&url("other.test", &other, "/"));

    browser.evaluate("document.querySelector('a').click()");

    browser.until(&format!("{IS_IN} && scrollY > 1000"));
    assert_eq!(browser.evaluate("location.href"), story);
    let seen = &site.origin.received()[0];
    assert_eq!(
        (seen.target.as_str(), seen.header("referer")),
        ("/long?a=1", Some(url("other.test", &other, "/").as_str()))
    );
}
