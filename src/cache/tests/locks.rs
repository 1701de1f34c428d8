//! One fill at a time for each variant.

use std::time::Duration;

use pingora::cache::lock::CacheLock;
use pingora::http::ResponseHeader;

use super::super::lock::FillLocks;
use super::*;

/// A request for `a.test/`.
struct Reader {
    headers: [Header<'static>; 1],
    lookup: Lookup,
}

impl Reader {
    /// It has searched, and has yet to take its turn.
    fn new(rig: &Rig, language: &'static str) -> Self {
        let lookup = Lookup::new(rig.cache, key_of("a.test/", &[], None), GUEST, rig.cache.clock.now());
        let mut reader = Reader { headers: [Header { name: "Accept-Language", value: language.as_bytes() }], lookup };
        reader.search(0);
        reader
    }

    fn search(&mut self, seconds_on: u64) -> Option<Freshness> {
        let now = self.lookup.cache.clock.now() + seconds_on * SECOND;
        self.lookup.search(&self.headers, now).map(|(_, freshness)| freshness)
    }

    fn take_turn(&mut self) -> Turn {
        self.lookup.take_turn(&self.headers, self.lookup.cache.clock.now())
    }

    /// Stores what the origin sends, and lets the lock go.
    fn fill(self, vary: &str) {
        let mut response = ResponseHeader::build(200, None).unwrap();
        response.insert_header("Cache-Control", "max-age=600").unwrap();
        response.insert_header("Vary", vary).unwrap();
        let mut transaction = CacheTransaction::new(self.lookup, &self.headers);
        transaction.on_request();
        assert!(transaction.admit(&response, &options("true")).is_cacheable());
        transaction.fill().store(None);
    }
}

#[test]
fn a_request_that_searched_before_a_fill_ended_and_locks_after_it_searches_again() {
    for (vary, language, finds) in [("", "en", true), ("Accept-Language", "id", true), ("Accept-Language", "en", false)]
    {
        let rig = Rig::new();
        let (mut first, mut slow) = (Reader::new(&rig, "id"), Reader::new(&rig, language));
        assert!(matches!(first.take_turn(), Turn::Fetch));
        first.fill(vary);

        assert!(matches!(slow.take_turn(), Turn::SearchAgain), "{language} was sent to the origin");

        assert_eq!(slow.search(0).is_some(), finds, "{vary}: {language}");
        if !finds {
            assert!(matches!(slow.take_turn(), Turn::Fetch));
            let Turn::Wait(late) = Reader::new(&rig, language).take_turn() else { panic!("one variant has two fills") };
            assert!(late.locked());
            slow.fill(vary);
            assert!(!late.locked());
        }
    }
}

#[tokio::test]
async fn an_old_variant_that_anothers_fill_brings_back_to_light_is_not_taken_for_that_fill() {
    let rig = Rig::new();
    Reader::new(&rig, "en").fill("Accept-Language");
    let stored_by = rig.cache.clock.now();
    rig.put("a.test/", 0);
    while rig.cache.clock.now() == stored_by {}
    let (mut filler, mut waiter) = (Reader::new(&rig, "id"), Reader::new(&rig, "en"));
    let (Turn::Fetch, Turn::Wait(fill)) = (filler.take_turn(), waiter.take_turn()) else {
        panic!("there is not one fill and one waiter")
    };

    filler.fill("Accept-Language");
    waiter.lookup.wait(fill).await;

    assert_eq!((waiter.search(1_000_000), waiter.lookup.expired().is_some()), (None, true));
}

#[tokio::test]
async fn when_a_fill_is_dropped_one_of_those_who_wait_takes_over() {
    let rig = Rig::new();
    let [mut first, mut second, mut third] = ["id"; 3].map(|language| Reader::new(&rig, language));
    let (Turn::Fetch, Turn::Wait(fill)) = (first.take_turn(), second.take_turn()) else {
        panic!("there is not one fill and one waiter")
    };

    drop(first);
    second.lookup.wait(fill).await;

    assert!(matches!((second.take_turn(), third.take_turn()), (Turn::Fetch, Turn::Wait(_))));
}

#[tokio::test]
async fn a_lock_that_timed_out_is_not_kept() {
    let locks: &FillLocks = Box::leak(Box::new(FillLocks(CacheLock::new(Duration::ZERO))));
    let empty = format!("{locks:?}");
    let (Ok(lock), Err(wait)) = (locks.try_lock(1), locks.try_lock(1)) else {
        panic!("there is not one fill and one waiter")
    };
    wait.wait().await;
    assert_ne!(format!("{locks:?}"), empty);

    lock.stored();

    assert_eq!(format!("{locks:?}"), empty);
}
