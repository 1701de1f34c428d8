//! Rules: what is done with a request before its route.

mod redirect;
mod rule;
mod set;

pub use rule::{Ending, Fingerprint, Rule, Ruling};
pub use set::{Circumstances, RuleSet};
