//! Violations that are spread over nodes, and ban records that meet in any order.

use super::{CLIENT, Fleet, START};
use crate::config::for_test;
use crate::engine::{Ban, Bans, Decision, Micros, SECOND};

const HOUR: Micros = 3600 * SECOND;

/// One address sends evenly to nodes at random, and each node reports its violations once a second.
fn traffic(nodes: usize, limit: &str, per_second: u64, seconds: u64, seed: u64) -> Fleet {
    let mut fleet = Fleet::new(nodes, &format!("limits: {{quota: {limit}}}"));
    let mut random = fastrand::Rng::with_seed(seed);
    for millisecond in 0..seconds * 1000 {
        fleet.now = START + millisecond * 1000;
        if millisecond * per_second % 1000 < per_second {
            fleet.get(random.usize(..nodes));
        }
        let turn = millisecond as usize * nodes;
        if turn % 1000 < nodes {
            fleet.report_violations(turn / 1000 % nodes);
        }
    }
    fleet
}

#[test]
fn violations_spread_over_nodes_earn_one_ban() {
    for (nodes, limit, per_second) in [(3, "5/s", 25), (30, "5/s", 15), (30, "5/s", 200), (30, "1/m", 1)] {
        for seed in 0..10 {
            let mut fleet = traffic(nodes, limit, per_second, 12, seed);

            let steps: Vec<u32> = fleet.issued.iter().map(|ban| ban.step).collect();
            assert_eq!(steps, [1], "{per_second}/s against {limit} on {nodes} nodes, seed {seed}");
            assert!((0..nodes).all(|node| fleet.get(node).decision == Decision::Banned));
        }
    }
}

#[test]
fn a_busy_shared_address_is_not_banned_however_many_nodes_it_meets() {
    for (limit, per_second) in [("5/s", 7), ("5/s", 8), ("20/s", 36)] {
        for (nodes, seed) in [(1, 0), (3, 0), (10, 0)].into_iter().chain((0..40).map(|seed| (30, seed))) {
            let fleet = traffic(nodes, limit, per_second, 15, seed);

            assert_eq!(fleet.issued, [], "{per_second}/s against {limit} on {nodes} nodes, seed {seed}");
        }
    }
}

#[test]
fn a_client_that_waits_as_it_is_told_is_never_banned() {
    let mut fleet = Fleet::new(30, "limits: {quota: 1/10s}");
    for turn in 0..90 {
        let verdict = fleet.get(turn % 30);
        fleet.report_violations(turn % 30);
        fleet.now = fleet.now.max(verdict.retry_at);
    }

    assert_eq!(fleet.issued, []);
}

fn escalate(bans: &Bans, now: Micros) -> Ban {
    let rules = for_test("routes: [{upstream: site}]").bans;
    bans.escalate(&client().into(), &"quota".into(), false, &rules, now).unwrap()
}

fn client() -> ipnet::IpNet {
    format!("{CLIENT}/32").parse().unwrap()
}

/// What a node holds at `now` after hearing these records, which is the same in every order.
fn merged(records: &[Ban], now: Micros) -> Option<Ban> {
    let outcome = |seed| {
        let (bans, mut heard) = (Bans::new(100), [records, records].concat());
        fastrand::Rng::with_seed(seed).shuffle(&mut heard);
        heard.iter().for_each(|ban| _ = bans.merge(ban, now));
        bans.get(client(), now)
    };
    assert!((1..100).all(|seed| outcome(seed) == outcome(0)), "the order matters: {records:#?}");
    outcome(0)
}

#[test]
fn of_two_automatic_bans_the_one_that_ends_later_stands() {
    let (here, there) = (Bans::new(100), Bans::new(100));
    let records = [escalate(&here, START), escalate(&here, START + HOUR), escalate(&there, START + HOUR + SECOND)];

    assert_eq!(merged(&records, START + HOUR + SECOND).as_ref(), Some(&records[1]));
}

#[test]
fn a_lift_outranks_a_ban_even_from_a_node_whose_clock_is_behind() {
    let (ahead, behind) = (Bans::new(100), Bans::new(100));
    let ban = ahead.decree(client(), 2 * HOUR, "manual", START + HOUR).unwrap();
    behind.merge(&ban, START);

    let lift = behind.lift(client(), START).remove(0);

    assert_eq!(merged(&[ban, lift.clone()], START), Some(lift));
}

#[test]
fn a_ban_earned_after_a_lift_stands_and_starts_the_ladder_again() {
    let bans = Bans::new(100);
    let mut records = vec![escalate(&bans, START), escalate(&bans, START + HOUR)];
    records.extend(bans.lift(client(), START + HOUR));
    records.push(escalate(&bans, START + HOUR + SECOND));

    let ban = merged(&records, START + HOUR + SECOND).unwrap();

    assert_eq!((ban.step, ban.until), (1, START + HOUR + 61 * SECOND));
}

#[test]
fn a_long_ban_stays_lifted_after_a_later_short_one_has_left_the_ladder() {
    let bans = Bans::new(100);
    let mut records = vec![bans.decree(client(), 720 * HOUR, "manual", START).unwrap()];
    records.extend(bans.lift(client(), START + SECOND));
    records.push(escalate(&bans, START + HOUR));
    let later = START + 48 * HOUR;

    // A node that has been away since the long ban comes back.
    bans.merge(&records[0], later);

    assert_eq!(bans.in_force(later), []);
    assert_eq!(merged(&records, later).as_ref(), records.last());
    assert_eq!(escalate(&bans, later).step, 1);
}

#[test]
fn a_full_table_keeps_its_bound_and_every_operators_ban_and_fits_another_of_its_size() {
    let rules = for_test("routes: [{upstream: site}]").bans;
    for seed in 0..20 {
        let (mut random, mut now, mut by_hand) = (fastrand::Rng::with_seed(seed), START, Vec::new());
        let capacity = random.usize(64..5000);
        let bans = Bans::new(capacity);
        for number in 0..3 * capacity as u32 {
            let client = ipnet::IpNet::V4(std::net::Ipv4Addr::from_bits(number).into());
            now += random.u64(..2 * SECOND / 100);
            if random.u8(..10) == 0 {
                by_hand.push(bans.decree(client, HOUR, "manual", now).expect("an operator's ban outranks"));
            } else {
                bans.escalate(&client.into(), &"quota".into(), false, &rules, now);
            }
        }

        let (records, restarted) = (bans.records(now), Bans::new(capacity));
        assert!(records.len() <= bans.most() && by_hand.iter().all(|ban| bans.get(ban.client, now).is_some()));
        assert!(records.iter().all(|ban| restarted.merge(ban, now)) && restarted.dropped() == 0, "seed {seed}");
    }
}
