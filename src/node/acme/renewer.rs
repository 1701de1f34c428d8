//! Keeps one name's certificate in date.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Semaphore, mpsc};
use tokio::time::{Instant, sleep};

use super::lock::{NotLocked, with_lock};
use super::store::Store;
use crate::acme::{self, Authority, Task, Trouble, next_task, now};
use crate::config::{Certificate, Config, Kernel};
use crate::state::acme::{ACCOUNT, Account, Method};

const TICK: Duration = Duration::from_millis(500);
/// Before a first order, the other nodes get this long to put back what Redis may have lost.
const RESTORE_TIME: Duration = Duration::from_secs(2);
/// For the kernel's set of bans to be lifted.
const KERNEL_TIME: Duration = Duration::from_secs(1);
/// A node that urgently needs a certificate waits this long for Redis, and up to as long again for each other node.
const REDIS_PATIENCE: Duration = Duration::from_secs(10);
/// How often an attempt goes on after the authority has rejected three nonces in a row.
const MAX_RESUMES: usize = 30;

#[derive(Clone)]
pub struct Renewer {
    pub store: Arc<Store>,
    pub name: String,
    /// For the names that are being worked on.
    pub places: Arc<Semaphore>,
    pub registering: Arc<Mutex<()>>,
}

impl Renewer {
    pub async fn run(self) {
        let mut alone_from: Option<Instant> = None;
        loop {
            if self.due().is_some() {
                let _place = self.places.acquire().await;
                let alone = self.is_urgent() && alone_from.is_some_and(|from| Instant::now() > from);
                alone_from = match with_lock(&self.store, &self.name, alone, self.work(alone)).await {
                    Err(NotLocked::NoRedis) => alone_from.or_else(|| Some(self.begin_waiting_for_redis())),
                    _ => None,
                };
            }
            sleep(TICK).await;
        }
    }

    fn due(&self) -> Option<Task> {
        self.store.look(&self.name, next_task).filter(|(at, _)| *at <= now()).map(|(_, task)| task)
    }

    /// There is no certificate, or it has under a sixth of its life left.
    fn is_urgent(&self) -> bool {
        let issued = self.store.get(&self.name).certificate;
        issued.is_none_or(|it| it.not_after.saturating_sub(now()) < it.not_after.saturating_sub(it.not_before) / 6)
    }

    fn begin_waiting_for_redis(&self) -> Instant {
        if self.due() == Some(Task::Order) {
            tracing::warn!("the order for {} waits for Redis, so that the fleet places only one", self.name);
        }
        Instant::now() + REDIS_PATIENCE.mul_f64(1.0 + fastrand::f64() * self.store.services.members().len() as f64)
    }

    async fn work(&self, alone: bool) {
        let (store, name, snapshot) = (&self.store, &*self.name, self.store.services.snapshot());
        if store.get(name).stamp == 0 && store.services.fleet.is_some() {
            sleep(RESTORE_TIME).await;
            store.share().await;
        }
        let authority = Authority::new(&snapshot.config.acme);
        match self.due().filter(|_| snapshot.config.acme.directory == store.directory) {
            Some(Task::AskAdvice) => self.ask_advice(&authority).await,
            Some(Task::Order) => {
                let ordered = self.order(&authority, &snapshot.config, alone).await;
                let result = if ordered.is_ok() { "issued" } else { "failed" };
                store.services.metrics.acme_orders.with_label_values(&[result]).inc();
                if let Err(trouble) = ordered {
                    self.note_failure(&trouble, authority.retry_after()).await;
                }
            }
            None => {}
        }
    }

    async fn ask_advice(&self, authority: &Authority<'_>) {
        let advice = match (self.store.get(ACCOUNT).account, self.store.get(&self.name).certificate) {
            (Some(mut account), Some(issued)) => authority.advice(&mut account, &issued).await.ok(),
            _ => None,
        };
        let change = self.store.change(&self.name, |record| {
            if let Some(issued) = &mut record.certificate {
                acme::advised(issued, advice, now());
            }
        });
        let _ = change.await;
    }

    async fn order(&self, authority: &Authority<'_>, config: &Config, alone: bool) -> Result<(), Trouble> {
        let (store, name) = (&self.store, &*self.name);
        // A renewal goes ahead on a full disk, or the site would go down.
        if let (Err(error), None) = (store.change(name, |_| {}).await, store.get(name).certificate) {
            return Err(Trouble::Unsaved(store.folder.0.clone(), error));
        }
        tracing::info!("ordering a certificate for {name} from {}", store.directory.0);
        let (mut resumes, mut has_new_account) = (0, false);
        loop {
            let account = store.get(ACCOUNT).account;
            match self.attempt(authority, config, alone).await {
                Err(trouble) if trouble.is("badNonce") && resumes < MAX_RESUMES => resumes += 1,
                Err(trouble) if trouble.is_lost_account() && !has_new_account => {
                    has_new_account = true;
                    if store.get(ACCOUNT).account == account {
                        let _ = store.change(ACCOUNT, |record| record.account = None).await;
                    }
                }
                done => return done,
            }
        }
    }

    async fn attempt(&self, authority: &Authority<'_>, config: &Config, alone: bool) -> Result<(), Trouble> {
        let (store, name, mut stored) = (&self.store, &*self.name, self.account(authority, alone).await?);
        let (before, account, record) = (stored.clone(), authority.sign_in(&mut stored).await?, store.get(name));
        if stored != before {
            let _ = store.change(ACCOUNT, |record| record.account = Some(stored)).await;
        }
        let has_plain_http = config.listeners.iter().any(|listener| listener.tls.is_none());
        let first = record.method.unwrap_or(if has_plain_http { Method::Http01 } else { Method::TlsAlpn01 });
        let (notes, mut inbox): (acme::Notes, _) = mpsc::channel(1);
        let obtain = async {
            let notes = notes;
            acme::obtain(&account, name, &record, first, &notes).await
        };
        let keep_notes = async {
            while let Some((order, challenge, _done)) = inbox.recv().await {
                let is_challenge = challenge.is_some();
                let _ = store.change(name, |record| (record.order, record.challenge) = (order, challenge)).await;
                if is_challenge {
                    self.await_fleet(config).await;
                }
            }
        };
        let (chain, order) = tokio::join!(obtain, keep_notes).0?;
        let certificate = Certificate::parse(name, &chain, &order.key)?;
        let issued = acme::issued(chain, order.key, &certificate, record.certificate.as_ref(), now());
        let change = store.change(name, |record| {
            (record.certificate, record.method) = (Some(issued), Some(order.method));
            (record.order, record.challenge, record.failure) = (None, None, None);
        });
        let _ = change.await;
        tracing::info!("obtained a certificate for {name}, valid until {}", super::time(certificate.not_after));
        Ok(())
    }

    /// Until every node would answer the challenge.
    async fn await_fleet(&self, config: &Config) {
        if let Some(fleet) = &self.store.services.fleet {
            fleet.await_confirmations().await;
        }
        if config.bans.kernel == Kernel::Nftables {
            sleep(KERNEL_TIME).await;
        }
    }

    /// The fleet has one, since an external account's key may be good for only one.
    async fn account(&self, authority: &Authority<'_>, alone: bool) -> Result<Account, Trouble> {
        let (store, _one_at_a_time) = (&self.store, self.registering.lock().await);
        let register = async || {
            if let Some(account) = store.get(ACCOUNT).account {
                return Ok(account);
            }
            let account = authority.register().await?;
            let _ = store.change(ACCOUNT, |record| record.account = Some(account.clone())).await;
            Ok(account)
        };
        while store.get(ACCOUNT).account.is_none() {
            match with_lock(store, ACCOUNT, alone, register()).await {
                Ok(registered) => return registered,
                Err(NotLocked::Taken) => sleep(TICK).await,
                Err(NotLocked::NoRedis) => break,
            }
        }
        register().await
    }

    async fn note_failure(&self, trouble: &Trouble, retry_after: i64) {
        let (name, record) = (&self.name, self.store.get(&self.name));
        let mut failure = acme::failed(record.failure.as_ref(), trouble, retry_after, now());
        if self.store.is_unreadable(name).await {
            failure.fix =
                "give every node the same `shield.secrets`, since this one cannot read the fleet's certificate"
                    .to_owned();
        }
        let stays =
            record.certificate.map(|it| format!("; the one in use has the expiry {}", super::time(it.not_after)));
        tracing::error!(
            "cannot obtain a certificate for {name}: {}. Likely fix: {}. The next try is at {}{}",
            failure.reason,
            failure.fix,
            super::time(failure.retry_at),
            stays.unwrap_or_default()
        );
        let change = self.store.change(name, |record| {
            (record.challenge, record.failure) = (None, Some(failure));
            record.order.take_if(|_| matches!(trouble, Trouble::Unusable(_)) || trouble.is("badCSR"));
        });
        let _ = change.await;
    }
}
