//! A system clock that is wrong at the start, and is then corrected.

use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use tempfile::TempDir;
use test_case::test_case;

use super::rig::bans;
use crate::support::{Node, Origin, Reply, eventually};

const CONFIG: &str = "state_dir: state\nbans: {action: reject}\nroutes: [{upstream: site, cache: true}]";

#[track_caller]
fn assert_about(time: Timestamp, from_now: i64) {
    assert!((time.as_second() - Timestamp::now().as_second() - from_now).abs() < 120, "{time}");
}

#[test_case("+7h"; "ahead")]
#[test_case("-7h"; "behind")]
fn the_cache_dates_logs_and_bans_follow_the_correction(error: &str) {
    let date = || httpdate::fmt_http_date(SystemTime::now() - Duration::from_secs(100));
    let origin =
        Origin::new(move |_| Reply::new(200, "page").header("Cache-Control", "max-age=600").header("Date", &date()));
    let folder = Arc::new(TempDir::new().unwrap());
    let set_clock = |offset: &str| {
        std::fs::write(folder.path().join("draft"), offset).unwrap();
        std::fs::rename(folder.path().join("draft"), folder.path().join("clock")).unwrap();
    };
    set_clock(error);
    let mut faked = Command::new("faketime");
    faked.args(["-m", "--exclude-monotonic", "-f", "+0", "env", "-u", "FAKETIME", env!("CARGO_BIN_EXE_tanggul")]);
    faked.env("FAKETIME_TIMESTAMP_FILE", folder.path().join("clock")).env("FAKETIME_CACHE_DURATION", "1");
    let node = Node::start_with(faked, folder.clone(), &origin, CONFIG);
    bans(&node, "add 127.0.0.2 --for 1h");

    set_clock("+0");
    node.await_log(" by 7h");

    node.get("/").send();
    let hit = node.get("/").send();
    assert!(hit.header("cache-status").unwrap().contains("hit") && (98..200).contains(&hit.number("age")));
    let refusal = node.get("/").from("127.0.0.2").send();
    assert_about(httpdate::parse_http_date(refusal.header("date").unwrap()).unwrap().try_into().unwrap(), 0);
    assert_about(node.access_log(1)[0]["time"].as_str().unwrap().parse().unwrap(), 0);
    let expiry = |node: &Node| bans(node, "list")[0]["expires_at"].as_str().unwrap().parse::<Timestamp>().unwrap();
    assert_about(expiry(&node), 3600);
    let until = format!(r#""until":{}"#, expiry(&node).as_second() - 1);
    eventually("the journal follows", || {
        std::fs::read_to_string(node.path("state/bans.jsonl")).unwrap().contains(&until)
    });
    drop(node);
    assert_about(expiry(&Node::start_in(folder, &origin, CONFIG)), 3600);
}
