//! The parts of HTTP messages that every other module shares: fields, cookies and paths.

pub mod cookies;
mod fields;
pub mod path;

pub use fields::{Header, header_items, header_lines, reads_as, split_once, strip_prefix_any_case};
