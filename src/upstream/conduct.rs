//! What real traffic shows of a server: whether it fails or hangs, and when it is tried again.

use crate::engine::{Micros, SECOND};

/// It fails after this many errors in a row, with no success for a moment. A client that knows a broken URL can then
/// set a server aside only if readers ask it for nothing.
const FAILURES: u32 = 5;
const SUCCESS_COUNTS_FOR: Micros = SECOND / 2;
/// It hangs when it has answered none of several requests for this long, and for some times its usual longest.
const MIN_SILENCE: Micros = 3 * SECOND;
const TIMES_USUAL: u64 = 3;
/// The first and the longest pause before one request tries it again.
const PAUSES: (Micros, Micros) = (2 * SECOND, 16 * SECOND);
/// With no traffic, a verdict lapses.
const VERDICT_HOLDS_FOR: Micros = 60 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Fails,
    Hangs,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Success,
    /// An answer that says that the server is in trouble.
    Error,
    /// No connection, a broken one, or a timeout.
    Broken,
    /// Its client left first, or it was nobody's fault.
    Unknown,
}

#[derive(Default)]
pub struct Conduct {
    /// Requests that it has yet to answer.
    pub backlog: u32,
    /// Since its last answer: the requests that it was sent, and the time for which it has had any.
    unanswered: u32,
    silence: Micros,
    reviewed: Micros,
    /// A peak of the time that it takes to answer, which fades.
    usual: Micros,
    failures: u32,
    succeeded: Micros,
    /// When it last had a request.
    seen: Micros,
    pause: Micros,
    /// While it is set aside: why, and when it is next tried.
    pub verdict: Option<(Fault, Micros)>,
}

impl Conduct {
    /// `is_timed` unless the client has a hand in how long it takes.
    pub fn begin(&mut self, is_timed: bool, now: Micros) {
        self.review(now);
        self.backlog += u32::from(is_timed);
        self.unanswered = self.unanswered.saturating_add(is_timed.into());
        if let Some((_, trial)) = self.verdict.as_mut().filter(|(_, trial)| now >= *trial) {
            self.pause = (self.pause * 2).min(PAUSES.1);
            *trial = now + self.pause;
        }
    }

    /// `took` is given for a request that was timed.
    pub fn end(&mut self, ending: Ending, took: Option<Micros>, now: Micros) {
        self.review(now);
        self.backlog = self.backlog.saturating_sub(took.is_some().into());
        self.seen = now;
        if matches!(ending, Ending::Success | Ending::Error) {
            // The end of a hang is not what is usual.
            let took = took.filter(|_| self.verdict.is_none()).unwrap_or(0);
            (self.unanswered, self.silence, self.usual) = (0, 0, took.max(self.usual - self.usual / 16));
        }
        match ending {
            Ending::Success => (self.failures, self.succeeded) = (0, now),
            Ending::Error | Ending::Broken => self.failures = self.failures.saturating_add(1),
            Ending::Unknown => {}
        }
        self.review(now);
    }

    /// Brings the verdict up to date.
    pub fn review(&mut self, now: Micros) {
        if self.backlog > 0 {
            self.silence += now.saturating_sub(self.reviewed) * u64::from(self.unanswered > 0);
            self.seen = now;
        }
        self.reviewed = self.reviewed.max(now);
        let fault = match () {
            () if now > self.seen + VERDICT_HOLDS_FOR => None,
            () if self.unanswered > 1 && self.silence >= MIN_SILENCE.max(TIMES_USUAL * self.usual) => {
                Some(Fault::Hangs)
            }
            () if self.failures >= FAILURES && now >= self.succeeded + SUCCESS_COUNTS_FOR => Some(Fault::Fails),
            () => None,
        };
        if self.verdict.is_none() {
            self.pause = PAUSES.0;
        }
        self.verdict = fault.map(|fault| (fault, self.verdict.map_or(now + self.pause, |(_, trial)| trial)));
    }

    /// 0 unless it hangs.
    pub fn hung_for(&self) -> Micros {
        if matches!(self.verdict, Some((Fault::Hangs, _))) { self.silence } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Micros = 1000 * SECOND;

    fn serve(conduct: &mut Conduct, ending: Ending, from: Micros, took: Micros) {
        conduct.begin(true, START + from);
        conduct.end(ending, Some(took), START + from + took);
    }

    fn fault(conduct: &mut Conduct, at: Micros) -> Option<Fault> {
        conduct.review(START + at);
        conduct.verdict.map(|(fault, _)| fault)
    }

    #[test]
    fn errors_in_a_row_set_it_aside_until_one_success_or_a_quiet_minute() {
        let mut conduct = Conduct::default();
        (0..4).for_each(|n| serve(&mut conduct, Ending::Error, n, 0));
        assert_eq!(fault(&mut conduct, 4), None);
        serve(&mut conduct, Ending::Broken, 5, 0);
        assert_eq!(fault(&mut conduct, SECOND), Some(Fault::Fails));
        assert_eq!(fault(&mut conduct, 62 * SECOND), None);

        serve(&mut conduct, Ending::Error, 63 * SECOND, 0);
        assert_eq!(fault(&mut conduct, 63 * SECOND), Some(Fault::Fails));
        serve(&mut conduct, Ending::Success, 64 * SECOND, 0);
        assert_eq!(fault(&mut conduct, 64 * SECOND), None);
    }

    #[test]
    fn a_flood_on_a_broken_url_does_not_set_aside_a_server_that_readers_use() {
        let mut conduct = Conduct::default();
        for millis in 0..10_000 {
            let ending = if millis % 300 == 0 { Ending::Success } else { Ending::Error };
            serve(&mut conduct, ending, millis * 1000, 0);
            assert_eq!(conduct.verdict, None);
        }
    }

    #[test]
    fn it_hangs_even_if_every_client_leaves_early_and_idle_time_does_not_count() {
        let mut conduct = Conduct::default();
        serve(&mut conduct, Ending::Unknown, 0, SECOND);
        serve(&mut conduct, Ending::Unknown, 30 * SECOND, SECOND);
        assert_eq!(fault(&mut conduct, 40 * SECOND), None);

        serve(&mut conduct, Ending::Unknown, 41 * SECOND, SECOND);

        assert_eq!((fault(&mut conduct, 42 * SECOND), conduct.hung_for()), (Some(Fault::Hangs), 3 * SECOND));
    }

    #[test]
    fn a_server_that_is_always_slow_does_not_hang_and_nor_does_one_with_a_single_long_request() {
        let (mut slow, mut idle) = (Conduct::default(), Conduct::default());
        serve(&mut slow, Ending::Success, 0, 8 * SECOND);
        (0..5).for_each(|_| slow.begin(true, START + 10 * SECOND));
        idle.begin(true, START);

        assert_eq!([fault(&mut slow, 20 * SECOND), fault(&mut idle, 50 * SECOND)], [None, None]);
        assert_eq!(fault(&mut slow, 40 * SECOND), Some(Fault::Hangs));
    }

    #[test]
    fn trials_come_ever_more_rarely_up_to_a_bound() {
        let mut conduct = Conduct::default();
        (0..5).for_each(|_| serve(&mut conduct, Ending::Error, 0, 0));
        let mut next = || {
            let trial = conduct.verdict.unwrap().1 - START;
            serve(&mut conduct, Ending::Error, trial, 0);
            trial / SECOND
        };

        assert_eq!([(); 5].map(|()| next()), [2, 6, 14, 30, 46]);
    }
}
