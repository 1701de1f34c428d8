//! The disk tier on real files: what it takes in, what it lets go, and what it makes of damage.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::*;

const SIZE: u64 = 16 << 20;

impl Rig {
    async fn on(folder: &Path) -> Self {
        let rig = Rig::with(&format!("{{memory: 64MiB, disk: {{path: '{}', size: 16MiB}}}}", folder.display()));
        rig.disk().trust_inherited();
        until(|| rig.cache.metrics.cache_disk_up.get() == 1).await;
        rig
    }

    fn disk(&self) -> &'static Disk {
        self.cache.disk().unwrap()
    }

    /// As a page that is asked for twice, and has then left the memory.
    async fn save(&self, url: &str, body: &[u8], lines: &str) {
        let object = self.fetch_with(url, body, lines);
        self.store(&object);
        self.disk().note_hit(&object);
        self.settle(&object).await;
    }

    async fn settle(&self, object: &Object) {
        until(|| object.segment.load(std::sync::atomic::Ordering::Relaxed) != u64::MAX).await;
    }

    async fn load(&self, url: &str) -> Option<Arc<Object>> {
        self.disk().load(self.cache, &key_of(url, &[], None)).await.ok()?
    }

    async fn body(&self, url: &str) -> Option<Vec<u8>> {
        Some(self.load(url).await?.content()?.identity.whole()?.to_vec())
    }
}

async fn until(holds: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds() {
        assert!(Instant::now() < deadline, "the disk never got that far");
        tokio::time::sleep(Duration::from_micros(200)).await;
    }
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

/// The folder as a kill would leave it.
fn copy_of(folder: &Path) -> TempDir {
    let copy = TempDir::new().unwrap();
    for file in files(folder) {
        fs::copy(&file, copy.path().join(file.file_name().unwrap())).unwrap();
    }
    copy
}

/// Six pages, of which all but the first have been purged in one way or another.
async fn purged_pages(folder: &Path) -> [&'static str; 6] {
    let (rig, urls) = (Rig::on(folder).await, ["a/kept", "a/url", "a/path", "a/pre/fix", "a/tagged", "a/posted"]);
    for url in urls {
        rig.save(url, url.repeat(9).as_bytes(), &format!("Cache-Tag: {url}")).await;
    }
    [("a/url", false), ("/path", false), ("a/pre", true)].into_iter().for_each(|(url, prefix)| rig.purge(url, prefix));
    rig.purge_tag("a/tagged", false);
    rig.cache.invalidate(b"a", b"/posted", [].into_iter());
    rig.cache.close_disk().await;
    urls
}

#[tokio::test]
async fn what_was_purged_stays_so_over_any_number_of_restarts_and_what_came_later_stays_too() {
    let folder = TempDir::new().unwrap();
    let urls = purged_pages(folder.path()).await;

    for restart in 0..3 {
        let rig = Rig::on(folder.path()).await;

        assert_eq!(rig.body(urls[0]).await, Some(urls[0].repeat(9).into()));
        for url in &urls[1..] {
            assert_eq!(rig.body(url).await, (*url == "a/url" && restart > 0).then(|| b"new".to_vec()), "{url}");
        }
        rig.save("a/url", b"new", "").await;
        rig.cache.close_disk().await;
    }
}

#[tokio::test]
async fn no_damage_to_any_file_brings_back_a_purged_page_or_changes_another() {
    let folder = TempDir::new().unwrap();
    let (urls, mut random, mut kept) = (purged_pages(folder.path()).await, fastrand::Rng::with_seed(18), 0);

    for round in 0..90 {
        let copy = copy_of(folder.path());
        let victim = &files(copy.path())[round % 3];
        let mut bytes = fs::read(victim).unwrap();
        let at = random.usize(..bytes.len().min(300));
        match round / 3 % 4 {
            0 => bytes.truncate(at),
            1 => bytes[at] ^= 1 << random.u8(..8),
            2 => random.fill(&mut bytes[at..]),
            _ => bytes[at..].fill(0),
        }
        fs::write(victim, bytes).unwrap();
        if round < 3 {
            fs::remove_file(victim).unwrap();
        }
        let rig = Rig::on(copy.path()).await;

        kept += rig.body(urls[0]).await.inspect(|body| assert_eq!(*body, urls[0].repeat(9).as_bytes())).iter().count();
        for url in &urls[1..] {
            assert_eq!(rig.body(url).await, None, "{url} in round {round}");
        }
        rig.save("a/later", b"later", "").await;
        assert!(rig.load("a/later").await.is_some(), "the disk is of no more use in round {round}");
        rig.cache.close_disk().await;
    }

    assert!(kept > 10, "damage elsewhere spared the first page only {kept} times");
}

#[tokio::test]
async fn urls_that_are_asked_for_once_are_hardly_written() {
    let folder = TempDir::new().unwrap();
    let rig = Rig::on(folder.path()).await;
    rig.save("a/hot", b"hot", "").await;

    (0..5000).for_each(|number| rig.put(&format!("a/once/{number}"), 10_000));
    rig.save("a/last", b"", "").await;

    assert!(rig.cache.metrics.cache_disk_written.get() < SIZE / 50);
    assert!(rig.load("a/hot").await.is_some());
}

#[tokio::test]
async fn the_files_stay_within_their_size_and_what_is_in_use_outlasts_their_turning_over() {
    let folder = TempDir::new().unwrap();
    let rig = Rig::on(folder.path()).await;
    for url in ["a/hot", "a/cold"] {
        rig.save(url, &[1; 50_000], "").await;
    }
    let hot = rig.load("a/hot").await.unwrap();

    for number in 0..400 {
        rig.save(&format!("a/{number}"), &[2; 100_000], "").await;
        rig.disk().note_hit(&hot);
        rig.settle(&hot).await;

        assert!(
            files(folder.path()).iter().map(|file| fs::metadata(file).map_or(0, |it| it.len())).sum::<u64>() <= SIZE
        );
    }

    assert_eq!((rig.load("a/hot").await.is_some(), rig.load("a/cold").await.is_some()), (true, false));
    assert!((140..170).contains(&rig.disk().entries()), "{} entries", rig.disk().entries());
    assert!(rig.cache.metrics.cache_disk_written.get() < 41_000_000);
}

#[tokio::test]
async fn a_page_that_lives_for_a_second_is_not_written_every_second() {
    let folder = TempDir::new().unwrap();
    let policy = policy(200, "Cache-Control: max-age=1", GUEST, "true").unwrap();
    let rig = Rig { policy, ..Rig::on(folder.path()).await };
    rig.save("a/", &[1; 10_000], "").await;

    (0..100).for_each(|_| rig.put("a/", 10_000));
    rig.save("a/last", b"", "").await;

    assert!(rig.cache.metrics.cache_disk_written.get() < 11_000);
}

#[tokio::test]
async fn a_folder_of_the_first_version_opens_whole() {
    let folder = copy_of(Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/cache-v1")));

    let rig = Rig::on(folder.path()).await;

    let kept = rig.load("a/kept").await.unwrap();
    assert_eq!((&kept.fields.lines()[..], &kept.policy), (&b"Cache-Tag: a/kept\r\n"[..], &rig.policy));
    assert_eq!(rig.body("a/kept").await, Some("a/kept".repeat(9).into()));
    assert_eq!((rig.body("a/tagged").await, rig.body("a/pre/fix").await, rig.body("a/url").await), (None, None, None));
}
