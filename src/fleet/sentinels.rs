//! Asks the sentinels where the primary is. One that was cut off during a failover still names the old one.

use std::cmp::Reverse;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::{ErrorKind, IntoConnectionInfo, RedisError, RedisResult};

use super::connector::Connector;
use super::link::{Link, within};
use super::shard::Place;

#[derive(Default)]
pub struct Sentinels {
    /// In the order of the configuration.
    links: Vec<Option<Link>>,
}

impl Sentinels {
    /// The primaries that they name, each with its votes, the most first. It waits for no more than a majority.
    pub async fn poll(&mut self, connector: &Connector) -> RedisResult<Vec<(Place, usize)>> {
        let mut failure = RedisError::from((ErrorKind::EmptySentinelList, "no sentinel"));
        let Some(config) = &connector.config.sentinel else { return Err(failure) };
        self.links.resize(config.urls.len(), None);
        let ask = async |index: usize, link: Option<Link>| {
            let link = match link {
                Some(link) => link,
                None => Link::Single(connector.single(config.urls[index].as_str().into_connection_info()?).await?),
            };
            let question = redis::cmd("SENTINEL").arg("get-master-addr-by-name").arg(&config.master).clone();
            let primary: Option<Place> = within(connector.patience() / 2, link.run(&question)).await?;
            Ok((link, primary.ok_or((ErrorKind::MasterNameNotFoundBySentinel, "the sentinel knows no such master"))?))
        };
        let (links, ask) = (self.links.clone().into_iter().enumerate(), &ask);
        let mut answers: FuturesUnordered<_> =
            links.map(|(index, link)| async move { (index, ask(index, link).await) }).collect();
        let mut votes: Vec<(Place, usize)> = Vec::new();
        while votes.iter().all(|(_, count)| count * 2 <= config.urls.len())
            && let Some((index, answer)) = answers.next().await
        {
            match answer {
                Ok((link, primary)) => {
                    self.links[index] = Some(link);
                    match votes.iter_mut().find(|(known, _)| *known == primary) {
                        Some((_, count)) => *count += 1,
                        None => votes.push((primary, 1)),
                    }
                }
                Err(error) => (self.links[index], failure) = (None, error),
            }
        }
        votes.sort_by_key(|(_, count)| Reverse(*count));
        if votes.is_empty() { Err(failure) } else { Ok(votes) }
    }
}
