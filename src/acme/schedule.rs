//! When a certificate is renewed, and when a failure is tried again. Times are Unix seconds.

use std::ops::Range;

use super::trouble::Trouble;
use crate::config::Certificate;
use crate::state::acme::{Failure, Issued, Record};

const HOUR: i64 = 3600;
/// After what an authority counts. Let's Encrypt allows five failed validations in an hour, and an attempt makes two.
const LONG_WAITS: [i64; 7] = [60, 900, 1800, HOUR, 2 * HOUR, 4 * HOUR, 6 * HOUR];
/// After any other failure the first wait doubles up to the second.
const SHORT_WAITS: (i64, i64) = (5, HOUR);
/// The least and the most time between two questions about renewal.
const ADVICE_LASTS: (i64, i64) = (5, 24 * HOUR);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Task {
    Order,
    AskAdvice,
}

/// When the authority would like a certificate to be renewed, and how long that word holds.
pub struct Advice {
    pub window: Range<i64>,
    pub lasts: i64,
}

pub fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

pub fn next_task(record: &Record) -> (i64, Task) {
    let retry_at = record.failure.as_ref().map_or(0, |failure| failure.retry_at);
    let Some(issued) = &record.certificate else { return (retry_at, Task::Order) };
    match renewal_time(issued).max(retry_at) {
        at if issued.ask_at < at => (issued.ask_at, Task::AskAdvice),
        at => (at, Task::Order),
    }
}

/// A wrong clock, or an authority that calls every certificate due, must not cause one order after another.
pub fn renewal_time(issued: &Issued) -> i64 {
    issued.renew_at.max(issued.obtained_at.saturating_add(long_wait(issued.hasty)))
}

pub fn issued(chain: String, key: String, certificate: &Certificate, before: Option<&Issued>, now: i64) -> Issued {
    let Certificate { not_before, not_after, .. } = *certificate;
    let was_hasty = |old: &&Issued| {
        old.renew_at.saturating_sub(old.obtained_at) < old.not_after.saturating_sub(old.not_before) / 10
    };
    let hasty = before.filter(was_hasty).map_or(0, |old| old.hasty.saturating_add(1));
    let renew_at = not_after - (not_after - not_before) / 3;
    Issued { chain, key, not_before, not_after, obtained_at: now, renew_at, ask_at: now, hasty }
}

/// RFC 9773 §4.2. With no advice, the time stays as it is.
pub fn advised(issued: &mut Issued, advice: Option<Advice>, now: i64) {
    let Advice { window, lasts } = advice.unwrap_or(Advice { window: 0..0, lasts: 6 * HOUR });
    issued.ask_at = now + lasts.clamp(ADVICE_LASTS.0, ADVICE_LASTS.1);
    if !window.is_empty() && !window.contains(&issued.renew_at) {
        let latest = issued.not_after.saturating_sub(issued.not_after.saturating_sub(issued.not_before) / 4);
        issued.renew_at = fastrand::i64(window).min(latest);
    }
}

/// `retry_after` is the wait that the authority has asked for.
pub fn failed(before: Option<&Failure>, trouble: &Trouble, retry_after: i64, now: i64) -> Failure {
    let (count, counted) = before.map_or((0, 0), |failure| (failure.count, failure.counted));
    let (count, counted) = (count.saturating_add(1), counted.saturating_add(trouble.is_counted().into()));
    let short_wait = (SHORT_WAITS.0 << (count - 1).min(16)).min(SHORT_WAITS.1);
    let wait = if trouble.is_counted() { long_wait(counted) } else { short_wait };
    Failure {
        count,
        counted,
        retry_at: now + wait.max(retry_after),
        reason: trouble.reason(),
        fix: trouble.fix().into(),
    }
}

fn long_wait(times: u32) -> i64 {
    LONG_WAITS.into_iter().take(times as usize).next_back().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use test_case::test_case;

    use super::*;

    const DAY: i64 = 24 * HOUR;
    const START: i64 = 1_800_000_000;

    /// The times of the orders in a year, counted from its start.
    fn orders(life: i64, advise: impl Fn(&Issued) -> Option<Range<i64>>, trouble: Option<Trouble>) -> Vec<i64> {
        let key = rcgen::generate_simple_self_signed(["a.test".to_owned()]).unwrap();
        let mut certificate = Certificate::parse("a", &key.cert.pem(), &key.signing_key.serialize_pem()).unwrap();
        let (mut record, mut now, mut times) = (Record::default(), START, Vec::new());
        while let (at, task) = next_task(&record)
            && at < START + 365 * DAY
        {
            now = now.max(at);
            times.extend((task == Task::Order).then_some(now - START));
            (certificate.not_before, certificate.not_after) = (now, now + life);
            match (task, &mut record.certificate, &trouble) {
                (Task::AskAdvice, Some(old), _) => {
                    advised(old, advise(old).map(|window| Advice { window, lasts: HOUR }), now)
                }
                (_, _, Some(trouble)) => record.failure = Some(failed(record.failure.as_ref(), trouble, 0, now)),
                (_, old, None) => *old = Some(issued(String::new(), String::new(), &certificate, old.as_ref(), now)),
            }
        }
        times
    }

    #[test_case(90 * DAY)]
    #[test_case(45 * DAY)]
    #[test_case(160 * HOUR)]
    fn a_certificate_is_renewed_with_a_third_of_its_life_left_or_when_advised_but_never_too_late(life: i64) {
        let gaps = |times: Vec<i64>| times.windows(2).map(|pair| pair[1] - pair[0]).collect::<Vec<_>>();
        let halfway = |old: &Issued| Some(old.not_before + life / 2..old.not_before + life / 2 + HOUR);

        assert!(gaps(orders(life, |_| None, None)).iter().all(|gap| *gap == life * 2 / 3));
        assert!(gaps(orders(life, halfway, None)).iter().all(|gap| (0..HOUR).contains(&(gap - life / 2))));
        assert!(gaps(orders(life, |old| Some(old.not_after..i64::MAX), None)).iter().all(|gap| *gap == life * 3 / 4));
    }

    #[test]
    fn an_authority_that_calls_every_certificate_due_is_obeyed_once_and_then_ever_more_slowly() {
        let times = orders(90 * DAY, |_| Some(0..1), None);

        assert_eq!(times[..5], [0, 0, 60, 960, 2760]);
        assert!(times.len() < 4 * 365 + 10);
    }

    #[test]
    fn failed_validations_stay_within_lets_encrypts_bucket_of_five_that_gains_one_in_twelve_minutes() {
        let times = orders(90 * DAY, |_| None, Some(Trouble::Validation(Vec::new())));

        assert!(times.iter().zip(1..).all(|(at, attempts)| 2 * attempts <= 5 + at / 720), "{:?}", &times[..6]);
        assert_eq!(times[100] - times[99], 6 * HOUR);
    }

    #[test]
    fn an_authority_that_is_down_is_asked_soon_and_then_hourly() {
        let times = orders(90 * DAY, |_| None, Some(instant_acme::Error::Timeout(None).into()));

        assert_eq!((&times[..4], times[100] - times[99]), (&[0, 5, 15, 35][..], HOUR));
    }
}
