//! Bans, and the streaks of violations that earn them.

mod list;
mod offender;
mod streaks;

pub use list::{Ban, Bans};
pub use offender::Offender;
pub use streaks::{Tally, Violation, ViolationStreaks};
