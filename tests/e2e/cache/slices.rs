//! Large bodies in slices.

use std::io::Read;
use std::sync::atomic::AtomicU8;

use super::curl::{fetch, secure_node};
use super::*;
use crate::support::{free_port, nginx};

const SLICE: usize = 512 << 10;
const FILM: usize = 20_000_000;

/// The film's byte at each place tells its version.
fn film(version: u8, length: usize) -> Vec<u8> {
    pattern(length).into_iter().map(|byte| byte & 0xf0 | version).collect()
}

/// Serves one range at a time. `describe` gives a request's version, and the fields that go with it.
fn cinema(length: usize, describe: impl Fn(&Received) -> (u8, String) + Send + Sync + 'static) -> Origin {
    let films = [0, 1, 2].map(|version| film(version, length));
    Origin::new(move |request| {
        let (version, fields) = describe(request);
        let (film, fields) = (&films[usize::from(version)], format!("{fields}\nAccept-Ranges: bytes"));
        let tag = fields.lines().find_map(|line| line.strip_prefix("ETag: "));
        if tag.is_some() && request.header("if-none-match") == tag {
            return reply(304, FRESH, "");
        }
        let Some((first, last)) = request.header("range").and_then(|range| range[6..].split_once('-')) else {
            return reply(200, &fields, film.clone());
        };
        let (first, last): (usize, _) = (first.parse().unwrap(), last.parse().unwrap_or(length).min(length - 1));
        match film.get(first..=last).filter(|part| !part.is_empty()) {
            Some(part) => reply(206, &format!("{fields}\nContent-Range: bytes {first}-{last}/{length}"), part),
            None => reply(416, &format!("Content-Range: bytes */{length}"), ""),
        }
    })
}

/// With the switch that changes its film.
fn changing(length: usize) -> (Origin, Arc<AtomicU8>) {
    let version = Arc::new(AtomicU8::new(1));
    let shown = version.clone();
    let describe = move |_: &Received| {
        let version = shown.load(Ordering::SeqCst);
        (version, format!("{FRESH}\nETag: \"{version}\""))
    };
    (cinema(length, describe), version)
}

fn part(node: &Node, range: &str) -> Response {
    node.get("/film").header("Range", &format!("bytes={range}")).send()
}

fn asked(origin: &Origin) -> Vec<String> {
    origin.take_received().iter().map(|request| request.header("range").unwrap_or("all").to_owned()).collect()
}

#[test]
fn a_cold_seek_costs_the_origin_one_slice_and_the_next_nothing() {
    let (origin, _) = changing(FILM);
    let node = Node::start(&origin, CACHING);

    let [cold, warm] = ["19999000-", "-1000"].map(|range| part(&node, range));

    assert_eq!((cold.status, cold.header("content-range")), (206, Some("bytes 19999000-19999999/20000000")));
    assert!(cold.body == film(1, FILM)[FILM - 1000..] && warm.body == cold.body);
    assert_eq!((is_hit(&cold), is_hit(&warm)), (false, true));
    assert_eq!(asked(&origin), [format!("bytes={}-{}", 38 * SLICE, 39 * SLICE - 1)]);
}

#[test]
fn a_range_of_no_bytes_costs_the_origin_nothing_and_leaves_the_film_stored() {
    let (origin, _) = changing(4 * SLICE);
    let node = Node::start(&origin, CACHING);
    part(&node, "0-9");

    assert_eq!(part(&node, "-0").status, 416);

    assert!(is_hit(&part(&node, "0-9")));
    assert_eq!(asked(&origin), [format!("bytes=0-{}", SLICE - 1)]);
}

#[test]
fn any_ranges_of_a_file_behind_nginx_are_right_and_it_sends_each_byte_once() {
    let (folder, film) = (tempfile::TempDir::new().unwrap(), pattern(FILM));
    std::fs::write(folder.path().join("film"), &film).unwrap();
    let address = ([127, 0, 0, 1], free_port()).into();
    let log = "log_format sent $body_bytes_sent; server { access_log sent.log sent;";
    let _nginx = nginx(folder.path(), &format!("{log} listen {address}; root .; expires 1h; }}"), address);
    let node =
        secure_node(&Origin::ok(), &format!("upstreams: {{site: {{servers: ['http://{address}']}}}}\n{CACHING}"));
    let mut random = fastrand::Rng::with_seed(18);

    for _ in 0..25 {
        let first = (random.usize(1..38) * SLICE + 1).saturating_sub(random.usize(..3) * random.usize(..3).pow(18));
        let last = (first + random.choice([0, SLICE - 1, SLICE, 2_000_000]).unwrap()).min(FILM - 1);
        let response = fetch(&node, "/film", &["--range", &format!("{first}-{last}")]);
        assert!(response.status == 206 && response.body == film[first..=last], "{first}-{last}");
    }

    assert!(fetch(&node, "/film", &[]).body == film);
    let sent = std::fs::read_to_string(folder.path().join("sent.log")).unwrap();
    assert!(sent.lines().map(|bytes| bytes.parse::<usize>().unwrap()).sum::<usize>() <= FILM, "{sent}");
    let whole = fetch(&node, "/film", &[]);
    assert!(is_hit(&whole) && whole.body == film);
}

#[test]
fn a_crowd_that_downloads_a_cold_film_fetches_each_slice_once() {
    let (origin, _) = changing(FILM);
    let node = Node::start(&origin, CACHING);

    let responses = Crowd::send(&node, node.get("/film"), 5).responses();

    assert!(responses.iter().all(|response| response.status == 200 && response.body == film(1, FILM)));
    assert_eq!(origin.count(), FILM.div_ceil(SLICE));
}

#[test]
fn a_film_that_is_larger_than_the_memory_arrives_whole() {
    let (origin, _) = changing(FILM);
    let node = Node::start(&origin, &format!("cache: {{memory: 4MiB}}\n{CACHING}"));

    assert!([(); 2].map(|()| node.get("/film").send().body == film(1, FILM)) == [true; 2]);
    assert!(node.metric("tanggul_cache_bytes") <= f64::from(4 << 20));
}

#[test]
fn conditions_odd_ranges_and_head_are_answered_from_the_stored_head() {
    let (origin, _) = changing(FILM);
    let node = Node::start(&origin, CACHING);
    assert_eq!(part(&node, "30000000-").header("content-range"), Some("bytes */20000000"));
    origin.take_received();

    assert_eq!(node.request("HEAD", "/film").send().number("content-length"), FILM as u64);
    assert_eq!(node.get("/film").header("If-None-Match", "\"1\"").status(), 304);
    assert_eq!(part(&node, "20000000-").status, 416);
    assert_eq!(origin.count(), 0);

    let (two, film) = (part(&node, "5-9,9000000-9000004").body, film(1, FILM));
    assert!([&film[5..10], &film[9_000_000..9_000_005]].iter().all(|it| two.windows(5).any(|own| own == *it)));
    assert_eq!(origin.count(), 1);
}

#[test]
fn a_seek_into_a_film_that_has_changed_gets_the_new_one_and_so_does_every_later_request() {
    let (origin, version) = changing(FILM);
    let node = Node::start(&origin, CACHING);
    part(&node, "0-99");

    version.store(2, Ordering::SeqCst);

    let seek = part(&node, "9000000-9000099");
    assert!(seek.header("etag") == Some("\"2\"") && seek.body == film(2, FILM)[9_000_000..9_000_100]);
    assert!(part(&node, "0-99").body == film(2, 100));
}

#[test]
fn a_download_whose_film_changes_under_it_is_cut_short() {
    let (origin, version) = changing(FILM);
    let node = Node::start(&origin, CACHING);
    part(&node, "0-99");
    version.store(2, Ordering::SeqCst);

    let Crowd(mut connections) = Crowd::send(&node, node.get("/film"), 1);

    let (head, mut body) = (Response::read_head(&mut connections[0].0).unwrap(), Vec::new());
    let _ = connections[0].0.read_to_end(&mut body);
    assert_eq!((head.header("etag"), head.number("content-length")), (Some("\"1\""), FILM as u64));
    assert!(body.len() <= SLICE && film(1, SLICE).starts_with(&body));
    assert!(node.get("/film").send().body == film(2, FILM));
}

#[test]
fn servers_that_each_have_their_own_tag_still_give_a_whole_film() {
    let origins = [1, 2].map(|own| cinema(9_000_000, move |_| (own, format!("{FRESH}\nETag: \"{own}\""))));
    let servers = format!("upstreams: {{site: {{servers: ['{}', '{}']}}}}", origins[0].url(), origins[1].url());
    let node = Node::start(&origins[0], &format!("{servers}\n{CACHING}"));

    let response = node.get("/film").send();

    assert!(response.body == film(if response.header("etag") == Some("\"1\"") { 1 } else { 2 }, 9_000_000));
}

#[test]
fn a_304_keeps_the_slices_and_a_purge_takes_them() {
    let (origin, _) = changing(FILM);
    let node = Node::start(&origin, CACHING);
    part(&node, "0-99");

    order_purge(&node, json!({"url": "/film", "soft": true}));

    eventually("it is fresh again", || {
        assert!(part(&node, "0-99").body == film(1, 100));
        node.metric(r#"tanggul_cache_requests_total{result="hit"}"#) > 0.0
    });
    assert_eq!((origin.count(), origin.last().header("if-none-match")), (2, Some("\"1\"")));

    order_purge(&node, json!({"url": "/film"}));
    node.await_metric("tanggul_cache_bytes", 0.0);
}

#[test]
fn what_is_private_or_has_no_strong_validator_is_left_to_the_origin_range_by_range() {
    for fields in ["Cache-Control: private\nETag: \"1\"", "Cache-Control: max-age=600\nETag: W/\"1\"", FRESH] {
        let origin = cinema(FILM, move |_| (1, fields.to_owned()));
        let node = Node::start(&origin, CACHING);

        for _ in 0..2 {
            let response = part(&node, "600000-600009");
            assert!(response.status == 206 && response.body == film(1, FILM)[600_000..600_010], "{fields}");
        }

        assert_eq!(asked(&origin)[1..], ["bytes=600000-600009"; 2], "{fields}");
    }
}

#[test]
fn an_origin_that_claims_to_take_ranges_and_does_not_costs_one_request_more() {
    let origin = Origin::new(|_| reply(200, &format!("{FRESH}\nETag: \"1\"\nAccept-Ranges: bytes"), film(1, FILM)));
    let node = Node::start(&origin, CACHING);

    assert!(node.get("/film").send().body == film(1, FILM));
    assert!(node.get("/film").send().body == film(1, FILM));

    assert_eq!(origin.count(), 3);
}

#[test]
fn a_failure_at_the_origin_takes_no_slice_that_is_stored() {
    let (origin, _) = changing(FILM);
    let node = Node::start(&origin, CACHING);
    part(&node, "0-99");

    origin.stop();

    assert_eq!([part(&node, "9000000-").status, part(&node, "0-99").status], [502, 206]);
}

#[test]
fn a_download_that_is_purged_on_its_way_ends_whole_and_fetches_little_twice() {
    let (origin, _) = changing(FILM);
    let node = Node::start(&origin, CACHING);
    let download = Crowd::send(&node, node.get("/film"), 1);
    eventually("it has begun", || node.metric("tanggul_cache_entries") > 1.0);

    order_purge(&node, json!({"url": "/film"}));

    assert!(download.responses()[0].body == film(1, FILM));
    assert!(origin.count() <= FILM.div_ceil(SLICE) + 10, "{}", origin.count());
}
