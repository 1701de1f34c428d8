//! Keeps what the shield has learned: on disk, for a successor, and in step with the fleet.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::services::Services;
use super::shield::ShieldController;
use crate::config::ShieldMode;
use crate::engine::Micros;
use crate::engine::shield::{REPORT_EVERY, Report, Shield};
use crate::state::shield::ShieldState;

/// The state is saved this often, and a second later for every so many readers in it.
const SAVE_EVERY: Duration = Duration::from_secs(5);
const READERS_IN_A_SECOND: usize = 2000;
/// The most routes in a report.
const MAX_ROUTES: usize = 32;

pub struct ShieldKeeper {
    services: Services,
    shield: Arc<Shield>,
    controller: Arc<ShieldController>,
    /// `None` with no `state_dir`, and once the file is a successor's. The lock is held during a save.
    folder: Mutex<Option<PathBuf>>,
}

/// Puts a saved state into a shield that has not ticked yet, and returns the mode to start in.
pub fn restore(services: &Services, shield: &Shield, saved: Option<ShieldState>) -> ShieldMode {
    let snapshot = services.snapshot();
    let configured = snapshot.config.shield.mode;
    let Some(mut saved) = saved else { return configured };
    for (pool, budget) in snapshot.pools.iter().zip(&snapshot.budgets) {
        budget.restore(saved.budgets.remove(pool.name.as_str()).unwrap_or_default(), saved.nodes);
    }
    shield.restore(saved.memory, services.clock.now());
    // An operator's order stands until the file's mode changes.
    let ordered = ShieldMode::parse(&saved.mode)
        .ok()
        .filter(|mode| *mode != configured && saved.configured_mode == configured.into_str());
    if let Some(mode) = ordered {
        tracing::warn!(
            "the shield is still set to {} by an operator's order; `tanggul shield {}` ends that",
            mode.into_str(),
            configured.into_str()
        );
    }
    ordered.unwrap_or(configured)
}

impl ShieldKeeper {
    pub(super) fn start(services: Services, shield: Arc<Shield>, controller: Arc<ShieldController>) -> Arc<Self> {
        let folder = Mutex::new(services.snapshot().config.state_dir.clone());
        let keeper = Arc::new(ShieldKeeper { services, shield, controller, folder });
        tokio::spawn(keeper.clone().keep_saving());
        tokio::spawn(keeper.clone().keep_reporting());
        keeper
    }

    /// What a successor needs, which includes the secrets that may be nowhere else.
    pub fn hand_over(&self) -> ShieldState {
        let mut state = self.state();
        state.secrets = Some(self.controller.secrets());
        state
    }

    fn state(&self) -> ShieldState {
        let (snapshot, mode, now) = (self.services.snapshot(), self.controller.mode(), self.services.clock.now());
        let budgets = snapshot
            .pools
            .iter()
            .zip(&snapshot.budgets)
            .map(|(pool, budget)| (pool.name.as_str().to_owned(), budget.learned()));
        let modes = [mode, snapshot.config.shield.mode].map(|mode| mode.into_str());
        ShieldState::new(modes, self.shield.outlook(mode, now).nodes, budgets.collect(), self.shield.memory(now))
    }

    /// Blocks, and returns how many readers it wrote. A shield that was never on leaves no file.
    pub fn save(&self) -> usize {
        let folder = self.folder.lock();
        let Some(folder) = folder.as_ref().filter(|_| self.controller.has_been_on()) else { return 0 };
        let state = self.state();
        if let Err(error) = state.save(folder) {
            tracing::warn!("cannot save what the shield has learned in `state_dir`: {error}");
        }
        state.memory.readers()
    }

    /// Leaves the file to the process that takes over.
    pub fn stop_saving(&self) {
        *self.folder.lock() = None;
    }

    /// `sent` is on this node's clock.
    pub(super) fn hear(&self, node: u64, report: &Report, sent: Micros) {
        if !self.controller.signs_cookies(&self.services.snapshot()) {
            return;
        }
        self.shield.hear(node, report, sent, self.services.clock.now());
        let snapshot = self.services.snapshot();
        for (upstream, route, learned) in report.routes.iter().take(MAX_ROUTES) {
            if let Some(budget) = snapshot.budget_of_route(upstream, *route) {
                budget.adopt(*route, learned);
            }
        }
    }

    async fn keep_saving(self: Arc<Self>) {
        let mut readers = 0;
        loop {
            tokio::select! {
                () = tokio::time::sleep(SAVE_EVERY + Duration::from_secs((readers / READERS_IN_A_SECOND) as u64)) => {}
                () = self.controller.ordered() => {}
            }
            let keeper = self.clone();
            readers = tokio::task::spawn_blocking(move || keeper.save()).await.unwrap_or(0);
        }
    }

    async fn keep_reporting(self: Arc<Self>) {
        let Some(fleet) = &self.services.fleet else { return };
        loop {
            let (snapshot, mut report) = (self.services.snapshot(), self.shield.report(self.services.clock.now()));
            for (pool, budget) in snapshot.pools.iter().zip(&snapshot.budgets) {
                report.load += budget.state(false).in_flight;
                report.routes.extend(
                    budget
                        .measured()
                        .into_iter()
                        .map(|(route, learned)| (pool.name.as_str().to_owned(), route, learned)),
                );
            }
            report.routes.truncate(MAX_ROUTES);
            if self.controller.signs_cookies(&snapshot) && !report.is_empty() {
                fleet.share_report(&report).await;
            }
            tokio::time::sleep(Duration::from_micros(REPORT_EVERY)).await;
        }
    }
}
