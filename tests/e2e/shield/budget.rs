//! `max_concurrent`, which works with the shield disabled.

use std::time::{Duration, Instant};

use super::{Site, hold_a_place, in_background, is_challenge, page};

#[test]
fn requests_beyond_max_concurrent_wait_for_a_place() {
    let site = Site::start();
    let node = site.node_with_budget("max_concurrent: 2, max_wait: 25s", "");

    let requests: Vec<_> = (0..5).map(|n| in_background(node.get(&format!("/hold/{n}")))).collect();

    node.await_metric(r#"tanggul_origin_waiting{upstream="site"}"#, 3.0);
    assert_eq!((node.metric("tanggul_origin_in_flight"), node.metric("tanggul_origin_budget")), (2.0, 2.0));
    assert!(site.origin.count() <= 2);
    site.open();
    assert!(requests.into_iter().all(|request| request.join().unwrap() == 200));
    node.await_metric("tanggul_origin_in_flight", 0.0);
}

#[test]
fn a_request_whose_wait_runs_out_gets_a_503_that_says_when_to_return() {
    let site = Site::start();
    let node = site.node_with_budget("max_concurrent: 1, max_wait: 200ms", "");
    hold_a_place(&node);

    let asked = Instant::now();
    let (program, browser) = (node.get("/a").send(), page(&node, "/a", "127.0.0.2").send());

    assert!(asked.elapsed() >= Duration::from_millis(400));
    assert_eq!((program.status, program.header("cache-control")), (503, Some("no-store")));
    assert_eq!(program.json()["error"], "overloaded");
    assert_eq!(program.json()["retry_after_seconds"], program.number("retry-after"));
    assert!(program.json()["message"].is_string() && program.json()["request_id"].is_string());
    assert!(browser.status == 503 && browser.text().contains("very busy") && !is_challenge(&browser));
    assert_eq!(node.metric(r#"tanggul_requests_total{decision="shed",route="site"}"#), 2.0);
    assert_eq!(node.access_log(2)[0]["decision"], "shed");
    assert_eq!(node.metric("tanggul_origin_waiting"), 0.0);
}

#[test]
fn cache_hits_spend_none_of_the_budget() {
    let site = Site::start();
    let node = site.node_with_budget("max_concurrent: 1, max_wait: 0s", "");
    node.get("/cached").send();
    node.await_metric("tanggul_origin_in_flight", 0.0);
    hold_a_place(&node);

    assert_eq!(node.get("/cached").statuses(3), [200; 3]);
    assert_eq!(node.get("/other").status(), 503);
}

#[test]
fn places_come_back_when_the_origin_fails_or_the_client_leaves() {
    let site = Site::start();
    let node = site.node_with_budget("max_concurrent: 1, max_wait: 25s", "");
    let request = node.request("POST", "/hold");
    let mut connection = request.connect().unwrap();
    connection.write(request.bytes()).unwrap();
    crate::support::eventually("the origin has the request", || site.origin.count() == 1);

    drop(connection);

    assert_eq!(node.get("/a").status(), 200);
    site.origin.stop();
    assert_eq!(node.get("/a").statuses(3), [502; 3]);
    node.await_metric("tanggul_origin_in_flight", 0.0);
}

#[test]
fn a_slow_upload_loses_its_place_but_a_finished_one_keeps_it() {
    let site = Site::start();
    let node = site.node_with_budget("max_concurrent: 1, max_wait: 25s", "connections: {streamed_uploads: 1}");
    let mut slow = node.get("/").connect().unwrap();
    slow.write("POST /a HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nx").unwrap();
    node.await_metric("tanggul_origin_in_flight", 1.0);

    in_background(node.request("POST", "/hold").body("whole"));

    crate::support::eventually("the whole one gets in", || site.origin.count() == 1);
    slow.write("x").unwrap();
    assert_eq!(slow.response().unwrap().status, 200);
    std::thread::sleep(Duration::from_millis(2500));
    assert_eq!(node.metric("tanggul_origin_in_flight"), 1.0);
}

#[test]
fn a_reload_that_raises_max_concurrent_keeps_the_count_and_lets_those_who_wait_in() {
    let site = Site::start();
    let node = site.node_with_budget("max_concurrent: 1, max_wait: 25s", "");
    hold_a_place(&node);
    let waiting = in_background(node.get("/a"));
    node.await_metric("tanggul_origin_waiting", 1.0);

    node.reload(&format!(
        "{}\nupstreams: {{site: {{servers: [{}], max_concurrent: 2}}}}",
        super::ROUTES,
        site.origin.url()
    ));

    assert_eq!(waiting.join().unwrap(), 200);
    node.await_metric("tanggul_origin_in_flight", 1.0);
}
