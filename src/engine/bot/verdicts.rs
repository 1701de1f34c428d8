//! What DNS has said about crawlers' claims.

use super::crawlers::BotStatus;
use crate::engine::table::{Entry, Table};
use crate::engine::time::{Micros, SECOND};

const MAX_VERDICTS: usize = 65_536;
/// How long each kind of answer is believed before DNS is asked again.
const VERIFIED_FOR: Micros = 6 * 3600 * SECOND;
const FAILED_FOR: Micros = 600 * SECOND;
const UNKNOWN_FOR: Micros = 5 * SECOND;
/// How long a good verdict stands while DNS gives no answer.
const GOOD_VERDICT_STANDS: Micros = 7 * 86_400 * SECOND;

/// By a hash of the crawler and the address.
pub struct Verdicts(Table<Verdict>);

struct Verdict {
    status: BotStatus,
    ask_again_at: Micros,
    keep_until: Micros,
}

impl Entry for Verdict {
    /// A flood of false claims pushes out only other false claims.
    fn worth(&self, now: Micros) -> f32 {
        match self.status {
            _ if now >= self.keep_until => 0.0,
            BotStatus::Verified => 2.0,
            _ => (self.keep_until - now) as f32 / FAILED_FOR as f32,
        }
    }
}

impl Verdicts {
    pub fn new() -> Self {
        Verdicts(Table::new(MAX_VERDICTS))
    }

    /// The status to go by, and whether DNS should be asked.
    pub fn get(&self, slot: u64, now: Micros) -> (BotStatus, bool) {
        let kept = self
            .0
            .with(slot, |verdict| (now < verdict.keep_until).then_some((verdict.status, now >= verdict.ask_again_at)));
        kept.flatten().unwrap_or((BotStatus::Unknown, true))
    }

    pub fn record(&self, slot: u64, status: BotStatus, now: Micros) {
        let (fresh, kept) = match status {
            BotStatus::Verified => (VERIFIED_FOR, GOOD_VERDICT_STANDS),
            BotStatus::Failed => (FAILED_FOR, FAILED_FOR),
            BotStatus::Unknown => (UNKNOWN_FOR, UNKNOWN_FOR),
        };
        self.0.upsert(
            slot,
            now,
            || Verdict { status, ask_again_at: 0, keep_until: 0 },
            |verdict| {
                verdict.ask_again_at = now + fresh;
                if !(status == BotStatus::Unknown && verdict.status == BotStatus::Verified && now < verdict.keep_until)
                {
                    (verdict.status, verdict.keep_until) = (status, now + kept);
                }
            },
        );
    }
}
