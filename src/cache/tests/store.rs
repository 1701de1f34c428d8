//! What stays in memory, and what a purge or a lack of room takes.

use super::*;

const MIB: usize = 1 << 20;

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

    for url in ["a/fresh", "a/private"] {
        rig.cache.mark_uncacheable(key_of(url, &[], None).bytes(), false, NOW);
    }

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

#[tokio::test]
async fn a_fill_that_is_given_up_is_counted_until_it_has_been_sent() {
    let (rig, start) = (Rig::new(), vec![1; 1000]);
    let fill = Fill::new(rig.cache, None);
    fill.begin(rig.draft("a/large"), rig.cache.memory.buffer(0));

    assert!(fill.append(&start) && !fill.append(&vec![2; MIB]));

    let unsent = fill.read(400).await.unwrap();
    assert_eq!((&unsent[..], fill.read(1000).await), (&start[400..], None));
    assert!(rig.cache.bytes() >= 1000);
    drop(unsent);
    assert_eq!(rig.cache.bytes(), 0);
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
