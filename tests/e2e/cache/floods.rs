//! Many requests for one URL, and many URLs for one page.

use std::io::BufRead;

use super::*;

/// Numbers its bodies, and waits before every answer from the `first_held` on.
fn held(headers: &'static str, first_held: usize) -> (Origin, Latch) {
    let (latch, wait) = Latch::new();
    let origin = scripted(move |number, _| {
        if number >= first_held {
            wait();
        }
        reply(200, headers, number.to_string())
    });
    (origin, latch)
}

#[test]
fn concurrent_misses_make_one_origin_request() {
    let (origin, latch) = held(FRESH, 1);
    let node = Node::start(&origin, CACHING);

    let crowd = Crowd::send(&node, node.get("/"), 40);
    latch.open();

    let responses = crowd.responses();
    assert!(responses.iter().all(|response| response.text() == "1"));
    assert!(responses.iter().any(|response| cache_status(response).ends_with("detail=collapsed")));
    assert_eq!(origin.count(), 1);
}

/// Answers in the language that is asked for. The first latch holds `id` back, the second all others.
fn polyglot() -> (Origin, Latch, Latch) {
    let ((first, wait_first), (rest, wait_rest)) = (Latch::new(), Latch::new());
    let origin = Origin::new(move |request| {
        let language = request.header("accept-language").unwrap();
        if language == "id" {
            wait_first()
        } else {
            wait_rest()
        }
        reply(200, "Cache-Control: max-age=600\nVary: Accept-Language", language)
    });
    (origin, first, rest)
}

fn speakers(node: &Node, language: &str) -> Crowd {
    Crowd::send(node, node.get("/").header("Accept-Language", language), 3)
}

#[test]
fn a_variant_is_fetched_once_for_those_who_came_before_and_after_it_was_known_to_be_one() {
    let (origin, first, rest) = polyglot();
    let node = Node::start(&origin, CACHING);
    let pioneers = speakers(&node, "id");
    await_count(&origin, 1);

    let early = speakers(&node, "en");
    first.open();
    await_count(&origin, 2);
    let late = speakers(&node, "en");
    rest.open();

    assert_eq!([pioneers, early, late].map(Crowd::bodies), [["id"; 3], ["en"; 3], ["en"; 3]]);
    assert_eq!(origin.count(), 2);
}

#[test]
fn those_who_waited_for_another_variant_fetch_theirs_side_by_side_and_once() {
    let (origin, first, rest) = polyglot();
    let node = Node::start(&origin, CACHING);
    let pioneers = speakers(&node, "id");
    await_count(&origin, 1);
    let languages = ["ar", "de", "en", "es", "fr", "ja", "jv", "ms", "su"];

    let crowds = languages.map(|language| speakers(&node, language));
    first.open();
    await_count(&origin, 1 + languages.len());
    rest.open();

    assert_eq!(pioneers.bodies(), ["id"; 3]);
    assert_eq!(crowds.map(Crowd::bodies), languages.map(|language| [language; 3]));
    assert_eq!(origin.count(), 1 + languages.len());
}

#[test]
fn those_who_waited_for_what_cannot_be_shared_all_fetch_their_own_at_once() {
    for headers in ["Cache-Control: private", "Cache-Control: no-cache\nETag: \"a\""] {
        let ((first, wait_first), (rest, wait_rest)) = (Latch::new(), Latch::new());
        let origin = scripted(move |number, _| {
            if number == 1 {
                wait_first()
            } else {
                wait_rest()
            }
            reply(200, headers, number.to_string())
        });
        let node = Node::start(&origin, CACHING);

        let crowd = Crowd::send(&node, node.get("/"), 8);
        first.open();
        await_count(&origin, 8);
        rest.open();

        let mut bodies = crowd.bodies();
        bodies.sort();
        assert_eq!(bodies, ["1", "2", "3", "4", "5", "6", "7", "8"], "{headers}");
    }
}

#[test]
fn requests_for_a_url_that_is_known_not_to_be_shared_do_not_queue() {
    for headers in ["Cache-Control: no-store", "Cache-Control: no-cache\nETag: \"a\""] {
        let (origin, latch) = held(headers, 2);
        let node = Node::start(&origin, CACHING);
        node.get("/").send();

        let crowd = Crowd::send(&node, node.get("/"), 8);

        await_count(&origin, 9);
        latch.open();
        assert!(!crowd.responses().iter().any(is_hit));
    }
}

#[test]
fn a_url_that_becomes_cacheable_is_stored_at_once() {
    let origin = scripted(|number, _| reply(200, if number == 1 { "" } else { FRESH }, number.to_string()));
    let node = Node::start(&origin, CACHING);

    assert_eq!([(); 3].map(|()| body(node.get("/"))), ["1", "2", "2"]);
}

#[test]
fn a_first_client_that_reads_nothing_does_not_hold_up_the_others() {
    let (latch, wait) = Latch::new();
    let origin = sized(wait);
    let node = Node::start(&origin, CACHING);
    let request = node.get("/8000000");
    let mut idler = request.connect().unwrap();
    idler.write(request.bytes()).unwrap();
    await_count(&origin, 1);

    let crowd = Crowd::send(&node, request, 3);
    // Longer than a body of unknown length is held back for.
    std::thread::sleep(Duration::from_millis(1200));
    latch.open();

    let whole = pattern(8_000_000);
    assert!(crowd.responses().iter().all(|response| response.body == whole));
    assert_eq!(origin.count(), 1);
    assert!(idler.response().unwrap().body == whole);
}

#[test]
fn a_fill_goes_on_when_its_client_hangs_up() {
    let (origin, latch) = held(FRESH, 1);
    let node = Node::start(&origin, CACHING);
    let mut leaver = node.get("/").connect().unwrap();
    leaver.write(node.get("/").bytes()).unwrap();
    await_count(&origin, 1);

    drop(leaver);
    let crowd = Crowd::send(&node, node.get("/"), 5);
    latch.open();

    let bodies = crowd.bodies();
    assert!(bodies.iter().all(|body| *body == bodies[0]), "{bodies:?}");
    assert!(origin.count() <= 2);
}

#[test]
fn those_who_wait_take_a_fill_that_outlasts_its_own_lifetime() {
    let (latch, wait) = Latch::new();
    let origin = Origin::raw(move |_, stream| {
        stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\n")?;
        wait();
        stream.get_mut().write_all(b"page")
    });
    let node = Node::start(&origin, "routes: [{upstream: site, cache: {ttl: 100ms}}]");

    let crowd = Crowd::send(&node, node.get("/"), 5);
    eventually("all have arrived", || node.admin("GET", "/api/v1/clients").send().json()[0]["requests"] == 5);
    std::thread::sleep(Duration::from_millis(500));
    latch.open();

    assert_eq!(crowd.bodies(), ["page"; 5]);
    assert_eq!(origin.count(), 1);
}

#[test]
fn a_cacheable_stream_is_not_kept_from_its_client() {
    let (latch, wait) = Latch::new();
    let origin = Origin::raw(move |_, stream| {
        write!(stream.get_mut(), "HTTP/1.1 200 OK\r\n{FRESH}\r\nTransfer-Encoding: chunked\r\n\r\n6\r\nfirst\n\r\n")?;
        wait();
        stream.get_mut().write_all(b"0\r\n\r\n")
    });
    let node = Node::start(&origin, CACHING);
    let mut connection = node.get("/").connect().unwrap();

    connection.write(node.get("/").bytes()).unwrap();

    assert!(connection.0.lines().any(|line| line.unwrap() == "first"));
    latch.open();
}

#[test]
fn dropped_parameters_do_not_bust_the_cache() {
    let origin = numbering(FRESH);
    let node = Node::start(&origin, "routes: [{upstream: site, cache: {drop_query: ['utm_*', fbclid]}}]");
    let targets = ["/?utm_source=a&page=2", "/?page=2&fbclid=b", "/?page=2&%75tm_x=c", "/?page=3", "/?fbclid=d", "/"];

    assert_eq!(targets.map(|target| body(node.get(target))), ["1", "1", "1", "2", "3", "3"]);
    assert_eq!(origin.received()[0].target, "/?page=2");
}

#[test]
fn only_the_listed_parameters_count_when_a_route_lists_them() {
    let origin = numbering(FRESH);
    let node = Node::start(&origin, "routes: [{upstream: site, cache: {keep_query: [page]}}]");

    assert_eq!(["/?x=1", "/?y=2", "/?", "/?x=3&page=2"].map(|target| body(node.get(target))), ["1", "1", "1", "2"]);
    assert_eq!(origin.last().target, "/?page=2");
}

#[test]
fn the_shipped_policy_drops_tracking_parameters() {
    let origin = numbering(FRESH);
    let mut command = crate::support::tanggul();
    command.args(["run", "--upstream", &origin.url(), "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"]);
    let node = Node::launch(&mut command, Arc::new(tempfile::TempDir::new().unwrap()));

    let targets = ["/articles/1?utm_source=a", "/articles/1?fbclid=b&gclid=c", "/articles/1"];

    assert_eq!(targets.map(|target| body(node.get(target))), ["1"; 3]);
}

#[test]
fn a_flood_of_new_urls_stays_within_the_memory_and_leaves_the_hot_page() {
    let origin = sized(|| ());
    let node = Node::start(&origin, &format!("cache: {{memory: 1MiB}}\n{CACHING}"));
    node.get("/30000/hot").statuses(3);
    let mut connection = node.get("/").connect().unwrap();

    (0..200).for_each(|number| drop(connection.ask(&node.get(&format!("/30000/{number}"))).unwrap()));

    assert!(is_hit(&node.get("/30000/hot").send()));
    assert!((500_000.0..=1_048_576.0).contains(&node.metric("tanggul_cache_bytes")));
}
