//! Signals: reload, upgrade, and draining.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Instant, timeout};

use super::error::ServerError;
use super::upgrade::Successor;
use super::{Running, system};
use crate::engine::micros;
use crate::fleet::NodeState;

const DRAIN_POLL: Duration = Duration::from_millis(20);
/// A connection that is in use sends its next request within this, and is told with the answer that
/// it is the last. Closing it unasked could cross that request on the wire.
const IDLE_GRACE: Duration = Duration::from_millis(250);

/// How long requests get to finish when nothing listens any more, and a restart waits for this process.
const LAST_WORDS: Duration = Duration::from_secs(1);

pub struct Signals {
    reload: Signal,
    upgrade: Signal,
    stop: [Signal; 3],
    /// Log rotation sends one by habit, and a file at its size limit the other. Unhandled, they end the process.
    _ignored: [Signal; 2],
}

impl Signals {
    pub fn listen() -> io::Result<Self> {
        Ok(Signals {
            reload: signal(SignalKind::hangup())?,
            upgrade: signal(SignalKind::user_defined2())?,
            stop: [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?, signal(SignalKind::quit())?],
            _ignored: [
                signal(SignalKind::user_defined1())?,
                signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?,
            ],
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
    pub(super) async fn until_stopped(mut self, mut signals: Signals) -> Result<(), ServerError> {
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
        self.node.presence.set_state(if successor.is_some() { NodeState::Stopped } else { NodeState::Draining }).await;
        self.node.kernel_bans.stop(successor.is_some()).await;
        let limits = self.node.snapshot().config.connections.clone();
        match &successor {
            Some(successor) => {
                tracing::info!("process {} has taken over; this one ends with its last connection", successor.id);
                self.admin.abort();
                successor.update(&self.node);
                tokio::spawn(self.node.cache.close_disk());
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
        let death = || successor.as_ref().and_then(Successor::death);
        let goes_on = || death().is_none();
        if successor.is_none() || self.drain(*limits.upgrade_timeout, false, goes_on, &mut signals).await {
            self.drain(*limits.drain_timeout, true, goes_on, &mut signals).await;
        }
        // systemd does not see the death of another process's child, so it is shown this one's.
        if death().is_some() {
            system::notify(&format!("MAINPID={}", std::process::id()));
            self.drain(LAST_WORDS, true, || true, &mut signals).await;
        }
        if self.limiter.open() > 0 {
            tracing::warn!("closing {} connection(s) that did not finish", self.limiter.open());
        }
        if let Some(successor) = &successor {
            successor.update(&self.node);
        }
        self.node.stop().await;
        death().map_or(Ok(()), |status| Err(ServerError::SuccessorDied(status)))
    }

    /// Waits for the connections to end. True if a stop signal came first.
    async fn drain(
        &self,
        patience: Duration,
        close_idle: bool,
        goes_on: impl Fn() -> bool,
        signals: &mut Signals,
    ) -> bool {
        let deadline = Instant::now() + patience;
        while self.limiter.open() > 0 && Instant::now() < deadline && goes_on() {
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
