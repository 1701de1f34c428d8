//! One connection to the server that holds the data: standalone, behind Sentinel, or a cluster.

use std::io;
use std::time::Duration;

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, Cmd, ConnectionAddr, ConnectionInfo, FromRedisValue,
    IntoConnectionInfo,
};
use redis::{ErrorKind, RedisError, RedisResult, Script, ServerErrorKind, TlsCertificates};

use crate::config::Redis;

/// The least time allowed for a connection, which takes several round trips.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub enum Link {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

/// A Lua script, sent by its hash and in full only to a server that lacks it.
pub struct Lua {
    source: String,
    hash: String,
}

impl Lua {
    pub fn new(source: &str) -> Self {
        Lua { source: source.to_owned(), hash: Script::new(source).get_hash().to_owned() }
    }
}

impl Link {
    pub async fn run<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        let value = match self.clone() {
            Link::Single(mut connection) => connection.req_packed_command(command).await?,
            Link::Cluster(mut connection) => connection.req_packed_command(command).await?,
        };
        Ok(T::from_redis_value(value.extract_error()?)?)
    }

    pub async fn eval<T: FromRedisValue>(
        &self,
        script: &Lua,
        keys: &[String],
        arguments: &[Vec<u8>],
    ) -> RedisResult<T> {
        let command = |name: &str, body: &str| {
            let mut command = redis::cmd(name);
            command.arg(body).arg(keys.len()).arg(keys);
            for argument in arguments.iter() {
                command.arg(&argument[..]);
            }
            command
        };
        match self.run(&command("EVALSHA", &script.hash)).await {
            Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                self.run(&command("EVAL", &script.source)).await
            }
            result => result,
        }
    }
}

/// The client's own timeouts leave gaps, such as the wait for a reconnect, so every call gets this one.
pub async fn within<T>(limit: Duration, call: impl Future<Output = RedisResult<T>>) -> RedisResult<T> {
    let late = || {
        io::Error::new(io::ErrorKind::TimedOut, format!("no answer within {}", humantime::format_duration(limit)))
            .into()
    };
    tokio::time::timeout(limit, call).await.unwrap_or_else(|_| Err(late()))
}

/// Makes links. Under Sentinel it also knows where the primary was last.
pub struct Dialer {
    config: Redis,
    /// The sentinel that answered last, and the connection to it.
    sentinel: (usize, Option<Link>),
    primary: Option<(String, u16)>,
}

impl Dialer {
    pub fn new(config: &Redis) -> Self {
        Dialer { config: config.clone(), sentinel: (0, None), primary: None }
    }

    pub async fn dial(&mut self) -> RedisResult<Link> {
        let mut urls =
            self.config.urls().map(|url| url.as_str().into_connection_info()).collect::<RedisResult<Vec<_>>>()?;
        if self.config.cluster.is_some() {
            return self.cluster(urls).await;
        }
        let mut info = urls.pop().ok_or((ErrorKind::InvalidClientConfig, "no URL"))?;
        if let Some(database) = self.config.sentinel.as_ref().map(|sentinel| sentinel.database.0) {
            let (host, port) = self.ask_sentinels().await?;
            self.primary = Some((host.clone(), port));
            let address = match info.addr().clone() {
                ConnectionAddr::TcpTls { insecure, .. } => {
                    ConnectionAddr::TcpTls { host, port, insecure, tls_params: None }
                }
                _ => ConnectionAddr::Tcp(host, port),
            };
            info = info
                .set_addr(address)
                .set_redis_settings(redis::RedisConnectionInfo::default().set_db(database.into()));
        }
        self.single(self.with_credentials(info)).await
    }

    /// Whether the sentinels now name another primary. The old one can go on taking writes for
    /// some seconds after a failover, so its errors alone would come too late.
    pub async fn primary_moved(&mut self) -> bool {
        self.config.sentinel.is_some() && self.ask_sentinels().await.is_ok_and(|primary| Some(primary) != self.primary)
    }

    async fn ask_sentinels(&mut self) -> RedisResult<(String, u16)> {
        let mut result = Err(RedisError::from((ErrorKind::EmptySentinelList, "no sentinel")));
        let Some(config) = self.config.sentinel.clone() else { return result };
        for _ in 0..config.urls.len() {
            result = async {
                let link = match self.sentinel.1.take() {
                    Some(link) => link,
                    None => self.single(config.urls[self.sentinel.0].as_str().into_connection_info()?).await?,
                };
                let question = redis::cmd("SENTINEL").arg("get-master-addr-by-name").arg(&config.master).clone();
                let primary: Option<(String, u16)> = within(self.patience() / 2, link.run(&question)).await?;
                let primary =
                    primary.ok_or((ErrorKind::MasterNameNotFoundBySentinel, "the sentinel knows no such master"))?;
                self.sentinel.1 = Some(link);
                Ok(primary)
            }
            .await;
            if result.is_ok() {
                break;
            }
            self.sentinel.0 = (self.sentinel.0 + 1) % config.urls.len();
        }
        result
    }

    async fn single(&self, info: ConnectionInfo) -> RedisResult<Link> {
        let info = info.set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let client = match self.certificates() {
            Some(certificates) => Client::build_with_tls(info, certificates)?,
            None => Client::open(info)?,
        };
        let settings = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        within(self.patience(), client.get_multiplexed_async_connection_with_config(&settings)).await.map(Link::Single)
    }

    async fn cluster(&self, nodes: Vec<ConnectionInfo>) -> RedisResult<Link> {
        let mut builder = ClusterClient::builder(nodes.into_iter().map(|node| self.with_credentials(node)))
            .tcp_settings(TcpSettings::default().set_nodelay(true))
            .connection_timeout(self.patience())
            // Enough to follow a moved slot. Anything slower is the breaker's business.
            .retries(3)
            .min_retry_wait(5)
            .max_retry_wait(20);
        if let Some(certificates) = self.certificates() {
            builder = builder.certs(certificates);
        }
        within(self.patience() * 3, builder.build()?.get_async_connection()).await.map(Link::Cluster)
    }

    fn patience(&self) -> Duration {
        CONNECT_TIMEOUT.max(*self.config.timeout * 4)
    }

    fn with_credentials(&self, info: ConnectionInfo) -> ConnectionInfo {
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
