//! Passwords, ACL users, TLS, Sentinel and Cluster.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustix::process::Signal;
use tempfile::TempDir;

use super::rig::{
    TWO_AN_HOUR, assert_global, assert_local, await_banned, await_redis, bans, config, count, fleet, in_turn, race,
    to_each, under_load,
};
use crate::support::{Node, Origin, RedisServer, eventually, free_port};

/// The user that the documentation gives, as a line of a Redis configuration.
fn documented_user() -> &'static str {
    include_str!("../../../docs/fleet.md").lines().find(|line| line.starts_with("user tanggul ")).unwrap()
}

fn two_nodes(origin: &Origin, redis: &str) -> [Node; 2] {
    fleet(origin, redis, &format!("{TWO_AN_HOUR}\nbans: {{action: reject}}"))
}

#[track_caller]
fn assert_one_fleet(nodes: &[Node; 2], client: &str) {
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

/// Three primaries with the documented user, and the `redis` section for them.
fn cluster() -> ([RedisServer; 3], String) {
    let settings = format!("cluster-enabled yes\n{} +cluster|slots +ping", documented_user());
    let servers = [(0, 5460), (5461, 10922), (10923, 16383)].map(|(first, last)| {
        // The cluster's bus takes the port 10,000 higher, which must lie above those of other tests.
        let bus_is_free =
            |port: &u16| *port >= 12_000 && std::net::TcpListener::bind(("127.0.0.1", port + 10_000)).is_ok();
        let server = RedisServer::start_on(std::iter::repeat_with(free_port).find(bus_is_free).unwrap(), &settings);
        server
            .run::<()>(&(first..=last).fold("CLUSTER ADDSLOTS".to_owned(), |words, slot| words + &format!(" {slot}")));
        server
    });
    for (one, other) in [(0, 1), (0, 2), (1, 2)] {
        servers[one].run::<()>(&format!("CLUSTER MEET 127.0.0.1 {}", servers[other].port));
    }
    let formed = |server: &RedisServer| server.run::<String>("CLUSTER INFO").contains("cluster_state:ok");
    eventually("the cluster forms", || servers.iter().all(formed));
    let redis =
        format!("{{cluster: {{urls: ['{}']}}, username: tanggul, password: PASSWORD, timeout: 2s}}", servers[0].url());
    (servers, redis)
}

#[test]
fn a_cluster_enforces_limits_with_different_keys_on_one_route() {
    let (origin, (servers, redis)) = (Origin::ok(), cluster());
    let yaml = "
        limits: {each: 5/d, everyone: {rate: 100/d, key: all}}
        routes: [{match: {paths: [/rest]}, upstream: site, limits: [everyone]}, {upstream: site, limits: [each, everyone]}]";
    let nodes = fleet::<2>(&origin, &redis, yaml);

    assert_eq!(count(&race(&to_each(&nodes, "/"), 10, 1), 200), 5);
    for client in 2..12 {
        assert_eq!(in_turn(&nodes, &format!("127.0.0.{client}"), 6), [200, 200, 200, 200, 200, 429]);
    }

    // What the refused requests took from `everyone` is back.
    assert_eq!(count(&nodes[1].get("/rest").statuses(50), 200), 45);
    for server in &servers {
        assert!(!server.run::<Vec<String>>("KEYS *:limit:*").is_empty());
        // The cluster client offers its name, and does not mind a refusal.
        let denials: Vec<redis::Value> = server.run("ACL LOG");
        for denial in denials.iter().map(|denial| format!("{denial:?}")) {
            assert!(denial.contains(r#""client""#) || denial.contains("client|setinfo"), "{denial}");
        }
    }
    assert!(nodes.iter().all(|node| node.metric("tanggul_redis_fallbacks_total") == 0.0));
}

#[test]
fn a_cluster_shares_bans_and_one_frozen_primary_is_an_outage_like_any_other() {
    let (origin, (servers, redis)) = (Origin::ok(), cluster());
    let nodes = two_nodes(&origin, &redis);
    assert_one_fleet(&nodes, "127.0.0.2");

    under_load(&nodes, || {
        let in_use = || servers.iter().find(|server| !server.run::<Vec<String>>("KEYS *:roomy:*").is_empty());
        eventually("the load reaches a primary", || in_use().is_some());
        let frozen = &in_use().unwrap().process;
        frozen.signal(Signal::STOP);
        await_redis(&nodes, false);
        assert_local(&nodes, "127.0.0.3");

        frozen.signal(Signal::CONT);
        await_redis(&nodes, true);
        assert_one_fleet(&nodes, "127.0.0.4");
    });
}
