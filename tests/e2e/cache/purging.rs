//! Purges, on one node and across a fleet.

use rustix::process::Signal;

use super::*;
use crate::support::RedisServer;

fn purge(node: &Node, url: &str, prefix: bool) -> Response {
    order_purge(node, json!({"url": url, "prefix": prefix}))
}

/// Fetches each `host/path`, and says which were hits.
fn hits<const N: usize>(node: &Node, urls: [&str; N]) -> [bool; N] {
    urls.map(|url| {
        let (host, target) = url.split_at(url.find('/').unwrap());
        is_hit(&node.get(target).header("Host", host).send())
    })
}

/// Two nodes, of which the second is known to hear the first's purges.
fn pair(origin: &Origin, redis: &RedisServer) -> [Node; 2] {
    let yaml = format!("redis: {}\n{CACHING}", redis.patient());
    let nodes = [(); 2].map(|()| Node::start(origin, &yaml));
    eventually("the fleet is in touch", || {
        purge(&nodes[0], "/nothing", false).status == 200 && nodes[1].metric("tanggul_cache_purges_total") > 0.0
    });
    nodes
}

#[test]
fn a_purge_by_url_takes_every_variant_of_that_url_alone() {
    let origin = numbering("Cache-Control: max-age=600\nVary: Accept-Language");
    let node = Node::start(&origin, "routes: [{upstream: site, cache: {drop_query: [ref]}}]");
    let urls = ["a.example/1", "a.example:81/1", "a.example/10", "a.example/1?page=2", "b.example/1"];
    let english = node.get("/1").header("Host", "a.example").header("Accept-Language", "en");
    hits(&node, urls);
    english.send();

    let answer = purge(&node, "https://A.example/1?ref=mail", false);

    assert_eq!(answer.json(), json!({"purged": "a.example/1?ref=mail", "fleet": false}));
    assert_eq!(hits(&node, urls), [false, false, true, true, true]);
    assert!(!is_hit(&english.send()));
    assert_eq!(hits(&node, urls), [true; 5]);
}

#[test]
fn a_purge_takes_a_prefix_or_a_path_on_every_host() {
    let origin = numbering(FRESH);
    let node = Node::start(&origin, CACHING);
    let urls =
        ["a.example/news/1", "a.example/news/2?page=2", "a.example/sport", "b.example/news/1", "b.example/sport"];
    hits(&node, urls);

    purge(&node, "http://a.example/news/", true);
    assert_eq!(hits(&node, urls), [false, false, true, true, true]);

    purge(&node, "/sport", false);
    assert_eq!(hits(&node, urls), [true, true, false, true, false]);
}

#[test]
fn what_is_not_a_url_is_refused_and_no_client_can_purge() {
    let origin = Origin::new(|request| reply(if request.method == "GET" { 200 } else { 405 }, FRESH, ""));
    let node = Node::start(&origin, CACHING);
    node.get("/").send();

    assert_eq!(purge(&node, "ftp://localhost/", true).status, 400);
    assert_eq!(node.request("PURGE", "/").status(), 405);

    assert!(is_hit(&node.get("/").send()));
}

#[test]
fn a_page_that_was_being_fetched_during_a_purge_is_not_kept() {
    for prefix in [false, true] {
        let (latch, wait) = Latch::new();
        let origin = scripted(move |number, _| {
            wait();
            reply(200, FRESH, number.to_string())
        });
        let node = Node::start(&origin, CACHING);
        let early = Crowd::send(&node, node.get("/page"), 1);
        await_count(&origin, 1);

        purge(&node, "localhost/page", prefix);
        let late = Crowd::send(&node, node.get("/page"), 1);
        latch.open();

        assert_eq!([early.bodies(), late.bodies()], [["1"], ["2"]]);
    }
}

#[test]
fn a_purged_page_does_not_stand_in_for_a_failing_origin() {
    let origin = numbering("Cache-Control: max-age=60, stale-if-error=600\nAge: 100");
    let node = Node::start(&origin, CACHING);
    node.get("/page").send();
    origin.stop();

    purge(&node, "localhost/page", false);

    assert_eq!(node.get("/page").status(), 502);
}

#[test]
fn a_purge_reaches_the_other_nodes() {
    let (origin, redis) = (numbering(FRESH), RedisServer::start());
    let [first, second] = pair(&origin, &redis);
    hits(&second, ["a.example/page", "a.example/news/1", "a.example/kept"]);

    assert_eq!(purge(&first, "a.example/page", false).json()["fleet"], true);
    purge(&first, "a.example/news", true);

    eventually("the prefix is purged", || hits(&second, ["a.example/news/1"]) == [false]);
    assert_eq!(hits(&second, ["a.example/page", "a.example/kept"]), [false, true]);
}

#[test]
fn a_node_that_was_out_of_touch_catches_up_on_purges() {
    let (origin, redis) = (numbering(FRESH), RedisServer::start());
    let [first, second] = pair(&origin, &redis);
    hits(&second, ["a.example/page", "a.example/kept"]);

    second.process.signal(Signal::STOP);
    redis.run::<u64>("CLIENT KILL TYPE normal");
    eventually("the purge is announced", || purge(&first, "a.example/page", false).status == 200);
    second.process.signal(Signal::CONT);

    eventually("the page is purged", || hits(&second, ["a.example/page"]) == [false]);
    assert_eq!(hits(&second, ["a.example/kept"]), [true]);
}

#[test]
fn a_node_that_missed_more_purges_than_redis_keeps_empties_its_cache() {
    let (origin, redis) = (numbering(FRESH), RedisServer::start());
    let [_first, second] = pair(&origin, &redis);
    let stream = redis.run::<Vec<String>>("KEYS *purges*").remove(0);
    hits(&second, ["a.example/page"]);

    second.process.signal(Signal::STOP);
    redis.run::<u64>("CLIENT KILL TYPE normal");
    redis.run::<()>(&format!("EVAL for\ti=1,1000\tdo\tredis.call('XADD',KEYS[1],'*','json','')end 1 {stream}"));
    second.process.signal(Signal::CONT);

    eventually("the cache is emptied", || hits(&second, ["a.example/page"]) == [false]);
}

#[test]
fn a_purge_that_the_fleet_cannot_hear_is_an_error_but_applies_here() {
    let (origin, redis) = (numbering(FRESH), RedisServer::start());
    let [node, _] = pair(&origin, &redis);
    hits(&node, ["a.example/page"]);

    drop(redis);

    assert_eq!(purge(&node, "a.example/page", false).status, 503);
    assert_eq!(hits(&node, ["a.example/page"]), [false]);
}

#[test]
fn the_command_purges_and_says_what() {
    let origin = numbering(FRESH);
    let node = Node::start(&origin, CACHING);
    let urls = ["a.example/news/1", "a.example/sport", "a.example/sports"];
    hits(&node, urls);

    let prefix = node.command(&["purge", "http://a.example/news/", "--prefix"]);
    let exact = node.command(&["purge", "http://a.example/sport"]);

    assert!(prefix.stdout.starts_with(b"Purged a.example/news/*") && exact.status.success(), "{prefix:?}");
    assert_eq!(hits(&node, urls), [false, false, true]);
    assert_eq!(node.command(&["purge", "ftp://a.example/"]).status.code(), Some(1));
}

/// An origin that tags each page with the segments of its path, in the way that the first of them names.
fn tagging() -> Origin {
    scripted(|number, request| {
        let tags: Vec<_> = request.target.split('/').skip(1).collect();
        let field = match tags[0] {
            "fastly" => format!("Surrogate-Key: {}", tags.join(" ")),
            _ => format!("Cache-Tag: {}", tags.join(", ")),
        };
        reply(200, &format!("{FRESH}\n{field}"), number.to_string())
    })
}

#[test]
fn a_tag_takes_every_page_that_bears_it_on_every_node_and_no_reader_sees_it() {
    let (origin, redis) = (tagging(), RedisServer::start());
    let nodes = pair(&origin, &redis);
    let urls = ["a/fastly/post-7/home", "b/other/Post-7", "a/fastly/post-70", "a/other/home"];
    assert_eq!(nodes.each_ref().map(|node| hits(node, urls)), [[false; 4]; 2]);

    assert!(nodes[0].command(&["purge", "--tag", "post-7"]).status.success());

    assert_eq!(nodes.each_ref().map(|node| hits(node, urls)), [[false, false, true, true]; 2]);
    for response in ["/fastly/x", "/fastly/x", "/other/x"].map(|path| nodes[0].get(path).send()) {
        assert_eq!((response.header("surrogate-key"), response.header("cache-tag")), (None, None));
    }
}

#[test]
fn a_batch_takes_urls_and_tags_or_is_refused_whole() {
    let origin = tagging();
    let node = Node::start(&origin, CACHING);
    let urls = ["a/1", "a/2", "a/3/x", "a/4"];
    hits(&node, urls);
    let many: Vec<_> = (0..1001).map(|number| format!("a/{number}")).collect();

    for bad in [json!({"urls": ["a/4", "ftp://a/"]}), json!({"urls": many}), json!({}), json!({"tags": [" "]})] {
        assert_eq!(order_purge(&node, bad).status, 400);
    }
    assert_eq!(order_purge(&node, json!({"urls": ["a/1", "/2"], "tags": ["x", "y"]})).status, 200);

    assert_eq!(hits(&node, urls), [false, false, false, true]);
}

#[test]
fn a_page_that_is_purged_softly_is_served_while_one_request_fetches_it_anew() {
    let (latch, wait) = Latch::new();
    let origin = scripted(move |number, _| {
        if number > 1 {
            wait();
        }
        reply(200, FRESH, number.to_string())
    });
    let node = Node::start(&origin, CACHING);
    node.get("/page").send();

    assert!(node.command(&["purge", "/page", "--soft"]).status.success());

    assert_eq!([(); 3].map(|()| body(node.get("/page"))), ["1"; 3]);
    latch.open();
    eventually("it is refreshed", || body(node.get("/page")) == "2");
    assert_eq!((body(node.get("/page")), origin.count()), ("2".to_owned(), 2));
}

#[test]
fn the_purge_token_can_purge_and_nothing_else() {
    let origin = numbering(FRESH);
    let admin = "admin: {address: 127.0.0.1:0, token: operator-0123456789, purge_token: newsroom-0123456789}";
    let node = Node::start(&origin, &format!("{admin}\n{CACHING}"));
    let status = |method, path, token: &str, json: &str| {
        let request = node.admin(method, path).header("Authorization", &format!("Bearer {token}-0123456789"));
        request.header("Content-Type", "application/json").body(json).status()
    };
    hits(&node, ["a/1"]);

    let purges = ["stranger", "newsroom", "operator"].map(|by| status("POST", "/api/v1/purge", by, r#"{"url":"/1"}"#));

    assert_eq!((purges, hits(&node, ["a/1"])), ([401, 200, 200], [false]));
    assert_eq!(status("POST", "/api/v1/bans", "newsroom", r#"{"client":"192.0.2.1"}"#), 403);
    assert_eq!(status("GET", "/api/v1/status", "newsroom", ""), 403);
}

#[test]
fn wordpress_purges_a_page_or_the_site_from_its_own_address_alone() {
    let origin = numbering(FRESH);
    let node = Node::start(&origin, &format!("cache: {{purge_from: [127.0.0.2]}}\n{CACHING}"));
    let urls = ["a.example/", "a.example/post/", "b.example/post/"];
    let purge = |target, from| node.request("PURGE", target).header("Host", "a.example").from(from);
    hits(&node, urls);

    assert_eq!(purge("/", "127.0.0.3").status(), 403);
    assert_eq!(purge("/", "127.0.0.3").header("X-Forwarded-For", "127.0.0.2").status(), 403);
    assert_eq!(purge("/", "127.0.0.2").header("X-Forwarded-For", "192.0.2.1").status(), 403);
    assert_eq!(purge("/post/", "127.0.0.2").header("X-Purge-Method", "default").status(), 200);
    assert_eq!(hits(&node, urls), [true, false, true]);

    assert_eq!(purge("/.*", "127.0.0.2").header("X-Purge-Method", "regex").status(), 200);
    assert_eq!(hits(&node, urls), [false, false, true]);
    assert!(origin.received().iter().all(|request| request.method == "GET"));
}

#[test]
fn escapes_match_in_either_case_a_final_star_is_a_prefix_and_a_thousand_long_urls_are_taken() {
    let origin = numbering(FRESH);
    let node = Node::start(&origin, CACHING);
    let urls = ["a/caf%c3%a9", "a/caf%C3%A9", "a/Caf%C3%A9", "a/b%c3%bccher/1"];
    hits(&node, urls);
    let mut many: Vec<_> = (0..998).map(|number| format!("https://a/{number:0200}")).collect();
    many.extend(["/café", "/bücher/*"].map(String::from));

    assert_eq!(order_purge(&node, json!({"urls": many})).status, 200);

    assert_eq!(hits(&node, urls), [false, false, true, false]);
}
