//! Finds the servers that hold the data, and makes links to them.

use std::sync::Arc;

use parking_lot::Mutex;
use redis::{ConnectionAddr, ConnectionInfo, ErrorKind, IntoConnectionInfo, RedisResult, Value};

use super::connector::Connector;
use super::keys::Keys;
use super::link::{Link, within};
use super::sentinels::Sentinels;
use super::shard::{Place, Shard};
use crate::config::Redis;

pub struct Dialer {
    connector: Connector,
    sentinels: Sentinels,
    /// Under Sentinel: the primary that was dialled last.
    primary: Option<Place>,
    /// A cluster's primaries as last seen, which lead to it when the servers in the file are gone.
    seeds: Arc<Mutex<Vec<Place>>>,
}

impl Dialer {
    pub fn new(config: &Redis) -> Self {
        let (sentinels, primary, seeds) = Default::default();
        Dialer { connector: Connector { config: config.clone() }, sentinels, primary, seeds }
    }

    /// One that shares what this one learns of a cluster.
    pub fn sibling(&self) -> Self {
        Dialer { seeds: self.seeds.clone(), ..Dialer::new(&self.connector.config) }
    }

    pub fn remember(&self, shards: &[Shard]) {
        let primaries = shards.iter().map(|shard| shard.primary.clone());
        *self.seeds.lock() = primaries.filter(|(host, _)| !host.is_empty()).collect();
    }

    pub async fn dial(&mut self) -> RedisResult<Link> {
        let config = &self.connector.config;
        let urls = config.urls().map(|url| url.as_str().into_connection_info()).collect::<RedisResult<Vec<_>>>()?;
        let first = urls.first().cloned().ok_or((ErrorKind::InvalidClientConfig, "no URL"))?;
        if let Some(database) = config.sentinel.as_ref().map(|sentinel| sentinel.database.0) {
            let settings = redis::RedisConnectionInfo::default().set_db(database.into());
            let info = moved(&first, self.choose_primary().await?).set_redis_settings(settings);
            return self.connector.single(self.connector.with_credentials(info)).await.map(Link::Single);
        }
        let is_known_cluster = config.cluster.is_some() || !self.seeds.lock().is_empty();
        if !is_known_cluster && let Some(link) = self.unless_cluster(first.clone()).await? {
            return Ok(link);
        }
        let learned = self.seeds.lock().clone().into_iter().map(|place| moved(&first, place));
        let learned: Vec<_> = learned.filter(|seed| urls.iter().all(|url| url.addr() != seed.addr())).collect();
        self.connector.cluster([urls, learned].concat()).await.map(Link::Cluster)
    }

    /// Whether more sentinels now name another primary. The old one can go on taking writes for
    /// some seconds after a failover, so its errors alone would come too late.
    pub async fn primary_moved(&mut self) -> bool {
        let Ok(votes) = self.sentinels.poll(&self.connector).await else { return false };
        let own = votes.iter().find(|(place, _)| Some(place) == self.primary.as_ref());
        votes.first().is_some_and(|(_, most)| own.is_none_or(|(_, own)| own < most))
    }

    /// The one that most sentinels name. In a tie, it is not the one that was tried last.
    async fn choose_primary(&mut self) -> RedisResult<Place> {
        let votes = self.sentinels.poll(&self.connector).await?;
        let best = votes.into_iter().max_by_key(|(place, count)| (*count, Some(place) != self.primary.as_ref()));
        Ok(self.primary.insert(best.unwrap_or_default().0).clone())
    }

    /// Managed services give one host name for what is a cluster. `None` if this is one.
    async fn unless_cluster(&self, info: ConnectionInfo) -> RedisResult<Option<Link>> {
        let connection = self.connector.single(self.connector.with_credentials(info)).await?;
        let (link, keys) = (Link::Single(connection.clone()), Keys::new(&self.connector.config.prefix.0));
        let ask = async |command: &redis::Cmd| within(self.connector.patience(), link.run::<Value>(command)).await;
        let two_slots = [keys.probe([0; 16]), keys.shared("probe")];
        match ask(redis::cmd("EVAL").arg("return 1").arg(2).arg(&two_slots)).await {
            Err(error) if error.is_io_error() => return Err(error),
            Err(error) if matches!(error.code(), Some("CROSSSLOT" | "MOVED" | "CLUSTERDOWN")) => {}
            _ => return Ok(Some(link)),
        }
        match ask(redis::cmd("CLUSTER").arg("SLOTS")).await {
            Ok(_) => Ok(None),
            Err(error) if error.is_io_error() => Err(error),
            Err(error) if error.code() == Some("NOPERM") => {
                Err((ErrorKind::Client, "`redis.url` is a cluster: give the user +cluster|slots +ping +asking").into())
            }
            Err(_) => Ok(Some(Link::Proxy(connection))),
        }
    }
}

/// The same settings for another server.
fn moved(info: &ConnectionInfo, (host, port): Place) -> ConnectionInfo {
    info.clone().set_addr(match *info.addr() {
        ConnectionAddr::TcpTls { insecure, .. } => ConnectionAddr::TcpTls { host, port, insecure, tls_params: None },
        _ => ConnectionAddr::Tcp(host, port),
    })
}
