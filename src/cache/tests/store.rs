//! What stays in memory, and what a purge or a lack of room takes.

use super::*;

const MIB: usize = 1 << 20;

#[test]
fn writes_to_other_urls_take_nothing_along_and_leave_nothing_behind() {
    let rig = Rig::new();
    rig.put("a/page", 1);

    (0..200_000).for_each(|n| rig.cache.invalidate(b"a", format!("/{n}").as_bytes(), [].into_iter()));

    assert_eq!((rig.has("a/page"), rig.cache.ledger.stamps.len()), (true, 1));
    rig.purge("a/page", false);
    assert_eq!((rig.has("a/page"), rig.cache.ledger.stamps.len()), (false, 0));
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
fn a_tag_takes_the_objects_that_have_it_in_either_field_and_any_letter_case() {
    let rig = Rig::new();
    let tagged = ["Surrogate-Key: home  Post-1", "Cache-Tag: x,post-1 , y", "Cache-Tag: post-12", "X-Tag: post-1"];
    for (number, lines) in tagged.iter().enumerate() {
        rig.store(&rig.fetch_with(&format!("a/{number}"), b"", lines));
    }
    let late = rig.fetch_with("a/4", b"", tagged[0]);

    rig.purge_tag("POST-1", false);
    rig.store(&late);

    assert_eq!([0, 1, 2, 3, 4].map(|number| rig.has(&format!("a/{number}"))), [false, false, true, true, false]);
}

#[test]
fn a_soft_purge_leaves_an_object_to_be_served_during_its_refresh_but_no_longer_than_it_would_have_been() {
    let rig = Rig::new();
    let object = rig.fetch_with("a/", b"", "Cache-Tag: home");
    rig.store(&object);

    rig.purge_tag("home", true);

    assert!(rig.has("a/"));
    assert_eq!([NOW, NOW + 60 * SECOND].map(|now| object.freshness(now)), [Freshness::Refreshable, Freshness::Expired]);
    rig.purge_tag("home", false);
    assert!(!rig.has("a/"));
}

#[test]
fn when_old_purges_are_forgotten_so_is_only_what_was_never_held_against_them() {
    let rig = Rig::new();
    let late = rig.fetch("a/late", 1);
    rig.put("a/kept", 1);
    rig.purge("a/late", true);

    for thousand in 0..=ledger::MAX_MARKS / 1000 {
        rig.purge_tag(&(0..1000).map(|number| format!("{thousand}-{number} ")).collect::<String>(), false);
        rig.cache.sweep();
    }
    rig.store(&late);

    assert_eq!([rig.has("a/kept"), rig.has("a/late")], [true, false]);
    assert!(rig.cache.ledger.snapshot().1.len() <= ledger::MAX_MARKS / 2 + 1000);
}

#[test]
fn a_url_is_known_as_uncacheable_for_a_while_unless_it_has_a_fresh_object() {
    let rig = Rig::new();
    rig.put("a/fresh", 1);

    for url in ["a/fresh", "a/private"] {
        rig.cache.mark_uncacheable(&key_of(url, &[], None), Uncacheable::ForAll, NOW);
    }

    assert!(rig.has("a/fresh"));
    assert!(matches!(rig.find("a/private", NOW + PASS_FOR - 1), Err(Uncacheable::ForAll)));
    assert!(matches!(rig.find("a/private", NOW + PASS_FOR), Ok(None)));
}

#[test]
fn a_body_is_counted_until_its_last_reader_lets_go() {
    let rig = Rig::new();
    let object = rig.fetch(&format!("a/{}", "x".repeat(4000)), 50_000);
    rig.store(&object);
    assert!(rig.cache.bytes() > 54_000);
    let reader = object.content().unwrap().identity.whole().unwrap().slice(..1);

    drop(object);
    rig.purge("/", true);
    rig.cache.sweep();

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
