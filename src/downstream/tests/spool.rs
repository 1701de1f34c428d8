//! A spool gives back what it was given, within its bounds, whatever the order of writing and reading.

use std::future::poll_fn;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use test_case::test_case;

use crate::clock::Clock;
use crate::downstream::spool::{Share, Spool, SpoolSpace};
use crate::telemetry::Metrics;

fn spool(space: &Arc<SpoolSpace>, folder: &Path, size: u64) -> Spool {
    let share = Share { folder: folder.into(), size, per_client: size / 4, of_client: Arc::default() };
    Spool::new(space.clone(), share).without_patience()
}

#[test_case("", 64 << 20; "with room")]
#[test_case("", 2 << 20; "with a small share")]
#[test_case("missing", 64 << 20; "with no folder")]
#[tokio::test]
async fn what_goes_in_comes_out_in_order(subfolder: &str, size: u64) {
    let (folder, metrics) = (tempfile::tempdir().unwrap(), Metrics::new().unwrap());
    let space = SpoolSpace::new(Clock::start(), &metrics);
    let mut random = fastrand::Rng::with_seed(1);
    let mut body = vec![0; 6 << 20];
    random.fill(&mut body);

    for _ in 0..8 {
        let (mut spool, mut rest) = (spool(&space, &folder.path().join(subfolder), size), Bytes::from(body.clone()));
        let (mut read, eagerness) = (Vec::new(), random.f64());
        while read.len() < body.len() {
            if !rest.is_empty() && random.f64() > eagerness && poll_fn(|cx| spool.poll_room(cx)).await {
                let most = 1 << random.u32(..19);
                spool.push(rest.split_to(random.usize(..=most).min(rest.len())));
            } else if let Some(piece) = poll_fn(|cx| spool.poll_next(cx)).await.unwrap() {
                read.extend_from_slice(&piece);
            }
            assert_eq!(spool.len() as usize, body.len() - rest.len() - read.len());
            assert!(metrics.spool_bytes.get() as u64 <= size / 4);
        }
        assert!(read == body);
    }
    assert_eq!((metrics.spool_bytes.get(), space.files()), (0, 0));
}

#[tokio::test]
async fn however_many_clients_are_greedy_the_next_finds_room() {
    let (folder, metrics) = (tempfile::tempdir().unwrap(), Metrics::new().unwrap());
    let space = SpoolSpace::new(Clock::start(), &metrics);
    let mut spools: Vec<_> = (0..20).map(|_| spool(&space, folder.path(), 32 << 20)).collect();

    for _ in 0..100 {
        for spool in &mut spools {
            if poll_fn(|cx| spool.poll_room(cx)).await {
                spool.push(vec![0; 64 << 10].into());
            }
        }
    }

    assert!((1 << 20..3 << 20).contains(&((32 << 20) - metrics.spool_bytes.get())));
}
