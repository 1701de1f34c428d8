//! Compression: which responses gain from it, the encoders, and the share of the CPU that they may take.

mod budget;
mod eligibility;
mod encoder;
mod load;

pub use budget::Budget;
pub use eligibility::{Credentials, Gain};
pub use encoder::{Effort, Encoder};
pub use load::is_thread_busy;
