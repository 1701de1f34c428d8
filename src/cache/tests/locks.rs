//! One fill at a time for each variant.

use pingora::cache::lock::{CacheKeyLock, LockStatus, Locked};

use super::*;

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
    assert_eq!(waiter.freshness(rig.cache.clock.now() + 1_000_000 * SECOND), Some(Freshness::Expired));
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
