//! One worker's own connections to origins, kept open between requests.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::BytesMut;
use futures_util::FutureExt;
use parking_lot::Mutex;
use pingora::connectors::TransportConnector;
use pingora::protocols::Stream;
use pingora::{Error, ErrorType, OrErr, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::Handle;
use tokio::task::unconstrained;

use super::endpoint::Endpoint;
use crate::alarm::Alarm;
use crate::clock::Clock;
use crate::engine::{Micros, micros};

const MAX_IDLE: usize = 384;
/// The most that is read ahead of the client, and so what a slow reader pins.
const BUFFER_BYTES: usize = 32 << 10;
const SWEEP_EVERY: Duration = Duration::from_millis(500);

pub struct Connections {
    /// Only to dial. Its own pool starts a task for every connection that it takes back.
    connector: TransportConnector,
    /// The one that has rested longest is first.
    idle: Mutex<VecDeque<Connection>>,
    clock: Clock,
}

pub struct Connection {
    stream: Stream,
    /// Read from the origin and not yet used.
    pub unread: BytesMut,
    alarm: Alarm,
    /// Its endpoint's `pool_key`.
    key: u64,
    /// Set once it has served a request.
    idle_until: Option<Micros>,
}

impl Connections {
    pub fn start(clock: Clock, runtime: &Handle) -> Arc<Self> {
        let connections =
            Arc::new(Connections { connector: TransportConnector::new(None), idle: Mutex::default(), clock });
        runtime.spawn(sweep(Arc::downgrade(&connections)));
        connections
    }

    /// The connection to `endpoint` that was used last, or a new one.
    pub async fn to(&self, endpoint: &Endpoint, now: Micros) -> Result<Connection> {
        let key = endpoint.pool_key();
        while let Some(mut connection) = self.take(key) {
            if connection.is_usable(now) {
                let _ = connection.unread.try_reclaim(BUFFER_BYTES);
                return Ok(connection);
            }
        }
        let stream = Box::pin(self.connector.new_stream(&endpoint.peer)).await.map_err(|error| error.into_up())?;
        let (unread, alarm) = Default::default();
        Ok(Connection { stream, unread, alarm, key, idle_until: None })
    }

    /// Takes back a connection whose answer has been read whole. Bytes beyond that would pass for the
    /// next client's answer, so such a connection is closed.
    pub fn keep(&self, mut connection: Connection, endpoint: &Endpoint) {
        if connection.unread.is_empty() {
            connection.idle_until = Some(self.clock.now().saturating_add(micros(endpoint.idle_timeout())));
            let mut idle = self.idle.lock();
            if idle.len() == MAX_IDLE {
                idle.pop_front();
            }
            idle.push_back(connection);
        }
    }

    fn take(&self, key: u64) -> Option<Connection> {
        let mut idle = self.idle.lock();
        let at = idle.iter().rposition(|connection| connection.key == key)?;
        idle.remove(at)
    }
}

/// Closes what has rested too long, and what the origin has closed.
async fn sweep(connections: Weak<Connections>) {
    while let Some(connections) = connections.upgrade() {
        let now = connections.clock.now();
        connections.idle.lock().retain_mut(|idle| idle.is_usable(now));
        tokio::time::sleep(SWEEP_EVERY).await;
    }
}

impl Connection {
    pub fn is_reused(&self) -> bool {
        self.idle_until.is_some()
    }

    pub async fn send(&mut self, bytes: &[u8], endpoint: &Endpoint) -> Result<()> {
        let limit = endpoint.peer.options.write_timeout.unwrap_or_default();
        let write = async {
            self.stream.write_all(bytes).await?;
            self.stream.flush().await
        };
        let written = self.alarm.within(limit, write).await.ok_or_else(|| Error::new_up(ErrorType::WriteTimedout))?;
        written.or_err(ErrorType::WriteError, "to the origin").map_err(|error| error.into_up())
    }

    /// Reads more into `unread`. False at the end of the stream.
    pub async fn fill(&mut self, endpoint: &Endpoint) -> Result<bool> {
        let limit = endpoint.peer.options.read_timeout.unwrap_or_default();
        if self.unread.capacity() - self.unread.len() < BUFFER_BYTES / 8 {
            self.unread.reserve(BUFFER_BYTES);
        }
        let read = self.alarm.within(limit, self.stream.read_buf(&mut self.unread)).await;
        let read = read.ok_or_else(|| Error::new_up(ErrorType::ReadTimedout))?;
        Ok(read.or_err(ErrorType::ReadError, "from the origin").map_err(|error| error.into_up())? > 0)
    }

    /// An idle connection has nothing to read: neither its end, nor bytes that nobody asked for.
    fn is_usable(&mut self, now: Micros) -> bool {
        // Unconstrained, or a task that has used up its turn would find every connection quiet.
        self.idle_until.is_some_and(|until| now < until)
            && unconstrained(self.stream.read_u8()).now_or_never().is_none()
    }
}
