//! Owns the live policy and the state, and ties the engine to the outside world.

mod bans;
mod budget;
mod certificates;
mod events;
mod judge;
mod quotas;
mod reload;
mod scrape;
mod shield;
mod snapshot;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

use arc_swap::ArcSwap;
pub use budget::{BudgetState, Permit};
pub use judge::Unsettled;
use parking_lot::Mutex;
pub use quotas::{KeyEntry, QuotaEntry};
pub use snapshot::ConfigSnapshot;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use crate::cache::{Cache, SetupError};
use crate::clock::Clock;
use crate::config::{CertificateError, Config};
use crate::dns::Lookups;
use crate::engine::shield::{Keys, Shield};
use crate::engine::{Engine, Policy, RedisState};
use crate::fleet::Fleet;
use crate::state::StateError;
use crate::state::journal::Journal;
use crate::state::secrets::Secrets;
use crate::telemetry::{Metrics, OpenError, Recent, TopClients};
use crate::tls::Certificates;

/// Beyond a whole table of bans, which a starting node takes in before it reads any news.
const MAX_QUEUED_EVENTS: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot take over the bans: {0}")]
    Handover(std::io::Error),
    #[error(transparent)]
    State(#[from] StateError),
    #[error(transparent)]
    Certificate(#[from] CertificateError),
    #[error(transparent)]
    AccessLog(#[from] OpenError),
    #[error(transparent)]
    Cache(#[from] SetupError),
}

pub struct Node {
    pub engine: Arc<Engine>,
    pub metrics: Arc<Metrics>,
    pub clock: Clock,
    pub cache: &'static Cache,
    pub shield: Shield,
    shield_mode: AtomicU8,
    /// What the shield signs with, unless the configuration has secrets.
    secrets: Mutex<Secrets>,
    pub journal: Option<Journal>,
    /// For each TLS listener in order, by its address as configured.
    pub certificates: Vec<(SocketAddr, Arc<Certificates>)>,
    pub started_with: Config,
    snapshot: ArcSwap<ConfigSnapshot>,
    fleet: Option<Arc<Fleet>>,
    lookups: Arc<Lookups>,
    /// The runtime of everything that is not client traffic.
    control: Handle,
    pub config_path: Option<PathBuf>,
    pub recent: Recent,
    pub top_clients: TopClients,
    reloading: tokio::sync::Mutex<()>,
    scraping: Mutex<()>,
    draining: AtomicBool,
}

impl Node {
    /// Call it on the control runtime. `inherited` is the journal of the process that this one replaces.
    pub async fn start(
        config: Config,
        config_path: Option<PathBuf>,
        inherited: &[u8],
        metrics: Arc<Metrics>,
    ) -> Result<Arc<Self>, StartError> {
        let clock = Clock::start();
        let engine = Arc::new(Engine::new(&config, config.redis.is_some()));
        crate::state::journal::read(inherited, &engine.bans, clock.now()).map_err(StartError::Handover)?;
        let journal =
            config.state_dir.as_ref().map(|folder| Journal::open(folder, engine.clone(), clock)).transpose()?;
        let certificates = certificates::load(&config)?
            .into_iter()
            .map(|(address, loaded)| (address, Certificates::new(loaded)))
            .collect();
        let snapshot = ConfigSnapshot::build(config.clone(), Policy::new(&config), None, &metrics, clock).await?;
        let secrets = config.state_dir.as_deref().map_or_else(Secrets::generate, Secrets::open)?;
        let (events, inbox) = mpsc::channel(MAX_QUEUED_EVENTS + config.bans.max_tracked.get());
        let fleet = match &config.redis {
            Some(redis) => Some(
                Fleet::join(redis, config.bans.max_tracked.get(), engine.clone(), metrics.clone(), clock, events).await,
            ),
            None => None,
        };
        for result in ["applied", "failed"] {
            metrics.reloads.with_label_values(&[result]);
        }
        for result in ["accepted", "rejected"] {
            metrics.shield_solutions.with_label_values(&[result]);
        }
        let node = Arc::new(Node {
            cache: Cache::leak(&config.cache, clock)?,
            shield: Shield::new(Keys::new(&secrets.secrets)),
            shield_mode: AtomicU8::new(0),
            secrets: Mutex::new(secrets),
            snapshot: ArcSwap::from_pointee(snapshot),
            lookups: Lookups::new(),
            recent: Recent::new(),
            top_clients: TopClients::default(),
            control: Handle::current(),
            reloading: tokio::sync::Mutex::new(()),
            scraping: Mutex::new(()),
            draining: AtomicBool::new(false),
            started_with: config,
            engine,
            metrics,
            clock,
            journal,
            certificates,
            fleet,
            config_path,
        });
        node.set_shield_mode(node.started_with.shield.mode);
        node.agree_on_secrets().await;
        tokio::spawn(node.clone().keep_secrets_agreed());
        tokio::spawn(node.clone().keep_shield_ticking());
        tokio::spawn(node.clone().hear(inbox));
        for (_, certificates) in &node.certificates {
            tokio::spawn(certificates::keep_fresh(certificates.clone()));
        }
        Ok(node)
    }

    pub fn snapshot(&self) -> Arc<ConfigSnapshot> {
        self.snapshot.load_full()
    }

    /// A quick look, which spares the shared count that `live` must raise.
    pub fn with_snapshot<R>(&self, look: impl FnOnce(&ConfigSnapshot) -> R) -> R {
        look(&self.snapshot.load())
    }

    pub fn reach(&self) -> RedisState {
        self.fleet.as_ref().map_or(RedisState::Alone, |fleet| fleet.reach())
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Relaxed)
    }

    pub fn start_draining(&self) {
        self.draining.store(true, Relaxed);
    }

    /// Writes out what is still queued.
    pub async fn stop(&self) {
        if let Some(fleet) = &self.fleet {
            fleet.leave().await;
        }
        self.journal.iter().for_each(|journal| journal.release());
        self.snapshot().access_log.iter().for_each(|log| log.finish());
    }
}
