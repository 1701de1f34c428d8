//! Readers behind one address, and what requests cost.

use proptest::prelude::*;

use super::{CLIENT, Site, Visit, seeded};
use crate::engine::{Answered, Answerer, Browser, Cause, Decision, Proof, SECOND};
use crate::message::Header;

impl Visit<'_> {
    fn in_a_browser(self) -> Self {
        self.header("user-agent", "Mozilla/5.0").header("accept", "text/html")
    }

    fn holding(self, id: u64, proof: Proof) -> Self {
        Visit { browser: Some(Browser { id, proof }), ..self }
    }

    /// Whether it reached the origin, which answered with this type.
    fn is_answered_with(&self, content_type: &str) -> bool {
        let (mut verdict, fields) = (self.send(), [Header { name: "content-type", value: content_type.as_bytes() }]);
        let answer = Answered { status: 200, fields: &fields, by: Answerer::Origin };
        self.site.engine.limits.release(&self.site.policy, &mut verdict, answer, self.site.now.get());
        verdict.decision == Decision::Allowed
    }
}

const CLAIMS: [(&str, &str, &str, &str); 5] = [
    ("GET", "/", "x-none", ""),
    ("GET", "/a.jpg", "x-none", ""),
    ("GET", "/", "sec-fetch-dest", "image"),
    ("GET", "/", "sec-purpose", "prefetch"),
    ("OPTIONS", "/", "access-control-request-method", "GET"),
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, ..seeded() })]

    #[test]
    fn no_mix_of_free_cookies_and_claims_gets_more_than_ten_clients_pages_or_costs_a_proved_reader_any(
        cookies in 0..100_u64,
        steps in prop::collection::vec((any::<u64>(), 0..CLAIMS.len(), 0..4_u8), 500..1500),
    ) {
        let site = Site::limited("{rate: 1/s, burst: 10, key: reader, free: [assets, prefetches, preflights]}", "");
        let (reader, mut pages, mut hundredths) = (site.get("/").holding(u64::MAX, Proof::Challenge), 0, 0);
        for (step, (chance, claim, pause)) in steps.into_iter().enumerate() {
            site.wait(f64::from(pause) / 100.0);
            hundredths += u64::from(pause);
            let (method, target, name, value) = CLAIMS[claim];
            let visit = site.get(target).method(method).header(name, value);
            let id = chance % (cookies + 1);
            let visit = if id == 0 { visit } else { visit.holding(id, Proof::FreeCookie) };
            pages += u64::from(visit.is_answered_with("text/html"));
            prop_assert!(step % 100 != 0 || reader.is_answered_with("text/html"));
        }
        let clients = if cookies == 0 { 2 } else { 10 };
        prop_assert!(pages * 100 <= clients * (1000 + hundredths), "{pages} in {hundredths}");
    }
}

#[test]
fn only_a_browser_without_a_quota_of_its_own_is_challenged_and_that_earns_no_ban() {
    let site = Site::limited("{rate: 1/h, key: reader}", "");
    let browser = site.get("/").in_a_browser();
    let holders = [Proof::FreeCookie, Proof::Challenge].map(|proof| browser.clone().holding(proof as u64, proof));
    let prefetch = browser.clone().header("sec-purpose", "prefetch");
    assert!([&browser, &holders[0], &holders[1]].iter().all(|visit| visit.passes(2) == 1));

    assert_eq!((browser.decision(), browser.hammer()), (Decision::Challenged, None));
    for visit in [&holders[0], &holders[1], &site.get("/"), &browser.clone().method("POST"), &prefetch] {
        assert_eq!(visit.decision(), Decision::Limited);
    }
}

#[test]
fn abuse_closes_the_route_twice_and_then_the_site() {
    let site = Site::new(
        "limits: {votes: {rate: 1/d, ban: route}}\nroutes: [{match: {paths: [/vote]}, upstream: site, limits: [votes]}, {upstream: site}]",
    );

    let rungs = [(); 4].map(|()| {
        let length = site.get("/vote").hammer().unwrap();
        let (voting, reading) = (site.get("/vote").send(), site.get("/").decision());
        site.wait(length as f64);
        (length, voting.decision, voting.cause, reading)
    });

    let on_route = |length| (length, Decision::Banned, Some(Cause::RouteBan), Decision::Allowed);
    let on_site = (3600, Decision::Banned, None, Decision::Banned);
    assert_eq!(rungs, [on_route(60), on_route(300), on_site, on_site]);
}

#[test]
fn a_trap_bans_the_browser_that_sprang_it() {
    let rules = "rules: [{match: {exact: [/.env]}, ban: 1h}]";
    let site = Site::limited("{rate: 9/s, key: reader}", rules);

    site.get("/.env").holding(1, Proof::FreeCookie).send();

    let visits = [
        site.get("/").holding(1, Proof::FreeCookie).from("192.0.2.1"),
        site.get("/").holding(2, Proof::FreeCookie),
        site.get("/"),
    ];
    assert_eq!(visits.map(|visit| visit.decision()), [Decision::Banned, Decision::Allowed, Decision::Allowed]);
}

#[test]
fn once_an_addresss_images_are_refused_its_pages_are_challenged_for_a_while() {
    let site = Site::new(
        "limits: {images: {rate: 1/h, key: reader}}\nroutes: [{match: {extensions: [jpg]}, upstream: site, limits: [images]}, {upstream: site}]",
    );
    let page = site.get("/").in_a_browser();

    site.get("/a.jpg").header("accept", "image/*").passes(2);

    assert_eq!(
        [page.decision(), page.clone().holding(1, Proof::Challenge).decision()],
        [Decision::Challenged, Decision::Allowed]
    );
    site.wait(10.0);
    assert_eq!(page.decision(), Decision::Allowed);
}

#[test]
fn bounds_grow_with_eight_free_cookies_and_every_proved_browser_until_they_leave() {
    let site = Site::limited("{rate: 1/s, key: reader}", "");
    let (crowds, address, now) = (&site.engine.crowds, format!("{CLIENT}/32").parse().unwrap(), site.now.get());

    for id in (0..200).chain(0..200) {
        crowds.note(address, Browser { id, proof: if id < 160 { Proof::FreeCookie } else { Proof::Challenge } }, now);
    }

    let after = |seconds| crowds.at(address, now + seconds * SECOND);
    assert_eq!(
        [0, 300, 600].map(after).map(|crowd| (crowd.grow(256), crowd.settled)),
        [(7 * 256, 0), (7 * 256, 40), (256, 0)]
    );
}

#[test]
fn names_match_as_php_reads_them() {
    let many: String = (0..5).map(|n| format!("{{match: {{cookies: [other_{n}]}}, action: deny}}, ")).collect();
    let site = Site::ruled(
        &format!(
            "{many}{{match: {{cookies: ['my_session_*']}}, action: deny}}, {{match: {{query: [author, 'a_b=x*']}}, action: deny}}"
        ),
        "",
    );
    let is_denied = |visit: Visit<'_>| visit.decision() == Decision::Denied;

    assert!(
        ["my_session_1=1", "my.session 1=1", "my[session_1=1"]
            .iter()
            .all(|it| is_denied(site.get("/").header("cookie", it)))
    );
    assert!(
        ["author[]=1", "+author=1", "a.b=XY", "a_b=1&a+b=x"].iter().all(|it| is_denied(site.get(format!("/?{it}"))))
    );
    assert!(!["authors=1", "a_b=y", "a-b=x"].iter().any(|it| is_denied(site.get(format!("/?{it}")))));
}
