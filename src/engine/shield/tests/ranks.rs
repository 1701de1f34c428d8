//! Who is handed a cookie, and who goes before whom.

use super::{START, Site};
use crate::config::ShieldMode;
use crate::engine::shield::signatures::explain;
use crate::engine::shield::traits::{Sample, Traits};
use crate::engine::shield::{Admission, Class, ConcurrencyLimiter, Kind, Rank, Rules, Target, Tier, Token, Visitor};
use crate::engine::{Micros, SECOND, sha256};

const RAISED: Micros = START + 60 * SECOND;

#[test]
fn keys_allowed_networks_cookies_and_addresses_from_before_are_known_and_nobody_else() {
    let key = hex::encode(sha256(b"listed"));
    let site =
        Site::new(&format!("api_keys: {{keys: [{{name: a, sha256: '{key}'}}]}}\naccess: {{allow: [0.0.9.0/24]}}"));
    let cookie = site.visit(1, START).unwrap();
    site.set(ShieldMode::Always, RAISED);

    assert_eq!(site.class(1, &[], RAISED), Class::Known);
    assert_eq!(site.class(2, &[("Cookie", &cookie)], RAISED), Class::Known);
    assert_eq!(site.class(3, &[("X-Api-Key", "listed")], RAISED), Class::Known);
    assert_eq!(site.class(9, &[], RAISED), Class::Known);
    assert_eq!(site.class(4, &[("X-Api-Key", "made up")], RAISED), Class::Stranger);
    assert_eq!(site.class(5, &[("User-Agent", "Googlebot/2.1")], RAISED), Class::Stranger);
}

#[test]
fn a_client_first_seen_under_pressure_gets_no_cookie_and_is_a_stranger_next_time_too() {
    let site = Site::new("");
    site.set(ShieldMode::Always, RAISED);

    assert_eq!(site.visit(1, RAISED + SECOND), None);

    site.set(ShieldMode::Auto, RAISED + 2 * SECOND);
    site.set(ShieldMode::Always, RAISED + 9 * SECOND);
    assert_eq!(site.class(1, &[], RAISED + 9 * SECOND), Class::Stranger);
}

#[test]
fn a_cookie_keeps_its_place_only_within_its_quota() {
    let site = Site::new("shield: {reader_rate: 1/s, reader_burst: 2}");
    let cookie = site.visit(1, START).unwrap();
    site.set(ShieldMode::Always, RAISED);
    let class = |client, now| site.class(client, &[("Cookie", &cookie)], now);

    assert_eq!([2, 3, 4].map(|client| class(client, RAISED)), [Class::Known, Class::Known, Class::Stranger]);
    assert_eq!(class(5, RAISED + SECOND), Class::Known);
}

#[test]
fn an_address_is_handed_only_so_many_cookies() {
    let site = Site::new("shield: {cookies_per_address: 2/h}");

    assert_eq!([0, 1, 2].map(|later| site.visit(1, START + later).is_some()), [true, true, false]);
    assert!(site.visit(2, START).is_some());
    assert!(site.visit(1, START + 1801 * SECOND).is_some());
}

#[test]
fn standing_grows_with_returns_and_with_the_time_that_they_span() {
    let (site, raised) = (Site::new(""), START + 4000 * SECOND);
    // Each client's visits, and the seconds between them.
    for (client, visits, gap) in [(1, 12, 300), (2, 12, 2), (3, 3, 2), (4, 50, 0)] {
        for visit in 0..visits {
            site.visit(client, START + visit * gap * SECOND);
        }
    }
    site.set(ShieldMode::Always, raised);

    let ranks = [1, 2, 3, 4, 5].map(|client| site.rank(client, &[], raised));

    assert!(ranks.is_sorted_by(|a, b| a < b), "{ranks:?}");
    assert_eq!(ranks.map(|rank| rank.tier == Tier::Reader), [true, true, true, true, false]);
}

#[test]
fn one_visit_is_spent_in_a_few_requests() {
    let site = Site::new("");
    site.visit(1, START);
    site.set(ShieldMode::Always, RAISED);

    assert_eq!((0..100).filter(|_| site.class(1, &[], RAISED) == Class::Known).count(), 7);
}

#[test]
fn a_pass_buys_four_seconds_of_the_origins_time() {
    let site = Site::new("");
    let pass = format!("tanggul_pass={}", site.shield.keys.load().sign(Kind::Pass, Token { id: 1, issued: START }));
    let is_honoured = |_: &u32| {
        let standing = site.with(1, "/", &[("Cookie", &pass)], |visitor| site.shield.rank(visitor, START));
        site.shield.charge(&standing, || Some(0.25));
        standing.rank.class == Class::Vouched
    };

    assert_eq!((0..100).filter(is_honoured).count(), 16);
}

#[test]
fn the_price_of_a_pass_rises_with_its_networks_excess() {
    let site = Site::new("");
    let bits = |client| {
        site.with(client, "/", &[], |visitor| {
            site.shield.challenge(visitor, &site.shield.rank(visitor, START), 1, START).puzzle.unwrap().1
        })
    };

    let prices: Vec<u32> = (0..2000).map(|_| bits(1)).collect();

    assert!(prices.is_sorted());
    assert_eq!([prices[0], prices[1999], bits(1 << 20)], [17, 20, 17]);
}

#[test]
fn places_go_by_tier_then_by_merit_and_a_suspect_does_not_wait() {
    let (mut budget, target) = (ConcurrencyLimiter::default(), Target::default());
    budget.rules = Rules { max_concurrent: Some(1), ..Rules::default() };
    let Admission::Now(mut slot) = budget.request(target, Rank::STRANGER, || "first", START) else { panic!() };
    let mut ask = |name, tier, class, merit| budget.request(target, Rank::new(tier, class, merit), || name, START);
    ask("stranger", Tier::Newcomer, Class::Stranger, 9.0);
    ask("crawler", Tier::Service, Class::Vouched, 0.0);
    ask("new reader", Tier::Reader, Class::Known, 0.0);
    ask("old reader", Tier::Reader, Class::Known, 4.0);
    assert_eq!(ask("suspect", Tier::Newcomer, Class::Suspect, -6.0), Admission::Refused);

    let mut order = Vec::new();
    while budget.in_flight() > 0 {
        budget.answered(slot, false, START, |_, _| unreachable!());
        budget.release(slot, START, |name, next| {
            order.push(name);
            slot = next;
        });
    }

    assert_eq!(order, ["old reader", "new reader", "crawler", "stranger"]);
}

#[test]
fn a_shared_signature_makes_suspects_until_it_expires() {
    let site = Site::new("");
    let usual: Vec<Traits> = (0..30).map(|client| site.with(client, "/", &[], Traits::of)).collect();
    let sample =
        |client| site.with(client, "/", &[], |visitor| Sample::of(&Visitor { ja4: Some("t12i_odd"), ..*visitor }));
    let flood: Vec<Sample> = (1000..1100).map(sample).collect();
    let [signature] = &explain(&usual, &flood, 0.9, &[], RAISED)[..] else { panic!("not one signature") };
    let class = |ja4, now| {
        site.set(ShieldMode::Always, now);
        site.with(5000, "/", &[], |visitor| site.shield.rank(&Visitor { ja4, ..*visitor }, now).rank.class)
    };

    site.shield.adopt(signature, RAISED);

    assert_eq!(signature.description, r#"ja4="t12i_odd""#);
    assert_eq!([Some("t12i_odd"), None].map(|ja4| class(ja4, RAISED)), [Class::Suspect, Class::Stranger]);
    assert_eq!(class(Some("t12i_odd"), RAISED + 60 * SECOND), Class::Stranger);
}
