//! Which matches hold for a request, for routes and rules alike.

mod clues;
mod condition;
mod matcher;
mod readings;
mod router;
mod subject;

pub use condition::Reach;
pub use matcher::Matcher;
pub use readings::{Reading, Readings};
pub use router::{Matched, Router};
pub use subject::Subject;
