//! Plain pass-through without a Pingora session: a request whose whole body is here, on a route with no
//! cache, to an HTTP/1 origin.
//!
//! Pingora's proxy turns each head into hash tables and runs each direction behind a channel, which doubles
//! the cost of a small request. The relay copies from buffer to buffer, and does nothing else: no feature is
//! written for it, and it fails where Pingora would, with Pingora's word for the error.

use std::future::poll_fn;

use pingora::{Error, ErrorType};

use super::attempts::{Attempts, Retry};
use super::failure::Failure;
use super::request::UpstreamRequest;
use super::response::{self, Asked};
use crate::downstream::{ClientError, Downstream};
use crate::message::{BodyDecoder, FramingError};
use crate::node::{Permit, PermitHandle};
use crate::proxy::response::ResponseWriter;
use crate::upstream::{Connection, Connections, Endpoint};

/// Which side an attempt failed on.
enum Fault {
    Origin(Box<Error>),
    Client(ClientError),
}

pub async fn relay(
    connections: &Connections,
    mut request: UpstreamRequest,
    body: &[u8],
    attempts: &mut Attempts,
    writer: &mut ResponseWriter<'_, '_, impl Downstream>,
) -> Result<(), Failure> {
    let bytes = request.take_bytes(body);
    let error = loop {
        let now = writer.ctx.node().clock.now();
        let endpoint = match attempts.next(now) {
            Ok(endpoint) => endpoint.clone(),
            Err(error) => break error,
        };
        let connection = match writer.client.unless_closed(connections.to(&endpoint, now)).await? {
            Ok(connection) => connection,
            Err(_) if attempts.could_not_connect() => continue,
            Err(error) => break error,
        };
        let was_reused = connection.is_reused();
        let error = match exchange(connections, &endpoint, connection, &bytes, &request.asked, attempts, writer).await {
            Ok(()) => return Ok(writer.end(None).await?),
            Err(Fault::Client(error)) => return Err(error.into()),
            Err(Fault::Origin(error)) => error,
        };
        if !attempts.went_wrong(
            &error,
            Retry::of(writer.ctx.outcome().status.is_none(), request.is_idempotent),
            was_reused,
        ) {
            break error;
        }
    };
    attempts.failed(&error);
    Err(Failure::from(&*error))
}

/// One attempt. It ends when the origin is done with, however long the client takes over the rest.
async fn exchange(
    connections: &Connections,
    endpoint: &Endpoint,
    mut connection: Connection,
    request: &[u8],
    asked: &Asked,
    attempts: &mut Attempts,
    writer: &mut ResponseWriter<'_, '_, impl Downstream>,
) -> Result<(), Fault> {
    connection.send(request, endpoint).await?;
    let (mut body, is_reusable) = loop {
        let pass_on = |origin: &response::OriginHead<'_>| {
            if origin.head.status < 200 {
                writer.interim(&origin.head);
                return Head::Interim;
            }
            attempts.answered(origin.head.status, origin.keep_alive);
            writer.head(&origin.head, writer.ctx.node().clock.now());
            Head::Final(origin.body, origin.is_reusable)
        };
        match response::read(&mut connection.unread, asked, pass_on)? {
            Some(Head::Final(body, is_reusable)) => break (body, is_reusable),
            Some(Head::Interim) => {}
            None => match read_more(&mut connection, endpoint, writer.client).await {
                Ok(true) => {}
                Ok(false) => return Err(FramingError::Truncated.into()),
                Err(Fault::Client(error)) => {
                    Box::pin(await_unwanted_head(connection, endpoint, asked, attempts)).await;
                    return Err(Fault::Client(error));
                }
                Err(fault) => return Err(fault),
            },
        }
    };
    while !body.is_done() {
        let data = body.decode(&mut connection.unread)?;
        if !data.is_empty() {
            writer.body(data);
        } else if !body.is_done() && !read_more(&mut connection, endpoint, writer.client).await? {
            body.close()?;
        }
    }
    attempts.permit = None;
    if is_reusable {
        connections.keep(connection, endpoint);
    }
    Ok(())
}

/// The client has left, but the budget may want to know how long the origin takes.
async fn await_unwanted_head(mut connection: Connection, endpoint: &Endpoint, asked: &Asked, attempts: &mut Attempts) {
    let Some(permit) = attempts.permit.as_ref().map(Permit::handle).filter(PermitHandle::outlasts_its_client) else {
        return;
    };
    tokio::select! {
        _ = connection.fill(endpoint) => {}
        () = permit.overdue() => return,
    }
    let _ = response::read(&mut connection.unread, asked, |origin| attempts.answered(origin.head.status, None));
}

enum Head {
    Interim,
    /// How its body is read, and whether the connection can take another request after that.
    Final(BodyDecoder, bool),
}

/// Waits for the origin, once the client or its spool has room. False at the end of the stream.
async fn read_more(
    connection: &mut Connection,
    endpoint: &Endpoint,
    client: &mut impl Downstream,
) -> Result<bool, Fault> {
    poll_fn(|cx| client.poll_ready(cx)).await?;
    Ok(client.unless_closed(connection.fill(endpoint)).await??)
}

impl From<Box<Error>> for Fault {
    fn from(error: Box<Error>) -> Self {
        Fault::Origin(error)
    }
}

impl From<ClientError> for Fault {
    fn from(error: ClientError) -> Self {
        Fault::Client(error)
    }
}

impl From<FramingError> for Fault {
    fn from(error: FramingError) -> Self {
        Fault::Origin(Error::new_up(match error {
            FramingError::InvalidChunk => ErrorType::new("InvalidChunk"),
            FramingError::InvalidTrailer => ErrorType::new("InvalidTrailerEnd"),
            FramingError::Truncated => ErrorType::ConnectionClosed,
        }))
    }
}
