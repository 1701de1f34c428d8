//! Facts about addresses that others publish: lists of networks, and databases of countries and ASNs.

mod buckets;
mod formats;
mod geo;
mod latest;
mod set;
#[cfg(test)]
pub mod tests;

pub use formats::{ListError, parse_network, read_list};
pub use geo::{AsnDatabase, Country, CountryDatabase, Geo};
pub use latest::{Edition, FileStamp, FromFile, Latest};
pub use set::{NetworkList, NetworkSet};
