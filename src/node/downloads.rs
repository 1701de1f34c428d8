//! Keeps the lists that come from URLs up to date. No request and no start ever waits for one.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use url::Url;

use super::services::Services;
use crate::config::{Config, Download};
use crate::download::{DownloadError, download};
use crate::networks::{Edition, NetworkSet};
use crate::state::lists as copies;

const LOOK_EVERY: Duration = Duration::from_millis(500);
const MAX_AT_ONCE: usize = 4;
/// The wait after a failure doubles from the first of these to the second.
const RETRY: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(3600));
/// The share of all addresses that a list may gain at once.
const MAX_GROWTH: f64 = 1.0 / 64.0;
/// A list that stays shrunken or swollen for this long has really changed.
const CHANGE_IS_REAL_AFTER: Duration = Duration::from_secs(7 * 86_400);

pub struct Downloads {
    folder: Option<PathBuf>,
    sources: Mutex<HashMap<Url, Source>>,
}

#[derive(Default)]
struct Source {
    copy: Option<Arc<Edition<NetworkSet>>>,
    is_running: bool,
    /// The failures since the last success, and when the last of them ended.
    failed: Option<(u32, Instant)>,
}

#[derive(Debug, thiserror::Error)]
enum Rejection {
    #[error(transparent)]
    Failed(#[from] DownloadError),
    /// Its publisher did answer, and may ban those who ask again soon.
    #[error("{0}")]
    Suspect(String),
}

impl Downloads {
    pub fn new(config: &Config) -> Arc<Self> {
        Arc::new(Downloads { folder: config.state_dir.clone(), sources: Mutex::default() })
    }

    /// Gives each of a configuration's downloads the last good copy. It may block to read one.
    pub fn fill(&self, config: &Config) {
        for (_, list) in config.every_list() {
            for Download { url, latest } in &list.downloads {
                if !self.sources.lock().contains_key(url) {
                    let copy = self.folder.as_ref().and_then(|folder| copies::open(folder, url));
                    self.sources.lock().entry(url.clone()).or_insert(Source { copy, ..Source::default() });
                }
                if let Some(copy) = self.sources.lock().get(url).and_then(|source| source.copy.clone()) {
                    latest.replace(copy);
                }
            }
        }
    }

    /// Whether there is a copy, and the last attempt gave a good one.
    pub fn is_healthy(&self, url: &Url) -> bool {
        self.sources.lock().get(url).is_some_and(|source| source.copy.is_some() && source.failed.is_none())
    }

    pub async fn keep_fresh(self: Arc<Self>, services: Services) {
        loop {
            let (downloads, services) = (self.clone(), services.clone());
            let _ = tokio::task::spawn_blocking(move || downloads.start_those_due(&services)).await;
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    fn start_those_due(self: &Arc<Self>, services: &Services) {
        let snapshot = services.snapshot();
        self.fill(&snapshot.config);
        let (lists, mut sources) = (snapshot.config.every_list(), self.sources.lock());
        let wanted =
            || lists.iter().flat_map(|(name, list)| list.downloads.iter().map(move |it| (name, list, &it.url)));
        sources.retain(|url, source| source.is_running || wanted().any(|(.., wanted)| wanted == url));
        for (name, list, url) in wanted() {
            let running = sources.values().filter(|source| source.is_running).count();
            if let Some(source) =
                sources.get_mut(url).filter(|source| running < MAX_AT_ONCE && source.is_due(list.refresh))
            {
                source.is_running = true;
                let (downloads, services, name, url) = (self.clone(), services.clone(), name.clone(), url.clone());
                services.control.clone().spawn_blocking(move || downloads.refresh(&services, &name, &url));
            }
        }
    }

    fn refresh(&self, services: &Services, name: &str, url: &Url) {
        let before = self.sources.lock().get(url).and_then(|source| source.copy.clone());
        let (result, date) =
            (download(url).map_err(Rejection::from).and_then(|set| judge(set, before.as_deref())), SystemTime::now());
        let host = url.host_str().unwrap_or_default();
        match (&result, &self.folder) {
            (Ok(set), Some(folder)) => {
                if let Err(error) = copies::save(folder, url, set, date) {
                    tracing::warn!("cannot keep a copy of the list {name} in `state_dir`: {error}");
                }
            }
            (Ok(_), None) => {}
            (Err(why), _) => {
                let stands = if before.is_some() { "its last good copy stands" } else { "it stays empty" };
                tracing::warn!("the list {name} was not renewed from {host}, so {stands}: {why}");
            }
        }
        let count = result.as_ref().ok().map(NetworkSet::len);
        if let Some(source) = self.sources.lock().get_mut(url) {
            source.note(result, date);
        }
        let snapshot = services.snapshot();
        self.fill(&snapshot.config);
        if let Some(count) = count.filter(|count| before.is_none_or(|before| before.value.len() != *count)) {
            tracing::info!("the list {name} has {count} networks from {host}");
            snapshot.warn_of_covered_proxy(name);
        }
    }
}

impl Source {
    fn is_due(&self, refresh: Duration) -> bool {
        let is_over = match self.failed {
            Some((failures, at)) => at.elapsed() >= (RETRY.0 * (1 << failures.min(16)) / 2).min(RETRY.1).min(refresh),
            None => self.copy.as_deref().and_then(age).is_none_or(|age| age >= refresh),
        };
        is_over && !self.is_running
    }

    fn note(&mut self, result: Result<NetworkSet, Rejection>, date: SystemTime) {
        let failures = self.failed.map_or(0, |(failures, _)| failures);
        self.is_running = false;
        self.failed = match result {
            Ok(value) => {
                self.copy = Some(Arc::new(Edition { value, date: Some(date), stamp: None }));
                None
            }
            Err(Rejection::Failed(_)) => Some((failures.saturating_add(1), Instant::now())),
            Err(Rejection::Suspect(_)) => Some((u32::MAX, Instant::now())),
        };
    }
}

fn judge(set: NetworkSet, before: Option<&Edition<NetworkSet>>) -> Result<NetworkSet, Rejection> {
    let recent = before.filter(|before| age(before).is_none_or(|age| age < CHANGE_IS_REAL_AFTER));
    let share = set.share_of_addresses();
    let why = match recent.map(|before| &before.value) {
        _ if set.is_empty() => "it is empty".to_owned(),
        _ if share >= 1.0 => "it covers every address".to_owned(),
        Some(before) if set.len() * 2 <= before.len() => {
            format!("it has shrunk from {} networks to {}", before.len(), set.len())
        }
        Some(before) if share - before.share_of_addresses() > MAX_GROWTH => {
            format!("it has grown to cover {:.0}% of all addresses", share * 100.0)
        }
        _ => return Ok(set),
    };
    Err(Rejection::Suspect(why))
}

/// `None` if it is dated in the future.
fn age(copy: &Edition<NetworkSet>) -> Option<Duration> {
    copy.date?.elapsed().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(count: u8) -> NetworkSet {
        (0..count).map(|n| ipnet::IpNet::from(std::net::IpAddr::from([192, 0, 2, n]))).collect()
    }

    #[test]
    fn a_list_may_shrink_by_less_than_half_or_after_a_week_but_never_to_nothing() {
        let days_old = |days: u64| Edition {
            value: set(10),
            date: Some(SystemTime::now() - Duration::from_secs(days * 86_400)),
            stamp: None,
        };
        let is_taken = |count, days| judge(set(count), Some(&days_old(days))).is_ok();
        assert!(is_taken(6, 0) && !is_taken(5, 6) && is_taken(1, 8) && !is_taken(0, 8));
    }
}
