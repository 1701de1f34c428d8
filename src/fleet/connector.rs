//! Opens connections to Redis with the configured credentials and certificates.

use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionInfo, RedisResult, TlsCertificates};

use super::link::within;
use crate::config::Redis;

/// The least time allowed for a connection, which takes several round trips.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Connector {
    pub config: Redis,
}

impl Connector {
    pub async fn single(&self, info: ConnectionInfo) -> RedisResult<MultiplexedConnection> {
        let info = info.set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let client = match self.certificates() {
            Some(certificates) => Client::build_with_tls(info, certificates)?,
            None => Client::open(info)?,
        };
        let settings = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        within(self.patience(), client.get_multiplexed_async_connection_with_config(&settings)).await
    }

    pub async fn cluster(&self, nodes: Vec<ConnectionInfo>) -> RedisResult<ClusterConnection> {
        let mut builder = ClusterClient::builder(nodes.into_iter().map(|node| self.with_credentials(node)))
            .tcp_settings(TcpSettings::default().set_nodelay(true))
            .connection_timeout(self.patience())
            // The client's own questions would wait for a frozen node for ever. This outlasts a blocking read.
            .response_timeout(self.patience() * 2)
            // Enough to follow a moved slot. Anything slower is the breaker's business.
            .retries(3)
            .min_retry_wait(5)
            .max_retry_wait(20);
        if let Some(certificates) = self.certificates() {
            builder = builder.certs(certificates);
        }
        within(self.patience() * 6, builder.build()?.get_async_connection()).await
    }

    pub fn patience(&self) -> Duration {
        CONNECT_TIMEOUT.max(*self.config.timeout * 4)
    }

    pub fn with_credentials(&self, info: ConnectionInfo) -> ConnectionInfo {
        let mut settings = info.redis_settings().clone().set_skip_set_lib_name();
        if let Some(username) = self.config.username.as_ref().filter(|name| !name.is_empty()) {
            settings = settings.set_username(username);
        }
        if let Some(password) = self.config.password.as_ref().filter(|password| !password.0.is_empty()) {
            settings = settings.set_password(&password.0);
        }
        info.set_redis_settings(settings)
    }

    fn certificates(&self) -> Option<TlsCertificates> {
        let tls = self.config.tls.as_ref()?;
        let client = tls.client.as_ref();
        Some(TlsCertificates {
            root_cert: tls.ca.as_ref().map(|ca| ca.file.text.as_bytes().to_vec()),
            client_tls: client.map(|files| ClientTlsConfig {
                client_cert: files.cert.text.as_bytes().to_vec(),
                client_key: files.key.text.as_bytes().to_vec(),
            }),
        })
    }
}
