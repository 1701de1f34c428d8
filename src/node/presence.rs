//! Tells the fleet how this node is doing, and keeps an hour of the whole fleet's traffic.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::services::Services;
use super::shield::ShieldController;
use crate::engine::{Micros, SECOND};
use crate::fleet::{Announcement, NodeState};
use crate::telemetry::{History, SERIES, Traffic};

const EVERY: Duration = Duration::from_secs(1);
/// Older rates of another node say nothing of the present.
const RATES_HOLD_FOR: Micros = 3 * SECOND;

pub struct Presence {
    services: Services,
    shield_controller: Arc<ShieldController>,
    pub name: String,
    pub history: History,
    state: Mutex<NodeState>,
    rates: Mutex<BTreeMap<String, f32>>,
}

impl Presence {
    pub(super) async fn start(services: Services, shield_controller: Arc<ShieldController>, name: String) -> Arc<Self> {
        let (history, state, rates) = Default::default();
        let presence = Arc::new(Presence { services, shield_controller, name, history, state, rates });
        presence.announce().await;
        tokio::spawn(presence.clone().keep_announcing());
        presence
    }

    pub fn announcement(&self) -> Announcement {
        let (snapshot, Services { clock, metrics, .. }) = (self.services.snapshot(), &self.services);
        let servers = snapshot.pools.iter().flat_map(|pool| &pool.servers);
        Announcement {
            name: self.name.clone(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            config_digest: snapshot.config.digest.clone(),
            state: *self.state.lock(),
            uptime_seconds: clock.uptime().as_secs(),
            connections: metrics.connections_open.get(),
            shield_mode: self.shield_controller.mode().into_str().to_owned(),
            shield_active: metrics.shield_active.get() == 1,
            servers_down: servers.filter(|server| !server.is_well(clock.now())).count(),
            rates: self.rates.lock().clone(),
            ..Announcement::default()
        }
    }

    /// A node that has stopped, or has been replaced, stays so.
    pub async fn set_state(&self, state: NodeState) {
        if *self.state.lock() != NodeState::Stopped {
            *self.state.lock() = state;
            self.announce().await;
        }
    }

    pub async fn announce(&self) {
        if let Some(fleet) = &self.services.fleet {
            let _ = timeout(EVERY / 2, fleet.announce(self.announcement())).await;
        }
    }

    async fn keep_announcing(self: Arc<Self>) {
        let (mut ticks, clock) = (interval(EVERY), self.services.clock);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        ticks.tick().await;
        let (mut before, mut then): (Traffic<u64>, _) = (Default::default(), clock.now());
        loop {
            ticks.tick().await;
            let (counts, now) = (self.services.snapshot().traffic(), clock.now());
            let seconds = (now - then).max(1) as f32 / SECOND as f32;
            let mut rates: Traffic<f32> =
                std::array::from_fn(|at| counts[at].saturating_sub(before[at]) as f32 / seconds);
            (before, then) = (counts, now);
            *self.rates.lock() = SERIES.iter().map(|name| name.to_string()).zip(rates).collect();
            self.announce().await;

            let members = self.services.members().into_iter();
            for member in members.filter(|member| now < member.heard + RATES_HOLD_FOR) {
                for (rate, name) in rates.iter_mut().zip(SERIES) {
                    *rate += member.announcement.rates.get(name).unwrap_or(&0.0);
                }
            }
            self.history.push(now, rates);
        }
    }
}
