//! Rate-limit headers, and the 429 for scripts and for people.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde_json::json;
use tempfile::TempDir;

use super::limited;
use crate::support::{Browser, Node, Origin, Reply, eventually};

fn epoch_seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

#[test]
fn each_style_sends_its_own_headers_and_no_others() {
    let legacy = ["x-ratelimit-limit: 3", "x-ratelimit-remaining: 2", "x-ratelimit-reset: 600"];
    let ietf = [r#"ratelimit-policy: "only";q=3;w=1800"#, r#"ratelimit: "only";r=2;t=600"#];
    let both = [&legacy[..], &ietf].concat();
    for (style, expected) in [("x_ratelimit", &legacy[..]), ("ietf", &ietf), ("both", &both), ("none", &[])] {
        let origin = Origin::ok();
        let node = limited(&origin, "{rate: 6/h, burst: 3}", &[&format!("headers: {{style: {style}}}")]);

        let headers = node.get("/").send().headers;

        let sent = headers.iter().filter(|(name, _)| name.contains("ratelimit"));
        assert_eq!(sent.map(|(name, value)| format!("{name}: {value}")).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_fixed_window_resets_at_its_end_in_unix_time() {
    const WINDOW: u64 = 1000 * 86_400;
    let origin = Origin::ok();
    let node = limited(&origin, "{rate: 1/1000d, algorithm: fixed_window}", &["headers: {reset: epoch}"]);
    let end = (epoch_seconds() / WINDOW + 1) * WINDOW;

    let [allowed, refused] = [(); 2].map(|()| node.get("/").send());

    assert_eq!([allowed.number("x-ratelimit-reset"), refused.number("x-ratelimit-reset")], [end, end]);
    assert!(refused.number("retry-after").abs_diff(end - epoch_seconds()) < 30);
}

#[test]
fn retry_after_is_at_least_a_second_and_is_enough() {
    let origin = Origin::ok();
    let node = limited(&origin, "{rate: 4/s, burst: 1}", &[]);

    eventually("a request is refused", || node.get("/").send().header("retry-after") == Some("1"));
    std::thread::sleep(Duration::from_secs(1));

    assert_eq!(node.get("/").status(), 200);
}

#[test]
fn a_script_is_refused_in_json_and_keeps_its_connection() {
    let origin = Origin::ok();
    let node = limited(&origin, "1/h", &[]);
    let mut connection = node.get("/").connect().unwrap();

    let [_, head, refused] = ["GET", "HEAD", "GET"].map(|method| connection.ask(&node.request(method, "/")).unwrap());

    assert_eq!([head.status, refused.status], [429, 429]);
    assert_eq!(refused.header("content-type"), Some("application/json"));
    assert_eq!(refused.header("cache-control"), Some("no-store"));
    assert_eq!(refused.number("x-ratelimit-remaining"), 0);
    assert!((3500..=3600).contains(&refused.number("retry-after")));
    let expected = json!({
        "error": "rate_limit_exceeded",
        "message": "Too many requests",
        "retry_after_seconds": refused.number("retry-after"),
        "request_id": refused.header("x-request-id").unwrap(),
    });
    assert_eq!(refused.json(), expected);
}

#[test]
fn the_operators_message_and_page_are_used_and_the_message_stays_text() {
    let (origin, folder) = (Origin::ok(), Arc::new(TempDir::new().unwrap()));
    std::fs::write(folder.path().join("refused.html"), "<p>{{status}}: {{ message }}</p>").unwrap();
    let node = Node::start_in(
        folder,
        &origin,
        r#"
        limits: {only: 1/h}
        routes: [{upstream: site, limits: [only]}]
        refusal: {message: 'Sabar, "ya" <3', page: refused.html}"#,
    );
    node.get("/").send();

    let accepting = |types| node.get("/").header("Accept", types).send();

    assert_eq!(accepting("text/html,*/*;q=0.8").text(), "<p>429: Sabar, &quot;ya&quot; &lt;3</p>");
    assert_eq!(accepting("text/html;q=0.5, application/json").json()["message"], r#"Sabar, "ya" <3"#);
}

#[test]
fn a_reader_is_told_on_a_page_how_long_to_wait() {
    let origin = Origin::ok();
    let node = limited(&origin, "{rate: 6/h, burst: 1}", &[]);
    let mut browser = Browser::start();
    node.get("/").send();

    browser.open(&format!("http://{}/", node.listeners[0]));

    browser.until("/Too many requests[^]*try again by itself in 9:5/.test(document.body.innerText)");
    assert!(node.get("/").header("Accept", "text/html").send().text().contains("try again in 10 minutes"));
}

#[test]
fn only_a_script_from_an_allowed_origin_can_read_the_429() {
    let origin = Origin::new(|_| Reply::new(200, "<p>App</p>").header("Content-Type", "text/html"));
    let app = |host: &str| format!("http://{host}:{}", origin.address.port());
    let routes = format!("routes: [{{upstream: site, limits: [only], cors_origins: ['{}']}}]", app("app.test"));
    let node = Node::start(&origin, &format!("limits: {{only: 1/h}}\nbans: {{enabled: false}}\n{routes}"));
    node.get("/").send();
    let mut browser = Browser::start();

    for (host, expected) in [("app.test", json!([429, true])), ("other.test", json!("blocked"))] {
        browser.open(&app(host));
        // The second needs a preflight, which is itself over the limit.
        for options in ["{}", "{method: 'PUT', headers: {'x-api-key': 'a'}}"] {
            let read = "r => [r.status, r.headers.get('retry-after') > 0], () => 'blocked'";
            let script = format!("fetch('http://{}/', {options}).then({read})", node.listeners[0]);
            assert_eq!(browser.evaluate(&script), expected, "{host} {options}");
        }
    }
}
