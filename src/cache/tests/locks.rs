//! One fill at a time for each variant.

use futures_util::FutureExt;
use futures_util::future::join_all;
use pingora::http::{RequestHeader, ResponseHeader};
use tokio::time::Instant;

use super::super::lock::FILL_PATIENCE;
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
        self.lookup.take_turn(&self.headers, true, self.lookup.cache.clock.now())
    }

    /// Stores what the origin sends, and lets the lock go.
    fn fill(self, vary: &str) {
        self.begin(vary).fill().store();
    }

    /// The origin's head has come.
    fn begin(self, vary: &str) -> CacheTransaction {
        let mut response = ResponseHeader::build(200, None).unwrap();
        response.insert_header("Cache-Control", "max-age=600").unwrap();
        response.insert_header("Vary", vary).unwrap();
        let mut transaction = CacheTransaction::new(self.lookup, &self.headers);
        transaction.on_request(&mut RequestHeader::build("GET", b"/", None).unwrap()).unwrap();
        assert!(transaction.admit(&response, &options("true")).is_cacheable());
        transaction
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
            assert!(late.answered().now_or_never().is_none());
            slow.fill(vary);
            assert!(late.answered().now_or_never().is_some());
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
    waiter.lookup.wait(fill, Patience::Full).await;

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
    second.lookup.wait(fill, Patience::Full).await;

    assert!(matches!((second.take_turn(), third.take_turn()), (Turn::Fetch, Turn::Wait(_))));
}

#[test]
fn a_fill_under_way_is_joined_by_its_own_variant_alone_and_not_after_a_purge() {
    let rig = Rig::new();
    let mut first = Reader::new(&rig, "id");
    assert!(matches!(first.take_turn(), Turn::Fetch));

    let _filling = first.begin("Accept-Language");

    assert!(matches!(Reader::new(&rig, "id").take_turn(), Turn::Join(_)));
    assert!(matches!(Reader::new(&rig, "en").take_turn(), Turn::Fetch));
    rig.purge("a.test/", false);
    let mut late = Reader::new(&rig, "id");
    assert!(matches!((late.take_turn(), late.take_turn()), (Turn::SearchAgain, Turn::Fetch)));
}

#[test]
fn a_lock_without_progress_is_taken_over_and_none_is_left_behind() {
    let (locks, patience) = (&Rig::new().cache.locks, crate::engine::micros(FILL_PATIENCE));
    let stuck = locks.try_lock(1, NOW).ok().unwrap();
    stuck.note_progress(NOW + SECOND);
    assert!(locks.try_lock(1, NOW + patience).is_err());

    let second = locks.try_lock(1, NOW + SECOND + patience).ok().unwrap();

    drop(stuck);
    assert_eq!(locks.len(), 1);
    drop(second);
    assert_eq!(locks.len(), 0);
}

#[tokio::test(start_paused = true)]
async fn those_whose_answers_may_be_their_own_stop_waiting_in_ever_larger_groups() {
    for (patience, gone_by_second) in [
        (Patience::Full, [0, 0, 0]),
        (Patience::Short, [0, 4, 8]),
        (Patience::Least, [8, 16, 32]),
        (Patience::None, [99; 3]),
    ] {
        let (rig, start) = (Rig::new(), Instant::now());
        let mut first = Reader::new(&rig, "id");
        assert!(matches!(first.take_turn(), Turn::Fetch));

        let waits = join_all((0..99).map(async |_| {
            let mut reader = Reader::new(&rig, "id");
            let Turn::Wait(fill) = reader.take_turn() else { panic!("it does not wait") };
            reader.lookup.wait(fill, patience).await;
            start.elapsed().as_secs_f64().round() as usize
        }))
        .await;

        assert_eq!([0, 1, 2].map(|second| waits.iter().filter(|it| **it <= second).count()), gone_by_second);
    }
}

#[tokio::test]
async fn one_private_answer_lets_go_of_all_who_wait() {
    let rig = Rig::new();
    let [mut first, mut second] = ["id"; 2].map(|language| Reader::new(&rig, language));
    let (Turn::Fetch, Turn::Wait(fill)) = (first.take_turn(), second.take_turn()) else {
        panic!("there is not one fill and one waiter")
    };

    rig.cache.mark_uncacheable(first.lookup.key(), Uncacheable::ForOneClient, rig.cache.clock.now());

    assert!(second.lookup.wait(fill, Patience::Full).now_or_never().is_some());
    assert!(second.lookup.is_unlikely_to_be_stored());
}

#[test]
fn a_head_that_comes_after_another_has_taken_its_place_serves_those_who_wait_for_that_one() {
    let rig = Rig::new();
    let [mut slow, mut taker, mut waiter] = [(); 3].map(|()| Reader::new(&rig, "id"));
    assert!(matches!(slow.take_turn(), Turn::Fetch));
    assert!(matches!(taker.lookup.take_turn(&[], true, rig.cache.clock.now() + 11 * SECOND), Turn::Fetch));
    let Turn::Wait(lock) = waiter.take_turn() else { panic!("it does not wait") };

    let _fill = slow.begin("");

    assert!(lock.answered().now_or_never().is_some() && matches!(waiter.take_turn(), Turn::Join(_)));
}
