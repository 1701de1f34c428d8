//! `tanggul explain` and `tanggul replay`.

mod explain;
mod formats;
mod inputs;
mod live;
mod reference;
mod reports;

use std::fs::File;
use std::process::{Command, Output};

use serde_json::Value as Json;
use tempfile::TempDir;

use crate::support::tanggul;

const GOOGLEBOT: &str = "Mozilla/5.0 (compatible; Googlebot/2.1)";
const KEY: &str = "test";
/// Admits `KEY`.
const ACME: &str =
    "{name: acme, tier: partner, sha256: 9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08}";

/// A folder that holds `site.yaml`, in which commands run.
struct Trial(TempDir);

impl Trial {
    fn new(yaml: &str) -> Self {
        let trial = Trial(TempDir::new().unwrap());
        trial.write_config("site.yaml", yaml);
        trial
    }

    /// Every request meets `limit`, which is named `only`. `more` holds other sections.
    fn limited(limit: &str, more: &str) -> Self {
        Trial::new(&one_limit(limit, more))
    }

    /// Adds a listener and the upstream `site`. Sections are indented as its first line is.
    fn write_config(&self, name: &str, yaml: &str) {
        let yaml = yaml.trim_start_matches('\n');
        let indent = &yaml[..yaml.len() - yaml.trim_start().len()];
        self.write(name, format!("{yaml}\n{indent}listeners: 127.0.0.1:0\n{indent}upstreams: {{site: 127.0.0.1:1}}\n"));
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.0.path().join(name), content).unwrap();
    }

    fn open(&self, name: &str) -> File {
        File::open(self.0.path().join(name)).unwrap()
    }

    fn command(&self, command: &str, arguments: &[&str]) -> Command {
        let mut binary = tanggul();
        binary.current_dir(self.0.path()).args([command, "-c", "site.yaml"]).args(arguments);
        binary
    }

    #[track_caller]
    fn explain(&self, arguments: &[&str]) -> String {
        printed(&mut self.command("explain", arguments))
    }

    /// What people are shown for `log`.
    #[track_caller]
    fn replay(&self, log: impl AsRef<[u8]>, options: &[&str]) -> String {
        self.write("access.log", log);
        printed(self.command("replay", options).arg("access.log"))
    }

    #[track_caller]
    fn report(&self, log: impl AsRef<[u8]>, options: &[&str]) -> Json {
        serde_json::from_str(&self.replay(log, &[options, &["--json"]].concat())).unwrap()
    }
}

fn one_limit(limit: &str, more: &str) -> String {
    format!("limits: {{only: {limit}}}\nroutes: [{{name: site, upstream: site, limits: [only]}}]\n{more}")
}

/// A line of a combined log, `second` seconds into a day.
fn line(client: &str, second: u32, request: &str, status: u16, agent: &str) -> String {
    let time = format!("25/Dec/2026:{:02}:{:02}:{:02} +0000", second / 3600, second / 60 % 60, second % 60);
    format!("{client} - - [{time}] \"{request} HTTP/1.1\" {status} 5 \"-\" \"{agent}\"\n")
}

/// `count` requests for the front page within one second.
fn visits(client: &str, second: u32, count: usize) -> String {
    line(client, second, "GET /", 200, "Firefox").repeat(count)
}

/// The counts of allowed, limited, banned and denied requests.
fn decisions(report: &Json) -> [u64; 4] {
    ["allowed", "limited", "banned", "denied"].map(|decision| report["decisions"][decision].as_u64().unwrap())
}

/// The standard output of a command that must succeed.
#[track_caller]
fn printed(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

/// The standard error of a command that must fail.
#[track_caller]
fn complaint(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

/// The padding of tables counts as one space.
#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    let squeezed = text.split_whitespace().collect::<Vec<_>>().join(" ");
    parts.iter().for_each(|part| assert!(squeezed.contains(part), "{part:?} is not in:\n{text}"));
}
