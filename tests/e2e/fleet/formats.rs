//! What lies in Redis.

use super::rig::{await_banned, bans, earn_ban, fleet};
use crate::support::{Origin, RedisServer, eventually};

#[test]
fn every_key_expires_and_carries_the_prefix_and_a_version() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let yaml = "
        limits: {a: 2/h, b: {rate: 9/s, algorithm: leaky_bucket}, c: {rate: 9/300d, algorithm: fixed_window}, \
            d: {rate: 9/h, algorithm: sliding_window}, e: {rate: 9/h, algorithm: sliding_log, key: 'header:x-user'}}
        routes: [{upstream: site, limits: [a, b, c, d, e]}]
        bans: {after: 2, sustained_for: 0s, action: reject}";
    let nodes = fleet::<1>(&origin, &format!("{{url: '{}', prefix: news, timeout: 5s}}", redis.url()), yaml);
    assert_eq!(nodes[0].get("/").header("X-User", "secret").statuses(3), [200, 200, 429]);
    earn_ban(&nodes, "127.0.0.2");
    let shared =
        "EXISTS news:v1:{fleet}:bans news:v1:{fleet}:bans:order news:v1:{fleet}:bans:feed news:v1:{fleet}:notices";
    eventually("every kind of key is there", || redis.run::<u8>(shared) == 4);

    for key in redis.run::<Vec<String>>("KEYS *") {
        assert!(key.starts_with("news:v1:") && !key.contains("secret"), "{key}");
        assert_ne!(redis.run::<i64>(&format!("PTTL {key}")), -1, "{key} never expires");
    }
}

#[test]
fn version_1_budgets_are_read() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    // The digest of 127.0.0.1. Each value has 7 of 10 spent, at a time in 2100.
    let digest = "9c8b38ae95c13e2cce063ccdc23409f3";
    let values = [
        ("token_bucket", "401c000000000000432d264dba0780004024000000000000".to_owned()),
        ("fixed_window", "432d264dba078000401c0000000000000000000000000000".to_owned()),
        ("sliding_log", "432d264dba078000".repeat(7)),
    ];
    let mut connection = redis::Client::open(redis.url()).unwrap().get_connection().unwrap();
    for (algorithm, value) in values {
        let key = format!("tanggul:v1:limit:quota:{algorithm}::{{{digest}}}");
        redis::cmd("SET").arg(key).arg(hex::decode(value).unwrap()).exec(&mut connection).unwrap();

        let [node] =
            fleet(&origin, &redis.patient(), &format!("limits: {{quota: {{rate: 10/h, algorithm: {algorithm}}}}}"));

        assert_eq!(node.get("/").send().number("x-ratelimit-remaining"), 2, "{algorithm}");
    }
}

#[test]
fn version_1_bans_are_read_from_the_hash_and_the_feed_and_what_is_unreadable_is_skipped() {
    let (origin, redis) = (Origin::ok(), RedisServer::start());
    let record = r#"{"client":"127.0.0.2/32","step":2,"reason":"quota","until":4102444800000000,"forget_at":4102531200000000,"generation":0,"stamp":4102444800000000}"#;
    redis.run::<()>(&format!("HSET tanggul:v1:{{fleet}}:bans 127.0.0.2/32 {record} 127.0.0.4/32 rubbish"));

    let nodes = fleet::<2>(&origin, &redis.patient(), "limits: {quota: 1000/s}\nbans: {action: reject}");
    await_banned(&nodes, "127.0.0.2", true);

    redis.run::<()>("XADD tanggul:v1:{fleet}:bans:feed * json rubbish");
    redis.run::<()>(&format!("XADD tanggul:v1:{{fleet}}:bans:feed * json [0,[{}]]", record.replace("0.0.2", "0.0.3")));
    await_banned(&nodes, "127.0.0.3", true);

    bans(&nodes[0], "add 127.0.0.4 --for 1h");
    await_banned(&nodes, "127.0.0.4", true);
}
