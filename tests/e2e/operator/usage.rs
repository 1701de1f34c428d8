//! `api_keys.usage_path`.

use serde_json::json;

use super::{KEY, site, two_sites};
use crate::support::{Browser, Origin, RedisServer};

#[test]
fn a_holder_reads_its_own_use_and_quota_for_free_even_when_that_is_spent() {
    let origin = Origin::ok();
    let node = site(&origin, &[]);
    let usage = node.get("/usage").header("X-Api-Key", KEY);
    let figures = || {
        let own = usage.send().json();
        json!([own["name"], own["tier"], own["allowed"], own["refused"], own["quotas"][0]["remaining"]])
    };

    assert_eq!(figures(), json!(["acme", "partner", 0, 0, 10]));
    node.get("/").header("X-Api-Key", KEY).statuses(11);

    assert_eq!(figures(), json!(["acme", "partner", 10, 1, 0]));
    assert_eq!((usage.send().header("cache-control"), origin.count()), (Some("no-store"), 10));
}

#[test]
fn without_a_listed_key_there_is_nothing_to_read() {
    let origin = Origin::ok();
    let node = site(&origin, &[]);

    for request in [node.get("/usage"), node.get("/usage").header("X-Api-Key", "acme")] {
        let response = request.send();
        assert_eq!((response.status, &response.json()["error"]), (401, &json!("unknown_key")));
    }
}

#[test]
fn the_quota_is_the_whole_fleets() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let [one, other] = two_sites(&origin, &redis);
    one.get("/").header("X-Api-Key", KEY).statuses(4);

    let usage = other.get("/usage").header("X-Api-Key", KEY).send().json();

    assert_eq!(json!([usage["quotas"][0]["remaining"], usage["quotas"][0]["source"]]), json!([6, "fleet"]));
}

#[test]
fn in_a_browser_the_page_asks_for_the_key_and_keeps_it_out_of_the_url() {
    let origin = Origin::ok();
    let node = site(&origin, &[]);
    node.get("/").header("X-Api-Key", KEY).statuses(4);
    let (mut browser, url) = (Browser::start(), format!("http://{}/usage", node.listeners[0]));
    browser.open(&url);

    for (key, shown) in [("a-guess", "not known here"), ("ключ", "could not be checked"), (KEY, "6 of 10")] {
        browser
            .evaluate(&format!("document.querySelector('input').value = '{key}'; document.forms[0].requestSubmit()"));
        browser.until(&format!("document.querySelector('main').textContent.includes('{shown}')"));
    }

    browser.screenshot("usage");
    assert_eq!(browser.evaluate("location.href"), url);
}
