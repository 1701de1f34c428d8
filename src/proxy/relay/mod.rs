//! Passes an ordinary request to its origin and the answer back, without a Pingora session.
//!
//! Pingora's proxy turns each head into two hash tables and runs each direction as a task behind a
//! channel, which costs more than everything else that a node does for a request. The relay copies
//! header lines from buffer to buffer. What it does not take goes through Pingora, and both follow the
//! same `headers` and `Attempts`.

mod body;
mod client;
mod order;
mod response;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use body::Body;
pub use client::{Client, Http1};
pub use order::Order;
use pingora::{Error, ErrorType, Result};
use response::Head;
#[cfg(feature = "fuzz")]
pub use response::read as read_response;

use super::answer::Reply;
use super::attempts::Attempts;
use super::exchange::RequestContext;
use super::gate::Worker;
use super::headers::check_codings;
use crate::cache::Visit;
use crate::upstream::{Connection, Connections, Endpoint};

pub enum Relayed {
    Whole,
    /// The origin has not answered, and the client is to be told this.
    Instead(Reply),
    /// The client has gone, or the answer broke off.
    Cut,
}

struct Relay<'a, C> {
    client: &'a mut C,
    exchange: &'a mut RequestContext,
    attempts: Attempts,
    /// Whether the client has been sent anything.
    told: bool,
    /// Where the body goes too, if it is being stored.
    fill: Option<Arc<Visit>>,
}

impl Worker {
    pub(super) async fn relay(
        &self,
        client: &mut impl Client,
        exchange: &mut RequestContext,
        order: &Order,
    ) -> Relayed {
        let Ok(permit) = exchange.enter_budget().await else { return Relayed::Instead(exchange.no_place()) };
        exchange.count();
        let mut relay = Relay { client, exchange, attempts: Attempts::default(), told: false, fill: None };
        relay.attempts.permit = permit;
        let Err(error) = relay.run(&self.origins, order).await else { return Relayed::Whole };
        match relay.attempts.fail(relay.exchange, &error) {
            Some(status) if relay.exchange.status.is_none() => Relayed::Instead(Reply::Status(status)),
            _ => Relayed::Cut,
        }
    }
}

impl<C: Client> Relay<'_, C> {
    async fn run(&mut self, origins: &Connections, order: &Order) -> Result<()> {
        loop {
            let now = self.exchange.node.clock.now();
            let endpoint = self.attempts.next(self.exchange, now)?.clone();
            let connection = match origins.to(&endpoint, now).await {
                Ok(connection) => connection,
                Err(_) if self.attempts.could_not_connect(self.exchange) => continue,
                Err(error) => return Err(error),
            };
            let reused = connection.is_reused();
            let Err(error) = self.attempt(origins, &endpoint, connection, order).await else { return Ok(()) };
            if !self.attempts.went_wrong(self.exchange, &error, order.idempotent && !self.told, reused) {
                return Err(error);
            }
        }
    }

    async fn attempt(
        &mut self,
        origins: &Connections,
        endpoint: &Endpoint,
        mut connection: Connection,
        order: &Order,
    ) -> Result<()> {
        self.exchange.ask_origin();
        connection.send(&order.bytes, endpoint.write_timeout()).await?;
        let (mut body, reusable) = loop {
            match response::read(&mut connection.unread, self.exchange.head_only, |head| self.pass_on(head))? {
                Some(Some(rest)) => break rest,
                Some(None) => self.client.send(self.exchange, Default::default(), false).await?,
                None if self.more(&mut connection, endpoint).await? => {}
                None => return Err(Error::new_up(ErrorType::ConnectionClosed)),
            }
        };
        let last = loop {
            let piece = body.take(&mut connection.unread)?;
            self.fill.take_if(|fill| !fill.append(&piece)).iter().for_each(|given_up| given_up.let_go());
            self.exchange.bytes += piece.len();
            if body.is_over() {
                break piece;
            }
            self.client.send(self.exchange, piece, false).await?;
            if !self.more(&mut connection, endpoint).await? {
                body.closed()?;
            }
        };
        // The origin is done with, however long the client takes over the rest.
        self.fill.iter().for_each(|fill| fill.store());
        self.attempts.permit = None;
        if reusable {
            origins.keep(connection, endpoint);
        } else {
            drop(connection);
        }
        self.client.send(self.exchange, last, true).await
    }

    /// Hands a head to the client. After the final one, returns its body and whether the origin's
    /// connection can take another request.
    fn pass_on(&mut self, head: &Head<'_>) -> Result<Option<(Body, bool)>> {
        if head.status < 200 {
            self.told |= self.client.interim(head);
            return Ok(None);
        }
        let coded = if matches!(head.body, Body::Left(_)) { Ok(()) } else { check_codings(head.codings()) };
        let mut cache_status = None;
        if let Some(mut caching) = self.exchange.caching.take() {
            self.fill = caching.on_relayed_response(|| head.for_cache(), coded.is_ok(), self.exchange);
            cache_status = Some(caching.status(self.fill.is_some(), self.exchange.started));
            self.exchange.caching = Some(caching);
        }
        coded?;
        self.attempts.answered(self.exchange, Some(head.status));
        self.exchange.answered(head.status);
        self.told = true;
        self.client.begin(self.exchange, head, cache_status.as_deref())?;
        Ok(Some((head.body, head.reusable)))
    }

    /// Waits for more from the origin, unless the client hangs up. False at the end of the stream.
    async fn more(&mut self, connection: &mut Connection, endpoint: &Endpoint) -> Result<bool> {
        tokio::select! {
            biased;
            more = connection.fill(endpoint.read_timeout()) => more,
            gone = self.client.hang_up() => Err(Error::new_down(gone)),
        }
    }
}
