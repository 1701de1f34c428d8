//! Redis Cluster: its slots, resharding and failover.

use rustix::process::Signal;

use super::deployments::{assert_one_fleet, documented_user, two_nodes};
use super::rig::{
    TWO_AN_HOUR, assert_global, await_members, await_redis, config, count, fleet, in_turn, order, race, run, to_each,
    under_load,
};
use crate::support::{Node, Origin, RedisServer, eventually, free_port};

const RANGES: [(u16, u16); 3] = [(0, 5460), (5461, 10922), (10923, 16383)];

/// With the documented user, and the rights that the documentation adds for a cluster.
fn server(settings: &str) -> RedisServer {
    let docs = include_str!("../../../docs/fleet.md");
    let rights = docs.split_once("On a cluster add `").unwrap().1.split_once('`').unwrap().0;
    // The cluster's bus takes the port 10,000 higher, which must lie above those of other tests.
    let bus_is_free = |port: &u16| *port >= 12_000 && std::net::TcpListener::bind(("127.0.0.1", port + 10_000)).is_ok();
    let settings =
        format!("cluster-enabled yes\nrepl-diskless-sync-delay 0\n{settings}\n{} {rights}", documented_user());
    RedisServer::start_on(std::iter::repeat_with(free_port).find(bus_is_free).unwrap(), &settings)
}

/// Three primaries, and a `redis` section that names only the one with the fleet's own keys.
fn cluster() -> ([RedisServer; 3], String) {
    let servers = RANGES.map(|(first, last)| {
        let server = server("cluster-node-timeout 60000");
        server
            .run::<()>(&(first..=last).fold("CLUSTER ADDSLOTS".to_owned(), |words, slot| words + &format!(" {slot}")));
        server
    });
    for (one, other) in [(0, 1), (0, 2), (1, 2)] {
        servers[one].run::<()>(&format!("CLUSTER MEET 127.0.0.1 {}", servers[other].port));
    }
    let formed = |server: &RedisServer| server.run::<String>("CLUSTER INFO").contains("cluster_state:ok");
    eventually("the cluster forms", || servers.iter().all(formed));
    let url = servers[owner(slot(&servers, "{fleet}"))].url();
    (servers, format!("{{cluster: {{urls: ['{url}']}}, username: tanggul, password: PASSWORD, timeout: 1s}}"))
}

fn slot(servers: &[RedisServer], key: &str) -> u16 {
    servers[0].run(&format!("CLUSTER KEYSLOT {key}"))
}

fn owner(slot: u16) -> usize {
    RANGES.iter().position(|(_, last)| slot <= *last).unwrap()
}

fn id(server: &RedisServer) -> String {
    server.run("CLUSTER MYID")
}

/// How many of twelve new clients the two nodes give one budget.
fn shared_budgets(nodes: &[Node; 2], subnet: u8) -> usize {
    (1..=12).filter(|host| in_turn(nodes, &format!("127.0.{subnet}.{host}"), 3) == [200, 200, 429]).count()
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
fn a_url_that_names_a_cluster_works_or_says_which_rights_are_missing() {
    let (origin, (servers, _)) = (Origin::ok(), cluster());
    let redis = format!("{{url: '{}', username: tanggul, password: PASSWORD, timeout: 2s}}", servers[0].url());

    let nodes = two_nodes(&origin, &redis);
    assert_eq!(shared_budgets(&nodes, 1), 12);
    assert_one_fleet(&nodes, "127.0.0.2");

    servers[0].run::<()>("ACL SETUSER tanggul -cluster");
    Node::start(&origin, &config(&redis, TWO_AN_HOUR))
        .await_log("`redis.url` is a cluster: give the user +cluster|slots");
}

#[test]
fn limits_hold_while_slots_migrate_and_orders_after() {
    let (origin, (servers, redis)) = (Origin::ok(), cluster());
    let nodes = two_nodes(&origin, &redis);
    await_members(&nodes);
    // The digest of 127.0.0.1, which the steady load comes from too.
    for (tag, subnet) in [("{9c8b38ae95c13e2cce063ccdc23409f3}", 1), ("{fleet}", 2)] {
        let slot = slot(&servers, tag);
        let (from, to) = (&servers[owner(slot)], &servers[(owner(slot) + 1) % 3]);

        under_load(&nodes, || {
            to.run::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", id(from)));
            from.run::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", id(to)));
        });
        // With no load, since Redis refuses a call that the client's two budgets share while their slot moves.
        if subnet == 1 {
            assert_global(&nodes, "127.0.0.1");
        }
        under_load(&nodes, || {
            assert_eq!(shared_budgets(&nodes, subnet), 12);
            eventually("the keys have moved", || {
                let keys: Vec<String> = from.run(&format!("CLUSTER GETKEYSINSLOT {slot} 100"));
                keys.iter().for_each(|key| from.run::<()>(&format!("MIGRATE 127.0.0.1 {} {key} 0 5000", to.port)));
                keys.is_empty()
            });
            for server in [to].into_iter().chain(&servers) {
                server.run::<()>(&format!("CLUSTER SETSLOT {slot} NODE {}", id(to)));
            }
        });
    }

    eventually("orders reach all", || run(&nodes[0], "purge /").0);
    assert_eq!(nodes[1].get("/").status(), 429);
    assert!(nodes.iter().all(|node| !node.process.output().contains("is unavailable")));
}

#[test]
fn a_frozen_primary_is_an_outage_for_its_own_keys_alone_and_orders_say_so() {
    let (origin, (servers, redis)) = (Origin::ok(), cluster());
    let nodes = two_nodes(&origin, &redis);
    assert_one_fleet(&nodes, "127.0.0.2");
    let frozen = &servers[owner(slot(&servers, "{fleet}"))];

    frozen.process.signal(Signal::STOP);

    await_redis(&nodes, false);
    nodes[0].await_log(&format!("the Redis primary 127.0.0.1:{} is unavailable", frozen.port));
    assert!((4..12).contains(&shared_budgets(&nodes, 1)));
    let (is_success, printed) = run(&nodes[0], "purge /");
    assert!(!is_success && printed.contains("this node only"), "{printed}");
    frozen.process.signal(Signal::CONT);
    await_redis(&nodes, true);
    eventually("the purge arrives", || nodes[1].metric("tanggul_cache_purges_total") > 0.0);
    assert_eq!(shared_budgets(&nodes, 2), 12);
}

#[test_case::test_case(Signal::STOP; "frozen")]
#[test_case::test_case(Signal::KILL; "killed")]
fn nodes_follow_a_failover_of_the_only_server_that_their_file_names(signal: Signal) {
    let (origin, (servers, redis), replica) = (Origin::ok(), cluster(), server("cluster-node-timeout 60000"));
    let primary = &servers[owner(slot(&servers, "{fleet}"))];
    servers.iter().for_each(|server| replica.run::<()>(&format!("CLUSTER MEET 127.0.0.1 {}", server.port)));
    let knows = |server: &RedisServer, other| server.run::<String>("CLUSTER NODES").contains(&id(other));
    eventually("they have met", || servers.iter().all(|server| knows(server, &replica) && knows(&replica, server)));
    replica.run::<()>(&format!("CLUSTER REPLICATE {}", id(primary)));
    eventually("the replica follows", || replica.run::<String>("INFO replication").contains("master_link_status:up"));
    let nodes = two_nodes(&origin, &redis);
    assert_one_fleet(&nodes, "127.0.0.2");

    under_load(&nodes, || {
        primary.process.signal(signal);
        await_redis(&nodes, false);
        replica.run::<()>("CLUSTER FAILOVER TAKEOVER");
        await_redis(&nodes, true);
    });

    eventually("orders reach all", || run(&nodes[0], "purge /").0);
    order(&nodes[1], "bans remove 127.0.0.2");
    assert_eq!(shared_budgets(&nodes, 1), 12);
}

#[test]
fn a_service_that_hides_its_shards_but_refuses_mixed_slots_works() {
    let (origin, server) = (Origin::ok(), server("rename-command CLUSTER HIDDEN"));
    server.run::<()>(&(0..16_384).fold("HIDDEN ADDSLOTS".to_owned(), |words, slot| words + &format!(" {slot}")));
    let yaml = "limits: {each: 5/d, all: {rate: 100/d, key: all}}\nroutes: [{upstream: site, limits: [each, all]}]";

    let nodes = fleet::<2>(&origin, &server.patient(), yaml);

    assert_eq!(count(&in_turn(&nodes, "127.0.0.2", 10), 200), 5);
    assert!(nodes.iter().all(|node| node.metric("tanggul_redis_fallbacks_total") == 0.0));
}
