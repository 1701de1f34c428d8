//! Tells whether a node on this same machine has died, which its silence alone could not.

use std::sync::LazyLock;

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

/// The kernel's boot, and the namespace in which a process id has its meaning.
static SCOPE: LazyLock<Option<String>> = LazyLock::new(|| {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(format!("{} {} ", boot.trim(), std::fs::read_link("/proc/self/ns/pid").ok()?.display()))
});

pub fn own() -> String {
    SCOPE.as_ref().map(|scope| format!("{scope}{}", std::process::id())).unwrap_or_default()
}

/// False if that cannot be known from here.
pub fn has_ended(process: &str) -> bool {
    let id = SCOPE.as_ref().and_then(|scope| process.strip_prefix(scope)?.parse::<u32>().ok());
    let id = id.and_then(|id| Pid::from_raw(id.try_into().ok()?));
    id.is_some_and(|id| test_kill_process(id) == Err(Errno::SRCH))
}
