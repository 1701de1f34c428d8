//! Why a request's exchange with its origin ended early, and what the client is told.

use pingora::{Error, ErrorSource, ErrorType};

use crate::downstream::{ClientError, Downstream};
use crate::proxy::answer::Answer;
use crate::proxy::context::RequestContext;
use crate::proxy::response::stored::BROKEN_FILL;
use crate::telemetry::CloseReason;

/// The origin is to be asked again, for other bytes.
pub const WRONG_RANGE: ErrorType = ErrorType::Custom("WrongRange");
/// No server has the version of a body whose slices are stored.
pub const OTHER_VERSION: ErrorType = ErrorType::Custom("BodyChanged");

#[derive(Debug)]
pub enum Failure {
    Origin(ErrorType),
    /// Pingora could not go on, through no fault of the origin's.
    Internal(ErrorType),
    Client(ClientError),
    /// It was long overdue, and another request needed its place.
    Displaced,
    /// The body that it was reading from the cache has stopped short.
    BrokenFill,
    SlowBody,
    BodyTooLarge,
}

impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Self {
        Failure::Client(error)
    }
}

impl From<&Error> for Failure {
    fn from(error: &Error) -> Self {
        match error.esource() {
            ErrorSource::Upstream => Failure::Origin(error.etype().clone()),
            _ => Failure::Internal(error.etype().clone()),
        }
    }
}

impl Failure {
    /// Notes the failure for the log, and returns the answer for a client that can still get one.
    pub fn into_answer(self, ctx: &mut RequestContext<'_>, client: &mut impl Downstream) -> Answer {
        use ErrorType::{ConnectTimedout, ReadTimedout, TLSHandshakeTimedout, WriteTimedout};
        let (status, error) = match self {
            Failure::Origin(kind @ (ConnectTimedout | TLSHandshakeTimedout | ReadTimedout | WriteTimedout)) => {
                (Some(504), kind.as_str())
            }
            Failure::Origin(kind) => (Some(502), kind.as_str()),
            Failure::Internal(kind) => (Some(500), kind.as_str()),
            Failure::BrokenFill => (Some(502), BROKEN_FILL),
            Failure::Client(error) => ((error == ClientError::InvalidChunk).then_some(400), error.into_str()),
            Failure::Displaced => {
                ctx.node().metrics.closed(CloseReason::GaveWay).inc();
                // After a 503 a client may send it again, though the origin has had it.
                (Some(if ctx.request().is_read() { 503 } else { 504 }), ClientError::GaveWay.into_str())
            }
            Failure::SlowBody => {
                ctx.node().metrics.closed(CloseReason::SlowBody).inc();
                client.close_without_lingering();
                (Some(408), "slow_body")
            }
            Failure::BodyTooLarge => {
                ctx.node().metrics.closed(CloseReason::BodySize).inc();
                client.close_after_response();
                (Some(413), ErrorType::HTTPStatus(413).as_str())
            }
        };
        tracing::debug!(error, "the exchange with the origin ended early");
        ctx.outcome_mut().error = Some(error);
        match status {
            Some(status) if ctx.outcome().status.is_none() => Answer::Status(status),
            _ => Answer::Nothing,
        }
    }
}
