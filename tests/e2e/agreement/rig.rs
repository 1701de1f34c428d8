//! Two nodes in front of one scripted origin.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::Shutdown;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::Value;
use socket2::SockRef;
use tempfile::TempDir;

use super::cases::{Ask, Case, Client, Script, latin_1};
use super::transcript::{Message, Transcript, log_line};
use crate::support::http2::Http2;
use crate::support::{Connection, Node, Origin, Via};

/// The quotas count for each `X-Run`, and do not refill while the test runs.
const POLICY: &str = "
    threads: 1
    client_ip: {trusted_proxies: [127.0.0.2]}
    headers: {style: both}
    bans: {enabled: false}
    connections: {new_per_client: 1000000/s, new_per_client_burst: 1000000}
    limits:
      open: {rate: 100/3650d, key: 'header:x-run'}
      once: {rate: 1/3650d, key: all}
    routes:
      - {match: {paths: [/once]}, upstream: site, limits: [once], cors_origins: ['https://app.example']}
      - match: {paths: [/edited]}
        upstream: site
        request_headers: {set: {Host: inner.test, X-Real-IP: none}, add: {Cookie: c=3}, remove: [Accept]}
        response_headers: {set: {Server: edge}, add: {Set-Cookie: c=3}, remove: [X-RateLimit-Reset]}
        limits: [open]
      - {match: {exact: [/, /a, /b, '/*a*']}, upstream: site, limits: [open]}
      - {match: {methods: [OPTIONS], paths: [/a]}, upstream: site}";

pub struct Rig {
    /// With the relay, and without. Each has its access log.
    nodes: [(Node, BufReader<File>); 2],
    origin: Origin,
    shared: Arc<Mutex<Shared>>,
    runs: usize,
}

#[derive(Default)]
struct Shared {
    scripts: Vec<Script>,
    received: Vec<Message>,
}

impl Rig {
    pub fn start() -> Self {
        let shared = Arc::new(Mutex::new(Shared::default()));
        let of_origin = shared.clone();
        let origin = Origin::raw(move |mut request, stream| {
            request.read_body(stream)?;
            let mut shared = of_origin.lock().unwrap();
            let step = request.header("x-step").and_then(|step| shared.scripts.get(step.parse::<usize>().ok()?));
            let script = step.ok_or(ErrorKind::Other)?;
            let (bytes, closes) = (script.bytes(request.method == "HEAD"), script.closes);
            shared.received.push(Message::of_request(request));
            drop(shared);
            // The close leaves in one packet with the last byte, so that no request can cross it.
            SockRef::from(stream.get_ref()).set_tcp_cork(closes)?;
            stream.get_mut().write_all(&bytes)?;
            if closes { stream.get_ref().shutdown(Shutdown::Write).and(Err(ErrorKind::Other.into())) } else { Ok(()) }
        });
        let nodes = [Via::Relay, Via::Pingora].map(|via| {
            let node = Node::start_via(via, Arc::new(TempDir::new().unwrap()), &origin, POLICY);
            assert_eq!(node.get("/once").statuses(2), [502, 429]);
            let mut log = BufReader::new(File::open(node.path("access.log")).unwrap());
            read_log(&node, &mut log);
            (node, log)
        });
        Rig { nodes, origin, shared, runs: 0 }
    }

    pub fn run_both_ways(&mut self, case: &Case) -> [Transcript; 2] {
        self.runs += 1;
        [0, 1].map(|node| self.run(node, case))
    }

    pub fn run(&mut self, node: usize, case: &Case) -> Transcript {
        self.shared.lock().unwrap().scripts = case.steps.iter().map(|(_, script)| script.clone()).collect();
        let (node, log) = &mut self.nodes[node];
        let client = if case.client == Client::Http2 {
            over_http2(node, case, self.runs)
        } else {
            over_http1(node, case, self.runs)
        };
        let log = read_log(node, log);
        // Whether a request is tried again depends on whether its connection was new.
        self.origin.close_connections();
        self.origin.take_received();
        Transcript { client, origin: std::mem::take(&mut self.shared.lock().unwrap().received), log }
    }

    pub fn assert_each_way_ran(&self) {
        let [(relayed, 0), (0, proxied)] = self.nodes.each_ref().map(|(node, _)| node.ways()) else {
            panic!("a request took the other way")
        };
        assert!(relayed == proxied && relayed as usize > self.runs, "{relayed} and {proxied} in {} runs", self.runs);
    }
}

/// The lines since the last call. A request of its own marks their end.
fn read_log(node: &Node, log: &mut impl BufRead) -> Vec<Value> {
    assert_eq!(node.get("/end").status(), 404);
    let (mut lines, mut text, started) = (Vec::new(), String::new(), Instant::now());
    loop {
        log.read_line(&mut text).unwrap();
        if !text.ends_with('\n') {
            assert!(started.elapsed() < Duration::from_secs(30), "the access log is not written");
            std::thread::sleep(Duration::from_micros(200));
            continue;
        }
        match log_line(&std::mem::take(&mut text)) {
            line if line["path"] == "/end" => return lines,
            line => lines.push(line),
        }
    }
}

fn http1_request(ask: &Ask, client: Client, run: usize, step: usize, is_last: bool) -> Vec<u8> {
    let Ask { method, target, fields, body, then } = ask;
    let version = if client == Client::Http10 { "1.0" } else { "1.1" };
    let connection = if is_last { "close" } else { "keep-alive" };
    let mut text = format!("{method} {target} HTTP/{version}\r\nHost: localhost\r\nConnection: {connection}\r\n");
    text.extend(fields.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
    if !body.is_empty() || *method == "POST" {
        text += &format!("Content-Length: {}\r\n", body.len());
    }
    latin_1(&format!("{text}X-Run: {run}\r\nX-Step: {step}\r\n\r\n{body}{then}"))
}

fn over_http1(node: &Node, case: &Case, run: usize) -> Vec<Message> {
    let from = if case.is_from_proxy { [127, 0, 0, 2] } else { [127, 0, 0, 1] };
    let mut connection = Connection::open(node.listeners[0], Some(from.into())).unwrap();
    let request =
        |step: usize| http1_request(&case.steps[step].0, case.client, run, step, step + 1 == case.steps.len());
    if case.client == Client::Pipelining {
        connection.write((0..case.steps.len()).flat_map(request).collect::<Vec<u8>>()).unwrap();
    }
    let mut messages: Vec<Message> = Vec::new();
    for (step, (ask, _)) in case.steps.iter().enumerate() {
        if case.client != Client::Pipelining {
            // The node may have closed the connection.
            let _ = connection.write(request(step));
        }
        while let Some(message) = Message::read(&mut connection.0, ask.method == "HEAD") {
            messages.push(message);
            if !messages.last().is_some_and(Message::is_interim) {
                break;
            }
        }
        if !ask.then.trim().is_empty() {
            break;
        }
    }
    messages.extend(std::iter::from_fn(|| Message::read(&mut connection.0, false)));
    messages
}

fn over_http2(node: &Node, case: &Case, run: usize) -> Vec<Message> {
    let from = if case.is_from_proxy { [127, 0, 0, 2] } else { [127, 0, 0, 1] };
    let client = Http2::open_plain(Connection::open(node.listeners[0], Some(from.into())).unwrap());
    let fields_of = |fields: &http::HeaderMap| {
        fields
            .iter()
            .map(|(name, value)| (name.to_string(), value.as_bytes().iter().map(|b| char::from(*b)).collect()))
            .collect()
    };
    let mut messages = Vec::new();
    for (step, (ask, _)) in case.steps.iter().enumerate() {
        let uri = format!("http://localhost{}", ask.target).parse().ok().filter(|_| ask.target.starts_with('/'));
        let mut request =
            http::Request::builder().method(ask.method).uri(uri.unwrap_or(http::Uri::from_static("http://localhost/")));
        for (name, value) in ask.fields.iter().filter(|(name, _)| !["Connection", "Upgrade"].contains(name)) {
            request = request.header(*name, latin_1(value));
        }
        let (mut response, _) = client.begin(request.header("x-run", run).header("x-step", step), true);
        while let Some(interim) = client.interim(&mut response) {
            messages.push(Message::new(interim.status().to_string(), fields_of(interim.headers()), b"", None));
        }
        messages.push(client.wait(async {
            let (head, mut stream) = match response.await {
                Ok(response) => response.into_parts(),
                Err(error) => return Message::new(String::new(), Vec::new(), b"", Some(error.to_string())),
            };
            let (mut body, mut broken) = (Vec::new(), None);
            while broken.is_none()
                && let Some(data) = stream.data().await
            {
                match data {
                    Ok(data) => {
                        stream.flow_control().release_capacity(data.len()).unwrap();
                        body.extend(data);
                    }
                    Err(error) => broken = Some(error.to_string()),
                }
            }
            Message::new(head.status.to_string(), fields_of(&head.headers), &body, broken)
        }));
    }
    messages
}
