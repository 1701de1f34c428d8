//! The `redis` section.

use redis::IntoConnectionInfo;

use super::certificate::CertificateFiles;
use super::diagnostic::{Fault, quoted};
use super::files::Authorities;
use super::scalar::{Count, Period, Secret};
use super::value::{At, Several, scalar, section};

section! {
    pub struct Redis or url {
        /// A single server: redis://, rediss:// for TLS, or unix://.
        url: Option<RedisUrl>,
        /// A primary that Sentinel watches.
        sentinel: Option<Sentinel>,
        /// A Redis Cluster.
        cluster: Option<Cluster>,
        /// The ACL user on the servers that hold data, in place of one in a URL.
        username: Option<String>,
        /// The password on the servers that hold data, in place of one in a URL.
        password: Option<Secret>,
        /// Certificates for rediss:// URLs.
        tls: Option<At<RedisTls>>,
        /// The start of every key. Nodes with the same prefix are one fleet.
        prefix: Prefix = "tanggul",
        /// The longest that a request waits for Redis.
        timeout: Period = "50ms",
    }

    pub struct Sentinel {
        /// The name under which the sentinels know the primary.
        master: String,
        /// The sentinels, with their own credentials. With rediss:// the primary is reached by TLS too.
        urls: Several<RedisUrl>,
        /// The database number on the primary.
        database: Count<0> = "0",
    }

    pub struct Cluster {
        /// Some of the cluster's nodes.
        urls: Several<RedisUrl>,
    }

    pub struct RedisTls {
        /// PEM file of the authorities to trust. Default: the system's.
        ca: Option<Authorities>,
        /// The certificate that this node presents.
        client: Option<At<CertificateFiles>>,
    }
}

impl Redis {
    pub fn urls(&self) -> impl Iterator<Item = &RedisUrl> {
        let sentinels = self.sentinel.iter().flat_map(|sentinel| sentinel.urls.iter());
        self.url.iter().chain(sentinels).chain(self.cluster.iter().flat_map(|cluster| cluster.urls.iter()))
    }
}

/// A URL that the Redis client accepts. It may hold a password.
#[derive(Clone, Debug, PartialEq)]
pub struct RedisUrl(pub Secret);

impl RedisUrl {
    pub fn as_str(&self) -> &str {
        &self.0.0
    }

    pub fn is_tls(&self) -> bool {
        url::Url::parse(self.as_str()).is_ok_and(|url| matches!(url.scheme(), "rediss" | "valkeys"))
    }
}

/// Without braces, which would choose the slot on a cluster, and without pattern characters.
#[derive(Clone, Debug, PartialEq)]
pub struct Prefix(pub String);

scalar!(RedisUrl, |text| {
    let url = if text.contains("://") || text.is_empty() { text.to_owned() } else { format!("redis://{text}") };
    match url.as_str().into_connection_info() {
        Ok(_) => Ok(RedisUrl(Secret(url))),
        Err(_) => {
            let help =
                "write it like redis://127.0.0.1:6379/0; a password with special characters can go in `password`";
            Err(Fault { secret: text.contains('@'), ..Fault::new("this is not a Redis URL", help) })
        }
    }
});
scalar!(Prefix, |text| {
    let prefix = text.trim_end_matches(':');
    if prefix.is_empty()
        || prefix.len() > 64
        || !prefix.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-.:/".contains(&b))
    {
        return Err(Fault::new(
            format!("{} is not a valid prefix", quoted(text)),
            "use 1 to 64 letters, digits, `_`, `-`, `.`, `/` or `:`",
        ));
    }
    Ok(Prefix(prefix.to_owned()))
});
