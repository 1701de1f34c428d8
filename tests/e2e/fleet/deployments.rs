//! Passwords, ACL users, TLS and Sentinel.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustix::process::Signal;
use tempfile::TempDir;

use super::rig::{TWO_AN_HOUR, assert_global, await_banned, await_redis, bans, config, fleet, under_load};
use crate::support::{Node, Origin, RedisServer, eventually, free_port};

/// The user that the documentation gives, as a line of a Redis configuration.
pub fn documented_user() -> &'static str {
    include_str!("../../../docs/fleet.md").lines().find(|line| line.starts_with("user tanggul ")).unwrap()
}

pub fn two_nodes(origin: &Origin, redis: &str) -> [Node; 2] {
    fleet(origin, redis, &format!("{TWO_AN_HOUR}\nbans: {{action: reject}}"))
}

#[track_caller]
pub fn assert_one_fleet(nodes: &[Node; 2], client: &str) {
    assert_global(nodes, client);
    bans(&nodes[0], &format!("add {client} --for 1h"));
    nodes[1].await_metric("tanggul_bans_active", nodes[0].metric("tanggul_bans_active"));
    await_banned(nodes, client, true);
}

#[test]
fn a_password_is_taken_from_the_url_or_from_its_own_key() {
    let (origin, redis) = (Origin::ok(), RedisServer::start_on(free_port(), "requirepass p@ss/word"));
    let in_url = format!("{{url: 'redis://:p%40ss%2Fword@127.0.0.1:{}', timeout: 5s}}", redis.port);
    let apart = format!("{{url: '{}', password: p@ss/word, timeout: 5s}}", redis.url());

    let nodes = [in_url, apart].map(|redis| Node::start(&origin, &config(&redis, TWO_AN_HOUR)));

    await_redis(&nodes, true);
    assert_global(&nodes, "127.0.0.2");
}

#[test]
fn a_wrong_password_is_an_outage_and_reaches_no_log() {
    let (origin, redis) = (Origin::ok(), RedisServer::start_on(free_port(), "requirepass right"));

    let node = Node::start(&origin, &config(&format!("'redis://:mistaken@127.0.0.1:{}'", redis.port), TWO_AN_HOUR));

    node.await_log("Redis is unavailable");
    assert_eq!(node.get("/").statuses(3), [200, 200, 429]);
    assert!(!node.process.output().contains("mistaken"));
}

#[test]
fn the_documented_acl_user_has_every_right_that_is_needed_and_no_other() {
    let (origin, redis) = (Origin::ok(), RedisServer::start_on(free_port(), documented_user()));
    let nodes =
        two_nodes(&origin, &format!("{{url: '{}', username: tanggul, password: PASSWORD, timeout: 5s}}", redis.url()));

    // A ban that has ended is cleared away by the next one.
    bans(&nodes[0], "add 127.0.0.9 --for 1ms");
    assert_one_fleet(&nodes, "127.0.0.2");

    let unused = || {
        let used = redis.run::<String>("INFO commandstats");
        let rights = documented_user().split(' ').filter_map(|word| word.strip_prefix('+'));
        rights.filter(|right| !used.contains(&format!("cmdstat_{right}:"))).count()
    };
    eventually("every right is used", || unused() == 0 && redis.run("EXISTS tanggul:v1:{fleet}:notices"));
    assert_eq!(redis.run::<Vec<redis::Value>>("ACL LOG"), []);
}

#[test]
fn a_user_that_cannot_share_bans_is_reported() {
    let user = documented_user().replace(" +hscan", "");
    let (origin, redis) = (Origin::ok(), RedisServer::start_on(free_port(), &user));

    let nodes =
        two_nodes(&origin, &format!("{{url: '{}', username: tanggul, password: PASSWORD, timeout: 5s}}", redis.url()));

    nodes[0].await_log("bans cannot be shared, because the Redis user lacks a right");
    assert_global(&nodes, "127.0.0.2");
}

/// Writes `ca.crt`, and `own.crt` and `own.key` for 127.0.0.1.
fn certificates() -> TempDir {
    let folder = TempDir::new().unwrap();
    let mut authority = CertificateParams::new([]).unwrap();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, "Test authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let own = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
    for (name, pem) in [("ca.crt", authority.pem()), ("own.crt", own.pem()), ("own.key", key.serialize_pem())] {
        fs::write(folder.path().join(name), pem).unwrap();
    }
    folder
}

#[test]
fn tls_is_checked_in_both_directions() {
    let (origin, port, folders) = (Origin::ok(), free_port(), [certificates(), certificates()]);
    let [ours, theirs] = folders.each_ref().map(|folder| folder.path().display());
    let settings = format!(
        "tls-port {port}\ntls-cert-file {ours}/own.crt\ntls-key-file {ours}/own.key\ntls-ca-cert-file {ours}/ca.crt"
    );
    let _redis = RedisServer::start_on(free_port(), &settings);
    let trusting = |authority| {
        let tls = format!("{{ca: {authority}/ca.crt, client: {{cert: {ours}/own.crt, key: {ours}/own.key}}}}");
        format!("{{url: 'rediss://127.0.0.1:{port}', timeout: 5s, tls: {tls}}}")
    };

    assert_one_fleet(&two_nodes(&origin, &trusting(&ours)), "127.0.0.2");

    let misled = Node::start(&origin, &config(&trusting(&theirs), TWO_AN_HOUR));
    misled.await_log("invalid peer certificate");
}

/// A primary, its replica and a sentinel, and the `redis` section for them.
fn watched() -> ([RedisServer; 3], String) {
    let primary = RedisServer::start_on(free_port(), "repl-diskless-sync-delay 0");
    let replica = RedisServer::start_on(free_port(), &format!("replicaof 127.0.0.1 {}", primary.port));
    eventually("the replica follows", || replica.run::<String>("INFO replication").contains("master_link_status:up"));
    let watch =
        format!("sentinel monitor main 127.0.0.1 {} 1\nsentinel down-after-milliseconds main 2000", primary.port);
    let sentinel = RedisServer::start_on(free_port(), &watch);
    eventually("the sentinel knows the replica", || {
        let replicas: Vec<std::collections::HashMap<String, String>> = sentinel.run("SENTINEL REPLICAS main");
        replicas.iter().any(|replica| replica["flags"] == "slave" && replica["master-link-status"] == "ok")
    });
    // The first sentinel that is listed is not there.
    let urls = format!("['redis://127.0.0.1:{}', '{}']", free_port(), sentinel.url());
    ([primary, replica, sentinel], format!("{{sentinel: {{master: main, urls: {urls}}}, timeout: 2s}}"))
}

fn await_move(nodes: &[Node; 2], sentinel: &RedisServer, to: &RedisServer) {
    // Until then the sentinel may close any connection to the replica, the test's too.
    eventually("the failover ends", || sentinel.process.output().contains("+switch-master"));
    to.await_followers(2);
    await_redis(nodes, true);
}

#[test]
fn nodes_follow_sentinel_when_the_primary_dies() {
    let (origin, ([primary, replica, sentinel], redis)) = (Origin::ok(), watched());
    let nodes = two_nodes(&origin, &redis);
    assert_one_fleet(&nodes, "127.0.0.2");

    under_load(&nodes, || {
        primary.process.signal(Signal::KILL);
        await_move(&nodes, &sentinel, &replica);
        assert_one_fleet(&nodes, "127.0.0.3");
    });
}

#[test]
fn nodes_follow_sentinel_when_the_old_primary_keeps_its_sockets_open() {
    let (origin, ([_primary, replica, sentinel], redis)) = (Origin::ok(), watched());
    let nodes = two_nodes(&origin, &redis);

    under_load(&nodes, || {
        sentinel.run::<()>("SENTINEL FAILOVER main");
        await_move(&nodes, &sentinel, &replica);
        assert_one_fleet(&nodes, "127.0.0.2");
    });
}

#[test]
fn one_sentinel_that_names_a_dead_primary_is_outvoted_and_in_a_tie_the_live_one_is_found() {
    let (origin, primary) = (Origin::ok(), RedisServer::start());
    let naming = |port: u16| RedisServer::start_on(free_port(), &format!("sentinel monitor main 127.0.0.1 {port} 2"));
    let sentinels = [free_port(), primary.port, primary.port].map(naming);

    for (count, client) in [(3, "127.0.0.2"), (2, "127.0.0.3")] {
        let urls: Vec<String> = sentinels[..count].iter().map(RedisServer::url).collect();
        let nodes = two_nodes(&origin, &format!("{{sentinel: {{master: main, urls: {urls:?}}}, timeout: 2s}}"));
        assert_global(&nodes, client);
    }
}
