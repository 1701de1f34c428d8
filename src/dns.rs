//! Forward-confirmed reverse DNS for crawler claims, within a fixed budget of look-ups.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::select_ok;
use hickory_resolver::TokioResolver;
use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig};
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::rr::{Name, RData, RecordType};
use ipnet::IpNet;
use parking_lot::Mutex;
use quick_cache::unsync::Cache;
use tokio::sync::{Semaphore, watch};

use crate::config::{Algorithm, Bots, Domain};
use crate::engine::{BotStatus, Meter, Micros, Quota, SECOND, lies_under, subnet};

/// An address can have many PTR names; only this many under the crawler's domains are followed.
const MAX_NAMES: usize = 4;
const WARN_EVERY: Duration = Duration::from_secs(300);
const MAX_WAITERS: usize = 1024;
const MAX_SUBNETS: usize = 4096;
/// The look-ups that each lane may start, and that one subnet may start until a crawler is found in
/// it. With the timeout, these also bound how many are in flight.
const LANE: Quota = Quota { algorithm: Algorithm::TokenBucket, count: 10, period: SECOND, capacity: 64 };
const SUBNET: Quota = Quota { algorithm: Algorithm::TokenBucket, count: 2, period: SECOND, capacity: 32 };

/// Separate budgets, so that a flood of false claims cannot use up what real crawlers need.
#[derive(Clone, Copy)]
enum Lane {
    Ordinary,
    AboutToBeRefused,
    NearVerified,
}

/// Asks the resolvers of one configuration.
pub struct Resolver {
    /// One for each server, since a resolver with several gives up at the first that answers REFUSED.
    servers: Vec<TokioResolver>,
    timeout: Duration,
    last_warned: Mutex<Option<Instant>>,
}

/// The look-ups in flight, and the budget for more.
pub struct Lookups {
    state: Mutex<State>,
    waiters: Semaphore,
}

struct State {
    flights: HashMap<u64, Flight>,
    lanes: [Meter; 3],
    subnets: Cache<IpNet, Meter>,
    verified_subnets: Cache<IpNet, ()>,
}

/// The answer to come.
pub type Flight = watch::Receiver<Option<BotStatus>>;

pub enum Lookup {
    Joined(Flight),
    /// The caller must run the look-up and `land` it.
    Started(Flight, watch::Sender<Option<BotStatus>>),
    OverBudget,
}

impl Resolver {
    pub fn new(config: &Bots) -> Self {
        let servers = if config.verify.is_empty() { Ok(Vec::new()) } else { build(config) };
        let servers = servers.inspect_err(|error| tracing::warn!("crawlers cannot be verified: {error}"));
        Resolver { servers: servers.unwrap_or_default(), timeout: *config.timeout, last_warned: Mutex::default() }
    }

    /// Asks every server at once, and takes the first yes or no.
    pub async fn verify(&self, address: IpAddr, domains: &[Domain]) -> BotStatus {
        if self.servers.is_empty() {
            return BotStatus::Unknown;
        }
        let attempts = self.servers.iter().map(|server| Box::pin(confirm(server, address, domains)));
        let error = match tokio::time::timeout(self.timeout, select_ok(attempts)).await {
            Ok(Ok((status, _))) => return status,
            Ok(Err(error)) => error,
            Err(_) => NetError::Timeout,
        };
        let mut last_warned = self.last_warned.lock();
        if last_warned.is_none_or(|at| at.elapsed() >= WARN_EVERY) {
            *last_warned = Some(Instant::now());
            tracing::warn!("no DNS server answered for {address}, so its claim to be a crawler stays open: {error}");
        }
        BotStatus::Unknown
    }
}

fn build(config: &Bots) -> Result<Vec<TokioResolver>, NetError> {
    let configured = config.resolvers.iter().map(|resolver| {
        let mut server = NameServerConfig::udp_and_tcp(resolver.0.ip());
        for connection in server.connections.iter_mut() {
            connection.port = resolver.0.port();
        }
        server
    });
    let servers = match config.resolvers.len() {
        0 => hickory_resolver::system_conf::read_system_conf()?.0.name_servers().to_vec(),
        _ => configured.collect(),
    };
    let resolver = |server| {
        let alone = ResolverConfig::from_name_servers(vec![server]);
        let mut builder = TokioResolver::builder_with_config(alone, TokioRuntimeProvider::default());
        let options = builder.options_mut();
        options.timeout = *config.timeout;
        options.attempts = 1;
        options.use_hosts_file = ResolveHosts::Never;
        // Verdicts are kept by the engine.
        options.cache_size = 0;
        builder.build()
    };
    servers.into_iter().map(resolver).collect()
}

/// Only "no such record" is a no. Any other error is trouble, which must not count against a crawler.
async fn confirm(resolver: &TokioResolver, address: IpAddr, domains: &[Domain]) -> Result<BotStatus, NetError> {
    let pointers = match resolver.lookup(Name::from(address), RecordType::PTR).await {
        Err(error) if error.is_no_records_found() => return Ok(BotStatus::Failed),
        found => found?,
    };
    let names = pointers.answers().iter().filter_map(|record| match &record.data {
        RData::PTR(name) => Some(name.0.clone()),
        _ => None,
    });
    let names: Vec<Name> =
        names.filter(|name| lies_under(&name.iter().collect::<Vec<_>>(), domains)).take(MAX_NAMES).collect();
    let family = if address.is_ipv4() { RecordType::A } else { RecordType::AAAA };
    let mut result = Ok(BotStatus::Failed);
    for name in names {
        match resolver.lookup(name, family).await {
            Ok(found) if found.answers().iter().any(|record| record.data.ip_addr() == Some(address)) => {
                return Ok(BotStatus::Verified);
            }
            Err(error) if !error.is_no_records_found() => result = Err(error),
            _ => {}
        }
    }
    result
}

impl Lookups {
    pub fn new() -> Arc<Self> {
        let state = State {
            flights: HashMap::new(),
            lanes: std::array::from_fn(|_| Meter::new(LANE.algorithm)),
            subnets: Cache::new(MAX_SUBNETS),
            verified_subnets: Cache::new(MAX_SUBNETS),
        };
        Arc::new(Lookups { state: Mutex::new(state), waiters: Semaphore::new(MAX_WAITERS) })
    }

    pub fn start(&self, slot: u64, address: IpAddr, about_to_be_refused: bool, now: Micros) -> Lookup {
        let mut state = self.state.lock();
        if let Some(flight) = state.flights.get(&slot) {
            return Lookup::Joined(flight.clone());
        }
        let net = subnet(address);
        let lane = match state.verified_subnets.get(&net) {
            Some(()) => Lane::NearVerified,
            None if about_to_be_refused => Lane::AboutToBeRefused,
            None => Lane::Ordinary,
        };
        let mut neighbours = state.subnets.get(&net).cloned().unwrap_or(Meter::new(SUBNET.algorithm));
        let subnet_may = matches!(lane, Lane::NearVerified) || neighbours.charge(&SUBNET, 1, now, true).allowed;
        if !(subnet_may && state.lanes[lane as usize].charge(&LANE, 1, now, true).allowed) {
            return Lookup::OverBudget;
        }
        state.subnets.insert(net, neighbours);
        let (sender, flight) = watch::channel(None);
        state.flights.insert(slot, flight.clone());
        Lookup::Started(flight, sender)
    }

    pub fn land(&self, slot: u64, address: IpAddr, status: BotStatus, sender: &watch::Sender<Option<BotStatus>>) {
        let mut state = self.state.lock();
        state.flights.remove(&slot);
        if status == BotStatus::Verified {
            state.verified_subnets.insert(subnet(address), ());
        }
        sender.send_replace(Some(status));
    }

    /// Waits for the answer, unless too many requests are waiting already.
    pub async fn wait(&self, mut flight: Flight) -> BotStatus {
        let Ok(_place) = self.waiters.try_acquire() else { return BotStatus::Unknown };
        flight.wait_for(Option::is_some).await.ok().and_then(|status| *status).unwrap_or(BotStatus::Unknown)
    }
}
