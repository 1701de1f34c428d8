//! Shares of the places under `max_concurrent`.

use super::START;
use crate::engine::shield::{Admission, ConcurrencyLimiter, Outlook, Rank, Rules, Slot, TICK, Target};
use crate::engine::{Micros, SECOND};

const PAGE: u64 = 1;
const POLL: u64 = 2;

struct Origin {
    budget: ConcurrencyLimiter<u64>,
    now: Micros,
    admitted: Vec<(u64, Slot)>,
}

impl Origin {
    /// With 8 places, and pages that take 50 ms.
    fn new() -> Self {
        let mut origin = Origin { budget: ConcurrencyLimiter::default(), now: START, admitted: Vec::new() };
        origin.budget.rules = Rules { max_concurrent: Some(8), max_wait: Some(60 * SECOND), ..Rules::default() };
        let slot = origin.ask(0, PAGE, true).unwrap();
        origin.now += SECOND / 20;
        origin.answer(slot);
        origin
    }

    fn ask(&mut self, client: u64, path: u64, is_safe: bool) -> Option<Slot> {
        let target = Target { route: 0, path: path << 32, client, is_safe };
        let Admission::Now(slot) = self.budget.request(target, Rank::STRANGER, || client, self.now) else {
            return None;
        };
        Some(slot)
    }

    fn answer(&mut self, slot: Slot) {
        self.budget.answered(slot, false, self.now, |client, slot| self.admitted.push((client, slot)));
        self.budget.release(slot, self.now, |client, slot| self.admitted.push((client, slot)));
    }

    fn wait(&mut self, seconds: u64) {
        for _ in 0..seconds * SECOND / TICK {
            self.now += TICK;
            let outlook = Outlook { nodes: 1, load_elsewhere: 0, is_raised: false };
            self.budget.tick(outlook, self.now, |client, slot| self.admitted.push((client, slot)));
        }
    }

    fn displaced(&self, slots: &[Slot]) -> Vec<usize> {
        (0..slots.len()).filter(|index| self.budget.is_displaced(slots[*index])).collect()
    }
}

#[test]
fn a_client_with_few_requests_goes_before_one_with_many() {
    let mut origin = Origin::new();
    let slots: Vec<_> = (0..50).filter_map(|_| origin.ask(7, PAGE, true)).collect();
    origin.ask(8, PAGE, true);

    origin.answer(slots[0]);

    assert_eq!(origin.admitted.iter().map(|(client, _)| *client).collect::<Vec<_>>(), [8]);
}

#[test]
fn long_polls_keep_every_place_until_another_request_waits_and_then_the_greediest_gives_way() {
    let mut origin = Origin::new();
    let polls = [7, 7, 7, 7, 7, 3, 4, 5].map(|client| origin.ask(client, POLL, true).unwrap());
    origin.ask(6, POLL, true);
    origin.wait(30);
    assert!(origin.displaced(&polls).is_empty());

    origin.ask(8, PAGE, true);
    origin.wait(1);

    assert!(matches!(origin.displaced(&polls)[..], [0..5]));
    assert_eq!(origin.admitted.iter().map(|(client, _)| *client).collect::<Vec<_>>(), [8]);
}

#[test]
fn slow_writes_of_many_clients_give_way_only_after_ten_seconds() {
    let mut origin = Origin::new();
    let writes: Vec<_> = (10..18).map(|client| origin.ask(client, POLL, false).unwrap()).collect();
    origin.ask(8, PAGE, true);

    let displaced = [9, 2].map(|seconds| {
        origin.wait(seconds);
        origin.displaced(&writes).len()
    });

    assert_eq!(displaced, [0, 1]);
}

#[test]
fn an_origin_that_has_hung_is_sent_only_a_quarter_more() {
    let mut origin = Origin::new();

    for client in 10..100 {
        origin.ask(client, 100 + client, true);
    }
    origin.wait(30);

    assert_eq!(origin.admitted.len(), 2);
}
