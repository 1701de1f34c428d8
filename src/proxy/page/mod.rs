//! The pages that a browser gets from Tanggul itself.

mod frame;
mod notice;
pub mod words;

pub use frame::{Page, tongue};
pub use notice::{error, refusal, written};
