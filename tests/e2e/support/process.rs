//! Child processes, ports and waiting.

use std::io::{BufRead, BufReader, Read};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

/// A child in a process group of its own, which is killed when this is dropped.
pub struct Process {
    child: Mutex<Child>,
    output: Arc<Mutex<String>>,
    pub id: u32,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let started =
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0).spawn();
        let mut child = started.unwrap_or_else(|error| {
            panic!("cannot run {:?} (scripts/test installs it): {error}", command.get_program())
        });
        let output = Arc::new(Mutex::new(String::new()));
        let pipes: [Box<dyn Read + Send>; 2] =
            [Box::new(child.stdout.take().unwrap()), Box::new(child.stderr.take().unwrap())];
        for pipe in pipes {
            let output = output.clone();
            std::thread::spawn(move || {
                for line in BufReader::new(pipe).split(b'\n').map_while(Result::ok) {
                    output.lock().unwrap().extend([&*String::from_utf8_lossy(&line), "\n"]);
                }
            });
        }
        Process { id: child.id(), child: Mutex::new(child), output }
    }

    /// Standard output and standard error so far.
    pub fn output(&self) -> String {
        self.output.lock().unwrap().clone()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.id as i32).unwrap(), signal).unwrap();
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().unwrap().try_wait().unwrap()
    }

    pub fn wait(&self) -> ExitStatus {
        eventually("the process ends", || self.exit_status().is_some());
        self.exit_status().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_raw(self.id as i32).unwrap(), Signal::KILL);
        let _ = self.child.get_mut().unwrap().wait();
    }
}

/// A free port below the range that the kernel hands out, so that no other test is given it meanwhile.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    loop {
        let offset = (std::process::id() as u16).wrapping_mul(499).wrapping_add(NEXT.fetch_add(1, Ordering::Relaxed));
        let port = 10_000 + offset % 12_000;
        // Not by binding it: a child that another test forks meanwhile would hold on to the probe.
        if TcpStream::connect(("127.0.0.1", port)).is_err() {
            return port;
        }
    }
}

/// Waits for something that must come to hold, with time to spare for a busy machine.
#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    within(Duration::from_secs(30), what, holds);
}

#[track_caller]
pub fn within(limit: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < limit, "not within {limit:?}: {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
