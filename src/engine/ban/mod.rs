//! Bans, and the streaks of violations that earn them.

mod list;
mod offender;
mod record;
mod room;
mod streaks;

pub use list::Bans;
pub use offender::Offender;
pub use record::Ban;
pub use streaks::{Tally, Violation, ViolationStreaks};
