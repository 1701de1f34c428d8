//! The process: listeners, threads, signals and upgrades.
//!
//! Pingora's own `Server` is not used. It goes on without a listener that it cannot bind, sleeps
//! out its whole grace period, and stops accepting even when an upgrade has failed.

mod error;
mod lifecycle;
mod system;
mod upgrade;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use lifecycle::Signals;
use tokio::runtime::{Builder, Handle};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use upgrade::{Bound, Inheritance};

pub use self::error::ServerError;
pub use self::system::prepare_tls;
use crate::admin;
use crate::config::Config;
use crate::listener::{self, Acceptor, ConnectionLimiter, ListenerConfig, Worker};
use crate::node::Node;
use crate::proxy::{Proxy, Semaphores};
use crate::telemetry::{Metrics, ProcessLog};
use crate::tls::Acceptors;

/// The threads that read and write a worker's spools.
const DISK_THREADS: usize = 2;
const RETURN_MEMORY_EVERY: Duration = Duration::from_secs(1);

/// Where a node came to listen.
pub struct Addresses {
    pub listeners: Vec<SocketAddr>,
    pub admin: SocketAddr,
}

struct Running {
    node: Arc<Node>,
    limiter: Arc<ConnectionLimiter>,
    /// The client listeners and then the admin's, to hand to a successor.
    listeners: Arc<Vec<Bound>>,
    acceptors: Vec<JoinHandle<()>>,
    admin: JoinHandle<()>,
    draining: CancellationToken,
}

/// Serves until a signal ends it. `ready` is called on the control runtime once requests are taken.
pub fn run(config: Config, config_path: Option<PathBuf>, ready: impl FnOnce(&Addresses)) -> Result<(), ServerError> {
    let resources = system::resources();
    prepare_tls()?;
    let metrics = Arc::new(Metrics::new()?);
    let log = ProcessLog::install(&metrics).map_err(cannot("start the log"))?;
    let control = Builder::new_current_thread().enable_all().build().map_err(cannot("start a runtime"))?;
    let result = control.block_on(async {
        let signals = Signals::listen().map_err(cannot("listen for signals"))?;
        let mut inheritance = Inheritance::receive().map_err(cannot("take over from the running process"))?;
        let (listeners, inherited) = inheritance
            .as_mut()
            .map(|own| (std::mem::take(&mut own.listeners), std::mem::take(&mut own.state)))
            .unwrap_or_default();
        let listeners = bind_all(&config, listeners)?;
        let admin = listeners.last().and_then(|(_, admin)| admin.local_addr().ok());
        let node = Node::start(
            system::node_name(admin.map_or(0, |admin| admin.port())),
            config,
            config_path,
            inherited,
            metrics,
            resources,
        )
        .await?;
        let (running, addresses) = Running::start(node.clone(), listeners).map_err(cannot("start serving"))?;
        system::notify(&format!("MAINPID={}\nREADY=1", std::process::id()));
        inheritance
            .map(|inheritance| inheritance.accept(node))
            .transpose()
            .map_err(cannot("take over from the running process"))?;
        ready(&addresses);
        running.until_stopped(signals).await
    });
    control.shutdown_background();
    log.finish();
    result
}

fn cannot(what: &'static str) -> impl Fn(io::Error) -> ServerError {
    move |error| ServerError::System(what, error)
}

/// The client listeners in order, and the admin's last.
fn bind_all(config: &Config, mut inherited: Vec<Bound>) -> Result<Vec<Bound>, ServerError> {
    let wanted: Vec<SocketAddr> =
        config.listeners.iter().map(|listener| *listener.address).chain([*config.admin.address]).collect();
    let bind = |(index, address): (usize, &SocketAddr)| {
        if let Some(at) = inherited.iter().position(|(own, _)| own == address) {
            return Ok(inherited.remove(at));
        }
        let v6_only = wanted.iter().any(|other| other.is_ipv4() && other.port() == address.port());
        let bound = match listener::bind(*address, v6_only) {
            // Nobody asked for this port, so a second node on the machine need not stop over it.
            Err(error)
                if error.kind() == io::ErrorKind::AddrInUse
                    && index == config.listeners.len()
                    && !config.admin.address.at.is_written() =>
            {
                tracing::warn!(
                    "the default admin address {address} is taken, so a free port is used; set `admin.address`"
                );
                listener::bind(SocketAddr::new(address.ip(), 0), false)
            }
            bound => bound,
        };
        bound.map(|listener| (*address, listener)).map_err(|error| ServerError::Bind(*address, error))
    };
    wanted.iter().enumerate().map(bind).collect()
}

impl Running {
    fn start(node: Arc<Node>, listeners: Vec<Bound>) -> io::Result<(Self, Addresses)> {
        let config = &node.reloader.started_with;
        let threads = config.workers();
        let (limiter, draining) = (ConnectionLimiter::new(node.clone(), threads), CancellationToken::new());
        let runtimes: Vec<Handle> =
            (0..threads).map(|index| start_thread(format!("worker-{index}"))).collect::<io::Result<_>>()?;
        // A lone worker accepts for itself, which spares each connection a change of thread.
        let accepting = if threads == 1 { runtimes[0].clone() } else { start_thread("acceptor".to_owned())? };
        let semaphores = Semaphores::new(&node.metrics);
        let worker = |runtime: &Handle| {
            let proxy = Proxy::new(node.clone(), semaphores.clone(), runtime, draining.child_token());
            Worker::new(node.clone(), limiter.clone(), proxy, runtime.clone())
        };
        let workers: Vec<Arc<Worker>> = runtimes.iter().map(worker).collect();

        let mut addresses: Vec<SocketAddr> =
            listeners.iter().map(|(_, listener)| listener.local_addr()).collect::<io::Result<_>>()?;
        let https_port = config
            .listeners
            .iter()
            .position(|listener| listener.tls.is_some())
            .map_or(443, |index| addresses[index].port());
        let mut certificates = node.reloader.certificates.iter();
        let mut acceptors = Vec::new();
        for (index, settings) in config.listeners.iter().enumerate() {
            let tls = settings
                .tls
                .as_ref()
                .and_then(|_| certificates.next())
                .map(|(_, own)| Acceptors::new(own.clone()))
                .transpose()
                .map_err(io::Error::other)?;
            tracing::info!("listening on {}://{}", if tls.is_some() { "https" } else { "http" }, addresses[index]);
            let settings = ListenerConfig {
                tls,
                proxy_protocol: *settings.proxy_protocol,
                redirect_to: settings
                    .redirect_to_https
                    .then(|| settings.redirect_port.as_ref().map_or(https_port, |port| port.0 as u16)),
            };
            let acceptor = Acceptor {
                listener: listeners[index].1.try_clone()?,
                settings: Arc::new(settings),
                workers: workers.clone(),
                limiter: limiter.clone(),
                metrics: node.metrics.clone(),
            };
            acceptors.push(accepting.spawn(acceptor.run(draining.clone())));
        }
        let direct = config.listeners.iter().zip(&addresses).filter(|(listener, _)| !*listener.proxy_protocol);
        node.kernel_bans.start(direct.map(|(_, address)| *address).collect());
        node.acme.start();
        let admin_listener: TcpListener = listeners[config.listeners.len()].1.try_clone()?;
        let admin = tokio::spawn(admin::serve(node.clone(), tokio::net::TcpListener::from_std(admin_listener)?));
        let addresses = Addresses { admin: addresses.remove(config.listeners.len()), listeners: addresses };
        tracing::info!(
            "admin on http://{}; {threads} thread(s), room for {} connections",
            addresses.admin,
            node.account.capacity(&node.snapshot().config)
        );
        Ok((Running { node, limiter, listeners: Arc::new(listeners), acceptors, admin, draining }, addresses))
    }
}

/// A thread with a runtime of its own. Connections stay on the thread that they start on.
fn start_thread(name: String) -> io::Result<Handle> {
    let runtime = Builder::new_current_thread().enable_all().max_blocking_threads(DISK_THREADS).build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new().name(name).spawn(move || runtime.block_on(return_memory()))?;
    Ok(handle)
}

/// The allocator gives freed memory back only as a thread allocates, which an idle one never does.
async fn return_memory() {
    loop {
        tokio::time::sleep(RETURN_MEMORY_EVERY).await;
        mimalloc::collect(false);
    }
}
