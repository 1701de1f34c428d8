//! Bans that outlive a process, with no Redis.

use std::fs;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tempfile::TempDir;

use super::rig::{await_banned, bans, earn_ban, is_banned};
use crate::support::{Node, Origin, Process, eventually, tanggul};

const CONFIG: &str = "
    state_dir: state
    limits: {quota: 1/h}
    bans: {after: 2, sustained_for: 0s, durations: [2s, 1h], action: reject}
    routes: [{upstream: site, limits: [quota]}]";

/// The format as it must stay readable. The bans end in 2100.
const VERSION_1: &str = r#"{"format":"tanggul-bans","version":1}
{"client":"127.0.0.2/32","step":2,"reason":"quota","until":4102444800000000,"forget_at":4102531200000000,"generation":0,"stamp":4102444800000000}
{"client":"127.0.0.3/32","step":0,"reason":"manual","until":4102444800000000,"forget_at":4102444800000000,"generation":1700000000000000,"stamp":4102444800000000}
{"client":"127.0.0.3/32","step":0,"reason":"lifted","until":1700000001000000,"forget_at":4102444800000000,"generation":1700000001000000,"stamp":1700000001000000}
"#;

fn folder_with(journal: &str) -> Arc<TempDir> {
    let folder = TempDir::new().unwrap();
    fs::create_dir(folder.path().join("state")).unwrap();
    fs::write(folder.path().join("state/bans.jsonl"), journal).unwrap();
    Arc::new(folder)
}

fn await_journal(node: &Node, text: &str) {
    eventually("the journal is written", || fs::read_to_string(node.path("state/bans.jsonl")).unwrap().contains(text));
}

fn restart(node: Node, signal: Signal, origin: &Origin) -> Node {
    node.process.signal(signal);
    node.process.wait();
    Node::start_in(node.folder.clone(), origin, CONFIG)
}

#[test]
fn a_ban_outlives_a_kill_and_ends_when_it_would_have() {
    let origin = Origin::ok();
    let node = Node::start(&origin, CONFIG);
    let before = Instant::now();
    let ban = bans(&node, "add 127.0.0.2 --for 8s");
    let added = Instant::now();
    await_journal(&node, "127.0.0.2");
    sleep(Duration::from_secs(3));

    let node = restart(node, Signal::KILL, &origin);

    assert_eq!(bans(&node, "list")[0], ban);
    sleep(Duration::from_secs(7).saturating_sub(before.elapsed()));
    assert!(is_banned(&node, "127.0.0.2") || before.elapsed() >= Duration::from_secs(8));
    sleep(Duration::from_millis(8100).saturating_sub(added.elapsed()));
    assert_eq!(node.get("/").from("127.0.0.2").status(), 200);
}

#[test]
fn a_lift_and_a_place_on_the_ladder_outlive_a_restart() {
    let origin = Origin::ok();
    let nodes = [Node::start(&origin, CONFIG)];
    assert_eq!(earn_ban(&nodes, "127.0.0.2")["step"], 1);
    bans(&nodes[0], "add 127.0.0.3 --for 1h");
    bans(&nodes[0], "remove 127.0.0.3");

    let nodes = nodes.map(|node| restart(node, Signal::TERM, &origin));

    assert!(!is_banned(&nodes[0], "127.0.0.3"));
    await_banned(&nodes, "127.0.0.2", false);
    assert_eq!(earn_ban(&nodes, "127.0.0.2")["step"], 2);
}

#[test]
fn a_journal_that_cannot_be_taken_back_after_a_failed_upgrade_is_written_once_it_can() {
    let origin = Origin::ok();
    let node = Node::start(&origin, CONFIG);
    let draft = node.path("state/bans.jsonl.new");
    fs::create_dir(&draft).unwrap();
    node.process.signal(Signal::USR2);
    node.await_log("new bans would not outlive a restart");

    bans(&node, "add 127.0.0.2 --for 1h");
    fs::remove_dir(draft).unwrap();

    await_journal(&node, "127.0.0.2");
    assert!(is_banned(&restart(node, Signal::KILL, &origin), "127.0.0.2"));
}

#[test]
fn a_version_1_journal_is_read() {
    let origin = Origin::ok();

    let node = Node::start_in(folder_with(VERSION_1), &origin, CONFIG);

    let ban = r#"[{"client": "127.0.0.2", "reason": "quota", "step": 2, "expires_at": "2100-01-01T00:00:00Z"}]"#;
    assert_eq!(bans(&node, "list"), ban.parse::<serde_json::Value>().unwrap());
}

#[test]
fn a_damaged_journal_is_reported_and_set_aside_and_its_readable_bans_are_kept() {
    let origin = Origin::ok();
    let damaged = format!("{VERSION_1}\0\0\0\n{{\"client\":\"127.0.0.4/32\",\"st");

    let node = Node::start_in(folder_with(&damaged), &origin, CONFIG);

    node.await_log("is damaged (2 unreadable lines)");
    assert!(is_banned(&node, "127.0.0.2"));
    let mut files = fs::read_dir(node.path("state")).unwrap().map(|entry| entry.unwrap().path());
    let aside = files.find(|path| path.to_string_lossy().contains("damaged")).unwrap();
    assert_eq!(fs::read_to_string(aside).unwrap(), damaged);
    assert!(!restart(node, Signal::KILL, &origin).process.output().contains("damaged"));
}

#[test]
fn a_journal_of_a_newer_version_stops_the_start_and_is_left_alone() {
    let newer = "{\"format\":\"tanggul-bans\",\"version\":2}\n";
    let folder = folder_with(newer);
    let path = folder.path().join("tanggul.yaml");
    let yaml = "{state_dir: state, listeners: ['127.0.0.1:0'], admin: {address: '127.0.0.1:0'},
        upstreams: {site: 'http://127.0.0.1:1'}, routes: [{upstream: site}]}";
    fs::write(&path, yaml).unwrap();

    let process = Process::start(tanggul().args(["run", "-c"]).arg(path));

    assert!(!process.wait().success());
    eventually("it says why", || process.output().contains("format version 2, which needs a newer Tanggul"));
    assert_eq!(fs::read_to_string(folder.path().join("state/bans.jsonl")).unwrap(), newer);
}

/// A node whose `state_dir` and log are on a small disk of its own, which `prepare` can spoil.
fn on_own_disk(origin: &Origin, prepare: &str) -> Node {
    let folder = Arc::new(TempDir::new().unwrap());
    let script = format!(r#"mkdir disk && mount -t tmpfs -o size=64k,nr_inodes=16 none disk && {prepare}; exec "$@""#);
    let mut command = std::process::Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", &script, "sh", env!("CARGO_BIN_EXE_tanggul")]);
    command.current_dir(folder.path());
    let config = CONFIG.replace("state_dir: state", "state_dir: disk/state\n    access_log: disk/access.log");
    Node::start_with(command, folder, origin, &config)
}

#[test_case::test_case("mount -o remount,ro disk"; "read only")]
#[test_case::test_case("for n in $(seq 20); do touch disk/$n; done"; "out of inodes")]
#[test_case::test_case("cat /dev/zero > disk/filler"; "full")]
fn a_node_starts_on_a_disk_that_takes_no_writes_and_warns(prepare: &str) {
    let origin = Origin::ok();

    let node = on_own_disk(&origin, prepare);

    bans(&node, "add 127.0.0.2 --for 1h");
    assert!(is_banned(&node, "127.0.0.2") && node.get("/").status() == 200);
    node.await_log("new bans would not outlive a restart");
    node.await_log("cannot write the access log");
    assert_eq!(node.metric("tanggul_state_unsaved"), 1.0);
}

#[test]
fn what_a_full_disk_kept_out_is_written_when_it_has_room() {
    let origin = Origin::ok();
    let node = on_own_disk(&origin, "cat /dev/zero > disk/filler");
    bans(&node, "add 127.0.0.2 --for 1h");
    let disk = std::path::PathBuf::from(format!("/proc/{}/cwd/disk", node.process.id));

    fs::remove_file(disk.join("filler")).unwrap();

    node.await_metric("tanggul_state_unsaved", 0.0);
    assert!(fs::read_to_string(disk.join("state/bans.jsonl")).unwrap().contains("127.0.0.2"));
    eventually("the secret is saved", || disk.join("state/secrets.json").exists());
}

#[test]
fn a_full_table_takes_an_operators_ban_and_loses_none_in_a_restart() {
    let (origin, mut lines) = (Origin::ok(), VERSION_1.lines());
    let (header, record) = (lines.next().unwrap(), lines.next().unwrap());
    let banned =
        (0..100_000).map(|n| record.replace("127.0.0.2", &std::net::Ipv4Addr::from_bits(10 << 24 | n).to_string()));
    let journal: String = [header.to_owned()].into_iter().chain(banned).map(|line| line + "\n").collect();
    let node = Node::start_in(folder_with(&journal), &origin, CONFIG);
    assert_eq!(node.metric("tanggul_bans_active"), 100_000.0);

    bans(&node, "add 127.0.0.2 --for 1h");
    let node = restart(node, Signal::TERM, &origin);

    assert!(is_banned(&node, "127.0.0.2"));
    assert_eq!([node.metric("tanggul_bans_active"), node.metric("tanggul_bans_dropped_total")], [100_001.0, 0.0]);
}

#[test]
fn a_table_that_is_too_small_for_the_journal_says_so_and_keeps_the_operators_bans() {
    let origin = Origin::ok();
    let automatic = VERSION_1.lines().nth(1).unwrap();
    let more: String = (10..20).map(|host| automatic.replace("0.0.2", &format!("0.0.{host}")) + "\n").collect();
    let journal = format!("{more}{}", VERSION_1.rsplit_once("{\"client\"").unwrap().0);

    let node = Node::start_in(folder_with(&journal), &origin, &CONFIG.replace("after: 2", "max_tracked: 4"));

    node.await_log("8 ban(s) in");
    assert!(is_banned(&node, "127.0.0.3"));
    assert_eq!([node.metric("tanggul_bans_active"), node.metric("tanggul_bans_dropped_total")], [4.0, 8.0]);
}
