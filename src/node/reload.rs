//! Swaps the whole policy, or none of it.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use super::certificates;
use super::downloads::Downloads;
use super::emergency::EmergencyRules;
use super::orders::StandingOrders;
use super::services::Services;
use super::shield::ShieldController;
use super::snapshot::ConfigSnapshot;
use crate::config::{self, Config, Loaded, Report};
use crate::engine::Policy;
use crate::tls::Certificates;

/// What a reload that went through has to say.
pub struct Reloaded {
    pub warnings: Report,
    /// Changed keys that only a restart or an upgrade applies.
    pub needs_restart: Vec<&'static str>,
}

pub struct Reloader {
    pub(super) services: Services,
    pub(super) shield_controller: Arc<ShieldController>,
    pub(super) emergency_rules: Arc<EmergencyRules>,
    pub(super) orders: Arc<StandingOrders>,
    pub(super) downloads: Arc<Downloads>,
    pub(super) one_at_a_time: tokio::sync::Mutex<()>,
    /// `None` for the built-in policy.
    pub config_path: Option<PathBuf>,
    /// The keys that only a restart applies are still as they are here.
    pub started_with: Config,
    /// For each TLS listener in order, by its address as configured.
    pub certificates: Vec<(SocketAddr, Arc<Certificates>)>,
}

impl Reloader {
    pub async fn reload(&self) -> Result<Reloaded, Report> {
        let _one_at_a_time = self.one_at_a_time.lock().await;
        let result = self.swap_policy().await;
        self.services.metrics.reloads.with_label_values(&[if result.is_ok() { "applied" } else { "failed" }]).inc();
        match &result {
            Ok(reloaded) => {
                tracing::info!(target: "tanggul::audit", "configuration reloaded");
                if reloaded.warnings.warning_count() > 0 {
                    tracing::warn!("\n{}", reloaded.warnings);
                }
                if !reloaded.needs_restart.is_empty() {
                    tracing::warn!("these changes need a restart or an upgrade: {}", reloaded.needs_restart.join(", "));
                }
            }
            Err(report) => {
                tracing::error!(target: "tanggul::audit", "reload failed, so the running configuration stays:\n{report}")
            }
        }
        result
    }

    async fn swap_policy(&self) -> Result<Reloaded, Report> {
        let path = self
            .config_path
            .clone()
            .ok_or_else(|| Report::of("this node runs the built-in policy, so it has no file to reload"))?;
        // Off the control thread, which must keep reading Redis while a large file is compiled.
        let downloads = self.downloads.clone();
        let compile = move || {
            let Loaded { config, warnings } = config::load(&path)?;
            let certificates = certificates::load(&config).map_err(Report::of)?;
            downloads.fill(&config);
            Ok((Policy::new(&config), certificates, config, warnings))
        };
        let (policy, certificates, config, warnings) =
            tokio::task::spawn_blocking(compile).await.map_err(Report::of)??;
        let needs_restart = needs_restart(&self.started_with, &config);
        let old = self.services.snapshot();
        let snapshot = Arc::new(
            ConfigSnapshot::build(config, policy, Some(&old), &self.services.metrics, self.services.clock)
                .await
                .map_err(Report::of)?,
        );

        let mut running: Vec<_> = self.certificates.iter().collect();
        for (address, loaded, names) in certificates {
            if let Some(at) = running.iter().position(|(bound, _)| *bound == address) {
                running.remove(at).1.replace(loaded, names);
            }
        }
        self.shield_controller.apply_settings(&snapshot);
        self.orders.mark_revoked(&snapshot);
        self.emergency_rules.swap_in(snapshot.clone()).await;
        // Again, for a key that was revoked meanwhile.
        self.orders.mark_revoked(&snapshot);
        if snapshot.config.shield.mode != old.config.shield.mode {
            self.orders.end_shield_order(snapshot.config.shield.mode).await;
        }
        for pool in old.pools.iter().filter(|pool| !snapshot.pools.iter().any(|kept| Arc::ptr_eq(pool, kept))) {
            pool.retire();
        }
        Ok(Reloaded { warnings, needs_restart })
    }
}

fn needs_restart(old: &Config, new: &Config) -> Vec<&'static str> {
    let listeners = |config: &Config| -> Vec<_> {
        let fixed = config.listeners.iter().map(|listener| {
            let redirect = (*listener.redirect_to_https, listener.redirect_port.clone());
            (*listener.address, listener.tls.is_some(), *listener.proxy_protocol, redirect)
        });
        fixed.collect()
    };
    let changes = [
        ("listeners", listeners(old) != listeners(new)),
        ("admin.address", old.admin.address != new.admin.address),
        ("threads", old.threads != new.threads),
        ("state_dir", old.state_dir != new.state_dir),
        ("max_tracked_keys", old.max_tracked_keys != new.max_tracked_keys),
        ("bans.max_tracked", old.bans.max_tracked != new.bans.max_tracked),
        ("cache", !old.cache.is_built_like(&new.cache)),
        ("redis", old.redis != new.redis),
    ];
    changes.into_iter().filter(|(_, changed)| *changed).map(|(key, _)| key).collect()
}
