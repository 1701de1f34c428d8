//! The access log when its file goes away, or cannot keep up.

use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use rustix::fs::{CWD, Mode, OFlags, mkfifoat, open};
use tempfile::TempDir;

use crate::support::{Node, Origin, eventually};

const DROPPED: &str = r#"tanggul_log_lines_dropped_total{log="access"}"#;

/// A node that answers 404 to everything and logs to a pipe, and the pipe's other end.
fn logging_to_a_pipe(origin: &Origin) -> (Node, File) {
    let folder = Arc::new(TempDir::new().unwrap());
    let path = folder.path().join("access.log");
    mkfifoat(CWD, &path, Mode::RWXU).unwrap();
    let pipe = open(&path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).unwrap();
    (Node::start_in(folder, origin, "routes: [{match: {exact: [/unused]}, upstream: site}]"), pipe.into())
}

#[test]
fn no_line_is_lost_when_the_file_is_moved_and_replaced_under_traffic() {
    let origin = Origin::ok();
    let node = Node::start(&origin, "routes: [{upstream: site}]");

    for round in 0..5 {
        node.get("/").statuses(20);
        std::fs::rename(node.path("access.log"), node.path(&format!("access.log.{round}"))).unwrap();
        File::options().create(true).append(true).open(node.path("access.log")).unwrap();
    }
    node.get("/last").send();

    let read = |suffix: &str| std::fs::read_to_string(node.path(&format!("access.log{suffix}"))).unwrap();
    eventually("all are written", || ["", ".0", ".1", ".2", ".3", ".4"].map(read).concat().lines().count() == 101);
    assert!(read("").contains("/last"));
    assert_eq!(node.metric(DROPPED), 0.0);
}

#[test]
fn a_file_that_is_deleted_or_truncated_starts_again() {
    let origin = Origin::ok();
    let node = Node::start(&origin, "routes: [{upstream: site}]");

    std::fs::remove_file(node.path("access.log")).unwrap();
    node.get("/deleted").send();
    assert_eq!(node.access_log(1)[0]["path"], "/deleted");

    File::create(node.path("access.log")).unwrap();
    node.get("/truncated").send();
    assert_eq!(node.access_log(1)[0]["path"], "/truncated");
}

#[test]
fn a_stalled_reader_holds_up_no_request_and_each_line_is_written_or_counted() {
    let origin = Origin::ok();
    let (node, mut pipe) = logging_to_a_pipe(&origin);
    // Lines of nearly 4 KB, so that these overflow the buffer of 8 MiB.
    let long = node.get(&format!("/{0}?{0}", "a".repeat(1024))).header("User-Agent", &"é".repeat(256));
    let mut connection = long.connect().unwrap();

    for _ in 0..3000 {
        assert_eq!(connection.ask(&long).unwrap().status, 404);
    }

    let (mut written, mut chunk) = (0, vec![0; 1 << 16]);
    eventually("every line is accounted for", || {
        while let Ok(len @ 1..) = pipe.read(&mut chunk) {
            written += memchr::memchr_iter(b'\n', &chunk[..len]).count();
        }
        written + node.metric(DROPPED) as usize == 3000
    });
    assert!((1..3000).contains(&written), "{written}");
}

#[test]
fn lines_that_fail_to_be_written_are_counted() {
    let origin = Origin::ok();
    let (node, pipe) = logging_to_a_pipe(&origin);

    drop(pipe);

    eventually("a line is dropped", || node.get("/").status() == 404 && node.metric(DROPPED) > 0.0);
}
