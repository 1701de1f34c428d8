//! Bans, and the streaks of violations that earn them.

mod list;
mod streaks;

pub use list::{Ban, Bans};
pub use streaks::{Tally, Violation, ViolationStreaks};
