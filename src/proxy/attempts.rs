//! A request's attempts on its origin's servers: which is next, whether a failure earns another, and
//! what the client is told in the end. The relay and Pingora's hooks both go by it.

use std::net::SocketAddr;
use std::sync::Arc;

use pingora::{Error, ErrorSource, ErrorType, Result};
use smallvec::SmallVec;

use super::exchange::RequestContext;
use crate::engine::Micros;
use crate::node::Permit;
use crate::telemetry::CloseReason;
use crate::upstream::Endpoint;

pub const MAX_ATTEMPTS: usize = 3;

#[derive(Default)]
pub struct Attempts {
    /// The place in the origin's budget, until the origin's answer has been read.
    pub permit: Option<Permit>,
    endpoint: Option<Arc<Endpoint>>,
    /// The addresses that have failed this request.
    failed: SmallVec<[SocketAddr; 1]>,
    made: usize,
}

impl Attempts {
    pub fn next(&mut self, exchange: &RequestContext, now: Micros) -> Result<&Arc<Endpoint>> {
        let no_server = || Error::new_up(ErrorType::ConnectNoRoute);
        let pool = exchange.pool().ok_or_else(no_server)?;
        if self.made > 0 {
            pool.retries.inc();
        }
        self.made += 1;
        Ok(self.endpoint.insert(pool.choose(exchange.affinity, &self.failed, now).ok_or_else(no_server)?))
    }

    /// True to try again. Nothing has been sent, so any request may go to another server.
    pub fn could_not_connect(&mut self, exchange: &RequestContext) -> bool {
        self.endpoint.iter().for_each(|endpoint| endpoint.shun(exchange.node.clock.now()));
        self.give_up_on_endpoint(exchange)
    }

    /// True to try again. The origin may have acted on the request, so it is `repeatable` only if that is
    /// harmless, all of it is still here, and the client has been told nothing. An origin that is slow
    /// gets no more work.
    pub fn went_wrong(&mut self, exchange: &RequestContext, error: &Error, repeatable: bool, reused: bool) -> bool {
        let broke = matches!(error.etype(), ErrorType::ConnectionClosed | ErrorType::ReadError | ErrorType::WriteError);
        match error.esource() {
            // The origin closed an idle connection just as it was reused, which is no fault of its own.
            ErrorSource::Upstream if repeatable && broke && reused && self.made < MAX_ATTEMPTS => true,
            ErrorSource::Upstream => self.give_up_on_endpoint(exchange) && repeatable && broke,
            _ => false,
        }
    }

    /// Tells the budget of the origin's final answer, or with `None` that there is none.
    pub fn answered(&self, exchange: &RequestContext, status: Option<u16>) {
        if let Some(permit) = &self.permit {
            let timed = exchange.upload.as_ref().is_none_or(|upload| upload.came_at_once());
            permit.answered(matches!(status, None | Some(502..=504)), timed);
        }
    }

    /// Ends the request with `error`, and returns the status for a client that can still hear one.
    pub fn fail(&mut self, exchange: &mut RequestContext, error: &Error) -> Option<u16> {
        use ErrorType::*;
        exchange.error = Some(error.etype().as_str());
        if *error.esource() == ErrorSource::Upstream {
            self.answered(exchange, None);
            let upstream = exchange.pool().map(|pool| pool.name.as_str());
            let server = self.endpoint.as_ref().map(|endpoint| tracing::field::display(endpoint.address));
            tracing::warn!(upstream, server, "the origin failed: {}", cause(error));
        } else if *error.etype() == WriteTimedout {
            exchange.node.metrics.closed(CloseReason::SlowRead).inc();
        }
        self.permit = None;
        Some(match (error.esource(), error.etype()) {
            (_, HTTPStatus(status)) => *status,
            (ErrorSource::Upstream, ConnectTimedout | TLSHandshakeTimedout | ReadTimedout | WriteTimedout) => 504,
            (ErrorSource::Upstream, _) => 502,
            (ErrorSource::Downstream, ReadError | WriteError | WriteTimedout | ConnectionClosed | H2Error) => {
                return None;
            }
            (ErrorSource::Downstream, _) => 400,
            _ => 500,
        })
    }

    /// Notes that the present address failed. True if another may be tried.
    fn give_up_on_endpoint(&mut self, exchange: &RequestContext) -> bool {
        let (Some(pool), Some(endpoint)) = (exchange.pool(), &self.endpoint) else { return false };
        pool.errors.inc();
        self.failed.push(endpoint.address);
        self.made < MAX_ATTEMPTS && pool.has_other_than(&self.failed)
    }
}

/// The kind of error and the system's word for it. Pingora's own text can quote a message's bytes.
fn cause(error: &Error) -> String {
    match error.root_cause().downcast_ref::<std::io::Error>() {
        Some(root) => format!("{} ({root})", error.etype().as_str()),
        None => error.etype().as_str().to_owned(),
    }
}
