//! The shield and the origin's budget.

mod browsers;
mod budget;
mod challenge;
mod cookie;
mod long_requests;
mod memory;
mod modes;
mod pressure;
mod secrets;

use std::sync::{Arc, Condvar, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::support::{Node, Origin, RedisServer, Reply, Request, Response, is_challenge};

const ROUTES: &str = "routes: [{name: site, upstream: site, cache: true}]";

/// An origin that answers `/hold` only once it is opened. `/cached` may be cached for an hour, and
/// `/stale` for a second. `/account` vouches for its reader.
struct Site {
    origin: Origin,
    is_open: Arc<(Mutex<bool>, Condvar)>,
}

impl Site {
    fn start() -> Self {
        let is_open = Arc::new((Mutex::new(false), Condvar::new()));
        let gate = is_open.clone();
        let origin = Origin::new(move |request| {
            if request.target.starts_with("/hold") {
                drop(gate.1.wait_while(gate.0.lock().unwrap(), |is_open| !*is_open));
            }
            let terms = match request.target.as_str() {
                "/cached" | "/account" => "max-age=3600",
                "/stale" => "max-age=1, stale-while-revalidate=0, stale-if-error=0",
                _ => "no-store",
            };
            let long = "<h1>News</h1><div style='height: 5000px'></div><p id='part-7'>Part 7</p>";
            let mut reply = Reply::new(200, if request.target.starts_with("/long") { long } else { "<h1>News</h1>" })
                .header("Content-Type", "text/html");
            if request.target == "/account" {
                reply = reply.header("Tanggul-Vouch", "reader-17");
            }
            reply.header("Cache-Control", terms).header("ETag", "\"1\"")
        });
        Site { origin, is_open }
    }

    /// A node with one caching route. `yaml` is not indented.
    fn node(&self, yaml: &str) -> Node {
        Node::start(&self.origin, &format!("{ROUTES}\n{yaml}"))
    }

    /// The same, with these settings for the upstream.
    fn node_with_budget(&self, budget: &str, yaml: &str) -> Node {
        self.node(&format!("upstreams: {{site: {{servers: [{}], {budget}}}}}\n{yaml}", self.origin.url()))
    }

    /// Two nodes that hear each other.
    fn pair(&self, redis: &RedisServer, yaml: &str) -> [Node; 2] {
        [1, 2].map(|nodes| {
            let node = self.node(&format!("{yaml}\nredis: {}", redis.patient()));
            redis.await_followers(nodes);
            node
        })
    }

    fn open(&self) {
        *self.is_open.0.lock().unwrap() = true;
        self.is_open.1.notify_all();
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.open();
    }
}

/// Sends it from a thread, which gives its status, or 0 if the node goes away first.
fn in_background(request: Request) -> JoinHandle<u16> {
    thread::spawn(move || request.try_send().map_or(0, |response| response.status))
}

/// Takes the first place in the budget until the site is opened.
fn hold_a_place(node: &Node) -> JoinHandle<u16> {
    let held = in_background(node.request("POST", "/hold").from("127.0.9.1"));
    node.await_metric("tanggul_origin_in_flight", 1.0);
    held
}

/// Fills a budget of one that has a long `max_wait`, and leaves a request waiting until the shield rises.
fn press(node: &Node) {
    // Whoever came just before would be taken for the start of the flood.
    thread::sleep(Duration::from_secs(1));
    hold_a_place(node);
    in_background(node.request("POST", "/hold").from("127.0.9.1"));
    node.await_metric("tanggul_shield_active", 1.0);
}

/// A browser's request for a page.
fn page(node: &Node, target: &str, from: &str) -> Request {
    node.get(target).from(from).header("User-Agent", "Mozilla/5.0").header("Accept", "text/html")
}

/// The cookie that a response sets, as a browser would send it back.
#[track_caller]
fn cookie_of(response: &Response) -> String {
    response.header("set-cookie").expect("no cookie was set").split(';').next().unwrap().to_owned()
}

#[track_caller]
fn order(node: &Node, word: &str) {
    let output = node.command(&["shield", word]);
    assert!(output.status.success(), "{output:?}");
}
