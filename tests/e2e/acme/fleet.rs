//! Several nodes, of which the validation reaches only the one at 127.0.0.1.

use super::*;
use crate::support::RedisServer;

const SECRET: &str = "shield: {secrets: [a-secret-of-the-fleet-0123456789abcdef]}\n";

fn config(pebble: &Pebble, redis: &RedisServer, address: &str, more: &str) -> String {
    format!("{}redis: {}\n{more}", pebble.config(address, NAME), redis.patient())
}

fn in_redis(redis: &RedisServer) -> String {
    redis.run::<Vec<String>>("HVALS tanggul:v1:{fleet}:acme").concat()
}

#[test]
fn three_nodes_order_once_and_the_validation_may_arrive_at_one_that_did_not_order() {
    for is_by_tls in [false, true] {
        let (pebble, origin, redis) = (Pebble::start(), Origin::ok(), RedisServer::start());
        let yaml = |address| match config(&pebble, &redis, address, SECRET) {
            yaml if is_by_tls => yaml.replace(&format!(":{}'", pebble.http_port), ":0'"),
            yaml => yaml,
        };
        // A lock on its own disk keeps this one from ordering.
        let (folder, others) = (Arc::new(TempDir::new().unwrap()), ["127.0.0.2", "127.0.0.3"]);
        pebble.set("down", true);
        let bystander = Node::start_in(folder, &origin, &yaml(HERE));
        await_failure(&bystander, NAME);
        let lock = std::fs::File::open(records(&bystander).join("news.test.lock")).unwrap();
        lock.lock().unwrap();
        pebble.set("down", false);

        let nodes = others.map(|address| Node::start(&origin, &yaml(address)));

        let certificate = await_certificate(&bystander, NAME);
        assert!(nodes.iter().all(|node| await_certificate(node, NAME) == certificate));
        assert!(!bystander.process.output().contains("obtained a certificate"));
        assert_eq!((pebble.issued(), pebble.process.output().matches("accounts in memory").count()), (1, 1));
        assert!(in_redis(&redis).contains("news.test") && !in_redis(&redis).contains("PRIVATE KEY"));
    }
}

#[test]
fn another_node_finishes_the_order_of_one_that_dies_with_the_lock() {
    let (pebble, origin, redis) = (Pebble::start(), Origin::ok(), RedisServer::start());
    pebble.set("stalled", true);
    let doomed = Node::start(&origin, &config(&pebble, &redis, HERE, ""));
    eventually("it is signed", || pebble.issued() == 1);
    let heir = Node::start(&origin, &config(&pebble, &redis, "127.0.0.2", ""));

    kill(doomed);
    pebble.set("stalled", false);

    await_certificate(&heir, NAME);
    assert_eq!(pebble.issued(), 1);
}

#[test]
fn an_emptied_or_absent_redis_orders_nothing_anew() {
    let (pebble, origin, redis) = (Pebble::start(), Origin::ok(), RedisServer::start());
    let yaml = [HERE, "127.0.0.2"].map(|address| config(&pebble, &redis, address, ""));
    let first = Node::start(&origin, &yaml[0]);
    let certificate = await_certificate(&first, NAME);

    redis.run::<()>("FLUSHALL");
    let newcomer = Node::start(&origin, &yaml[1]);
    assert_eq!(await_certificate(&newcomer, NAME), certificate);
    eventually("it has its own copy", || {
        std::fs::read_to_string(records(&newcomer).join("news.test.json")).is_ok_and(|it| it.contains("BEGIN"))
    });
    drop(redis);
    let newcomer = Node::start_in(kill(newcomer), &origin, &yaml[1]);

    assert_eq!((shown(&newcomer, NAME), pebble.issued()), (Some(certificate), 1));
}

#[test]
fn a_secret_that_is_added_later_encrypts_what_redis_has() {
    let (pebble, origin, redis) = (Pebble::start(), Origin::ok(), RedisServer::start());
    let node = Node::start(&origin, &config(&pebble, &redis, HERE, ""));
    node.await_log("whoever can read Redis gets the certificates' keys");
    node.await_log("obtained a certificate");
    assert!(in_redis(&redis).contains("PRIVATE KEY"));

    node.reload(&config(&pebble, &redis, HERE, SECRET));

    eventually("nothing is readable", || !["PRIVATE KEY", "key_pkcs8"].iter().any(|it| in_redis(&redis).contains(it)));
    let other = Node::start(&origin, &config(&pebble, &redis, "127.0.0.2", SECRET));
    assert_eq!((shown(&other, NAME), pebble.issued()), (Some(await_certificate(&node, NAME)), 1));
}

#[test]
fn a_node_with_no_certificate_does_not_wait_for_redis_for_ever() {
    let (pebble, origin) = (Pebble::start(), Origin::ok());
    let yaml = config(&pebble, &RedisServer::start(), HERE, "");

    let node = Node::start(&origin, &yaml);

    node.await_log("waits for Redis");
    await_certificate(&node, NAME);
}

#[test]
fn a_node_with_another_secret_is_told_so() {
    let (pebble, origin, redis) = (Pebble::start(), Origin::ok(), RedisServer::start());
    let first = Node::start(&origin, &config(&pebble, &redis, HERE, SECRET));
    first.await_log("obtained a certificate");

    let odd = Node::start(&origin, &config(&pebble, &redis, "127.0.0.2", &SECRET.replace("fleet", "other")));

    assert!(await_failure(&odd, NAME)["fix"].as_str().unwrap().contains("`shield.secrets`"));
    assert_eq!((status(&first, NAME)["failures"].as_u64(), shown(&odd, NAME)), (Some(0), None));
}
