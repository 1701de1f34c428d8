//! `free` and `success`, as the shipped policies use them.

use std::thread::{scope, sleep};
use std::time::Duration;

use serde_json::json;
use test_case::{test_case, test_matrix};

use super::{CARRIER, answer, bans, served, shipped, site};
use crate::support::{Browser, Node, Origin, Reader, RedisServer, Request};

const IMAGE: (&str, &str) = ("Accept", "image/avif,image/*");

/// Slow enough that a whole page's requests are at it together.
fn slow_site() -> Origin {
    Origin::new(|request| {
        sleep(Duration::from_millis(200));
        answer(request)
    })
}

fn at_once(count: usize, request: impl Fn(usize) -> Request) -> Vec<u16> {
    scope(|scope| {
        let threads: Vec<_> = (0..count).map(request).map(|request| scope.spawn(move || request.status())).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn pages_left(node: &Node) -> usize {
    served(&node.get("/missing"), 31)
}

#[test_matrix(["news", "wordpress"], [1, 3])]
fn a_hundred_images_at_once_all_load_and_spend_no_page(policy: &str, nodes: usize) {
    let (origin, redis) = (slow_site(), RedisServer::start());
    let more = if nodes > 1 { format!("redis: {}", redis.patient()) } else { String::new() };
    let nodes: Vec<_> = (0..nodes).map(|_| shipped(policy, &origin, &more)).collect();
    redis.await_followers(if more.is_empty() { 0 } else { nodes.len() });

    let statuses =
        at_once(100, |n| nodes[n % nodes.len()].get(&format!("/_next/image?url={n}")).header(IMAGE.0, IMAGE.1));

    assert_eq!(statuses, [200; 100]);
    assert_eq!(nodes[0].get("/missing").send().number("x-ratelimit-remaining"), 29);
}

#[test]
fn an_image_that_claims_nothing_is_given_back_too() {
    let origin = site();
    let node = shipped("news", &origin, "");

    assert_eq!(served(&node.get("/_next/image?url=a"), 100), 100);
    assert_eq!(pages_left(&node), 30);
}

#[test_case("/missing.jpg", ("X-None", "1"))]
#[test_case("/missing", IMAGE)]
#[test_case("/missing", ("Sec-Fetch-Dest", "video"))]
fn a_page_that_is_asked_for_as_an_asset_is_paid_for_as_a_page(path: &str, (name, value): (&str, &str)) {
    let origin = slow_site();
    let node = shipped("news", &origin, "");

    at_once(100, |n| node.get(&format!("{path}?{n}")).header(name, value));

    assert_eq!((origin.count(), pages_left(&node)), (30, 0));
}

#[test]
fn hammering_missing_images_earns_a_ban_but_a_page_of_broken_ones_does_not() {
    let origin = site();
    let node = shipped("wordpress", &origin, "");
    let missing = node.get("/wp-content/uploads/missing.jpg");

    assert_eq!((served(&missing.clone().header(IMAGE.0, IMAGE.1), 60), bans(&node)), (30, 0.0));
    assert_eq!((served(&missing.from(CARRIER), 60), bans(&node)), (30, 1.0));
}

#[test]
fn hits_are_free_but_for_the_limit_on_articles() {
    let origin = site();
    let node = shipped("news", &origin, "");
    let forged = node.get("/articles/cached").header(IMAGE.0, IMAGE.1);

    assert_eq!(served(&node.get("/articles/cached"), 300), 300);

    assert!((300..320).contains(&served(&forged, 340)));
    assert_eq!((served(&node.get("/articles/1/cached.jpg"), 5), origin.count(), pages_left(&node)), (5, 6, 29));
}

#[test]
fn prefetches_spend_no_page_and_have_a_bound_of_their_own() {
    let origin = site();
    let node = shipped("news", &origin, "");

    assert_eq!(served(&node.get("/story").header("Sec-Purpose", "prefetch"), 100), 16);

    assert_eq!(served(&node.get("/a.jpg"), 20), 20);
    assert_eq!((bans(&node), pages_left(&node)), (0.0, 30));
}

#[test]
fn sixty_calls_pass_with_their_preflights_and_the_script_reads_its_quota() {
    let (origin, app, mut browser) = (site(), site(), Browser::start());
    let node = shipped("api", &origin, "");
    browser.open(&format!("http://app.test:{}/", app.address.port()));

    let read = browser.evaluate(&format!(
        "(async () => {{
            const all = [];
            for (let n = 0; n < 61; n++) all.push(await fetch('http://{}/v1/' + n, {{headers: {{'x-app': '1'}}}}));
            return [all.filter(it => it.ok).length, all[0].headers.get('x-ratelimit-remaining'), all[60].status];
        }})()",
        node.listeners[0]
    ));

    assert_eq!((read, origin.count()), (json!([60, "59", 429]), 120));
    let exposed = node.get("/v1").from(CARRIER).header("Origin", "http://app.test").send();
    assert!(exposed.all("access-control-expose-headers")[0].starts_with("X-Total, Retry-After"));
}

#[test_matrix(["news", "wordpress"], ["pwd=wrong", "reauth=1"])]
fn only_failed_logins_count_though_they_are_answered_with_200(policy: &str, wrong: &str) {
    let origin = site();
    let node = shipped(policy, &origin, "");
    let login = |form: &str| node.request("POST", "/wp-login.php").body(form);

    assert_eq!(login("pwd=right").statuses(10), [302; 10]);
    assert_eq!(served(&login(wrong), 6), 5);
}

#[test]
fn a_login_earns_the_editors_quota_and_a_forged_cookie_does_not() {
    let origin = site();
    let node = shipped("wordpress", &origin, "");
    let (mut editor, mut forger) = (Reader::at(CARRIER), Reader::at(CARRIER));

    editor.send(node.request("POST", "/wp-login.php").body("pwd=right"));
    forger.cookies.insert("wordpress_logged_in_1".into(), "editor".into());

    let quota = |reader: &Reader| reader.dress(node.get("/wp-json/wp/v2/posts")).send().number("x-ratelimit-limit");
    assert_eq!([quota(&editor), quota(&forger)], [300, 30]);
}

#[test]
fn a_limit_without_these_settings_counts_everything_and_sets_no_cookie() {
    let origin = site();
    let node = Node::start(&origin, "limits: {all: 4/h}\nroutes: [{upstream: site, limits: [all], cache: true}]");
    let mut reader = Reader::at(CARRIER);

    let requests =
        [node.get("/"), node.get("/"), node.get("/a.jpg"), node.get("/").header("Purpose", "prefetch"), node.get("/")];

    assert_eq!(requests.map(|request| reader.send(request).status), [200, 200, 200, 200, 429]);
    assert!(reader.cookies.is_empty());
}
