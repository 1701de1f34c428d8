//! Owns the live policy and the state, and ties the engine to the outside world.

mod acme;
mod auditor;
mod bans;
mod book;
mod budget;
mod certificates;
mod crawlers;
mod downloads;
mod emergency;
mod enforcer;
mod events;
mod files;
mod kernel_bans;
mod key_use;
mod orders;
mod presence;
mod purge;
mod quotas;
mod reload;
mod services;
mod shield;
mod shield_keeper;
mod snapshot;
mod timekeeper;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::ArcSwap;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use self::acme::Acme;
pub use self::acme::CertificateStatus;
use self::bans::BanManager;
pub use self::book::Spread;
pub use self::budget::{BudgetState, OriginBudget, Permit, PermitHandle};
pub use self::crawlers::OpenClaim;
use self::downloads::Downloads;
pub use self::emergency::AddError;
use self::emergency::EmergencyRules;
use self::enforcer::Enforcer;
use self::events::EventHandler;
use self::files::FileWatcher;
use self::kernel_bans::KernelBans;
pub use self::orders::RevokeError;
use self::orders::StandingOrders;
use self::presence::Presence;
use self::purge::Purger;
use self::quotas::QuotaReader;
pub use self::quotas::{KeyEntry, QuotaEntry};
use self::reload::Reloader;
use self::services::Services;
use self::shield::ShieldController;
use self::shield_keeper::ShieldKeeper;
pub use self::snapshot::ConfigSnapshot;
use self::timekeeper::Timekeeper;
use crate::cache::{Cache, SetupError};
use crate::clock::Clock;
use crate::compression::Budget;
use crate::config::{CertificateError, Config, ShieldMode};
use crate::downstream::{Account, Resources};
use crate::engine::shield::{Keys, Shield};
use crate::engine::{Engine, Policy};
use crate::fleet::{Call, Fleet, Member, NodeState};
use crate::state::StateError;
use crate::state::book::OrderBook;
use crate::state::journal::Journal;
use crate::state::secrets::Secrets;
use crate::state::shield::ShieldState;
use crate::telemetry::{Metrics, OpenError, Recent, Top};
use crate::tls::{Certificates, Obtained};

/// Beyond a whole table of bans, which a starting node takes in before it reads any event.
const MAX_QUEUED_EVENTS: usize = 256;
const MAX_QUEUED_CALLS: usize = 1024;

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

/// What the process that this one replaces has handed over.
#[derive(Default)]
pub struct Inherited {
    /// As a journal.
    pub bans: Vec<u8>,
    pub shield: Option<ShieldState>,
    pub rules: Option<OrderBook>,
    pub orders: Option<OrderBook>,
}

/// The parts of a node, put together. Each has one job, and a file of its own.
pub struct Node {
    pub clock: Clock,
    pub metrics: Arc<Metrics>,
    pub acme: Arc<Acme>,
    pub account: Arc<Account>,
    pub engine: Arc<Engine>,
    pub cache: &'static Cache,
    /// For the responses that are compressed as they pass.
    pub compression: Arc<Budget>,
    pub shield: Arc<Shield>,
    pub shield_controller: Arc<ShieldController>,
    pub shield_keeper: Arc<ShieldKeeper>,
    pub enforcer: Enforcer,
    pub bans: Arc<BanManager>,
    pub emergency_rules: Arc<EmergencyRules>,
    pub orders: Arc<StandingOrders>,
    pub presence: Arc<Presence>,
    /// What other nodes ask of this one.
    pub calls: tokio::sync::Mutex<mpsc::Receiver<Call>>,
    pub downloads: Arc<Downloads>,
    pub files: Arc<FileWatcher>,
    pub kernel_bans: KernelBans,
    pub quotas: QuotaReader,
    pub purger: Purger,
    pub reloader: Reloader,
    pub recent: Recent,
    pub top: Top,
    services: Services,
    draining: AtomicBool,
}

impl Node {
    /// Call it on the control runtime.
    pub async fn start(
        name: String,
        config: Config,
        config_path: Option<PathBuf>,
        Inherited { bans, shield: learned, rules, orders }: Inherited,
        metrics: Arc<Metrics>,
        resources: Resources,
    ) -> Result<Arc<Self>, StartError> {
        let clock = Clock::start();
        let engine = Arc::new(Engine::new(&config, config.redis.is_some()));
        crate::state::journal::read(&bans[..], &engine.bans, clock.now()).map_err(StartError::Handover)?;
        let journal =
            config.state_dir.as_ref().map(|folder| Journal::open(folder, engine.clone(), clock)).transpose()?;
        let obtained = Arc::new(Obtained::default());
        let certificates = certificates::load(&config)?
            .into_iter()
            .map(|(address, loaded, names)| (address, Certificates::new(loaded, names, obtained.clone())))
            .collect();
        let (downloads, files) = (Downloads::new(&config), Arc::new(FileWatcher::default()));
        downloads.fill(&config);
        let snapshot = ConfigSnapshot::build(config.clone(), Policy::new(&config), None, &metrics, clock).await?;
        let secrets = match (&config.state_dir, learned.as_ref().and_then(|learned| learned.secrets.clone())) {
            (Some(folder), _) => Secrets::open(folder)?,
            (None, Some(inherited)) => inherited,
            (None, None) => Secrets::generate()?,
        };
        let (events, inbox) = mpsc::channel(MAX_QUEUED_EVENTS + engine.bans.most());
        let fleet = match &config.redis {
            Some(redis) => Some(Fleet::join(redis, engine.clone(), metrics.clone(), clock, events).await),
            None => None,
        };
        for result in ["applied", "failed"] {
            metrics.reloads.with_label_values(&[result]);
        }
        for result in ["accepted", "rejected"] {
            metrics.shield_solutions.with_label_values(&[result]);
        }

        let services = Services {
            clock,
            metrics: metrics.clone(),
            engine: engine.clone(),
            config: Arc::new(ArcSwap::from_pointee(snapshot)),
            fleet,
            control: Handle::current(),
        };
        let workers = config.workers();
        let cache = Cache::leak(&config.cache, workers, clock, metrics.clone())?;
        let shield = Arc::new(Shield::new(Keys::new(&secrets.secrets)));
        let learned = learned.or_else(|| ShieldState::open(config.state_dir.as_ref()?));
        let mode = shield_keeper::restore(&services, &shield, learned);
        let shield_controller = ShieldController::start(services.clone(), shield.clone(), secrets, mode).await;
        let shield_keeper = ShieldKeeper::start(services.clone(), shield.clone(), shield_controller.clone());
        let emergency_rules = EmergencyRules::start(services.clone(), shield_controller.clone(), rules).await;
        let orders = StandingOrders::start(services.clone(), shield_controller.clone(), orders).await;
        let presence = Presence::start(services.clone(), shield_controller.clone(), name).await;
        let quotas = QuotaReader { services: services.clone() };
        if services.fleet.is_some() {
            tokio::spawn(quotas.clone().keep_reporting());
        }
        tokio::spawn(downloads.clone().keep_fresh(services.clone()));
        tokio::spawn(files.clone().keep_watching(services.clone()));
        let bans = Arc::new(BanManager::new(services.clone(), journal));
        let purger = Purger::start(services.clone(), cache);
        let timekeeper = Timekeeper {
            services: services.clone(),
            bans: bans.clone(),
            shield_controller: shield_controller.clone(),
            emergency_rules: emergency_rules.clone(),
        };
        tokio::spawn(timekeeper.run());
        let (caller, calls) = mpsc::channel(MAX_QUEUED_CALLS);
        let events = EventHandler {
            services: services.clone(),
            bans: bans.clone(),
            shield: shield.clone(),
            shield_controller: shield_controller.clone(),
            shield_keeper: shield_keeper.clone(),
            purger: purger.clone(),
            calls: caller,
        };
        tokio::spawn(events.run(inbox));
        let reloader = Reloader {
            services: services.clone(),
            shield_controller: shield_controller.clone(),
            emergency_rules: emergency_rules.clone(),
            orders: orders.clone(),
            downloads: downloads.clone(),
            one_at_a_time: Default::default(),
            config_path,
            started_with: config.without_data(),
            certificates,
        };
        for (_, certificates) in &reloader.certificates {
            tokio::spawn(certificates::keep_fresh(certificates.clone()));
        }
        let account = Account::new(clock, metrics.clone(), resources);
        tokio::spawn(auditor::keep_reviewing(services.clone(), account.clone()));
        Ok(Arc::new(Node {
            account,
            kernel_bans: KernelBans::new(services.clone(), obtained.clone()),
            acme: Acme::load(services.clone(), obtained).await,
            enforcer: Enforcer::new(services.clone(), bans.clone()),
            calls: calls.into(),
            compression: Budget::for_workers(workers),
            recent: Recent::new(),
            top: Top::default(),
            draining: AtomicBool::new(false),
            clock,
            metrics,
            engine,
            cache,
            shield,
            shield_controller,
            shield_keeper,
            bans,
            emergency_rules,
            orders,
            presence,
            quotas,
            downloads,
            files,
            purger,
            reloader,
            services,
        }))
    }

    pub fn snapshot(&self) -> Arc<ConfigSnapshot> {
        self.services.snapshot()
    }

    /// A quick look, which spares the shared count that `snapshot` must raise.
    pub fn with_snapshot<R>(&self, look: impl FnOnce(&ConfigSnapshot) -> R) -> R {
        look(&self.services.config.load())
    }

    /// Each upstream's, in the snapshot's order.
    pub fn budget_states(&self, snapshot: &ConfigSnapshot) -> Vec<BudgetState> {
        let is_watched = self.shield_controller.mode() != ShieldMode::Disabled;
        snapshot.budgets.iter().map(|budget| budget.state(is_watched)).collect()
    }

    pub fn fleet(&self) -> Option<&Fleet> {
        self.services.fleet.as_deref()
    }

    /// The other nodes, as last heard of.
    pub fn members(&self) -> Vec<Member> {
        self.services.members()
    }

    /// Whether an order that has come this far outlives a restart.
    pub fn stores(&self, spread: Spread) -> bool {
        spread == Spread::Fleet || self.reloader.started_with.state_dir.is_some()
    }

    /// Takes in the orders and challenges that it would otherwise find at its next look. False if it could not.
    pub async fn catch_up_on_orders(&self) -> bool {
        let (rules, orders, ()) =
            tokio::join!(self.emergency_rules.exchange(false), self.orders.exchange(false), self.acme.catch_up());
        rules != Spread::Pending && orders != Spread::Pending
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Relaxed)
    }

    pub fn start_draining(&self) {
        self.draining.store(true, Relaxed);
        self.acme.stop();
    }

    /// Writes out what is still queued.
    pub async fn stop(&self) {
        self.presence.set_state(NodeState::Stopped).await;
        self.quotas.report_key_use().await;
        if let Some(fleet) = &self.services.fleet {
            fleet.leave().await;
        }
        if let Some(journal) = &self.bans.journal {
            journal.release();
        }
        self.shield_keeper.save();
        self.cache.close_disk().await;
        if let Some(log) = &self.snapshot().access_log {
            log.finish();
        }
    }
}
