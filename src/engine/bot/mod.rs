//! Crawlers, and the verification of their claims.

mod crawlers;
mod verdicts;

pub use crawlers::{BotStatus, Crawlers, lies_under};
pub use verdicts::Verdicts;
