//! The latest refusals, so that an operator can ask about a request id that a reader has quoted.

use std::collections::VecDeque;
use std::net::IpAddr;

use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::config::Name;
use crate::engine::{Cause, Decision, Layer, Micros, Request};
use crate::networks::Geo;

/// Clients are spread over the rings, so that one that hammers pushes out few refusals but its own.
const RINGS: usize = 128;
const RING_SIZE: usize = 256;
const SUMMARY_BYTES: usize = 96;

/// The start of a request's method and path.
pub type RequestSummary = SmallVec<[u8; SUMMARY_BYTES]>;

pub fn summary(request: &Request<'_>) -> RequestSummary {
    let (mut bytes, method) = ([b' '; SUMMARY_BYTES], request.method.as_bytes());
    let mut put = |at: usize, part: &[u8]| {
        let end = (at + part.len()).min(SUMMARY_BYTES);
        bytes[at..end].copy_from_slice(&part[..end - at]);
        end
    };
    let path_at = (put(0, method) + 1).min(SUMMARY_BYTES);
    let len = put(path_at, &request.path);
    RequestSummary::from_buf_and_len(bytes, len)
}

#[derive(Clone)]
pub struct Refusal {
    pub id: SmallVec<[u8; 32]>,
    pub at: Micros,
    pub address: IpAddr,
    pub summary: RequestSummary,
    pub decision: Decision,
    pub cause: Option<Cause>,
    pub geo: Geo,
    pub rule: Option<Name>,
    pub route: Option<Name>,
    pub limit: Option<(Name, Layer)>,
    pub api_key: Option<Name>,
    /// The client's class, if the shield was raised.
    pub class: Option<&'static str>,
    pub retry_at: Micros,
}

pub struct Recent {
    rings: Vec<Mutex<VecDeque<Refusal>>>,
    hasher: ahash::RandomState,
}

impl Recent {
    pub fn new() -> Self {
        Recent { rings: (0..RINGS).map(|_| Mutex::default()).collect(), hasher: ahash::RandomState::new() }
    }

    pub fn note(&self, refusal: Refusal) {
        let mut ring = self.rings[self.hasher.hash_one(crate::engine::subnet(refusal.address)) as usize % RINGS].lock();
        if ring.len() == RING_SIZE {
            ring.pop_front();
        }
        ring.push_back(refusal);
    }

    pub fn find(&self, id: &str) -> Option<Refusal> {
        let newest = |ring: &Mutex<VecDeque<Refusal>>| {
            ring.lock().iter().rev().find(|refusal| *refusal.id == *id.as_bytes()).cloned()
        };
        self.rings.iter().filter_map(newest).max_by_key(|refusal| refusal.at)
    }
}
