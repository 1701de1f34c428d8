//! What a match is asked about.

use std::net::IpAddr;

use crate::engine::request::Request;
use crate::networks::Geo;

/// All that a match can ask about, but for the readings of the path.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub request: &'a Request<'a>,
    pub address: IpAddr,
    pub geo: Geo,
    pub is_verified_bot: bool,
}
