//! Scenarios drawn at random, and the worst that any of them shows. docs/performance.md has the method.
//!
//! `TANGGUL_SCENARIOS=N` draws N floods and N/4 harmless scenarios from the whole range, starting at the seed
//! `TANGGUL_SEED`, and prints the table. Without it, a few light ones are drawn, with no small or failing origin:
//! the table shows misses on those.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::crowds::{Challenged, Cookies, Crowd, Look, NATIVELY, Networks, Shape};
use super::origin::{Origin, Overload};
use super::scenario::{Fate, Outcome, Restart, Scenario};
use super::simulator;

const READERS: usize = 0;
const FIRST_TIMERS: usize = 1;
const BOTS: usize = 2;

/// A row of the table, the least that it should show, and what one scenario showed.
type Score = (&'static str, f64, f64);

#[derive(Clone, Copy)]
struct Size {
    floods: u64,
    /// The most requests a second. Scenarios beyond it are drawn again.
    rate: f64,
    has_hard_origins: bool,
}

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

fn size() -> Size {
    let light = Size { floods: 16, rate: 600.0, has_hard_origins: false };
    variable("TANGGUL_SCENARIOS").map_or(light, |floods| Size { floods, rate: 20_000.0, has_hard_origins: true })
}

fn is_small(origin: &Origin) -> bool {
    origin.workers < 16 || origin.capacity() < 40.0
}

fn between(random: &mut Rng, low: f64, high: f64) -> f64 {
    low * (high / low).powf(random.f64())
}

fn one_of<T: Copy>(random: &mut Rng, all: &[T]) -> T {
    all[random.usize(..all.len())]
}

fn origin(random: &mut Rng, overloads: &[Overload]) -> Origin {
    let (workers, latency) = (between(random, 2.0, 500.0).round() as usize, between(random, 0.005, 2.0));
    Origin { workers, latency, spread: 0.3 * random.f64(), overload: one_of(random, overloads), ..Origin::USUAL }
}

/// The share of its capacity that an origin carries at random arrivals without a long queue of its own.
fn full_load(origin: &Origin) -> f64 {
    (1.0 - 1.1 / (origin.workers as f64).sqrt()).min(0.9)
}

fn flood(random: &mut Rng, size: Size) -> Scenario {
    let origin = origin(random, &[Overload::Queues, Overload::Fails, Overload::Slows]);
    let rate = origin.capacity() * between(random, 2.0, 100.0);
    if rate > size.rate || (!size.has_hard_origins && (is_small(&origin) || origin.overload == Overload::Fails)) {
        return flood(random, size);
    }
    let usual = origin.capacity() * full_load(&origin) * (0.15 + 0.45 * random.f64());
    let readers = Crowd::readers(usual, one_of(random, &[Cookies::Kept, Cookies::Ignored]));
    // Ten seconds, unless it takes longer for each reader to come five times.
    let onset = (5.0 * f64::from(readers.clients) / usual).max(10.0).floor() + one_of(random, &[0.0, 0.0, 20.0]);
    let first_timers = Crowd { during: 0.0..f64::MAX, ..Crowd::first_timers(usual / 4.0) };

    let shapes = [
        Shape::Sudden,
        Shape::Ramp(between(random, 5.0, 30.0)),
        Shape::Pulse(between(random, 1.0, 5.0), between(random, 2.0, 8.0)),
    ];
    let look = one_of(random, &[Look::Own, Look::Browser, Look::Browser]);
    let mut bots = Crowd {
        during: onset..f64::MAX,
        shape: one_of(random, &shapes),
        networks: one_of(random, &[Networks::Home, Networks::Everywhere, Networks::Hosting]),
        leaves_after: (random.u8(..5) == 0).then_some(0.002),
        ..Crowd::bots(rate, look)
    };
    if look == Look::Browser && random.u8(..3) == 0 {
        bots.challenged = NATIVELY;
    }
    let bots = if random.u8(..4) == 0 { bots.with_scouts(1.0).to_vec() } else { vec![bots] };
    let seconds = onset + (400.0 / usual).max(25.0);
    let restart = one_of(random, &[None, None, Some(Restart::Upgrade), Some(Restart::Cold)]);
    let restart = restart.map(|kind| (onset + 6.0 + 8.0 * random.f64(), kind));
    let nodes = one_of(random, &[1, 1, 1, 1, 2, 3, 4, 5]);
    Scenario { nodes, onset, restart, ..Scenario::new(origin, [vec![readers, first_timers], bots].concat(), seconds) }
}

fn score_flood(scenario: &Scenario, outcome: &Outcome) -> Vec<Score> {
    let (bots, origin, restart) = (&scenario.crowds[BOTS], &scenario.origin, scenario.restart.map(|(_, kind)| kind));
    let lost_all = restart == Some(Restart::Cold) && scenario.nodes == 1;
    let two_rounds = (3.0 * origin.capacity()).max(2.0 * origin.workers as f64);
    let bound = if restart == Some(Restart::Cold) { two_rounds.max(64.0) } else { two_rounds };
    let mut scores = vec![("backlog: its bound ÷ its peak", 1.0, (bound / outcome.backlog as f64).min(9.0))];

    let has_scouts = scenario.crowds.len() > BOTS + 1;
    let is_harder =
        has_scouts || restart.is_some() || (scenario.nodes > 1 && scenario.crowds[READERS].cookies == Cookies::Ignored);
    scores.push(match (lost_all, is_harder) {
        (true, _) => ("readers, after the only node starts cold", 0.0, outcome.served(READERS)),
        (_, true) => {
            ("readers, against scouts, without cookies on a fleet, or across a restart", 0.95, outcome.served(READERS))
        }
        _ => ("readers", 0.99, outcome.served(READERS)),
    });
    let differ = bots.look != Look::Browser || bots.networks != Networks::Home;
    scores.push(match (differ && !lost_all, bots.challenged) {
        (true, Challenged::Leaves) => {
            ("first-timers, unchallenged, where bots differ", 0.9, outcome.served(FIRST_TIMERS))
        }
        (true, _) => ("first-timers in 10 s, against solvers elsewhere", 0.9, outcome.let_in(FIRST_TIMERS)),
        (false, _) => ("first-timers in 10 s, where nothing tells bots apart", 0.0, outcome.let_in(FIRST_TIMERS)),
    });
    scores
}

fn harmless(random: &mut Rng, size: Size) -> Scenario {
    let origin = origin(random, &[Overload::Queues, Overload::Slows]);
    let full = origin.capacity() * full_load(&origin);
    if full > size.rate {
        return harmless(random, size);
    }
    let readers = |share: f64| Crowd::readers(full * share, Cookies::Kept);
    let polls = between(random, 60.0, 200.0);
    let crowds = match random.u8(..4) {
        0 => vec![readers(0.1), Crowd::first_timers(full * 0.9)],
        1 => vec![readers(0.5), Crowd { path: "/poll", during: 10.0..11.0, ..Crowd::first_timers(polls) }],
        // Searches then keep a fifth of that load's workers busy.
        2 => vec![readers(0.3), Crowd { path: "/search", ..Crowd::first_timers(full * 0.02) }],
        _ => vec![Crowd { during: 0.0..f64::MAX, ..Crowd::first_timers(full) }],
    };
    Scenario { nodes: one_of(random, &[1, 1, 1, 1, 2, 3, 4, 5]), ..Scenario::new(origin, crowds, 35.0) }
}

fn score_harmless(scenario: &Scenario, outcome: &Outcome) -> Vec<Score> {
    let all = || outcome.fates.iter().flatten();
    let served = all().filter(|(_, fate)| *fate == Fate::Served).count() as f64 / all().count() as f64;
    match scenario.origin.latency {
        ..=0.4 => vec![("harmless, pages up to 400 ms", 0.999, served)],
        _ => vec![("harmless, slower pages", 0.0, served)],
    }
}

/// Prints the table, and returns how many scenarios missed their mark.
fn measure(count: u64, draw: fn(&mut Rng, Size) -> Scenario, score: fn(&Scenario, &Outcome) -> Vec<Score>) -> usize {
    let first = variable("TANGGUL_SEED").unwrap_or(0);
    let measure_one = |seed| {
        let scenario = draw(&mut Rng::with_seed(seed), size());
        let outcome = simulator::run(&scenario, seed);
        let mut scores = score(&scenario, &outcome);
        scores.retain(|(.., value)| !value.is_nan());
        for (row, _, value) in scores.iter().filter(|(_, least, value)| value < least) {
            println!("MISS {row}: {value:.3} in seed {seed}: {scenario}\n  {outcome}");
        }
        (if is_small(&scenario.origin) { "small" } else { "other" }, scores)
    };
    let half = |start| (first + start..first + count).step_by(2).map(measure_one).collect::<Vec<_>>();
    let halves = std::thread::scope(|scope| {
        [0, 1].map(|start| scope.spawn(move || half(start))).map(|half| half.join().unwrap())
    });

    let mut rows = BTreeMap::<_, Vec<(f64, bool)>>::new();
    for (origins, scores) in halves.into_iter().flatten() {
        for (row, least, value) in scores {
            rows.entry((row, origins)).or_default().push((value, value < least));
        }
    }
    println!("\n| What | Origins | Scenarios | Missed | Worst | Median |");
    let print = |((row, origins), mut values): (_, Vec<(f64, bool)>)| {
        values.sort_by(|a, b| a.0.total_cmp(&b.0));
        let missed = values.iter().filter(|(_, missed)| *missed).count();
        println!(
            "| {row} | {origins} | {} | {missed} | {:.3} | {:.3} |",
            values.len(),
            values[0].0,
            values[values.len() / 2].0
        );
        missed
    };
    rows.into_iter().map(print).sum()
}

#[test]
fn drawn_floods_reach_their_marks() {
    assert_eq!(measure(size().floods, flood, score_flood), 0);
}

#[test]
fn drawn_harmless_traffic_is_served() {
    assert_eq!(measure(size().floods / 4, harmless, score_harmless), 0);
}
