//! Keeps the node's table in nftables in step with the engine's drop list.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::task::{JoinHandle, spawn_blocking};

use super::services::Services;
use super::snapshot::ConfigSnapshot;
use crate::config::Kernel;
use crate::engine::{DropList, Micros, SECOND};
use crate::nftables::Table;
use crate::tls::Obtained;

const TICK: Duration = Duration::from_millis(200);
/// The table is made anew this often, in case someone has flushed it, and a millisecond later for each element.
const RENEW_EVERY: Micros = 3 * SECOND;
const RETRY_AFTER: Micros = 30 * SECOND;

pub struct KernelBans {
    services: Services,
    list: Arc<DropList>,
    obtained: Arc<Obtained>,
    keeper: OnceLock<(Arc<Table>, JoinHandle<()>)>,
}

#[derive(Clone, Copy, PartialEq)]
enum TableState {
    Absent,
    /// Until when it is trusted, and the length of its IPv6 networks.
    Made(Micros, u8),
    FailedUntil(Micros),
}

impl KernelBans {
    pub(super) fn new(services: Services, obtained: Arc<Obtained>) -> Self {
        KernelBans { services, list: Arc::default(), obtained, keeper: OnceLock::new() }
    }

    /// `listeners` are those whose peers speak for themselves.
    pub fn start(&self, listeners: Vec<SocketAddr>) {
        let table = Arc::new(Table::new(listeners));
        let keeper = keep(self.services.clone(), self.list.clone(), table.clone(), self.obtained.clone());
        let _ = self.keeper.set((table, tokio::spawn(keeper)));
    }

    pub fn note_connection(&self, snapshot: &ConfigSnapshot, peer: IpAddr) {
        if snapshot.config.bans.kernel == Kernel::Nftables {
            self.list.note_connection(&self.services.engine, &snapshot.policy, peer, self.services.clock.now());
        }
    }

    /// A successor takes the table over.
    pub async fn stop(&self, has_successor: bool) {
        let Some((table, keeper)) = self.keeper.get() else { return };
        keeper.abort();
        if !has_successor && self.services.snapshot().config.bans.kernel == Kernel::Nftables {
            let _ = table.remove().await;
        }
    }
}

async fn keep(services: Services, list: Arc<DropList>, table: Arc<Table>, obtained: Arc<Obtained>) {
    let mut state = TableState::Absent;
    loop {
        let (snapshot, now) = (services.snapshot(), services.clock.now());
        // Nobody knows from where a certificate authority validates.
        let kernel = if obtained.is_validating() { Kernel::None } else { snapshot.config.bans.kernel };
        state = match (kernel, state) {
            (Kernel::None, TableState::Made(..)) => {
                let _ = table.remove().await;
                TableState::Absent
            }
            (Kernel::None, _) => TableState::Absent,
            (Kernel::Nftables, TableState::FailedUntil(until)) if now < until => state,
            (Kernel::Nftables, _) => update(&services, snapshot, &list, &table, state).await,
        };
        let is_made = matches!(state, TableState::Made(..));
        services.metrics.kernel_bans.set(if is_made { list.len() as i64 } else { 0 });
        tokio::time::sleep(TICK).await;
    }
}

async fn update(
    services: &Services,
    snapshot: Arc<ConfigSnapshot>,
    list: &Arc<DropList>,
    table: &Table,
    state: TableState,
) -> TableState {
    let (engine, reviewed, now) = (services.engine.clone(), list.clone(), services.clock.now());
    let prefix = snapshot.config.client_ip.ipv6_prefix.0 as u8;
    let Ok(changes) = spawn_blocking(move || reviewed.review(&engine, &snapshot.policy, now)).await else {
        return state;
    };
    if matches!(state, TableState::Made(until, length) if now < until && length == prefix)
        && !changes.was_ignored
        && (changes.is_empty() || table.change(&changes.removed, &changes.added).await.is_ok())
    {
        return state;
    }
    match table.replace(prefix, &list.elements(now)).await {
        Ok(()) => {
            if !matches!(state, TableState::Made(..)) {
                tracing::info!("banned peers that keep connecting are dropped by the nftables table {}", table.name());
            }
            TableState::Made(now + RENEW_EVERY + list.len() as u64 * 1000, prefix)
        }
        Err(error) => {
            if !matches!(state, TableState::FailedUntil(_)) {
                tracing::warn!("bans stay in user space, since nftables needs `nft` and CAP_NET_ADMIN: {error}");
            }
            TableState::FailedUntil(now + RETRY_AFTER)
        }
    }
}
