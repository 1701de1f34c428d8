//! The HTTP cache. A response is made stale by the `Age` that it arrives with, so few tests wait for a clock.

mod compression;
mod curl;
mod disk;
mod floods;
mod freshness;
mod http2;
mod large;
mod privacy;
mod purging;
mod reporting;
mod slices;
mod stale;
mod streaming;

use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use serde_json::{Value as Json, json};

use crate::support::{Connection, Node, Origin, Received, Reply, Request, Response, eventually};

const CACHING: &str = "routes: [{upstream: site, cache: true}]";
const FRESH: &str = "Cache-Control: max-age=600";

/// `headers` are `Name: value` lines.
fn reply(status: u16, headers: &str, body: impl Into<Vec<u8>>) -> Reply {
    let fields = headers.lines().map(|line| line.split_once(": ").unwrap());
    fields.fold(Reply::new(status, body), |reply, (name, value)| reply.header(name, value))
}

/// An origin whose answer depends on the request's number, counted from 1.
fn scripted(answer: impl Fn(usize, &Received) -> Reply + Send + Sync + 'static) -> Origin {
    let count = AtomicUsize::new(0);
    Origin::new(move |request| answer(count.fetch_add(1, Ordering::SeqCst) + 1, request))
}

/// An origin whose body is the request's number, so that a body tells which fetch it came from.
fn numbering(headers: &str) -> Origin {
    let headers = headers.to_owned();
    scripted(move |number, _| reply(200, &headers, number.to_string()))
}

/// Sends `/SIZE` that many bytes of `pattern`, and `/SIZE/chunked` the same in chunks. It ignores `Range`.
fn sized(before_body: impl Fn() + Send + Sync + 'static) -> Origin {
    Origin::raw(move |request, stream| {
        let body = pattern(request.target.split('/').nth(1).unwrap().parse().unwrap());
        let (stream, chunked) = (stream.get_mut(), request.target.ends_with("/chunked"));
        let framing =
            if chunked { "Transfer-Encoding: chunked".into() } else { format!("Content-Length: {}", body.len()) };
        write!(stream, "HTTP/1.1 200 OK\r\n{FRESH}\r\n{framing}\r\n\r\n")?;
        before_body();
        if !chunked {
            return stream.write_all(&body);
        }
        for chunk in body.chunks(30_011).chain([&[][..]]) {
            stream.write_all(&[format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat())?;
        }
        Ok(())
    })
}

/// Sends a line, and once `wait` has returned another. `headers` end without a line break.
fn pausing(headers: &str, wait: impl Fn() + Send + Sync + 'static) -> Origin {
    let head = format!("HTTP/1.1 200 OK\r\n{headers}\r\nContent-Type: text/html\r\nTransfer-Encoding: chunked\r\n\r\n");
    Origin::raw(move |_, stream| {
        write!(stream.get_mut(), "{head}9\r\nthe head\n\r\n")?;
        wait();
        write!(stream.get_mut(), "9\r\nthe rest\n\r\n0\r\n\r\n")
    })
}

/// Bytes in which a piece that is lost, repeated or moved shows.
fn pattern(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(7).fill(&mut bytes);
    bytes
}

#[track_caller]
fn order_purge(node: &Node, order: Json) -> Response {
    node.admin("POST", "/api/v1/purge").header("Content-Type", "application/json").body(order.to_string()).send()
}

fn body(request: Request) -> String {
    request.send().text()
}

#[track_caller]
fn cache_status(response: &Response) -> &str {
    response.header("cache-status").expect("there is no Cache-Status")
}

fn is_hit(response: &Response) -> bool {
    cache_status(response).starts_with("Tanggul; hit")
}

/// Holds an origin's answers back until the test opens it.
#[derive(Clone, Default)]
struct Latch(Arc<(Mutex<bool>, Condvar)>);

impl Latch {
    /// The latch, and what waits for it.
    fn new() -> (Self, impl Fn() + Send + Sync + 'static) {
        let latch = Latch::default();
        let shared = latch.0.clone();
        let limit = Duration::from_secs(60);
        (latch, move || drop(shared.1.wait_timeout_while(shared.0.lock().unwrap(), limit, |open| !*open)))
    }

    fn open(&self) {
        *self.0.0.lock().unwrap() = true;
        self.0.1.notify_all();
    }
}

/// Requests that are under way at once.
struct Crowd(Vec<Connection>);

impl Crowd {
    /// Returns when all are sent, and the node has had time to answer a later request.
    fn send(node: &Node, request: Request, size: usize) -> Self {
        let mut connections: Vec<Connection> = (0..size).map(|_| request.connect().unwrap()).collect();
        eventually("the crowd is connected", || node.metric("tanggul_connections_open") >= size as f64);
        connections.iter_mut().for_each(|connection| connection.write(request.bytes()).unwrap());
        node.metrics();
        Crowd(connections)
    }

    fn responses(self) -> Vec<Response> {
        self.0.into_iter().map(|mut connection| connection.response().unwrap()).collect()
    }

    fn bodies(self) -> Vec<String> {
        self.responses().iter().map(Response::text).collect()
    }
}

#[track_caller]
fn await_count(origin: &Origin, count: usize) {
    eventually(&format!("the origin has had {count} requests"), || origin.count() == count);
}
