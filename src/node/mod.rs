//! Owns the live policy and the state, and ties the engine to the outside world.

mod budget;
mod judge;
mod live;
mod quotas;
mod reload;
mod scrape;
mod shield;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
pub use budget::{BudgetState, Permit};
use ipnet::IpNet;
pub use live::Live;
use parking_lot::Mutex;
pub use quotas::{KeyEntry, QuotaEntry};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use crate::cache::{Cache, Purge};
use crate::clock::Clock;
use crate::config::Config;
use crate::dns::Lookups;
use crate::engine::shield::{Keys, Shield};
use crate::engine::{Ban, Engine, Policy, Reach, micros, network_label, seconds_up};
use crate::fleet::{Fleet, News};
use crate::journal::Journal;
use crate::observe::{Metrics, Recent, TopClients};
use crate::secrets::Secrets;
use crate::tls::{Certificates, Loaded};

/// Beyond a whole table of bans, which a starting node takes in before it reads any news.
const MAX_QUEUED_NEWS: usize = 256;
const CERTIFICATE_POLL: Duration = Duration::from_secs(1);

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
    live: ArcSwap<Live>,
    fleet: Option<Arc<Fleet>>,
    lookups: Arc<Lookups>,
    /// The runtime of everything that is not client traffic.
    control: Handle,
    pub config_path: Option<PathBuf>,
    pub recent: Recent,
    pub top_clients: TopClients,
    reloading: tokio::sync::Mutex<()>,
    draining: AtomicBool,
}

impl Node {
    /// Call it on the control runtime. `inherited` is the journal of the process that this one replaces.
    pub async fn start(
        config: Config,
        config_path: Option<PathBuf>,
        inherited: &[u8],
        metrics: Arc<Metrics>,
    ) -> Result<Arc<Self>, String> {
        let clock = Clock::start();
        let engine = Arc::new(Engine::new(&config, config.redis.is_some()));
        crate::journal::read(inherited, &engine.bans, clock.now())
            .map_err(|error| format!("cannot take over the bans: {error}"))?;
        let journal =
            config.state_dir.as_ref().map(|folder| Journal::open(folder, engine.clone(), clock)).transpose()?;
        let certificates = load_certificates(&config)?
            .into_iter()
            .map(|(address, loaded)| (address, Certificates::new(loaded)))
            .collect();
        let live = Live::build(config.clone(), Policy::new(&config), None, &metrics, clock).await?;
        let secrets = config.state_dir.as_deref().map_or_else(Secrets::generate, Secrets::open)?;
        let (news, inbox) = mpsc::channel(MAX_QUEUED_NEWS + config.bans.max_tracked.get());
        let fleet = match &config.redis {
            Some(redis) => Some(
                Fleet::join(redis, config.bans.max_tracked.get(), engine.clone(), metrics.clone(), clock, news).await,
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
            live: ArcSwap::from_pointee(live),
            lookups: Lookups::new(),
            recent: Recent::new(),
            top_clients: TopClients::default(),
            control: Handle::current(),
            reloading: tokio::sync::Mutex::new(()),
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
            tokio::spawn(keep_fresh(certificates.clone()));
        }
        Ok(node)
    }

    pub fn live(&self) -> Arc<Live> {
        self.live.load_full()
    }

    /// A quick look, which spares the shared count that `live` must raise.
    pub fn with_live<R>(&self, look: impl FnOnce(&Live) -> R) -> R {
        look(&self.live.load())
    }

    pub fn reach(&self) -> Reach {
        self.fleet.as_ref().map_or(Reach::Alone, |fleet| fleet.reach())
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
        self.journal.iter().for_each(|journal| journal.settle(true));
        self.live().access_log.iter().for_each(|log| log.finish());
    }

    /// An operator's ban. `None` if the table is full of bans in force.
    pub fn ban(&self, client: IpNet, length: Duration, reason: &str) -> Option<Ban> {
        let ban = self.engine.bans.decree(client, micros(length), reason, self.clock.now())?;
        tracing::info!(target: "tanggul::audit", "operator banned {} for {}: {reason:?}", network_label(client), humantime::format_duration(length));
        self.metrics.bans.with_label_values(&["0"]).inc();
        self.spread(ban.clone());
        Some(ban)
    }

    /// Lifts the bans within `net`, and returns how many there were.
    pub fn lift(&self, net: IpNet) -> usize {
        let lifts = self.engine.bans.lift(net, self.clock.now());
        if !lifts.is_empty() {
            tracing::info!(target: "tanggul::audit", "operator lifted {} ban(s) in {}", lifts.len(), network_label(net));
        }
        lifts.iter().for_each(|lift| self.spread(lift.clone()));
        lifts.len()
    }

    /// Purges here, and then in the fleet. False if there is no fleet.
    pub async fn purge(&self, purge: &Purge) -> Result<bool, String> {
        tracing::info!(target: "tanggul::audit", "operator purged {purge}");
        self.purge_here(purge.clone()).await;
        let Some(fleet) = &self.fleet else { return Ok(false) };
        fleet.announce_purge(purge).await.map(|()| true).map_err(|error| error.to_string())
    }

    async fn purge_here(&self, purge: Purge) {
        self.metrics.cache_purges.inc();
        let (cache, live) = (self.cache, self.live());
        let _ = tokio::task::spawn_blocking(move || {
            cache.purge(&purge, live.config.routes.iter().filter_map(|route| route.cache_options()))
        })
        .await;
    }

    /// Takes in a record from the process that this one replaced.
    pub fn adopt(&self, ban: Ban) {
        if self.engine.bans.merge(&ban, self.clock.now()) {
            self.spread(ban);
        }
    }

    /// An automatic ban that this node has just issued.
    fn announce(&self, ban: Ban) {
        let length = Duration::from_secs(seconds_up(ban.until.saturating_sub(self.clock.now())));
        tracing::info!(
            "banned {} for {} (step {}, limit {})",
            network_label(ban.client),
            humantime::format_duration(length),
            ban.step,
            ban.reason
        );
        self.metrics.bans.with_label_values(&[ban.step.to_string()]).inc();
        self.spread(ban);
    }

    fn spread(&self, ban: Ban) {
        self.journal.iter().for_each(|journal| journal.append(ban.clone()));
        self.fleet.iter().for_each(|fleet| fleet.publish(ban.clone()));
    }

    async fn hear(self: Arc<Self>, mut inbox: mpsc::Receiver<News>) {
        while let Some(news) = inbox.recv().await {
            match news {
                News::Ban(ban) => self.journal.iter().for_each(|journal| journal.append(ban.clone())),
                News::Signature(signature) => self.shield.adopt(&signature, self.clock.now()),
                News::SecretsRotated => self.agree_on_secrets().await,
                News::ShieldMode(mode) => {
                    tracing::info!(target: "tanggul::audit", "an operator on another node set the shield to {}", mode.as_str());
                    self.set_shield_mode(mode);
                }
                News::Purge(purge) => self.purge_here(purge).await,
                News::Violations(tallies) => {
                    let live = self.live();
                    tallies
                        .into_iter()
                        .filter_map(|tally| self.engine.absorb(&live.policy, tally, self.clock.now()))
                        .for_each(|ban| self.announce(ban));
                }
            }
        }
    }
}

type ListenerCertificates = (SocketAddr, Vec<Arc<Loaded>>);

fn load_certificates(config: &Config) -> Result<Vec<ListenerCertificates>, String> {
    let with_tls = config.listeners.iter().filter_map(|listener| Some((*listener.address, listener.tls.as_ref()?)));
    with_tls
        .map(|(address, tls)| {
            Ok((
                address,
                tls.certificates.iter().map(|files| Loaded::new(files.value.clone())).collect::<Result<_, String>>()?,
            ))
        })
        .collect()
}

async fn keep_fresh(certificates: Arc<Certificates>) {
    loop {
        tokio::time::sleep(CERTIFICATE_POLL).await;
        let certificates = certificates.clone();
        let _ = tokio::task::spawn_blocking(move || certificates.refresh()).await;
    }
}
