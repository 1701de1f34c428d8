//! An origin that speaks only HTTP/2, without TLS.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use bytes::Bytes;
use h2::RecvStream;
use h2::server::SendResponse;
use http::{HeaderMap, Request};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

/// It echoes each body, cacheably and with the trailer `x-sum`. Its fields `x-uri` and `x-client` say what it
/// was asked, and for whom. It answers `/early` with 413 before the body, and `/last` is a connection's last request.
pub struct Http2Origin {
    pub address: SocketAddr,
    connections: Arc<AtomicUsize>,
    requests: Arc<AtomicUsize>,
    _runtime: Runtime,
}

impl Http2Origin {
    pub fn start() -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (address, connections) = (listener.local_addr().unwrap(), Arc::new(AtomicUsize::new(0)));
        let requests = Arc::new(AtomicUsize::new(0));
        let (count, served) = (connections.clone(), requests.clone());
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                count.fetch_add(1, SeqCst);
                stream.set_nodelay(true).unwrap();
                let served = served.clone();
                tokio::spawn(async move {
                    let Ok(mut connection) = h2::server::handshake(stream).await else { return };
                    while let Some(Ok((request, respond))) = connection.accept().await {
                        served.fetch_add(1, SeqCst);
                        if request.uri().path() == "/last" {
                            connection.graceful_shutdown();
                        }
                        tokio::spawn(echo(request, respond));
                    }
                });
            }
        });
        Http2Origin { address, connections, requests, _runtime: runtime }
    }

    pub fn requests(&self) -> usize {
        self.requests.load(SeqCst)
    }

    pub fn connections(&self) -> usize {
        self.connections.load(SeqCst)
    }
}

async fn echo(request: Request<RecvStream>, mut respond: SendResponse<Bytes>) -> Result<(), h2::Error> {
    let (head, mut body) = request.into_parts();
    if head.uri.path() == "/early" {
        return respond.send_response(http::Response::builder().status(413).body(()).unwrap(), true).map(drop);
    }
    let mut response = http::Response::builder()
        .header("cache-control", "max-age=600")
        .header("trailer", "x-sum")
        .header("x-uri", head.uri.to_string());
    if let Some(client) = head.headers.get("x-forwarded-for") {
        response = response.header("x-client", client);
    }
    let (mut output, mut sum) = (respond.send_response(response.body(()).unwrap(), false)?, 0);
    while let Some(data) = body.data().await.transpose()? {
        body.flow_control().release_capacity(data.len())?;
        sum += data.len();
        output.send_data(data, false)?;
    }
    output.send_trailers(HeaderMap::from_iter([("x-sum".parse().unwrap(), sum.into())]))
}
