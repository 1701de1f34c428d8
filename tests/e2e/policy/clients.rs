//! Whose budget a request spends.

use super::{BEHIND_PROXY, limited, passes};
use crate::support::{Origin, tanggul};

#[test]
fn behind_a_proxy_each_address_has_one_bucket_however_it_is_written() {
    let origin = Origin::ok();
    let node = limited(&origin, "1/h", &[BEHIND_PROXY]);

    for (first, again) in [
        ("203.0.113.7:50001", "203.0.113.7:50002"),
        ("[2001:db8::7]:443", "2001:db8::7"),
        ("2001:db8:1:2::a", "2001:db8:1:2::b"),
    ] {
        assert_eq!([first, again].map(|client| node.get("/").for_client(client).status()), [200, 429], "{first}");
    }
    assert_eq!(node.get("/").for_client("198.51.100.9").for_client("203.0.113.7").status(), 429);
    assert_eq!(node.get("/").for_client("198.51.100.9").status(), 200);
}

#[test]
fn a_direct_client_is_its_socket_address_whatever_it_says() {
    let origin = Origin::ok();
    let node = limited(&origin, "1/h", &[BEHIND_PROXY]);

    assert_eq!(node.get("/").from("127.0.0.2").statuses(2), [200, 429]);
    assert_eq!(node.get("/").from("127.0.0.3").statuses(2), [200, 429]);
    assert_eq!(node.get("/").from("127.0.0.3").for_client("203.0.113.7").status(), 429);
}

#[test]
fn a_proxy_that_names_nobody_is_counted() {
    let origin = Origin::ok();
    let node = limited(&origin, "1/h", &[BEHIND_PROXY]);

    assert_eq!([node.get("/").status(), node.get("/").for_client("unknown").status()], [200, 429]);
    assert_eq!(node.metric("tanggul_client_ip_fallbacks_total"), 2.0);
}

#[test]
fn allowed_networks_skip_limits_and_denied_ones_get_a_403() {
    let origin = Origin::ok();
    let node = limited(&origin, "1/h", &[BEHIND_PROXY, "access: {allow: [127.0.0.9], deny: [127.0.0.8/30]}"]);

    assert_eq!(node.get("/").from("127.0.0.9").statuses(3), [200; 3]);
    assert_eq!(node.get("/").for_client("127.0.0.10").status(), 403);
    assert_eq!(node.get("/").from("127.0.0.10").status(), 403);
    assert_eq!(origin.count(), 3);
}

#[test]
fn a_new_key_gets_its_tier_and_no_raw_key_is_written_anywhere() {
    let printed = tanggul().args(["key", "new", "acme", "--tier", "partner"]).output().unwrap();
    let printed = String::from_utf8(printed.stdout).unwrap();
    let key = printed.split_whitespace().find(|word| word.starts_with("tg_")).unwrap();
    let origin = Origin::ok();
    let node = limited(&origin, "{rate: 2/h, tiers: {partner: 5/h}}", &[&printed]);

    assert_eq!(passes(&node.get(&format!("/?key={key}")).header("X-API-Key", key), 7), 5);
    let made_up = (0..4).map(|n| node.get("/").header("X-API-Key", &format!("{key}{n}")).status());
    assert_eq!(made_up.collect::<Vec<_>>(), [200, 200, 429, 429]);

    let log = node.access_log(11);
    assert_eq!(log.iter().filter(|line| line["api_key"] == "acme").count(), 7);
    for text in [format!("{log:?}"), node.metrics(), node.process.output()] {
        assert!(!text.contains(&key[3..]), "{text}");
    }
}
