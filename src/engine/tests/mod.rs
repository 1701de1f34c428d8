//! The engine in virtual time.

mod fleet;
mod policy;
