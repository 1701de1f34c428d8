//! The steps before the origin, one in each file. `pipeline.rs` gives their order.

pub mod acme;
pub mod admission;
pub mod cache;
mod challenge;
mod destination;
pub mod identify;
pub mod limits;
mod purge;
pub mod route;
pub mod rules;
pub mod shield;
pub mod slices;
mod usage;
