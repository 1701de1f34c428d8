use crate::support::{Node, Origin};

#[test]
fn a_request_reaches_the_origin_and_is_counted() {
    let origin = Origin::ok();
    let node = Node::start(&origin, "routes: [{name: site, upstream: site}]");

    let response = node.get("/page?a=1").from("127.0.0.7").send();

    assert_eq!((response.status, response.text().as_str()), (200, "ok"));
    let seen = origin.last();
    assert_eq!(seen.target, "/page?a=1");
    assert_eq!(seen.header("x-forwarded-for"), Some("127.0.0.7"));
    assert_eq!(node.metric(r#"tanggul_requests_total{decision="allowed",route="site"}"#), 1.0);
}

#[test]
fn a_browser_gets_the_origins_page() {
    let origin = Origin::new(|_| crate::support::Reply::new(200, "<h1>News</h1>").header("Content-Type", "text/html"));
    let node = Node::start(&origin, "routes: [{upstream: site}]");
    let mut browser = crate::support::Browser::start();

    browser.open(&format!("http://{}/", node.listeners[0]));

    assert_eq!(browser.evaluate("document.querySelector('h1').textContent"), "News");
}
