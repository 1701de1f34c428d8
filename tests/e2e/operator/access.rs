//! Who may use the admin API.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{TOKEN, WITH_TOKEN, assert_says, complaint, said, site};
use crate::support::{Browser, Node, Origin, Reply, Request, tanggul};

fn basic(password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("anyone:{password}")))
}

/// A node whose admin listener is on every interface, reached through loopback.
fn off_loopback(origin: &Origin, token: &str) -> Node {
    let mut node = site(origin, &[&format!("admin: {{address: 0.0.0.0:0, token: '{token}'}}")]);
    node.admin.set_ip([127, 0, 0, 1].into());
    node
}

#[test]
fn the_api_and_the_dashboard_take_the_token_as_bearer_or_basic_and_nothing_else() {
    let origin = Origin::ok();
    let node = site(&origin, &[WITH_TOKEN]);

    for path in ["/", "/dashboard.js", "/api/v1/status", "/api/v1/bans", "/api/v1/keys", "/api/v1/clients"] {
        let status = |authorization: &str| node.admin("GET", path).header("Authorization", authorization).status();
        let right = [&format!("Bearer {TOKEN}"), &format!("bearer {TOKEN}"), &basic(TOKEN)];
        let wrong = ["Bearer a-long-secre", "Bearer a-long-secrets", "Bearer", TOKEN, &basic(""), "Basic ?"];

        assert_eq!((right.map(|value| status(value)), wrong.map(status)), ([200; 3], [401; 6]), "{path}");
        assert!(node.admin("GET", path).send().header("www-authenticate").unwrap().starts_with("Basic"));
    }
}

#[test]
fn commands_read_the_token_from_the_environment() {
    let origin = Origin::ok();
    let node = site(&origin, &[WITH_TOKEN]);
    let ban = |token: &str| {
        let arguments = ["bans", "add", "192.0.2.1", "--for", "1h", "--admin", &format!("http://{}", node.admin)];
        tanggul().args(arguments).env("TANGGUL_ADMIN_TOKEN", token).output().unwrap()
    };

    assert_says(&complaint(node.command(&["status"])), &["set TANGGUL_ADMIN_TOKEN"]);
    assert_says(&complaint(ban("a-guess")), &["missing or wrong"]);
    assert_eq!(node.metric("tanggul_bans_active"), 0.0);
    assert!(ban(TOKEN).status.success());
    node.await_log("operator banned");
    assert!(!node.process.output().contains(TOKEN));
}

#[test]
fn off_loopback_the_api_is_closed_until_it_has_a_token() {
    let origin = Origin::ok();
    let (closed, open) = (off_loopback(&origin, ""), off_loopback(&origin, TOKEN));
    let statuses = |node: &Node, token: &str| {
        ["/", "/api/v1/status", "/metrics"]
            .map(|path| node.admin("GET", path).header("Authorization", &format!("Bearer {token}")).status())
    };

    assert_eq!(statuses(&closed, ""), [403, 403, 200]);
    assert_says(&complaint(closed.command(&["status"])), &["needs `admin.token`"]);
    assert_eq!(statuses(&open, TOKEN), [200; 3]);
}

#[test]
fn without_a_token_only_loopbacks_names_are_answered() {
    let origin = Origin::ok();
    let node = site(&origin, &[]);
    let status = |host: &str| node.admin("GET", "/api/v1/status").header("Host", host).status();

    assert_eq!(["localhost:9480", "LOCALHOST", "127.0.0.1:1", "[::1]:9480"].map(status), [200; 4]);
    assert_eq!(["other.test", "localhost.other.test", "127.0.0.1.other.test", "192.0.2.1"].map(status), [403; 4]);
}

#[test]
fn a_password_that_the_browser_remembers_is_of_no_use_to_another_site() {
    let origin = Origin::ok();
    let node = site(&origin, &[WITH_TOKEN]);
    let reload = node.admin("POST", "/api/v1/reload").header("Authorization", &basic(TOKEN));
    let with = |name: &str, value: &str| Request::header(reload.clone(), name, value).status();

    assert_eq!(["http://other.test", "http://localhost:1", "null"].map(|page| with("Origin", page)), [403; 3]);
    assert_eq!(["cross-site", "same-site"].map(|site| with("Sec-Fetch-Site", site)), [403; 2]);
    assert_eq!(with("Origin", "http://localhost"), 200);
}

#[test]
fn a_page_on_another_origin_cannot_drive_an_api_that_has_no_token() {
    let pages = Origin::new(|_| Reply::new(200, "<body>").header("Content-Type", "text/html"));
    let node = site(&pages, &[]);
    said(&node, &["bans", "add", "192.0.2.1", "--for", "1h"]);
    let attempts = |api: &str| {
        format!(
            r#"Promise.all([
                fetch("{api}/bans", {{method: "POST", mode: "no-cors", body: '{{"client": "192.0.2.2", "for": "1h"}}'}}),
                fetch("{api}/reload", {{method: "POST", mode: "no-cors", referrerPolicy: "no-referrer"}}),
                fetch("{api}/bans/192.0.2.1", {{method: "DELETE"}}),
                fetch("{api}/bans"),
            ].map(call => call.then(answer => answer.status, () => "blocked")))"#
        )
    };
    let (mut browser, api) = (Browser::start(), format!("http://{}/api/v1", node.admin));

    // Status 0 is an answer that arrived, but that the page may not read.
    for page in [pages.url(), format!("http://other.test:{}", pages.address.port())] {
        browser.open(&page);
        assert_eq!(browser.evaluate(&attempts(&api)), serde_json::json!([0, 0, "blocked", "blocked"]), "{page}");
    }
    browser.evaluate(&format!(
        "document.body.innerHTML = '<form method=post action={api}/reload></form>'; document.forms[0].submit()"
    ));
    browser.until("document.body.textContent.includes('no request from another site')");
    // A name that has been pointed at loopback is of the same origin as the API.
    browser.open(&format!("http://rebound.test:{}/healthz", node.admin.port()));
    assert_eq!(browser.evaluate(&attempts("/api/v1")), serde_json::json!([403, 403, 403, 403]));

    let bans = said(&node, &["bans", "list"]);
    assert!(bans.contains("192.0.2.1") && !bans.contains("192.0.2.2"), "{bans}");
    assert_eq!(node.metric("tanggul_reloads_total"), 0.0);
}
