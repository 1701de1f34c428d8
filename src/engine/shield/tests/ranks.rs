//! Who is handed a cookie, and who goes before whom.

use super::{HTML, START, Site};
use crate::config::ShieldMode;
use crate::engine::shield::{Admission, Class, ConcurrencyLimiter, Rank, Rules, Strain};
use crate::engine::{Micros, SECOND, sha256};

const RAISED: Micros = START + 60 * SECOND;

impl Site {
    /// A page request in calm, and the `Cookie` header that it earns.
    fn visit(&self, client: u32, now: Micros) -> Option<String> {
        self.with(client, "/", &[HTML], |request, who| {
            self.shield.observe(&self.policy, request, who, None, now);
            let cookie = self.shield.reader_cookie(&self.policy, request, who, now, now)?;
            Some(format!("tanggul_reader={cookie}"))
        })
    }

    fn set(&self, mode: ShieldMode, now: Micros) {
        self.shield.tick(Strain::default(), mode, now);
    }

    fn class(&self, client: u32, headers: &[(&str, &str)], now: Micros) -> Class {
        self.with(client, "/", headers, |request, who| self.shield.rank(&self.policy, request, who, None, now).0.class)
    }
}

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
fn places_go_by_class_then_to_whoever_has_asked_least_and_a_suspect_does_not_wait() {
    let mut budget = ConcurrencyLimiter::default();
    budget.rules = Rules { max_concurrent: Some(1), ..Rules::default() };
    let Admission::Now(mut slot) = budget.request(0, Rank::STRANGER, true, || "first", START) else { panic!() };
    let mut ask = |name, class, usage| budget.request(0, Rank { class, usage }, true, || name, START);
    ask("stranger", Class::Stranger, 0);
    ask("vouched", Class::Vouched, 0);
    ask("eager", Class::Known, 9);
    ask("modest", Class::Known, 1);
    assert_eq!(ask("suspect", Class::Suspect, 0), Admission::Refused);

    let mut order = Vec::new();
    while budget.in_flight() > 0 {
        budget.answered(slot, false, true, START);
        budget.release(slot, START, |name, next| {
            order.push(name);
            slot = next;
        });
    }

    assert_eq!(order, ["modest", "eager", "vouched", "stranger"]);
}

#[test]
fn a_shared_signature_makes_suspects_until_it_expires() {
    use crate::engine::shield::signatures::{Baseline, Sample, Traits};
    let (site, mut baseline) = (Site::new(""), Baseline::default());
    let sample = |client, ja4| site.with(client, "/", &[], |request, who| Sample::of(&site.policy, request, who, ja4));
    for client in 0..300 {
        baseline.note(site.with(client, "/", &[], |request, who| Traits::of(&site.policy, request, who, None)), START);
    }
    baseline.flood_began(RAISED);
    let flood: Vec<Sample> = (1000..1100).map(|client| sample(client, Some("t12i_odd"))).collect();
    let [signature] = &baseline.explain(&flood, 0.9, &[], RAISED)[..] else { panic!("not one signature") };
    let class = |ja4, now| {
        site.set(ShieldMode::Always, now);
        site.with(5000, "/", &[], |request, who| site.shield.rank(&site.policy, request, who, ja4, now).0.class)
    };

    site.shield.adopt(signature, RAISED);

    assert_eq!(signature.description, r#"ja4="t12i_odd""#);
    assert_eq!([Some("t12i_odd"), None].map(|ja4| class(ja4, RAISED)), [Class::Suspect, Class::Stranger]);
    assert_eq!(class(Some("t12i_odd"), RAISED + 60 * SECOND), Class::Stranger);
}
