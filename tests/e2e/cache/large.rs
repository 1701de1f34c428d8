//! Large bodies, and ranges of them.

use super::*;

const SMALL_OBJECTS: &str = "cache: {max_object_size: 256KiB}\nroutes: [{upstream: site, cache: true}]";

#[test]
fn a_body_up_to_the_size_limit_is_stored_byte_for_byte() {
    let origin = sized(|| ());
    let node = Node::start(&origin, SMALL_OBJECTS);
    let mut connection = node.get("/").connect().unwrap();

    for size in [0, 1, 65_536, 65_537, 262_144] {
        for target in [format!("/{size}"), format!("/{size}/chunked")] {
            let answers = [(); 2].map(|()| connection.ask(&node.get(&target)).unwrap());
            assert_eq!(answers.each_ref().map(is_hit), [false, true], "{target}");
            assert!(answers.iter().all(|answer| answer.body == pattern(size)), "{target}");
        }
    }
}

#[test]
fn a_body_past_the_size_limit_streams_through_byte_for_byte() {
    let origin = sized(|| ());
    let node = Node::start(&origin, SMALL_OBJECTS);
    let mut connection = node.get("/").connect().unwrap();

    for size in [262_145, 3_000_000] {
        for target in [format!("/{size}"), format!("/{size}/chunked")] {
            let answers = [(); 2].map(|()| connection.ask(&node.get(&target)).unwrap());
            assert!(answers.iter().all(|answer| !is_hit(answer) && answer.body == pattern(size)), "{target}");
        }
    }
    node.await_metric("tanggul_cache_bytes", 0.0);
}

#[test]
fn a_download_that_outgrows_the_limit_gives_its_memory_back_at_once() {
    let origin = Origin::raw(|_, stream| {
        write!(stream.get_mut(), "HTTP/1.1 200 OK\r\n{FRESH}\r\nTransfer-Encoding: chunked\r\n\r\nfffff\r\n")?;
        stream.get_mut().write_all(&pattern(400_000))
    });
    let node = Node::start(&origin, SMALL_OBJECTS);

    let _unfinished = [(); 3].map(|()| {
        let mut connection = node.get("/").connect().unwrap();
        connection.write(node.get("/").bytes()).unwrap();
        std::io::Read::read_exact(&mut connection.0, &mut vec![0; 390_000]).unwrap();
        connection
    });

    eventually("the memory is back", || node.metric("tanggul_cache_bytes") < 100_000.0);
}

#[test]
fn fills_that_find_no_memory_stream_through() {
    let (latch, wait) = Latch::new();
    let origin = sized(wait);
    let node = Node::start(&origin, &format!("cache: {{memory: 1MiB}}\n{CACHING}"));

    let crowds: Vec<Crowd> =
        (0..24).map(|number| Crowd::send(&node, node.get(&format!("/65000/{number}")), 1)).collect();
    await_count(&origin, 24);
    eventually("the memory is taken", || (850_000.0..=1_048_576.0).contains(&node.metric("tanggul_cache_bytes")));
    latch.open();

    assert!(crowds.into_iter().flat_map(Crowd::responses).all(|response| response.body == pattern(65_000)));
}

#[test]
fn a_body_that_the_origin_cuts_short_is_not_stored() {
    for rest in ["Content-Length: 10\r\n\r\nhalf", "Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n"] {
        let origin = Origin::raw(move |_, stream| {
            write!(stream.get_mut(), "HTTP/1.1 200 OK\r\n{FRESH}\r\n{rest}")?;
            Err(std::io::ErrorKind::ConnectionAborted.into())
        });
        let node = Node::start(&origin, CACHING);

        for _ in 0..2 {
            assert!(!node.get("/").try_send().is_ok_and(|response| response.status == 200), "{rest}");
        }
        assert_eq!(origin.count(), 2);
    }
}

#[test]
fn an_origin_that_ignores_a_range_has_the_whole_stored() {
    let origin = sized(|| ());
    let node = Node::start(&origin, CACHING);

    let part = node.get("/900000").header("Range", "bytes=100000-299999").send();
    let whole = node.get("/900000").send();

    assert_eq!((part.status, part.header("content-range")), (206, Some("bytes 100000-299999/900000")));
    assert!(part.body == pattern(900_000)[100_000..300_000] && whole.body == pattern(900_000));
    assert_eq!(origin.count(), 1);
}

#[test]
fn ranges_are_cut_from_a_stored_body() {
    let origin = Origin::new(|_| reply(200, "Cache-Control: max-age=600\nETag: \"a\"", "0123456789"));
    let node = Node::start(&origin, CACHING);
    node.get("/").send();
    let range = |range| node.get("/").header("Range", range);

    assert_eq!(["bytes=2-4", "bytes=7-", "bytes=-2", "bytes=8-99"].map(range).map(body), ["234", "789", "89", "89"]);
    assert_eq!(range("bytes=10-").status(), 416);
    assert_eq!(["\"a\"", "\"b\""].map(|tag| range("bytes=0-0").header("If-Range", tag).status()), [206, 200]);
    let parts = body(range("bytes=0-1,5-6"));
    assert!(parts.contains("0-1/10\r\n\r\n01\r\n") && parts.contains("5-6/10\r\n\r\n56\r\n"), "{parts}");
    assert_eq!(node.get("/").send().header("accept-ranges"), Some("bytes"));
    assert_eq!(origin.count(), 1);
}

#[test]
fn a_range_of_no_bytes_is_left_out() {
    let origin = Origin::new(|_| reply(200, FRESH, "0123456789"));
    let node = Node::start(&origin, CACHING);
    node.get("/").send();

    let [alone, second, third] =
        ["bytes=-0", "bytes=2-4, -0", "bytes=0-1,5-6,-0"].map(|range| node.get("/").header("Range", range).send());

    assert_eq!((alone.status, alone.header("content-range")), (416, Some("bytes */10")));
    assert_eq!((second.header("content-range"), &second.body[..]), (Some("bytes 2-4/10"), &b"234"[..]));
    let parts = third.text();
    assert!(parts.matches("Content-Range").count() == 2 && parts.ends_with("--\r\n"), "{parts}");
}

#[test]
fn an_empty_body_is_sent_whole_whatever_the_range() {
    let origin = Origin::new(|_| reply(200, FRESH, ""));
    let node = Node::start(&origin, CACHING);
    node.get("/").send();

    for range in ["bytes=0-", "bytes=-5", "bytes=-5,-1"] {
        let response = node.get("/").header("Range", range).send();
        assert_eq!((response.status, response.header("content-range")), (200, None), "{range}");
    }
}

#[test]
fn ranges_of_what_is_too_large_to_store_are_left_to_the_origin() {
    let origin = sized(|| ());
    let node = Node::start(&origin, SMALL_OBJECTS);
    let request = node.get("/900000").header("Range", "bytes=500000-500009");

    assert_eq!(request.send().body, pattern(900_000)[500_000..500_010]);
    request.send();

    assert_eq!(origin.last().header("range"), Some("bytes=500000-500009"));
}

#[test]
fn an_authorised_range_does_not_fetch_the_whole() {
    let origin = numbering(FRESH);
    let node = Node::start(&origin, CACHING);

    node.get("/").header("Authorization", "secret").header("Range", "bytes=0-0").send();

    assert_eq!(origin.last().header("range"), Some("bytes=0-0"));
}
