//! Who has a history, and what countries add to a stranger's rank.

use std::net::Ipv4Addr;

use serde_json::json;

use super::{START, Site};
use crate::config::ShieldMode;
use crate::engine::{Micros, SECOND};
use crate::networks::tests::write_database;

fn has_history(site: &Site, client: u32, cookie: &str, now: Micros) -> bool {
    site.with(client, "/", &[("Cookie", cookie)], |visitor| site.shield.has_history(visitor, now))
}

#[test]
fn an_address_has_a_history_once_it_has_come_back() {
    let site = Site::new("");
    site.visit(1, START);
    assert!(!has_history(&site, 1, "", START + SECOND));
    site.visit(1, START + 60 * SECOND);
    assert!(has_history(&site, 1, "", START + 3600 * SECOND));
}

#[test]
fn a_cookie_follows_a_phone_through_a_day_but_not_a_pool_of_addresses() {
    let site = Site::new("");
    let (phone, pool) = (site.visit(1, START).unwrap(), site.visit(2, START + 1).unwrap());
    assert!((0..288).all(|move_| has_history(&site, 100 + move_, &phone, START + u64::from(move_) * 300 * SECOND)));
    let twice_each = (0..2000).filter(|turn| has_history(&site, 1000 + turn / 2, &pool, START + SECOND));
    assert_eq!(twice_each.count(), 12);
}

/// Readers come from a few of their country's many prefixes, and a flood from a few of another's.
#[test]
fn a_stranger_from_the_readers_country_gains_on_a_flood_from_another() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("geo.mmdb");
    write_database(
        &path,
        &[("0.0.0.0/1", json!({"country_code": "ID"})), ("128.0.0.0/1", json!({"country_code": "BR"}))],
    );
    let overtakes = |yaml: &str| {
        let (site, client) = (Site::new(yaml), |a, n: u32| Ipv4Addr::new(a, n as u8, (n >> 8) as u8, 0).to_bits() >> 8);
        for n in 0..2000 {
            site.visit(client(20 + (n % 10) as u8, n), START + u64::from(n) * SECOND / 10);
            site.set(ShieldMode::Auto, START + u64::from(n) * SECOND / 10);
        }
        let now = START + 300 * SECOND;
        site.set(ShieldMode::Always, now);
        // Each of its prefixes is as new and as quiet as the stranger's.
        let bots: Vec<_> = (0..120).map(|n| site.rank(client(128 + n as u8, n), &[], now)).collect();
        site.rank(client(90, 1), &[], now) < *bots[60..].iter().min().unwrap()
    };
    assert!(overtakes(&format!("geo: {{country: {path:?}}}")) && !overtakes(""));
}
