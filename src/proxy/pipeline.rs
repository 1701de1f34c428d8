//! The one way that a request takes, in HTTP/1 and in HTTP/2.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::answer::Answer;
use super::log::LogOnDrop;
use super::origin::{self, Origins};
use super::response;
use super::semaphore::Semaphores;
use super::steps::{acme, admission, cache, identify, limits, route, rules, shield, slices};
use crate::downstream::{Accounted, BadRequest, ConnectionInfo, Downstream, RequestHead, Turnstile};
use crate::engine::Request;
use crate::node::{ConfigSnapshot, Node};

/// One worker thread's proxy.
pub struct Proxy {
    node: Arc<Node>,
    semaphores: Arc<Semaphores>,
    turnstile: Turnstile,
    origins: Origins,
    draining: CancellationToken,
}

impl Proxy {
    /// Takes one request from its head to its answer, under the configuration that it began with.
    pub async fn handle(
        &self,
        snapshot: Arc<ConfigSnapshot>,
        connection: &ConnectionInfo,
        head: &RequestHead<'_>,
        client: &mut impl Downstream,
    ) {
        let Some(request) = Request::new(connection.peer, head.method, head.target, &head.headers) else {
            return Box::pin(self.reject(BadRequest::Malformed, client)).await;
        };
        let mut logged = LogOnDrop(identify::identify(&self.node, &snapshot, connection, head, &request));
        let client = &mut Accounted::new(client, &self.node.account, &snapshot.config, logged.holder());
        {
            let ctx = &mut *logged;
            let span = ctx.span();
            let pipeline = async {
                // Each step passes the request on, or breaks off with its answer.
                let steps = async {
                    acme::answer(ctx)?;
                    let claim = rules::apply(ctx).await?;
                    let destination = route::choose(ctx);
                    let mut peeked = cache::peek(ctx, destination);
                    limits::enforce(ctx, client, destination, claim, &self.semaphores, &self.draining).await?;
                    let route = route::dispatch(ctx, client, destination).await?;
                    shield::observe(ctx);
                    // A second time if a body that is stored in slices turns out to have changed.
                    for _ in 0..2 {
                        let fetched = async {
                            let miss = cache::look_up(ctx, client, route, peeked.take(), &self.origins).await?;
                            let body = origin::receive_body(ctx, client, route, &self.semaphores).await?;
                            let _open =
                                admission::admit_to_node(ctx, client, route, &self.turnstile, &self.semaphores).await?;
                            let permit = admission::admit(ctx, client, route, miss.as_ref()).await?;
                            self.origins.forward(ctx, client, route, body, miss, permit).await
                        };
                        let Break(answer) = fetched.await else { return Continue(()) };
                        slices::send(ctx, client, route, answer, &self.origins).await?;
                    }
                    Break(Answer::Status(502))
                };
                // The origin's response has gone through the same filters and writer, as it came.
                if let Break(answer) = steps.await {
                    client.end_exchange();
                    response::send(ctx, client, answer).await;
                }
            };
            pipeline.instrument(span).await;
        }
        // Logged first, so that whoever has a small answer finds it in the metrics too.
        drop(logged);
        let _ = client.flush().await;
    }

    /// Answers what could not be read as a request. It is counted, and never logged.
    pub async fn reject(&self, bad: BadRequest, client: &mut impl Downstream) {
        tracing::debug!(?bad, "not a request");
        self.node.metrics.closed(bad.reason()).inc();
        response::reject(client, bad, self.node.clock.wall(self.node.clock.now()));
        let _ = client.flush().await;
    }

    pub fn new(node: Arc<Node>, semaphores: Arc<Semaphores>, runtime: &Handle, draining: CancellationToken) -> Self {
        Proxy {
            origins: Origins::new(node.clock, semaphores.clone(), runtime),
            turnstile: Turnstile::default(),
            node,
            semaphores,
            draining,
        }
    }

    pub fn node(&self) -> &Arc<Node> {
        &self.node
    }

    /// Returns when the node has begun to drain.
    pub async fn draining(&self) {
        self.draining.cancelled().await;
    }
}
