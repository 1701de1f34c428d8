//! Starts fleets, and sends them traffic.

use std::sync::{Arc, Barrier, Weak};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use serde_json::Value as Json;

use crate::support::{Node, Origin, RedisServer, Request, Wire, eventually};

/// `yaml` has one top-level key a line. Unless it has its own, it gets a `bans` section that bans
/// nobody, and one route with the limit `quota`.
pub fn config(redis: &str, yaml: &str) -> String {
    let mut text = format!("threads: 2\nredis: {redis}\n");
    text.extend(yaml.lines().map(|line| format!("{}\n", line.trim())));
    for (key, value) in [("bans:", "{enabled: false}"), ("routes:", "[{upstream: site, limits: [quota]}]")] {
        if !text.lines().any(|line| line.starts_with(key)) {
            text += &format!("{key} {value}\n");
        }
    }
    text
}

/// Nodes that have reached Redis.
pub fn fleet<const N: usize>(origin: &Origin, redis: &str, yaml: &str) -> [Node; N] {
    let nodes = std::array::from_fn(|_| Node::start(origin, &config(redis, yaml)));
    await_redis(&nodes, true);
    nodes
}

/// The statuses of `times` requests from one client, sent to the nodes in turn.
pub fn in_turn(nodes: &[Node], client: &str, times: usize) -> Vec<u16> {
    nodes.iter().cycle().take(times).map(|node| node.get("/").from(client).status()).collect()
}

/// Opens `connections` for each request, then sends it `times` over on all of them at once.
pub fn race(requests: &[Request], connections: usize, times: usize) -> Vec<u16> {
    let all = requests.iter().cycle().take(requests.len() * connections);
    let open: Vec<_> = all.map(|request| (request, request.connect().unwrap())).collect();
    let start = &Barrier::new(open.len());
    scope(|scope| {
        let racers: Vec<_> = (open.into_iter())
            .map(|(request, mut connection)| {
                scope.spawn(move || {
                    start.wait();
                    (0..times).map(|_| connection.ask(request).unwrap().status).collect::<Vec<_>>()
                })
            })
            .collect();
        racers.into_iter().flat_map(|racer| racer.join().unwrap()).collect()
    })
}

pub fn to_each(nodes: &[Node], target: &str) -> Vec<Request> {
    nodes.iter().map(|node| node.get(target)).collect()
}

pub fn count(statuses: &[u16], status: u16) -> usize {
    statuses.iter().filter(|own| **own == status).count()
}

/// Calls to Redis that charged or refunded budgets.
pub fn calls(nodes: &[Node]) -> f64 {
    nodes.iter().map(|node| node.metric("tanggul_redis_calls_total")).sum()
}

/// The limits that `assert_global`, `assert_local` and `under_load` go by.
pub const TWO_AN_HOUR: &str = "
    limits: {quota: 2/h, roomy: 100000/s}
    routes: [{match: {paths: [/load]}, upstream: site, limits: [roomy]}, {upstream: site, limits: [quota]}]";

/// `client` must be one that the two nodes have not seen.
#[track_caller]
pub fn assert_global(nodes: &[Node; 2], client: &str) {
    assert_eq!(in_turn(nodes, client, 4), [200, 200, 429, 429], "the nodes share a budget");
}

#[track_caller]
pub fn assert_local(nodes: &[Node; 2], client: &str) {
    assert_eq!(in_turn(nodes, client, 6), [200, 200, 200, 200, 429, 429], "each node keeps its own budget");
}

pub fn await_redis(nodes: &[Node], up: bool) {
    nodes.iter().for_each(|node| node.await_metric("tanggul_redis_up", u8::from(up).into()));
}

/// Runs `events` while every node gets steady traffic, all of which must be answered 200. Returns
/// the longest wait for an answer.
pub fn under_load(nodes: &[Node], events: impl FnOnce()) -> Duration {
    let steady = |request: Request, running: Weak<()>| {
        let mut connection = request.connect().unwrap();
        let waits = (0..10_000).take_while(|sent| *sent < 10 || running.strong_count() > 0).map(|_| {
            sleep(Duration::from_millis(10));
            let asked = Instant::now();
            assert_eq!(connection.ask(&request).unwrap().status, 200);
            asked.elapsed()
        });
        waits.max().unwrap()
    };
    scope(|scope| {
        let running = Arc::new(());
        let clients: Vec<_> = (to_each(nodes, "/load").into_iter())
            .map(|request| (request, Arc::downgrade(&running)))
            .map(|(request, running)| scope.spawn(move || steady(request, running)))
            .collect();
        events();
        drop(running);
        clients.into_iter().map(|client| client.join().unwrap()).max().unwrap()
    })
}

/// Runs `tanggul bans` with these words.
#[track_caller]
pub fn bans(node: &Node, words: &str) -> Json {
    let output = node.command(&format!("bans {words} --json").split(' ').collect::<Vec<_>>());
    assert!(output.status.success(), "bans {words}: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

pub fn is_banned(node: &Node, client: &str) -> bool {
    let response = node.get("/").from(client).send();
    response.status == 429 && response.json()["error"] == "banned"
}

#[track_caller]
pub fn await_banned(nodes: &[Node], client: &str, banned: bool) {
    for node in nodes {
        eventually(&format!("{client} is banned: {banned}"), || is_banned(node, client) == banned);
    }
}

/// Sends one client's requests to the nodes in turn until it is banned, and returns that ban.
pub fn earn_ban(nodes: &[Node], client: &str) -> Json {
    let mut turns = nodes.iter().cycle();
    let mut found = None;
    eventually("the client is banned", || {
        let node = turns.next().unwrap();
        if is_banned(node, client) {
            let all = node.admin("GET", "/api/v1/bans").send().json();
            found = all.as_array().unwrap().iter().find(|ban| ban["client"] == client).cloned();
        }
        found.is_some()
    });
    found.unwrap()
}

/// Two nodes, of which the second reaches Redis through the wire.
pub fn wired(origin: &Origin, redis: &RedisServer, yaml: &str) -> ([Node; 2], Wire) {
    let wire = Wire::to(redis.port);
    let nodes = [redis.url(), wire.url()]
        .map(|url| Node::start(origin, &config(&format!("{{url: '{url}', timeout: 5s}}"), yaml)));
    await_members(&nodes);
    (nodes, wire)
}

/// Waits until each node knows of all, and of no other.
#[track_caller]
pub fn await_members(nodes: &[Node]) {
    nodes.iter().for_each(|node| node.await_metric(r#"tanggul_fleet_nodes{state="live"}"#, nodes.len() as f64));
}

/// Runs a command, and returns whether it succeeded and all that it printed.
pub fn run(node: &Node, words: &str) -> (bool, String) {
    let output = node.command(&words.split(' ').collect::<Vec<_>>());
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// What a command that must succeed prints.
#[track_caller]
pub fn order(node: &Node, words: &str) -> String {
    let (is_success, printed) = run(node, words);
    assert!(is_success, "{words}: {printed}");
    printed
}

/// How its name in the fleet ends.
pub fn name(node: &Node) -> String {
    format!(":{}", node.admin.port())
}
