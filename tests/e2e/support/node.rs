//! A running `tanggul`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Command, Output};
use std::sync::Arc;

use rustix::process::Signal;
use serde_json::Value as Json;
use tempfile::TempDir;

use super::{Origin, Process, Request, eventually};

pub struct Node {
    pub process: Process,
    /// In the order of the file.
    pub listeners: Vec<SocketAddr>,
    pub admin: SocketAddr,
    /// Holds `tanggul.yaml` and `access.log`.
    pub folder: Arc<TempDir>,
    origin_url: String,
    via: Option<Via>,
}

/// The way that a test's plain requests are to take to the origin.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Via {
    Relay,
    /// Every upstream says `relay: false`.
    Pingora,
}

/// The binary, with nothing from the environment that would change what it does.
pub fn tanggul() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tanggul"));
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("TANGGUL_") || name == "NOTIFY_SOCKET") {
        command.env_remove(name);
    }
    command
}

impl Node {
    /// Unless `yaml` has its own, it is given a listener, an admin listener, an access log, and the
    /// upstream `site`, which is `origin`.
    pub fn start(origin: &Origin, yaml: &str) -> Self {
        Node::start_in(Arc::new(TempDir::new().unwrap()), origin, yaml)
    }

    pub fn start_in(folder: Arc<TempDir>, origin: &Origin, yaml: &str) -> Self {
        Node::start_with(tanggul(), folder, origin, yaml)
    }

    pub fn start_with(command: Command, folder: Arc<TempDir>, origin: &Origin, yaml: &str) -> Self {
        Node::run(command, folder, origin, yaml, None)
    }

    /// When the node is dropped, its metrics must show that requests took this way.
    pub fn start_via(via: Via, folder: Arc<TempDir>, origin: &Origin, yaml: &str) -> Self {
        Node::run(tanggul(), folder, origin, yaml, Some(via))
    }

    fn run(mut command: Command, folder: Arc<TempDir>, origin: &Origin, yaml: &str, via: Option<Via>) -> Self {
        let path = folder.path().join("tanggul.yaml");
        std::fs::write(&path, complete(yaml, &origin.url(), via)).unwrap();
        let mut node = Node::launch(command.args(["run", "-c"]).arg(path), folder);
        (node.origin_url, node.via) = (origin.url(), via);
        node
    }

    /// Runs any command that serves, and reads its addresses from its log.
    pub fn launch(command: &mut Command, folder: Arc<TempDir>) -> Self {
        let process = Process::start(command);
        eventually("tanggul starts", || {
            process.output().contains("admin on http://") || process.exit_status().is_some()
        });
        let output = process.output();
        let addresses = |label: &str| -> Vec<SocketAddr> {
            output
                .lines()
                .filter_map(|line| line.split_once(label)?.1.split_once("://")?.1.split(';').next()?.parse().ok())
                .collect()
        };
        let admin = *addresses("admin on ").first().unwrap_or_else(|| panic!("tanggul did not start:\n{output}"));
        Node { listeners: addresses("listening on "), admin, process, folder, origin_url: String::new(), via: None }
    }

    pub fn request(&self, method: &str, target: &str) -> Request {
        Request::new(self.listeners[0], method, target)
    }

    pub fn get(&self, target: &str) -> Request {
        self.request("GET", target)
    }

    pub fn admin(&self, method: &str, target: &str) -> Request {
        Request::new(self.admin, method, target)
    }

    pub fn metrics(&self) -> String {
        self.admin("GET", "/metrics").send().text()
    }

    /// The sum of the series of a metric that have all the labels given, as in `name{a="1",b="2"}`.
    #[track_caller]
    pub fn metric(&self, selector: &str) -> f64 {
        let (name, labels) = selector.trim_end_matches('}').split_once('{').unwrap_or((selector, ""));
        let page = self.metrics();
        let series = page.lines().filter(|line| {
            line.split(['{', ' ']).next() == Some(name) && labels.split(',').all(|label| line.contains(label))
        });
        let values: Vec<f64> = series.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect();
        assert!(!values.is_empty(), "there is no series {selector}");
        values.iter().sum()
    }

    /// How many requests have gone to an origin by the relay, and how many through Pingora.
    pub fn ways(&self) -> (u64, u64) {
        let count = |via| self.metric(&format!(r#"tanggul_upstream_requests_total{{via="{via}"}}"#)) as u64;
        (count("relay"), count("pingora"))
    }

    #[track_caller]
    pub fn await_metric(&self, selector: &str, value: f64) {
        eventually(&format!("{selector} is {value}"), || self.metric(selector) == value);
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        eventually(&format!("the log says {text:?}"), || self.process.output().contains(text));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The access log, once it has at least `lines` lines.
    #[track_caller]
    pub fn access_log(&self, lines: usize) -> Vec<Json> {
        let read = || std::fs::read_to_string(self.path("access.log")).unwrap_or_default();
        eventually("the access log is written", || read().matches('\n').count() >= lines);
        read()
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'))
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    pub fn write_config(&self, yaml: &str) {
        std::fs::write(self.path("tanggul.yaml"), complete(yaml, &self.origin_url, self.via)).unwrap();
    }

    /// Writes a new file, sends SIGHUP, and waits until the reload has been applied or has failed.
    pub fn reload(&self, yaml: &str) {
        let before = self.metric("tanggul_reloads_total");
        self.write_config(yaml);
        self.process.signal(Signal::HUP);
        self.await_metric("tanggul_reloads_total", before + 1.0);
    }

    /// Sends SIGUSR2, and returns the id of the process that takes over.
    pub fn upgrade(&self) -> i32 {
        self.process.signal(Signal::USR2);
        self.await_log(" has taken over");
        let output = self.process.output();
        output.split_once(" has taken over").unwrap().0.rsplit(' ').next().unwrap().parse().unwrap()
    }

    /// Runs a command that takes `--admin`.
    pub fn command(&self, arguments: &[&str]) -> Output {
        tanggul().args(arguments).args(["--admin", &format!("http://{}", self.admin)]).output().unwrap()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let output = self.process.output();
        if std::thread::panicking() {
            eprintln!("--- tanggul on {:?} said:\n{output}", self.listeners);
        } else {
            assert!(!output.contains("panicked"), "{output}");
            match self.via.map(|via| (via, self.ways())) {
                None | Some((Via::Relay, (1.., _)) | (Via::Pingora, (0, 1..))) => {}
                Some((via, ways)) => panic!("{via:?} was meant, and the relay and Pingora took {ways:?}"),
            }
        }
    }
}

/// Takes away the indentation that the test's source gave the YAML, and adds the missing sections.
fn complete(yaml: &str, origin_url: &str, via: Option<Via>) -> String {
    let indent = yaml
        .lines()
        .filter(|line| !line.trim().is_empty())
        .map(|line| line.len() - line.trim_start().len())
        .min()
        .unwrap_or(0);
    let mut text: String = yaml.lines().map(|line| format!("{}\n", line.get(indent..).unwrap_or_default())).collect();
    let upstreams = format!("{{site: {{servers: [{origin_url}]}}}}");
    for (key, value) in [
        ("listeners", "[{address: 127.0.0.1:0}]"),
        ("admin", "{address: 127.0.0.1:0}"),
        ("access_log", "{path: access.log}"),
        ("upstreams", &upstreams),
    ] {
        if !text.lines().any(|line| line.starts_with(&format!("{key}:"))) {
            text += &format!("{key}: {value}\n");
        }
    }
    if via == Some(Via::Pingora) { text.replace("{servers:", "{relay: false, servers:") } else { text }
}
