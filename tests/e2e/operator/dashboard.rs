//! The dashboard, in Chromium.

use std::sync::Arc;

use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use super::{KEY, TOKEN, WITH_TOKEN, said, site};
use crate::support::{Browser, Node, Origin, eventually, tanggul};

/// `credentials` are empty, or `user:token@`.
fn dashboard(node: &Node, credentials: &str) -> Browser {
    let mut browser = Browser::start();
    browser.open(&format!("http://{credentials}{}/", node.admin));
    shows(&mut browser, "#link", "Live");
    browser
}

/// Waits for an element to show `text`, with each run of white space as one space.
#[track_caller]
fn shows(browser: &mut Browser, selector: &str, text: &str) {
    let shown = format!("document.querySelector({}).innerText.replace(/\\s+/g, ' ')", json!(selector));
    browser.until(&format!("{shown}.includes({})", json!(text)));
}

/// Adds a signature to each status that the page gets, since a real one takes a flood.
fn plant_signature(browser: &mut Browser, description: &str) {
    let signature = json!({"description": description, "share_of_excess": 0.9, "share_of_usual": 0.001});
    browser.evaluate(&format!(
        "const real = fetch;
        window.fetch = async (...call) => {{
            const body = await (await real(...call)).json();
            body.shield?.signatures.push({signature});
            return Response.json(body);
        }}"
    ));
}

fn ban(node: &Node, client: &str, reason: &str) {
    let order = json!({"client": client, "for": "1h", "reason": reason}).to_string();
    let request = node.admin("POST", "/api/v1/bans").header("Authorization", &format!("Bearer {TOKEN}"));
    assert_eq!(request.body(order).status(), 201);
}

#[test]
fn it_follows_traffic_keys_and_the_shield_and_says_when_the_node_is_gone() {
    let origin = Origin::ok();
    let node = site(&origin, &[]);
    let mut browser = dashboard(&node, "");

    node.get("/story").for_client("192.0.2.1").header("User-Agent", "reader/1").statuses(5);
    node.get("/").header("X-Api-Key", KEY).statuses(4);
    said(&node, &["shield", "always"]);

    shows(&mut browser, "#clients", "192.0.2.1 5 2 /story reader/1");
    shows(&mut browser, "#routes", "/s 9 2");
    shows(&mut browser, "#keys", "acme partner 4 0 hourly 4 of 10");
    shows(&mut browser, "#origins", &format!("{} site up", origin.address));
    shows(&mut browser, "#shield", "Raised mode: always");
    shows(&mut browser, "#redis", "None");
    let drawn = "[...document.querySelectorAll('#chart path')].filter(path => path.getBBox().height > 0)";
    assert_eq!(
        browser.evaluate(&format!("{drawn}.map(path => path.classList[0])")),
        json!(["grid", "allowed", "limited"])
    );

    node.process.signal(Signal::KILL);
    shows(&mut browser, "#trouble", "The node cannot be reached");
}

#[test]
fn opened_with_the_token_in_its_url_it_lists_fifty_bans_and_lifts_the_one_that_is_clicked() {
    let origin = Origin::ok();
    let node = site(&origin, &[WITH_TOKEN, "bans: {action: reject}"]);
    (0..60).for_each(|n| ban(&node, &format!("192.0.2.{n}"), "one of many"));
    ban(&node, "203.0.113.0/24", "a mistake");
    let mut browser = dashboard(&node, &format!("operator:{TOKEN}@"));
    shows(&mut browser, "#more-bans", "50 of 61");
    assert_eq!(browser.evaluate("document.querySelector('#bans').rows.length"), 50);

    browser.evaluate(r#"document.querySelector('[aria-label="Unban 203.0.113.0/24"]').click()"#);

    shows(&mut browser, "#more-bans", "50 of 60");
    assert_eq!(["203.0.113.7", "192.0.2.7"].map(|client| node.get("/").for_client(client).status()), [200, 429]);
}

#[test]
fn hostile_user_agents_paths_reasons_and_signatures_stay_text_and_fit_a_phone() {
    let origin = Origin::ok();
    let node = site(&origin, &[]);
    let markup = "\"'><img/src=x/onerror=window.ran=1><script>window.ran=1</script>";
    let hostile = format!("{markup}{}", "W".repeat(60));
    node.get(&format!("/{hostile}")).for_client("2001:db8:1234:5678::1").header("User-Agent", &hostile).send();
    ban(&node, "192.0.2.1", &hostile);

    let mut browser = dashboard(&node, "");
    plant_signature(&mut browser, &hostile);
    let phone = json!({"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": false});
    browser.call("Emulation.setDeviceMetricsOverride", phone);

    shows(&mut browser, "#clients", &format!("/{hostile} {hostile}"));
    shows(&mut browser, "#bans", &hostile);
    shows(&mut browser, "#signatures", &format!("{hostile} 90% 0.1%"));
    browser.screenshot("dashboard-phone");
    assert_eq!(
        browser.evaluate("[document.querySelectorAll('main img, main script').length, 'ran' in window]"),
        json!([0, false])
    );
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= innerWidth"), true);
    let policy = node.admin("GET", "/").send().header("content-security-policy").unwrap().to_owned();
    assert!(policy.starts_with("default-src 'none'; script-src 'self';"), "{policy}");
}

#[test]
fn the_demos_visitors_give_it_clients_a_key_and_cache_hits_to_show() {
    let arguments = ["demo", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"];
    let node = Node::launch(tanggul().args(arguments), Arc::new(TempDir::new().unwrap()));
    let api = |route: &str| node.admin("GET", &format!("/api/v1/{route}")).send();

    eventually("the scraper is seen", || api("clients").text().contains("203.0.113.66"));
    eventually("the key is used", || api("keys").json()[0]["allowed"].as_u64() > Some(0));
    eventually("the cache is hit", || api("status").json()["cache"]["results"]["hit"].as_u64() > Some(0));
}
