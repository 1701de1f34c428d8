//! Runs the shield: its clock, its mode, its secrets, and its word to the fleet.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use strum::VariantArray;
use tokio::sync::Notify;
use tokio::time::{MissedTickBehavior, interval};

use super::services::Services;
use super::snapshot::ConfigSnapshot;
use crate::config::ShieldMode;
use crate::engine::micros;
use crate::engine::shield::{Event, Keys, Rules, Shield, Strain, TICK, Token};
use crate::fleet::Notice;
use crate::state::StateError;
use crate::state::secrets::Secrets;

const AGREE_EVERY: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum RotateError {
    #[error("the secrets are in the configuration: put a new one first in `shield.secrets`, and reload")]
    Configured,
    #[error(transparent)]
    State(#[from] StateError),
}

pub struct ShieldController {
    services: Services,
    shield: Arc<Shield>,
    mode: AtomicU8,
    has_been_on: AtomicBool,
    ordered: Notify,
    /// What the shield signs with, unless the configuration has secrets.
    secrets: Mutex<Secrets>,
    state_dir: Option<PathBuf>,
}

impl ShieldController {
    pub(super) async fn start(
        services: Services,
        shield: Arc<Shield>,
        secrets: Secrets,
        mode: ShieldMode,
    ) -> Arc<Self> {
        let controller = Arc::new(ShieldController {
            state_dir: services.snapshot().config.state_dir.clone(),
            has_been_on: AtomicBool::new(services.snapshot().config.shield.mode != ShieldMode::Disabled),
            mode: AtomicU8::new(mode as u8),
            ordered: Notify::new(),
            secrets: Mutex::new(secrets),
            services,
            shield,
        });
        controller.set_mode(mode).await;
        tokio::spawn(controller.clone().keep_secrets_agreed());
        tokio::spawn(controller.clone().keep_ticking());
        controller
    }

    pub fn mode(&self) -> ShieldMode {
        ShieldMode::VARIANTS[usize::from(self.mode.load(Relaxed))]
    }

    /// Rules, newcomers' budgets and limits by reader use the shield's cookies and challenges whatever its mode.
    pub fn signs_cookies(&self, snapshot: &ConfigSnapshot) -> bool {
        self.mode() != ShieldMode::Disabled || snapshot.policy.sets_challenges()
    }

    pub(super) fn secrets(&self) -> Secrets {
        self.secrets.lock().clone()
    }

    pub(super) fn has_been_on(&self) -> bool {
        self.has_been_on.load(Relaxed) || self.services.snapshot().policy.hands_out_cookies()
    }

    /// Returns when the mode has changed.
    pub(super) async fn ordered(&self) {
        self.ordered.notified().await;
    }

    /// Signs with a new secret from now on. Cookies signed with the one before it still count.
    pub async fn rotate_secret(&self) -> Result<(), RotateError> {
        if !self.services.snapshot().config.shield.secrets.is_empty() {
            return Err(RotateError::Configured);
        }
        self.agree_on_secrets().await;
        let rotated = self.secrets.lock().rotated()?;
        tracing::info!(target: "tanggul::audit", "operator rotated the shield's secret");
        self.use_secrets(rotated);
        self.agree_on_secrets().await;
        if let Some(fleet) = &self.services.fleet {
            fleet.tell_fleet(&Notice::SecretsRotated).await;
        }
        Ok(())
    }

    pub async fn is_pass_spent(&self, pass: Token) -> bool {
        match &self.services.fleet {
            Some(fleet) => fleet.is_spent(pass).await,
            None => false,
        }
    }

    pub(super) async fn set_mode(&self, mode: ShieldMode) {
        self.has_been_on.fetch_or(mode != ShieldMode::Disabled, Relaxed);
        if self.mode.swap(mode as u8, Relaxed) != mode as u8 {
            self.ordered.notify_one();
        }
        self.apply_settings(&self.services.snapshot());
        self.tick(Strain::default());
        self.agree_on_secrets().await;
    }

    pub(super) fn apply_settings(&self, snapshot: &ConfigSnapshot) {
        for (pool, budget) in snapshot.pools.iter().zip(&snapshot.budgets) {
            budget.set_rules(Rules {
                max_concurrent: pool.config.max_concurrent.map(|max| max.get()),
                max_wait: pool.config.max_wait.map(micros),
                adaptive: self.mode().acts(),
                has_several_routes: snapshot
                    .config
                    .routes
                    .iter()
                    .filter(|route| *route.upstream == pool.name)
                    .nth(1)
                    .is_some(),
            });
        }
        let keys = match &snapshot.config.shield.secrets[..] {
            [] => Keys::new(&self.secrets.lock().secrets),
            configured => Keys::new(configured.iter().map(|secret| &secret.0)),
        };
        self.shield.keys.store(Arc::new(keys.with_drift(self.services.clock.drift())));
    }

    pub(super) async fn agree_on_secrets(&self) {
        let snapshot = self.services.snapshot();
        let needed = self.signs_cookies(&snapshot) && snapshot.config.shield.secrets.is_empty();
        let (Some(fleet), own) = (self.services.fleet.as_ref().filter(|_| needed), self.secrets.lock().clone()) else {
            return;
        };
        if let Some(agreed) =
            fleet.agree_on_secrets(&own).await.filter(|agreed| *agreed != own && *self.secrets.lock() == own)
        {
            self.use_secrets(agreed);
        }
    }

    async fn keep_secrets_agreed(self: Arc<Self>) {
        loop {
            tokio::time::sleep(AGREE_EVERY).await;
            // The disk may have been full at the start.
            if let Some(folder) = self.state_dir.as_ref().filter(|folder| !Secrets::is_saved(folder)) {
                let _ = self.secrets().save(folder);
            }
            self.agree_on_secrets().await;
        }
    }

    async fn keep_ticking(self: Arc<Self>) {
        let mut ticks = interval(Duration::from_micros(TICK));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let outlook = self.shield.outlook(self.mode(), self.services.clock.now());
            self.tick(
                self.services
                    .snapshot()
                    .budgets
                    .iter()
                    .map(|budget| budget.tick(outlook))
                    .fold(Strain::default(), Strain::and),
            );
        }
    }

    fn tick(&self, strain: Strain) {
        let mode = self.mode();
        for event in self.shield.tick(strain, mode, self.services.clock.now()) {
            match event {
                Event::Raised if mode == ShieldMode::Observe => {
                    tracing::warn!("the origin is under pressure; the shield only observes")
                }
                Event::Raised => tracing::warn!("the shield is raised"),
                Event::StoodDown => tracing::info!("the shield has stood down"),
                Event::Signature { signature, is_new } => {
                    if is_new {
                        let (excess, usual) = (signature.share_of_excess * 100.0, signature.share_of_usual * 100.0);
                        tracing::warn!(
                            "signature found, in {excess:.0}% of the excess and {usual:.2}% of usual traffic: {}",
                            signature.description
                        );
                    }
                    if let Some(fleet) = self.services.fleet.clone().filter(|_| mode.acts()) {
                        self.services.control.spawn(async move { fleet.share_signature(signature).await });
                    }
                }
            }
        }
        self.services.metrics.shield_active.set(self.shield.is_raised().into());
    }

    fn use_secrets(&self, secrets: Secrets) {
        if let Some(Err(error)) = self.state_dir.as_ref().map(|folder| secrets.save(folder)) {
            tracing::error!("cannot save the shield's secret in `state_dir`: {error}");
        }
        *self.secrets.lock() = secrets;
        self.apply_settings(&self.services.snapshot());
    }
}
