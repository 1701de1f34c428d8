//! Fills that many read while they grow.

use std::io::Read;

use super::curl::{PROTOCOLS, await_text, reading, secure_node};
use super::*;

#[test]
fn the_first_client_and_all_who_join_get_what_has_come_on_both_protocols() {
    for first in PROTOCOLS {
        let (latch, wait) = Latch::new();
        let origin = pausing(FRESH, wait);
        let node = secure_node(&origin, CACHING);

        let clients = [first, PROTOCOLS[0], PROTOCOLS[1]].map(|protocol| reading(&node, "/", &[protocol], "the head"));
        latch.open();

        clients.iter().for_each(|client| await_text(client, "the head\nthe rest"));
        assert!(clients.iter().all(|client| client.wait().success()));
        assert_eq!(origin.count(), 1);
    }
}

#[test]
fn a_fill_goes_on_for_the_others_when_its_first_client_leaves() {
    for protocol in PROTOCOLS {
        let (latch, wait) = Latch::new();
        let origin = pausing(FRESH, wait);
        let node = secure_node(&origin, CACHING);
        let [leaver, other] = [(); 2].map(|()| reading(&node, "/", &[protocol], "the head"));

        drop(leaver);
        node.await_metric("tanggul_connections_open", 1.0);
        latch.open();

        await_text(&other, "the rest");
        assert_eq!((other.wait().success(), origin.count()), (true, 1));
    }
}

#[test]
fn a_client_that_reads_nothing_keeps_no_other_waiting_whether_the_body_is_kept_or_not() {
    for (target, size) in [("/7000000", 7_000_000), ("/30000000/chunked", 30_000_000)] {
        let (latch, wait) = Latch::new();
        let origin = sized(wait);
        let node = Node::start(&origin, CACHING);
        let idle = Crowd::send(&node, node.get(target), 1);
        await_count(&origin, 1);
        let other = Crowd::send(&node, node.get(target), 1);

        latch.open();

        assert!(other.responses()[0].body == pattern(size), "{target}");
        assert!(idle.responses()[0].body == pattern(size), "{target}");
    }
}

#[test]
fn a_fill_that_breaks_off_looks_whole_to_nobody() {
    let (latch, wait) = Latch::new();
    let origin = Origin::raw(move |_, stream| {
        write!(stream.get_mut(), "HTTP/1.1 200 OK\r\n{FRESH}\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nhalf\n\r\n")?;
        wait();
        Err(std::io::ErrorKind::ConnectionAborted.into())
    });
    let node = secure_node(&origin, CACHING);
    let clients = [0, 1, 0].map(|protocol| reading(&node, "/", &[PROTOCOLS[protocol]], "half"));

    latch.open();

    assert!(clients.iter().all(|client| !client.wait().success()));
    node.await_metric("tanggul_cache_bytes", 0.0);
}

#[test]
fn a_client_that_comes_after_a_purge_does_not_join_the_fill_from_before_it() {
    let (latch, wait) = Latch::new();
    let origin = pausing(FRESH, wait);
    let node = secure_node(&origin, CACHING);
    let _early = reading(&node, "/", &[], "the head");

    order_purge(&node, json!({"url": "/"}));
    let _late = reading(&node, "/", &[], "the head");

    assert_eq!(origin.count(), 2);
    latch.open();
}

#[test]
fn sessions_that_poll_one_url_are_all_at_the_origin_at_once() {
    let (latch, wait) = Latch::new();
    let origin = Origin::new(move |request| {
        wait();
        reply(200, "Cache-Control: private", request.header("cookie").unwrap())
    });
    let node = Node::start(&origin, CACHING);
    let cookies = [1, 2, 3, 4, 5].map(|number| format!("PHPSESSID={number}"));

    let polls = cookies.each_ref().map(|cookie| Crowd::send(&node, node.get("/poll").header("Cookie", cookie), 1));

    // Sooner than a fill's place is given to another.
    crate::support::within(Duration::from_secs(9), "all have reached the origin", || origin.count() == 5);
    latch.open();
    assert_eq!(polls.map(|poll| poll.bodies().remove(0)), cookies);
}

#[test]
fn a_private_head_lets_go_of_all_who_wait_before_its_body_has_ended() {
    let (latch, wait) = Latch::new();
    let origin = pausing("Cache-Control: no-store", wait);
    let node = Node::start(&origin, CACHING);

    let Crowd(mut connections) = Crowd::send(&node, node.get("/"), 6);

    connections.iter_mut().for_each(|connection| connection.0.read_exact(&mut [0; 20]).unwrap());
    assert_eq!(origin.count(), 6);
    latch.open();
}
