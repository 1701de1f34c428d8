use std::net::Ipv4Addr;

use http::{HeaderMap, HeaderName, HeaderValue};
use pingora::cache::lock::{CacheKeyLock, LockStatus, Locked};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::object::Draft;
use super::terms::Terms;
use super::*;
use crate::engine::Request;

/// Sun, 13 Sep 2020 12:26:40 GMT.
const NOW: Micros = 1_600_000_000 * SECOND;
const GUEST: Asker = Asker { authorised: false, has_cookies: false };
const MEMBER: Asker = Asker { authorised: true, has_cookies: false };
const MIB: usize = 1 << 20;

fn options(yaml: &str) -> RouteCache {
    config::for_test(&format!("routes: [{{upstream: site, cache: {yaml}}}]")).routes[0].cache_options().unwrap().clone()
}

fn fields(lines: &str) -> Vec<Header<'_>> {
    let pairs = lines.lines().map(|line| line.split_once(": ").unwrap());
    pairs.map(|(name, value)| Header { name, value: value.as_bytes() }).collect()
}

fn header_map(fields: &[Header<'_>]) -> HeaderMap {
    let parsed =
        |field: &Header<'_>| Some((HeaderName::try_from(field.name).ok()?, HeaderValue::from_bytes(field.value).ok()?));
    fields.iter().filter_map(parsed).collect()
}

fn terms(status: u16, lines: &str, asker: Asker, yaml: &str) -> Option<Terms> {
    Terms::of(status, &header_map(&fields(lines)), asker, &options(yaml), NOW, NOW)
}

/// The seconds for which a 200 stays fresh, or `None` if it is not stored.
fn fresh_for(lines: &str, yaml: &str) -> Option<u64> {
    terms(200, lines, GUEST, yaml).map(|terms| terms.fresh_until.saturating_sub(NOW) / SECOND)
}

fn locate(url: &str, headers: &[Header<'_>], options: Option<&RouteCache>) -> Locator {
    let url = format!("http://{url}");
    let request = Request::new(Ipv4Addr::LOCALHOST.into(), "GET", url.as_bytes(), headers).unwrap();
    Locator::new(&request, false, true, "site", options)
}

struct Rig {
    cache: &'static Cache,
    terms: Terms,
}

impl Rig {
    fn new() -> Self {
        let config = config::for_test("cache: {memory: 1MiB}\nroutes: [{upstream: site}]");
        let terms = terms(200, "Cache-Control: max-age=60", GUEST, "true").unwrap();
        Rig { cache: Cache::leak(&config.cache, Clock::start()).unwrap(), terms }
    }

    /// An object that the origin has been asked for, but that is not stored yet.
    fn fetch(&self, url: &str, size: usize) -> Arc<Object> {
        let mut buffer = self.cache.memory.buffer(size).unwrap();
        assert!(buffer.append(&vec![0; size], size));
        let (locator, terms) = (locate(url, &[], None), self.terms.clone());
        let watch = self.cache.purges.watch(locator.url());
        let draft = Draft { locator, status: 200, fields: Default::default(), terms, watch };
        draft.complete(buffer.freeze(), &self.cache.memory, NOW)
    }

    fn put(&self, url: &str, size: usize) {
        self.store(&self.fetch(url, size));
    }

    fn store(&self, object: &Arc<Object>) {
        self.cache.store(&object.locator, object);
    }

    fn find(&self, url: &str, now: Micros) -> Found {
        self.cache.find(&locate(url, &[], None), &[], GUEST, now).0
    }

    fn has(&self, url: &str) -> bool {
        matches!(self.find(url, NOW), Found::Object(_))
    }

    fn purge(&self, url: &str, prefix: bool) {
        self.cache.purge(&Purge::parse(url, prefix).unwrap(), [].into_iter());
    }
}

#[test]
fn the_most_specific_header_sets_the_lifetime() {
    for (lines, seconds) in [
        ("Expires: Sun, 13 Sep 2020 12:27:00 GMT", 20),
        ("Expires: Sun, 13 Sep 2020 12:27:00 GMT\nCache-Control: MAX-AGE=30", 30),
        ("Cache-Control: max-age=30\nCache-Control: s-maxage=40", 40),
        ("Cache-Control: s-maxage=40\nSurrogate-Control: max-age=50", 50),
        ("Cache-Control: s-maxage=40\nSurrogate-Control: max-age=50;other", 40),
        ("Surrogate-Control: max-age=50\nCDN-Cache-Control: max-age=60", 60),
        ("Cache-Control: max-age=30\nCDN-Cache-Control: unheard-of", 30),
        ("X-Nothing: said", 5),
    ] {
        assert_eq!(fresh_for(lines, "{ttl: 5s}"), Some(seconds), "{lines}");
    }
}

#[test]
fn age_and_an_old_date_shorten_the_lifetime() {
    let left = |line| fresh_for(&format!("Cache-Control: max-age=100\n{line}"), "true");

    assert_eq!(["Age: 30", "Age: 30, 90", "Age: 30\nAge: 90"].map(left), [Some(70); 3]);
    assert_eq!(left("Date: Sun, 13 Sep 2020 12:26:00 GMT"), Some(61));
    assert_eq!(left("Date: Sun, 13 Sep 2020 13:00:00 GMT"), Some(100));
}

#[test]
fn what_cannot_be_read_makes_a_response_stale() {
    for lines in [
        "Cache-Control: max-age=soon",
        "Cache-Control: max-age=-1",
        "Expires: 0",
        "Surrogate-Control: max-age=soon",
        "Cache-Control: max-age=100\nAge: -5",
        "Cache-Control: max-age=100\nAge: 1.5",
        "Cache-Control: max-age=4000000000\nAge: 99999999999999999999999",
    ] {
        assert_eq!(fresh_for(lines, "{ttl: 1h}"), None, "{lines}");
    }
}

#[test]
fn a_status_is_stored_only_if_it_is_about_the_resource() {
    let stated = |status| terms(status, "Cache-Control: max-age=60", GUEST, "true").is_some();
    let by_ttl = |status| terms(status, "", GUEST, "{ttl: 1s}").is_some();
    let understood = |status| terms(status, "Cache-Control: max-age=60, must-understand", GUEST, "true").is_some();

    assert_eq!([200, 302, 404, 503, 599].map(stated), [true; 5]);
    assert_eq!([101, 206, 304, 400, 401, 416, 429, 431].map(stated), [false; 8]);
    assert_eq!([200, 301, 404, 302, 403, 500].map(by_ttl), [true, true, true, false, false, false]);
    assert_eq!([200, 599].map(understood), [true, false]);
}

#[test]
fn an_authorised_answer_needs_the_origins_leave() {
    let stored = |value| terms(200, &format!("Cache-Control: {value}"), MEMBER, "{ttl: 1h}").is_some();

    assert_eq!(["public, max-age=9", "s-maxage=9", "must-revalidate, max-age=9"].map(stored), [true; 3]);
    assert_eq!(["max-age=9", "public", "public, private, max-age=9"].map(stored), [false; 3]);
}

#[test]
fn a_ttl_leaves_event_streams_and_pragma_alone() {
    assert_eq!(fresh_for("Content-Type: text/event-stream; charset=utf-8", "{ttl: 1h}"), None);
    assert_eq!(fresh_for("Pragma: no-cache", "{ttl: 1h}"), None);
}

#[test]
fn the_origins_stale_windows_outrank_the_routes() {
    let windows = |value| {
        let yaml = "{stale_while_revalidate: 5s, stale_if_error: 6s}";
        let terms = terms(200, &format!("Cache-Control: {value}"), GUEST, yaml).unwrap();
        (terms.while_revalidating / SECOND, terms.if_error / SECOND, terms.may_be_stale)
    };

    assert_eq!(windows("max-age=9"), (5, 6, true));
    assert_eq!(windows("max-age=9, stale-while-revalidate=1, stale-if-error=0"), (1, 0, true));
    assert_eq!(windows("s-maxage=9, stale-if-error=2"), (0, 2, false));
    assert_eq!(windows("max-age=9, proxy-revalidate, stale-if-error=2"), (0, 0, false));
}

#[test]
fn an_object_is_fresh_then_refreshable_then_a_stand_in_for_a_second_after_each_failure() {
    let lines = "Cache-Control: max-age=10, stale-while-revalidate=10, stale-if-error=30";
    let object = Rig { terms: terms(200, lines, GUEST, "true").unwrap(), ..Rig::new() }.fetch("a/", 1);
    let at = |seconds| NOW + seconds * SECOND;
    let fitness = |seconds| object.fitness(at(seconds));

    assert_eq!([9, 10, 20].map(fitness), [Fitness::Fresh, Fitness::Refreshable, Fitness::Expired]);
    assert_eq!([object.claim_refresh(at(10)), object.claim_refresh(at(15))], [true, false]);
    object.note_failure(at(25));
    assert_eq!([25, 26].map(fitness), [Fitness::StandIn, Fitness::Expired]);
    object.note_failure(at(40));
    assert_eq!(fitness(40), Fitness::Expired);
}

#[test]
fn requests_that_an_origin_can_tell_apart_have_different_locators() {
    let names = ["cookie".to_owned(), "x-a".to_owned()];
    let requests = [
        ("a/", ""),
        ("A/", ""),
        ("a./", ""),
        ("a:80/", ""),
        ("a/?", ""),
        ("a/", "X-Forwarded-Host: b"),
        ("a/", "X-Forwarded-Prefix: b"),
        ("a/", "X-A: "),
        ("a/", "X-A: 1"),
        ("a/", "X_A: 1"),
        ("a/", "Cookie: a=1\nCookie: b=2"),
        ("a/", "Cookie: a=1,b=2"),
    ];

    let key = |(url, lines)| locate(url, &fields(lines), None).varied(&names, &fields(lines)).bytes().to_vec();

    assert_eq!(std::collections::HashSet::from(requests.map(key)).len(), requests.len());
    assert_eq!(key(("a/", "Cookie: a=1; b=2")), key(("a/", "Cookie: a=1\nCookie: b=2")));
    assert_eq!(key(("a/", "X-A: 1, 2")), key(("a/x/..", "x-a: 1\nX-A: 2")));
}

#[test]
fn dropping_a_parameter_outranks_keeping_it() {
    let options = options("{keep_query: ['p*'], drop_query: [pixel]}");

    assert_eq!(locate("a/?pixel=1&page=2&x&p", &[], Some(&options)).target(), b"/?page=2&p");
}

#[test]
fn a_purge_is_read_from_any_spelling_of_a_url() {
    let read = |text| Purge::parse(text, false).ok().map(|purge| purge.to_string());

    for text in ["https://News.example:8443/a b?x#top", "news.example./a%20b?x"] {
        assert_eq!(read(text).as_deref(), Some("news.example/a%20b?x"));
    }
    assert_eq!(read("news.example").as_deref(), Some("news.example/"));
    assert_eq!(read("/go?to=http://a/").as_deref(), Some("/go?to=http://a/"));
    assert_eq!(["", "ftp://a/", "http:///a", "http://a b/"].map(read), [None, None, None, None]);
}

#[test]
fn writes_to_other_urls_take_nothing_along_and_leave_nothing_behind() {
    let rig = Rig::new();
    rig.put("a/page", 1);

    (0..200_000).for_each(|n| rig.cache.invalidate(b"a", format!("/{n}").as_bytes(), [].into_iter()));

    assert_eq!((rig.has("a/page"), rig.cache.purges.watched()), (true, 1));
    rig.purge("a/page", false);
    assert_eq!((rig.has("a/page"), rig.cache.purges.watched()), (false, 0));
}

#[test]
fn a_purge_takes_what_is_stored_and_what_is_on_its_way_but_nothing_later() {
    for (url, prefix) in [("a/page", false), ("/page", false), ("a/pa", true)] {
        let rig = Rig::new();
        rig.put("a/page", 1);
        let (late, unrelated) = (rig.fetch("a/page", 1), rig.fetch("a/other", 1));

        rig.purge(url, prefix);

        assert!(!rig.has("a/page"));
        [late, unrelated].iter().for_each(|object| rig.store(object));
        assert_eq!([rig.has("a/page"), rig.has("a/other")], [false, true]);
        rig.put("a/page", 1);
        assert!(rig.has("a/page"));
    }
}

#[test]
fn a_fill_older_than_every_remembered_sweep_is_dropped() {
    let rig = Rig::new();
    let late = rig.fetch("a/page", 1);

    rig.purge("a/page", true);
    (0..100).for_each(|_| rig.purge("b/", true));
    rig.store(&late);

    assert!(!rig.has("a/page"));
}

#[test]
fn a_url_is_known_as_uncacheable_for_a_while_unless_it_has_a_fresh_object() {
    let rig = Rig::new();
    rig.put("a/fresh", 1);

    ["a/fresh", "a/private"]
        .map(|url| locate(url, &[], None))
        .iter()
        .for_each(|at| rig.cache.mark_uncacheable(at, false, NOW));

    assert!(rig.has("a/fresh"));
    assert!(matches!(rig.find("a/private", NOW + PASS_FOR - 1), Found::Uncacheable));
    assert!(matches!(rig.find("a/private", NOW + PASS_FOR), Found::Nothing));
}

#[test]
fn a_body_is_counted_until_its_last_reader_lets_go() {
    let rig = Rig::new();
    let object = rig.fetch(&format!("a/{}", "x".repeat(4000)), 50_000);
    rig.store(&object);
    assert!(rig.cache.bytes() > 54_000);
    let reader = object.body.slice(..1);

    drop(object);
    rig.purge("/", true);

    assert_eq!(rig.cache.bytes(), memory::footprint(50_000));
    drop(reader);
    assert_eq!(rig.cache.bytes(), 0);
}

#[test]
fn a_fill_grows_only_within_the_memory_and_gives_back_what_it_did_not_use() {
    let memory = Memory::new(4096);
    let mut buffer = memory.buffer(0).unwrap();

    assert!(buffer.append(&[1; 1100], MIB));
    assert!(memory.buffer(3000).is_none());
    assert!(!buffer.append(&[2; 1000], MIB) && !buffer.append(&[2], 1100));

    let (body, taken) = buffer.freeze();
    assert_eq!((&body[..], taken, memory.used()), (&[1; 1100][..], 1280, 1280));
}

#[test]
fn a_fill_that_is_given_up_is_counted_until_it_has_been_sent() {
    let memory = Memory::new(4096);
    let mut buffer = memory.buffer(2).unwrap();
    assert!(buffer.append(b"ab", 2));

    let unsent = buffer.overflow(b"cd");

    assert_eq!((&unsent[..], memory.used()), (&b"abcd"[..], 16));
    drop(unsent);
    assert_eq!(memory.used(), 0);
}

#[test]
fn objects_asked_for_once_do_not_push_out_hot_ones() {
    let rig = Rig::new();
    (0..400).for_each(|number| rig.put(&format!("a/before/{number}"), 4000));
    let hot: Vec<String> = (0..50).map(|number| format!("a/hot/{number}")).collect();
    for url in &hot {
        rig.put(url, 4000);
        assert!(rig.has(url) && rig.has(url));
    }

    for number in 0..3000 {
        rig.put(&format!("a/once/{number}"), 4000);
        assert!(rig.cache.bytes() <= MIB);
    }

    assert_eq!(hot.iter().filter(|url| rig.has(url)).count(), 50);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9111), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_header_panics_or_gets_a_private_response_stored(
        status in 100..1000_u16,
        lines in prop::collection::vec((
            "(cdn-)?cache-control|surrogate-control|age|date|expires|vary|etag|connection|accept-encoding|set-cookie",
            "(max-age=|s-maxage=|stale-if-error=|gzip;q=|public|[0-9]{1,25}|Fri, 31 Dec 9999 23:59:59 GMT|[,;\" ]|\\PC){0,5}",
        ), 0..6),
    ) {
        let fields: Vec<Header<'_>> = lines.iter().map(|(name, value)| Header { name, value: value.as_bytes() }).collect();
        let headers = header_map(&fields);

        let terms = Terms::of(status, &headers, GUEST, &options("{ttl: 1s, stale_if_error: 1h}"), NOW - SECOND, NOW);

        if let Some(terms) = terms {
            prop_assert!(!headers.contains_key("set-cookie") && terms.born <= NOW);
            prop_assert_eq!(locate("a/", &fields, None).varied(&terms.vary, &fields).url().to_vec(), b"a\n/");
        }
    }

    #[test]
    fn no_url_panics_and_the_target_that_the_origin_gets_has_the_same_key(url in "([/?&=%:#.\\[\\]]|utm_|%75|\\PC){0,12}") {
        let options = options("{drop_query: ['utm_*']}");
        let locator = locate(&format!("a/{url}"), &[], Some(&options));

        let again = locate(&format!("a{}", str::from_utf8(locator.target()).unwrap()), &[], Some(&options));

        prop_assert_eq!(again.bytes(), locator.bytes());
        prop_assert!(Purge::parse(&url, true).map_or(true, |purge| purge.target.starts_with('/')));
    }
}

/// A request for `a.test/` in `language` that has looked, and has yet to lock.
fn looker(rig: &Rig, language: &str) -> Arc<Visit> {
    let headers = [Header { name: "Accept-Language", value: language.as_bytes() }];
    let visit = Visit::new(rig.cache, locate("a.test/", &[], None), None, GUEST, &headers);
    visit.look_up();
    visit
}

/// Stores what the origin sends to `visit`, and lets its lock go.
fn fill(rig: &Rig, visit: &Arc<Visit>, lock: Locked, vary: &str) {
    let Locked::Write(permit) = lock else { panic!("another request holds the lock") };
    let mut response = pingora::http::ResponseHeader::build(200, None).unwrap();
    response.insert_header("Cache-Control", "max-age=600").unwrap();
    response.insert_header("Vary", vary).unwrap();
    visit.ask_origin();
    assert!(visit.judge(&response, false, &options("true")).is_cacheable());
    visit.store();
    rig.cache.lock.release(&visit.key(), permit, LockStatus::Done);
}

#[tokio::test]
async fn a_request_that_looked_before_a_fill_ended_and_locks_after_it_looks_again() {
    for (vary, language, finds) in [("", "en", true), ("Accept-Language", "id", true), ("Accept-Language", "en", false)]
    {
        let rig = Rig::new();
        let lock = |visit: &Arc<Visit>| rig.cache.lock.lock(&visit.key(), false);
        let (first, slow) = (looker(&rig, "id"), looker(&rig, language));
        fill(&rig, &first, lock(&first), vary);

        let Locked::Read(wait) = lock(&slow) else { panic!("{language} was sent to the origin") };
        wait.wait().await;

        assert_eq!((wait.lock_status(), slow.look_up().is_some()), (LockStatus::Done, finds), "{vary}: {language}");
        if !finds {
            let held = lock(&slow);
            let Locked::Read(late) = lock(&looker(&rig, language)) else { panic!("one variant has two fills") };
            assert!(late.locked());
            fill(&rig, &slow, held, vary);
            assert!(!late.locked());
        }
    }
}

#[test]
fn an_old_variant_that_anothers_fill_brings_back_to_light_is_not_taken_for_that_fill() {
    let rig = Rig::new();
    let lock = |visit: &Arc<Visit>| rig.cache.lock.lock(&visit.key(), false);
    let old = looker(&rig, "en");
    fill(&rig, &old, lock(&old), "Accept-Language");
    rig.put("a.test/", 0);
    std::thread::sleep(Duration::from_millis(2));
    let (filler, waiter) = (looker(&rig, "id"), looker(&rig, "en"));

    fill(&rig, &filler, lock(&filler), "Accept-Language");

    assert!(Arc::ptr_eq(&waiter.look_up().unwrap(), &old.object().unwrap()));
    assert_eq!(waiter.fitness(rig.cache.clock.now() + 1_000_000 * SECOND), Some(Fitness::Expired));
}

#[tokio::test]
async fn a_lock_that_timed_out_is_not_kept() {
    let (lock, key) = (FillLock::new(Duration::ZERO), looker(&Rig::new(), "id").key());
    let empty = format!("{lock:?}");
    let (Locked::Write(permit), Locked::Read(wait)) = (lock.lock(&key, false), lock.lock(&key, false)) else {
        panic!("there is not one fill and one waiter")
    };
    wait.wait().await;
    assert_ne!(format!("{lock:?}"), empty);

    lock.release(&key, permit, LockStatus::Done);

    assert_eq!(format!("{lock:?}"), empty);
}
