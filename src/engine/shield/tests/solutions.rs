//! Challenges: who may be set one, and which solutions earn a pass.

use proptest::prelude::*;

use super::{HTML, START, Site, seeded};
use crate::engine::SECOND;
use crate::engine::shield::{Keys, is_page_request};

const EASY: &str = "shield: {challenge_bits: 6}";

/// A site, a challenge that it has set client 1, and the solution.
fn solved() -> (Site, String, String) {
    let site = Site::new(EASY);
    let challenge = site.challenge(1, 7, START);
    let nonces = site.solve(&challenge);
    (site, challenge, nonces)
}

#[test]
fn a_solution_earns_one_pass_however_it_is_spelled() {
    let (site, challenge, nonces) = solved();

    assert!(site.redeem(1, &challenge, &nonces, START).is_some());
    assert_eq!(site.redeem(1, &challenge, &nonces, START + 299 * SECOND), None);
    assert_eq!(site.redeem(1, &challenge.to_uppercase(), &format!("0{nonces}.1"), START), None);
}

#[test]
fn a_solution_is_good_only_for_its_client_and_for_five_minutes() {
    let (site, challenge, nonces) = solved();

    assert_eq!(site.redeem(2, &challenge, &nonces, START), None);
    assert_eq!(site.redeem(1, &challenge, &nonces, START + 300 * SECOND), None);
    assert!(site.redeem(1, &challenge, &nonces, START + 299 * SECOND).is_some());
}

#[test]
fn every_puzzle_must_be_solved_and_a_wrong_try_does_not_spend_the_challenge() {
    let (site, challenge, nonces) = solved();
    let (most, last) = nonces.rsplit_once('.').unwrap();
    // The solver finds the lowest nonce, so the one below it is wrong.
    let wrong = format!("{most}.{}", last.parse::<u32>().unwrap() - 1);

    assert_eq!(site.redeem(1, &challenge, most, START), None);
    assert_eq!(site.redeem(1, &challenge, &wrong, START), None);
    assert_eq!(site.redeem(1, &site.challenge(1, 8, START), &nonces, START), None);
    assert!(site.redeem(1, &challenge, &nonces, START).is_some());
}

#[test]
fn a_challenge_that_the_client_made_up_or_that_was_easier_earns_nothing() {
    let (site, forger, easier) = (Site::new(EASY), Site::new(EASY), Site::new("shield: {challenge_bits: 4}"));
    forger.shield.keys.store(Keys::new(["a guess"]).into());

    for challenge in [forger.challenge(1, 7, START), easier.challenge(1, 7, START)] {
        assert_eq!(site.redeem(1, &challenge, &site.solve(&challenge), START), None);
    }
}

#[test]
fn an_address_earns_only_so_many_passes() {
    let site = Site::new("shield: {challenge_bits: 4, passes_per_address: 2/h}");
    let earns = |(client, id)| {
        let challenge = site.challenge(client, id, START);
        site.redeem(client, &challenge, &site.solve(&challenge), START).is_some()
    };

    assert_eq!([(1, 1), (1, 2), (1, 3), (2, 4)].map(earns), [true, true, false, true]);
}

#[test]
fn only_a_browsers_request_for_a_page_may_be_challenged() {
    let site = Site::new("");
    let is_page = |target, headers: &[_]| site.with(1, target, headers, |visitor| is_page_request(visitor.request));

    for target in ["/", "/articles/rapid-feedback?page=2"] {
        assert!(is_page(target, &[HTML, ("Sec-Fetch-Dest", "document")]), "{target}");
    }
    for target in ["/robots.txt", "/Robots.TXT", "/sitemap.xml", "/news/feed/", "/%61pi/v1", "/?feed=rss2"] {
        assert!(!is_page(target, &[HTML]), "{target}");
    }
    assert!(!is_page("/", &[("Accept", "*/*")]));
    assert!(!is_page("/", &[HTML, ("Sec-Fetch-Dest", "empty")]));
    assert!(!is_page("/", &[HTML, ("Authorization", "Bearer x")]));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..seeded() })]

    #[test]
    fn no_made_up_nonces_earn_a_pass(nonces in "([0-9]{0,11}\\.){0,9}|.{0,40}") {
        let site = Site::new(EASY);

        prop_assert_eq!(site.redeem(1, &site.challenge(1, 7, START), &nonces, START), None);
    }
}
