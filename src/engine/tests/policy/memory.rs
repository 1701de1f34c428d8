//! State stays bounded, and a flood of addresses changes nobody's fate.

use super::Site;
use crate::engine::{BotStatus, Decision};

#[test]
fn a_bucket_takes_at_most_128_bytes_at_any_fill() {
    let site = Site::limited("100/d", "");
    for clients in [5000, 9000, 15_000, 30_000, 60_000] {
        site.flood(clients);
        assert_eq!(site.engine.limits.tracked_keys(), clients as usize);
        assert!(site.engine.limits.buckets.allocated() <= 128 * clients as usize, "{clients} clients");
    }
}

#[test]
fn a_keys_size_does_not_grow_with_its_rate_or_its_traffic() {
    let site = Site::limited("2000000/m", "");
    site.flood(500);
    let allocated = site.engine.limits.buckets.allocated();
    assert_eq!((0..50).map(|_| site.flood(500)).sum::<u32>(), 25_000);
    assert_eq!((site.engine.limits.tracked_keys(), site.engine.limits.buckets.allocated()), (500, allocated));
}

#[test]
fn the_table_never_outgrows_its_cap() {
    for limit in ["100/d", "{rate: 100/d, algorithm: sliding_window}", "{rate: 100/d, algorithm: sliding_log}"] {
        let site = Site::limited(limit, "max_tracked_keys: 5000");
        assert_eq!(site.flood(40_000), 40_000);
        // A log takes its second place only once it is in, so each of the two shards may be one over.
        assert!(site.engine.limits.tracked_keys() <= 5002, "{limit}");
        assert!(site.engine.limits.buckets.allocated() <= 128 * 5000, "{limit}");
    }
}

#[test]
fn a_flood_of_new_addresses_refuses_no_innocent_frees_no_offender_and_lifts_no_ban() {
    let site = Site::limited("5/d", "max_tracked_keys: 1000");
    let [banned, refused, spent, innocent] =
        ["192.0.2.1", "192.0.2.2", "192.0.2.3", "192.0.2.4"].map(|peer| site.get("/").from(peer));
    assert_eq!((banned.hammer(), refused.passes(6), spent.passes(5)), (Some(60), 5, 5));

    assert_eq!(site.flood(50_000), 50_000);

    assert_eq!(banned.decision(), Decision::Banned);
    assert_eq!([refused.passes(1), spent.passes(1), innocent.passes(9)], [0, 0, 5]);
}

#[test]
fn a_flood_of_offenders_pushes_out_no_ban() {
    let site = Site::limited("1/d", "bans: {after: 0, sustained_for: 0s, max_tracked: 100}");
    assert_eq!(site.get("/").hammer(), Some(60));

    assert_eq!([site.flood(5000), site.flood(5000)], [5000, 0]);

    assert_eq!(site.engine.bans.count_in_force(site.now.get()), 100);
    assert_eq!(site.get("/").decision(), Decision::Banned);
}

#[test]
fn a_flood_of_false_claims_pushes_out_no_good_verdict() {
    let site = Site::limited("1/d", "bots: {verify: [google]}");
    let crawler = site.get("/").header("User-Agent", "Googlebot");
    crawler.dns_says(BotStatus::Verified);

    let mut random = fastrand::Rng::with_seed(1);
    (0..150_000).for_each(|_| site.engine.verdicts.record(random.u64(..), BotStatus::Failed, site.now.get()));

    assert_eq!(crawler.passes(9), 9);
}
