//! One connection to the server that holds the data: standalone, behind Sentinel, or a cluster.

use std::io;
use std::time::Duration;

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster_async::ClusterConnection;
use redis::cluster_routing::{Route, RoutingInfo, SingleNodeRoutingInfo, SlotAddr};
use redis::{Cmd, ErrorKind, FromRedisValue, RedisResult, Script, ServerErrorKind};

use super::shard::Shard;

#[derive(Clone)]
pub enum Link {
    Single(MultiplexedConnection),
    /// To a service that hides its shards behind one address, but takes no call with keys in two slots.
    Proxy(MultiplexedConnection),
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
            Link::Single(mut connection) | Link::Proxy(mut connection) => {
                connection.req_packed_command(command).await?
            }
            Link::Cluster(mut connection) => connection.req_packed_command(command).await?,
        };
        Ok(T::from_redis_value(value.extract_error()?)?)
    }

    /// The primaries, as the one of `asked` knows them, or any. Outside a cluster there is one.
    pub async fn shards(&self, asked: Option<&Shard>) -> RedisResult<Vec<Shard>> {
        let Link::Cluster(mut connection) = self.clone() else { return Ok(vec![Shard::whole()]) };
        let route = asked.map_or(SingleNodeRoutingInfo::Random, |shard| {
            SingleNodeRoutingInfo::SpecificNode(Route::with_key(hex::encode(shard.lane()), SlotAddr::Master))
        });
        let question = redis::cmd("CLUSTER").arg("SLOTS").clone();
        Shard::parse_all(connection.route_command(question, RoutingInfo::SingleNode(route)).await?)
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
