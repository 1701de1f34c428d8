//! SIGUSR2, and what systemd is told.

use std::os::unix::fs::symlink;
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::setup::*;
use crate::support::http2::{self, Http2};
use crate::support::{Origin, eventually, tanggul};

#[test]
fn an_upgrade_keeps_connections_and_bans_and_reads_the_file_again() {
    let holding = Holding::start();
    let node = start(&holding.origin, "bans: {action: reject}");
    let (mut waiting, mut busy) = (idle(&node, "127.0.0.1"), holding.hold(&node));
    let client = Http2::open(node.listeners[TLS]);
    let (stream, _) = holding.once_asked(|| client.begin(http2::request("GET", "/held"), true));
    ban(&node, "127.0.0.9");
    node.write_config(&config("bans: {action: reject}\naccess: {deny: [127.0.0.8]}"));

    node.upgrade();

    pause(500);
    holding.release();
    assert_eq!(busy.response().unwrap().status, 200);
    assert_eq!(client.response(stream).unwrap().status, 200);
    let last = waiting.ask(&node.get("/")).unwrap();
    assert_eq!((last.status, last.header("connection")), (200, Some("close")));
    assert!(node.process.wait().success());
    assert_eq!(["127.0.0.7", "127.0.0.8", "127.0.0.9"].map(|from| node.get("/").from(from).status()), [200, 403, 429]);
    assert_eq!(Http2::open(node.listeners[TLS]).get("/").status, 200);
    assert_eq!(node.admin("GET", "/readyz").status(), 200);
}

#[test]
fn no_request_fails_while_the_process_is_replaced() {
    let origin = Origin::ok();
    let node = start(&origin, "access: {allow: [127.0.0.1]}");

    node.process.signal(Signal::USR2);

    eventually("the old process ends", || {
        assert_eq!(node.get("/").statuses(20), [200; 20]);
        node.process.exit_status().is_some()
    });
    assert_eq!(node.get("/").status(), 200);
}

#[test]
fn the_new_process_can_be_upgraded_in_turn_with_its_bans_on_disk() {
    let origin = Origin::ok();
    let node = start(&origin, "state_dir: state\nbans: {action: reject}");
    ban(&node, "127.0.0.8");
    let second = node.upgrade();
    node.process.wait();
    ban(&node, "127.0.0.9");

    kill_process(Pid::from_raw(second).unwrap(), Signal::USR2).unwrap();

    eventually("a third takes over", || node.process.output().matches("has taken over").count() == 2);
    assert_eq!(["127.0.0.7", "127.0.0.8", "127.0.0.9"].map(|from| node.get("/").from(from).status()), [200, 429, 429]);
}

#[test]
fn after_a_failed_upgrade_the_old_process_goes_on_and_can_try_again() {
    let (origin, folder) = (Origin::ok(), TempDir::new().unwrap());
    let binary = folder.path().join("tanggul");
    symlink(env!("CARGO_BIN_EXE_tanggul"), &binary).unwrap();
    let mut command = Command::new(&binary);
    command.env_clear();
    let node = start_with(command, &origin, "");
    let fails = |times| {
        node.process.signal(Signal::USR2);
        eventually("the upgrade fails", || node.process.output().matches("upgrade failed").count() == times);
        assert_eq!([node.get("/").status(), node.admin("GET", "/readyz").status()], [200, 200]);
    };

    node.write_config("surprise: 1");
    fails(1);
    node.write_config(&config(""));
    std::fs::remove_file(&binary).unwrap();
    fails(2);

    symlink(env!("CARGO_BIN_EXE_tanggul"), &binary).unwrap();
    node.upgrade();
    assert!(node.process.wait().success());
    assert_eq!(node.get("/").status(), 200);
}

#[test]
fn sigterm_makes_a_replaced_process_drain() {
    let holding = Holding::start();
    let node = start(&holding.origin, "");
    let (mut waiting, mut busy) = (idle(&node, "127.0.0.1"), holding.hold(&node));
    node.upgrade();

    node.process.signal(Signal::TERM);

    assert_eq!(until_closed(&mut waiting.0), "");
    holding.release();
    assert_eq!(busy.response().unwrap().status, 200);
    assert!(node.process.wait().success());
}

/// A command whose node talks to a supervisor, and that supervisor's next message.
fn supervised() -> (Command, impl Fn() -> String) {
    let (folder, mut command) = (TempDir::new().unwrap(), tanggul());
    let socket = UnixDatagram::bind(folder.path().join("notify")).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    command.env("NOTIFY_SOCKET", folder.path().join("notify"));
    (command, move || {
        let (_kept, mut bytes) = (&folder, [0; 256]);
        let len = socket.recv(&mut bytes).unwrap();
        String::from_utf8_lossy(&bytes[..len]).into_owned()
    })
}

#[test]
fn if_the_successor_dies_the_old_process_takes_the_blame_so_that_systemd_restarts_it() {
    let (holding, (command, next_message)) = (Holding::start(), supervised());
    let node = start_with(command, &holding.origin, "");
    let _busy = holding.hold(&node);
    let successor = node.upgrade();

    kill_process(Pid::from_raw(successor).unwrap(), Signal::KILL).unwrap();

    assert_eq!([(); 3].map(|()| next_message())[2], format!("MAINPID={}", node.process.id));
    assert_eq!(node.process.wait().code(), Some(1));
    node.await_log("the process that took over has died");
}

#[test]
fn systemd_hears_of_the_start_the_new_main_process_and_the_stop() {
    let (origin, (command, next_message)) = (Origin::ok(), supervised());

    let node = start_with(command, &origin, "");
    assert_eq!(next_message(), format!("MAINPID={}\nREADY=1", node.process.id));

    let successor = node.upgrade();
    assert_eq!(next_message(), format!("MAINPID={successor}\nREADY=1"));

    kill_process(Pid::from_raw(successor).unwrap(), Signal::TERM).unwrap();
    assert_eq!(next_message(), "STOPPING=1");
}
