//! The disk tier, through restarts, kills and faults.

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use super::*;
use crate::support::{RedisServer, Wire, tanggul};

const ON_DISK: &str = "cache: {disk: {path: cache, size: 64MiB}, memory: 4MiB}
routes: [{upstream: site, cache: true, compression: true}]";

/// Each page is its path and the request's number, many times over, and has its path as a tag.
fn site() -> Origin {
    scripted(|number, request| {
        let headers = format!("{FRESH}\nContent-Type: text/plain\nVary: X-Edition\nCache-Tag: {}", request.target);
        reply(200, &headers, format!("{} {number:06}\n", request.target).repeat(3000))
    })
}

fn start(folder: &Arc<TempDir>, origin: &Origin, yaml: &str) -> Node {
    let node = Node::start_in(folder.clone(), origin, yaml);
    node.await_metric("tanggul_cache_disk_up", 1.0);
    node
}

/// Asks for each page until the disk has it, beside the note of what it varies by.
fn warm<const N: usize>(node: &Node, paths: [&str; N]) -> [String; N] {
    paths.map(|path| {
        let entries = node.metric("tanggul_cache_disk_entries");
        let pages = [(); 2].map(|()| body(node.get(path)));
        node.await_metric("tanggul_cache_disk_entries", entries + 2.0);
        pages[1].clone()
    })
}

fn hits<const N: usize>(node: &Node, paths: [&str; N]) -> [bool; N] {
    paths.map(|path| is_hit(&node.get(path).send()))
}

fn end(node: Node, signal: Signal) {
    node.process.signal(signal);
    node.process.wait();
}

#[test]
fn pages_outlive_a_stop_and_a_kill_and_what_was_purged_does_not_come_back() {
    for signal in [Signal::TERM, Signal::KILL] {
        let (folder, origin) = (Arc::new(TempDir::new().unwrap()), site());
        let node = start(&folder, &origin, ON_DISK);
        let [kept, ..] = warm(&node, ["/kept", "/url", "/prefix/1", "/tag", "/soft"]);
        for order in [
            json!({"url": "/url"}),
            json!({"url": "/prefix", "prefix": true}),
            json!({"tag": "/tag"}),
            json!({"url": "/soft", "soft": true}),
        ] {
            assert_eq!(order_purge(&node, order).status, 200);
        }

        end(node, signal);
        let node = start(&folder, &origin, ON_DISK);

        assert_eq!((body(node.get("/kept")), origin.count()), (kept, 5));
        assert_eq!(hits(&node, ["/url", "/prefix/1", "/tag"]), [false; 3]);
        assert!(!is_hit(&node.get("/kept").header("X-Edition", "other").send()));
        assert!(body(node.get("/soft")).starts_with("/soft 000005"));
        eventually("it is refreshed", || !body(node.get("/soft")).starts_with("/soft 000005"));
    }
}

#[test]
fn an_upgrade_hands_the_disk_over_with_its_codings_and_its_purges() {
    let (folder, origin) = (Arc::new(TempDir::new().unwrap()), site());
    let node = start(&folder, &origin, ON_DISK);
    warm(&node, ["/kept", "/purged"]);
    let compressed = || node.get("/kept").header("Accept-Encoding", "br").send().body;
    let before = compressed();
    order_purge(&node, json!({"url": "/purged"}));

    node.upgrade();
    node.process.wait();
    node.await_metric("tanggul_cache_disk_up", 1.0);

    assert!(compressed() == before);
    assert_eq!(
        (node.metric("tanggul_compressions_total"), hits(&node, ["/purged"]), origin.count()),
        (0.0, [false], 3)
    );
}

#[test]
fn a_working_set_that_is_far_larger_than_the_memory_is_served_from_the_disk() {
    let (folder, origin) = (Arc::new(TempDir::new().unwrap()), site());
    let node = start(&folder, &origin, ON_DISK);
    let paths: Vec<_> = (0..400).map(|number| format!("/archive/{number}")).collect();

    eventually("every page is a hit", || {
        let responses = paths.iter().map(|path| (path, node.get(path).send()));
        responses.inspect(|(path, it)| assert!(it.text().starts_with(*path))).filter(|(_, it)| !is_hit(it)).count() == 0
    });

    assert!(node.metric("tanggul_cache_bytes") <= f64::from(4 << 20));
    assert!(node.metric(r#"tanggul_cache_disk_reads_total{result="hit"}"#) > 300.0);
}

#[test]
fn a_damaged_entry_is_a_miss() {
    let (folder, origin) = (Arc::new(TempDir::new().unwrap()), site());
    let node = start(&folder, &origin, ON_DISK);
    warm(&node, ["/damaged", "/sound"]);
    let segment = node.path("cache/segment-0000000001.data");
    end(node, Signal::TERM);
    let mut bytes = fs::read(&segment).unwrap();
    bytes[20_000] ^= 1;
    fs::write(segment, bytes).unwrap();

    let node = start(&folder, &origin, ON_DISK);

    assert_eq!(hits(&node, ["/damaged", "/sound"]), [false, true]);
    assert_eq!(node.metric(r#"tanggul_cache_disk_reads_total{result="damaged"}"#), 1.0);
}

#[test]
fn a_disk_that_is_missing_or_is_wiped_costs_no_request_and_is_used_when_it_is_back() {
    let (folder, origin) = (Arc::new(TempDir::new().unwrap()), site());
    fs::write(folder.path().join("cache"), "in the way").unwrap();
    let node = Node::start_in(folder, &origin, ON_DISK);

    node.await_log("the cache goes without its disk");
    assert_eq!((hits(&node, ["/1", "/1"]), node.metric("tanggul_cache_disk_up")), ([false, true], 0.0));
    assert!(String::from_utf8_lossy(&node.command(&["status"]).stdout).contains("its disk is out of use"));
    fs::remove_file(node.path("cache")).unwrap();
    node.await_metric("tanggul_cache_disk_up", 1.0);
    warm(&node, ["/2"]);

    fs::remove_dir_all(node.path("cache")).unwrap();
    node.await_metric("tanggul_cache_disk_up", 0.0);
    assert_eq!(hits(&node, ["/2", "/3", "/3"]), [true, false, true]);
}

#[test]
fn a_file_system_that_is_full_costs_no_request_and_keeps_the_newest_pages() {
    let (folder, origin) = (Arc::new(TempDir::new().unwrap()), site());
    fs::create_dir(folder.path().join("cache")).unwrap();
    let mut small = Command::new("unshare");
    small.args(["-rm", "sh", "-c", r#"mount -t tmpfs -o size=3m none cache && exec "$@""#, "sh"]);
    small.arg(tanggul().get_program()).current_dir(folder.path());
    let node = Node::start_with(small, folder, &origin, ON_DISK);
    node.await_metric("tanggul_cache_disk_up", 1.0);

    let mut paths = (0..).map(|number| format!("/archive/{number}"));
    eventually("twice its size has been written", || {
        paths.by_ref().take(10).for_each(|path| assert_eq!(node.get(&path).statuses(2), [200; 2]));
        node.metric("tanggul_cache_disk_written_bytes_total") > 6e6
    });

    assert_eq!(node.metric("tanggul_cache_disk_up"), 1.0);
    assert!(node.metric("tanggul_cache_disk_bytes") <= f64::from(3 << 20));
}

/// Kills a node of a fleet that has both pages on its disk, and has another purge the second.
fn miss_a_purge(origin: &Origin, redis: &RedisServer, yaml: &str) -> Arc<TempDir> {
    let other = Node::start(origin, &format!("redis: {}\n{CACHING}", redis.patient()));
    let folder = Arc::new(TempDir::new().unwrap());
    let node = start(&folder, origin, yaml);
    redis.await_followers(2);
    warm(&node, ["/kept", "/purged"]);
    end(node, Signal::TERM);
    assert_eq!(order_purge(&other, json!({"tag": "/purged"})).status, 200);
    folder
}

#[test]
fn a_node_that_was_down_serves_nothing_from_its_disk_until_it_has_the_purges_that_it_missed() {
    let (origin, redis) = (site(), RedisServer::start());
    let wire = Wire::to(redis.port);
    let yaml = format!("redis: {{url: '{}', timeout: 5s}}\n{ON_DISK}", wire.url());
    let folder = miss_a_purge(&origin, &redis, &yaml);
    origin.stop();
    wire.set_cut(true);

    let node = start(&folder, &origin, &yaml);
    assert_eq!(["/kept", "/purged"].map(|path| node.get(path).status() >= 500), [true; 2]);
    wire.set_cut(false);

    eventually("the disk is in use", || node.get("/kept").status() == 200);
    assert!(node.get("/purged").status() >= 500);
}

#[test]
fn a_node_whose_missed_purges_are_lost_serves_nothing_from_before() {
    let (origin, redis) = (site(), RedisServer::start());
    let yaml = format!("redis: {}\n{ON_DISK}", redis.patient());
    let folder = miss_a_purge(&origin, &redis, &yaml);
    let _redis = redis.restart();

    let node = start(&folder, &origin, &yaml);

    node.await_log("so the cache's disk is emptied");
    assert_eq!(hits(&node, ["/kept", "/purged"]), [false; 2]);
}
