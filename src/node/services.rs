//! What every part of a node works with.

use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio::runtime::Handle;

use super::snapshot::ConfigSnapshot;
use crate::clock::Clock;
use crate::engine::{Engine, RedisState};
use crate::fleet::{Fleet, Member};
use crate::telemetry::Metrics;

#[derive(Clone)]
pub struct Services {
    pub clock: Clock,
    pub metrics: Arc<Metrics>,
    pub engine: Arc<Engine>,
    pub config: Arc<ArcSwap<ConfigSnapshot>>,
    pub fleet: Option<Arc<Fleet>>,
    /// The runtime of everything that is not client traffic.
    pub control: Handle,
}

impl Services {
    pub fn snapshot(&self) -> Arc<ConfigSnapshot> {
        self.config.load_full()
    }

    pub fn members(&self) -> Vec<Member> {
        self.fleet.as_ref().map(|fleet| fleet.members()).unwrap_or_default()
    }

    pub fn redis_state(&self) -> RedisState {
        self.fleet.as_ref().map_or(RedisState::Alone, |fleet| fleet.state())
    }
}
