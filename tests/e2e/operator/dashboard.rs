//! The dashboard, in Chromium.

use std::sync::Arc;

use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use super::{KEY, TOKEN, WITH_TOKEN, said, site, two_sites};
use crate::support::{Browser, Node, Origin, RedisServer, Reply, eventually, tanggul};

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
    let signature = json!({"id": "abc", "description": description, "share_of_excess": 0.9, "share_of_usual": 0.001});
    browser.evaluate(&format!(
        "const real = fetch;
        window.fetch = async (...call) => {{
            const body = await (await real(...call)).json();
            body.statuses?.[0].shield.signatures.push({signature});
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

    shows(&mut browser, "#clients", "192.0.2.1 limited: limit hourly 5 2 /story reader/1");
    shows(&mut browser, "#routes", "site 9 2");
    shows(&mut browser, "#keys", "acme partner 4 0 hourly 4 of 10");
    shows(&mut browser, "#origins", &format!("{} site up", origin.address));
    shows(&mut browser, "#shield", "Raised mode: always");
    shows(&mut browser, "#redis", "None");
    let drawn = "[...document.querySelectorAll('path[data-series]')].filter(path => path.getBBox().height > 0)";
    let is_drawn = format!("{drawn}.map(path => path.dataset.series).join() == 'allowed,limited,2xx,4xx'");
    browser.until(&is_drawn);
    dashboard(&node, "").until(&is_drawn);

    node.process.signal(Signal::KILL);
    shows(&mut browser, "#trouble", "The node cannot be reached");
}

/// A real click, or with `times` of 2 a double click, on the button with this label.
fn click(browser: &mut Browser, label: &str, times: u8) {
    let button = format!("document.querySelector({})", json!(format!("button[aria-label='{label}']")));
    browser.until(&format!("{button}?.checkVisibility()"));
    let place = browser
        .evaluate(&format!("{button}.scrollIntoView({{block: 'center'}}); {button}.getBoundingClientRect().toJSON()"));
    let [x, y] = ["x", "y"].map(|axis| place[axis].as_f64().unwrap() + 8.0);
    for count in 1..=times {
        for kind in ["mousePressed", "mouseReleased"] {
            browser.call(
                "Input.dispatchMouseEvent",
                json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": count}),
            );
        }
        // The second click of two lands on whatever has moved there.
        if count < times {
            browser.until(&format!("!{button}"));
        }
    }
}

fn press(browser: &mut Browser, key: &str) {
    let (code, text) = if key == "Enter" { (13, "\r") } else { (9, "") };
    for kind in ["keyDown", "keyUp"] {
        browser.call(
            "Input.dispatchKeyEvent",
            json!({"type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text}),
        );
    }
}

/// Types over what a field holds, and presses Enter.
fn enter(browser: &mut Browser, field: &str, text: &str) {
    // A hidden form has its text already, but takes no typing.
    browser.until(&format!("document.querySelector({}).checkVisibility()", json!(field)));
    browser.evaluate(&format!("field = document.querySelector({}); field.focus(); field.select()", json!(field)));
    browser.call("Input.insertText", json!({"text": text}));
    press(browser, "Enter");
}

fn rows(browser: &mut Browser, count: usize) {
    browser.until(&format!("document.querySelector('#bans').rows.length == {count}"));
}

#[test]
fn opened_with_the_token_in_its_url_it_lists_all_bans_and_searches_bans_clients_and_requests() {
    let origin = Origin::ok();
    let node = site(&origin, &[WITH_TOKEN, "bans: {action: reject}"]);
    (0..120).for_each(|n| ban(&node, &format!("192.0.2.{n}"), "one of many"));
    ban(&node, "203.0.113.0/24", "A Mistake");
    let refusal = node.get("/story").for_client("203.0.113.7").send();
    let mut browser = dashboard(&node, &format!("operator:{TOKEN}@"));
    shows(&mut browser, "#ban-count", "100 of 121");

    browser.evaluate("document.querySelector('#more-bans').click()");
    rows(&mut browser, 121);
    for (text, found) in [("mistake", 1), ("192.0.2.11", 1), ("192.0.2.0/28", 16), ("203.0.113.7", 1)] {
        enter(&mut browser, "#search input", text);
        rows(&mut browser, found);
    }
    shows(&mut browser, "#found", "Banned as 203.0.113.0/24");
    enter(&mut browser, "#search input", refusal.header("x-request-id").unwrap());
    shows(&mut browser, "#found", "by an operator's ban on 203.0.113.0/24: A Mistake");
}

#[test]
fn a_double_click_lifts_one_ban_which_can_be_put_back_and_a_network_asks_first() {
    let origin = Origin::ok();
    let node = site(&origin, &["bans: {action: reject}"]);
    ["192.0.2.1", "192.0.2.2", "192.0.2.3"].iter().for_each(|client| ban(&node, client, "one of three"));
    let mut browser = dashboard(&node, "");
    let before = said(&node, &["bans", "list", "--json"]);

    click(&mut browser, "Unban 192.0.2.3", 2);
    shows(&mut browser, "#outcome", "Lifted 1 ban on 192.0.2.3");
    click(&mut browser, "Undo", 1);

    shows(&mut browser, "#outcome", "Put back 1 ban");
    assert_eq!(said(&node, &["bans", "list", "--json"]), before);
    for (answer, left) in [("Cancel", 4), ("Only this ban", 3), ("All of them", 0)] {
        ban(&node, "192.0.2.0/24", "the network");
        rows(&mut browser, 4);
        click(&mut browser, "Unban 192.0.2.0/24", 1);
        shows(&mut browser, "#question", "also holds 3 other bans");
        browser.screenshot("dashboard-question");
        click(&mut browser, answer, 1);
        rows(&mut browser, left);
    }
}

#[test]
fn it_asks_for_the_token_and_says_when_that_is_wrong_or_has_changed() {
    let origin = Origin::ok();
    let node = site(&origin, &[WITH_TOKEN]);
    let mut browser = Browser::phone();
    browser.open(&format!("http://{}/", node.admin));
    shows(&mut browser, "#signin", "Sign in with the admin token");

    enter(&mut browser, "#signin input", "sandi salah ✓");
    shows(&mut browser, "#signin-trouble", "That token is wrong");
    browser.screenshot("dashboard-sign-in");
    enter(&mut browser, "#signin input", TOKEN);
    shows(&mut browser, "#link", "Live");
    node.reload(&std::fs::read_to_string(node.path("tanggul.yaml")).unwrap().replace(TOKEN, "another-long-secret"));

    shows(&mut browser, "#signin-trouble", "token has changed");
    assert_eq!(node.admin("GET", "/").header("Accept", "text/html").status(), 401);
}

#[test]
fn its_orders_reach_the_fleet_by_keyboard_and_it_says_when_one_has_not() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let nodes = two_sites(&origin, &redis);
    let ask = |client: &str, agent: &str| nodes[1].get("/").for_client(client).header("User-Agent", agent).status();
    assert_eq!(ask("192.0.2.1", "tool/1 (a, b)"), 200);
    let mut browser = dashboard(&nodes[0], "");
    shows(&mut browser, "#fleet", "Nodes 2");

    click(&mut browser, "Rule for tool/1 (a, b)", 1);
    press(&mut browser, "Enter");
    shows(&mut browser, "#outcome", "The rule user_agents_tool_1_a_b is in force");
    assert_eq!([ask("192.0.2.2", "tool/1 (a, b)"), ask("192.0.2.2", "reader b)")], [403, 200]);
    click(&mut browser, "Remove the rule user_agents_tool_1_a_b", 1);
    shows(&mut browser, "#outcome", "is removed");
    click(&mut browser, "Revoke acme", 1);
    click(&mut browser, "Revoke", 1);
    shows(&mut browser, "#keys", "acme revoked");
    enter(&mut browser, "#purge input", "/story");
    shows(&mut browser, "#outcome", "Purged /story");
    browser.evaluate("mode = document.querySelector('#mode select'); mode.value = 'always'; mode.focus()");
    ["Tab", "Enter"].iter().for_each(|key| press(&mut browser, key));
    nodes[1].await_metric("tanggul_shield_active", 1.0);
    click(&mut browser, "Make every node read its file again", 1);
    shows(&mut browser, "#outcome", "2 nodes reloaded");

    nodes[1].process.signal(Signal::STOP);
    enter(&mut browser, "#ban input", "192.0.2.9");
    shows(&mut browser, "#outcome", "done on 1 of 2 nodes");
    shows(&mut browser, "#trouble", "No word from");
    browser.screenshot("dashboard-fleet");
}

#[test]
fn it_shows_an_origin_that_answers_500_and_whom_the_shield_has_turned_away() {
    let origin = Origin::new(|_| Reply::new(500, ""));
    let node = Node::start(&origin, "shield: {mode: always}\naccess: {allow: [127.0.0.1]}\nroutes: [{upstream: site}]");
    node.get("/").statuses(10);
    let page =
        node.get("/").from("127.0.0.9").header("Accept", "text/html").header("User-Agent", "Mozilla/5.0 Firefox/140.0");
    assert_eq!(page.statuses(40), [503; 40]);

    let mut browser = dashboard(&node, "");

    shows(&mut browser, "#origin", "0 of 1 up");
    shows(&mut browser, "#clients", "127.0.0.9 challenged: shield, class stranger 40 40");
    shows(&mut browser, "#reasons", "challenged: shield, class stranger 40");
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
