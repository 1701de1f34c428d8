//! Forward-confirmed reverse DNS for crawler claims, within a fixed budget of look-ups.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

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
    inner: Option<TokioResolver>,
    timeout: Duration,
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
        let inner = if config.verify.is_empty() { None } else { Some(build(config)) };
        let inner = inner
            .and_then(|built| built.inspect_err(|error| tracing::warn!("crawlers cannot be verified: {error}")).ok());
        Resolver { inner, timeout: *config.timeout }
    }

    pub async fn verify(&self, address: IpAddr, domains: &[Domain]) -> BotStatus {
        let Some(resolver) = &self.inner else { return BotStatus::Unknown };
        tokio::time::timeout(self.timeout, confirm(resolver, address, domains)).await.unwrap_or(BotStatus::Unknown)
    }
}

fn build(config: &Bots) -> Result<TokioResolver, NetError> {
    let servers = config.resolvers.iter().map(|resolver| {
        let mut server = NameServerConfig::udp_and_tcp(resolver.0.ip());
        for connection in server.connections.iter_mut() {
            connection.port = resolver.0.port();
        }
        server
    });
    let mut builder = match config.resolvers.len() {
        0 => TokioResolver::builder_tokio()?,
        _ => TokioResolver::builder_with_config(
            ResolverConfig::from_name_servers(servers.collect()),
            TokioRuntimeProvider::default(),
        ),
    };
    let options = builder.options_mut();
    options.timeout = *config.timeout;
    options.attempts = 1;
    options.use_hosts_file = ResolveHosts::Never;
    // Verdicts are kept by the engine.
    options.cache_size = 0;
    builder.build()
}

async fn confirm(resolver: &TokioResolver, address: IpAddr, domains: &[Domain]) -> BotStatus {
    // Only "no such record" is a no. Anything else is trouble, which must not count against a crawler.
    let status_of = |error: NetError| if error.is_no_records_found() { BotStatus::Failed } else { BotStatus::Unknown };
    let pointers = match resolver.lookup(Name::from(address), RecordType::PTR).await {
        Ok(pointers) => pointers,
        Err(error) => return status_of(error),
    };
    let names = pointers.answers().iter().filter_map(|record| match &record.data {
        RData::PTR(name) => Some(name.0.clone()),
        _ => None,
    });
    let names: Vec<Name> =
        names.filter(|name| lies_under(&name.iter().collect::<Vec<_>>(), domains)).take(MAX_NAMES).collect();
    let family = if address.is_ipv4() { RecordType::A } else { RecordType::AAAA };
    let mut status = BotStatus::Failed;
    for name in names {
        match resolver.lookup(name, family).await.map_err(status_of) {
            Ok(found) if found.answers().iter().any(|record| record.data.ip_addr() == Some(address)) => {
                return BotStatus::Verified;
            }
            Err(BotStatus::Unknown) => status = BotStatus::Unknown,
            _ => {}
        }
    }
    status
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
