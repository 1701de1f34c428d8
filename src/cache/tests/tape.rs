//! One writer, and readers at their own pace.

use std::time::Duration;

use futures_util::future::join_all;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokio::time::{Instant, sleep};

use super::super::tape::MAX_LAG;
use super::*;

const MIB: usize = 1 << 20;

/// What it got, and how that ended.
async fn read_all(mut reader: Reader, pause: Duration) -> (Vec<u8>, Result<(), Broken>) {
    let mut got = Vec::new();
    loop {
        match reader.next().await {
            Ok(Some(piece)) => got.extend_from_slice(&piece),
            end => return (got, end.map(drop)),
        }
        sleep(pause).await;
    }
}

/// Returns how long that took.
async fn write_all(tape: &Tape, body: &[u8], piece: usize, most: usize) -> Duration {
    let start = Instant::now();
    for piece in body.chunks(piece) {
        tape.push(piece, most);
        assert!(tape.room().await);
    }
    tape.finish();
    start.elapsed()
}

fn numbered(length: usize) -> Vec<u8> {
    (0..length).map(|at| (at % 251) as u8).collect()
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_stops_holds_up_nobody_while_the_body_is_kept_and_only_briefly_once_it_spills() {
    for (most, took, end) in [(8 * MIB, 0, Ok(())), (MIB, 2, Err(Broken))] {
        let (tape, body) = (Tape::new(Memory::new(16 * MIB).buffer(0), None), numbered(MIB + 3 * MAX_LAG as usize));
        let (quick, stopped) = (tape.reader().unwrap(), tape.reader().unwrap());

        let (time, got) = tokio::join!(write_all(&tape, &body, 50_000, most), read_all(quick, Duration::ZERO));

        assert!(got == (body, Ok(())));
        assert_eq!((time.as_secs(), read_all(stopped, Duration::ZERO).await.1), (took, end));
    }
}

#[tokio::test]
async fn a_spilled_body_is_counted_until_it_has_been_sent_and_takes_no_reader_who_would_miss_its_start() {
    let memory = Memory::new(MIB);
    let tape = Tape::new(memory.buffer(0), None);
    let mut reader = tape.reader().unwrap();
    tape.push(&[1; 1000], 1500);
    tape.push(&[2; 1000], 1500);
    assert!(tape.room().await && memory.used() >= 1000);

    reader.skip_to(1400);

    assert!(tape.room().await && tape.reader().is_none());
    assert_eq!((reader.next().await, memory.used()), (Ok(Some(vec![2; 600].into())), 0));
    drop(reader);
    assert!(!tape.room().await);
}

#[tokio::test]
async fn a_body_that_is_shorter_than_announced_is_not_kept_and_ends_in_an_error() {
    let tape = Tape::new(Memory::new(MIB).buffer(10), Some(10));
    let reader = tape.reader().unwrap();
    tape.push(b"short", MIB);

    assert!(!tape.finish());

    assert_eq!(read_all(reader, Duration::ZERO).await, (b"short".to_vec(), Err(Broken)));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(9110), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_reader_gets_the_very_bytes_from_where_it_starts(
        (length, piece, most, memory) in (0..400_000usize, 500..90_000usize, 0..500_000usize, 16..900_000usize),
        readers in prop::collection::vec((0..400_000u64, 0..30u64), 1..5),
    ) {
        let (tape, body) = (Tape::new(Memory::new(memory).buffer(0), None), numbered(length));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let reads: Vec<_> = (readers.iter())
            .map(|&(start, pause)| {
                let mut reader = tape.reader().unwrap();
                reader.skip_to(start);
                read_all(reader, Duration::from_millis(pause))
            })
            .collect();

        let (_, got) = runtime.block_on(async { tokio::join!(write_all(&tape, &body, piece, most), join_all(reads)) });

        for ((start, _), got) in readers.into_iter().zip(got) {
            prop_assert!(got == (body[length.min(start as usize)..].to_vec(), Ok(())));
        }
    }
}
