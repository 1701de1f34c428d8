//! Signals: reload, upgrade, and draining.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Instant, timeout};

use super::upgrade::Successor;
use super::{Running, system};
use crate::engine::micros;

const DRAIN_POLL: Duration = Duration::from_millis(20);
/// A connection that is in use sends its next request within this, and is told with the answer that
/// it is the last. Closing it unasked could cross that request on the wire.
const IDLE_GRACE: Duration = Duration::from_millis(250);

pub struct Signals {
    reload: Signal,
    upgrade: Signal,
    stop: [Signal; 3],
    /// Log rotation sends this by habit. Unhandled, it would end the process.
    _ignored: Signal,
}

impl Signals {
    pub fn listen() -> io::Result<Self> {
        Ok(Signals {
            reload: signal(SignalKind::hangup())?,
            upgrade: signal(SignalKind::user_defined2())?,
            stop: [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?, signal(SignalKind::quit())?],
            _ignored: signal(SignalKind::user_defined1())?,
        })
    }
}

async fn any([a, b, c]: &mut [Signal; 3]) {
    tokio::select! {
        _ = a.recv() => {}
        _ = b.recv() => {}
        _ = c.recv() => {}
    }
}

impl Running {
    pub(super) async fn until_stopped(mut self, mut signals: Signals) {
        let successor = loop {
            tokio::select! {
                () = any(&mut signals.stop) => break None,
                _ = signals.reload.recv() => drop(self.node.reloader.reload().await),
                _ = signals.upgrade.recv() => match self.upgrade().await {
                    Ok(successor) => break Some(successor),
                    Err(error) => tracing::error!("upgrade failed, so this process goes on: {error}"),
                },
            }
        };
        self.node.start_draining();
        self.draining.cancel();
        self.listeners = Arc::default();
        self.node.kernel_bans.stop(successor.is_some()).await;
        let limits = self.node.snapshot().config.connections.clone();
        match &successor {
            Some(successor) => {
                tracing::info!("process {} has taken over; this one ends with its last connection", successor.id);
                self.admin.abort();
                successor.update(&self.node);
            }
            None => {
                system::notify("STOPPING=1");
                tracing::info!("draining {} connection(s)", self.limiter.open());
            }
        }
        for acceptor in std::mem::take(&mut self.acceptors) {
            let _ = acceptor.await;
        }
        // A stop signal cuts each stage short: the wait after an upgrade, and then the drain.
        if successor.is_none() || self.drain(*limits.upgrade_timeout, false, &mut signals).await {
            self.drain(*limits.drain_timeout, true, &mut signals).await;
        }
        if self.limiter.open() > 0 {
            tracing::warn!("closing {} connection(s) that did not finish", self.limiter.open());
        }
        if let Some(successor) = &successor {
            successor.update(&self.node);
        }
        self.node.stop().await;
    }

    /// Waits for the connections to end. True if a stop signal came first.
    async fn drain(&self, patience: Duration, close_idle: bool, signals: &mut Signals) -> bool {
        let deadline = Instant::now() + patience;
        while self.limiter.open() > 0 && Instant::now() < deadline {
            if close_idle {
                self.limiter.close_idle(micros(IDLE_GRACE));
            }
            if timeout(DRAIN_POLL, any(&mut signals.stop)).await.is_ok() {
                return true;
            }
        }
        false
    }

    async fn upgrade(&self) -> io::Result<Successor> {
        tracing::info!(target: "tanggul::audit", "starting the new binary");
        let (node, listeners) = (self.node.clone(), self.listeners.clone());
        tokio::task::spawn_blocking(move || {
            let Some(journal) = &node.bans.journal else { return Successor::start(&listeners, &node) };
            journal.release();
            Successor::start(&listeners, &node).inspect_err(|_| journal.resume())
        })
        .await?
    }
}
