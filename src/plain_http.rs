//! A small bounded HTTP server for whole requests and whole answers: the admin API and the demo site.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::protocols::Stream;
use pingora::protocols::http::ServerSession;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

const MAX_CONNECTIONS: usize = 256;
const MAX_BODY_BYTES: usize = 256 << 10;
const READ_TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Response {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Bytes,
}

impl Response {
    pub fn new(status: u16, content_type: &str, body: impl Into<Bytes>) -> Self {
        Response { status, headers: vec![("Content-Type", content_type.to_owned())], body: body.into() }
    }

    pub fn text(status: u16, body: impl Into<Bytes>) -> Self {
        Response::new(status, "text/plain; charset=utf-8", body)
    }

    pub fn with(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((name, value.to_owned()));
        self
    }
}

/// Serves until it is dropped. `keep_alive` is asked before each answer.
pub async fn serve<H, F>(listener: TcpListener, keep_alive: impl Fn() -> bool + Send + Sync + 'static, handler: H)
where
    H: Fn(RequestHeader, Vec<u8>) -> F + Send + Sync + 'static,
    F: Future<Output = Response> + Send,
{
    let (shared, places) = (Arc::new((handler, keep_alive)), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((tcp, _)) = listener.accept().await else {
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        let _ = tcp.set_nodelay(true);
        let shared = shared.clone();
        tokio::spawn(async move {
            let mut stream: Option<Stream> = Some(Box::new(pingora::protocols::l4::stream::Stream::from(tcp)));
            while let Some(mut session) = stream.take().map(ServerSession::new_http1) {
                let response = match timeout(READ_TIMEOUT, read(&mut session)).await {
                    Ok(Ok(body)) => shared.0(session.req_header().clone(), body).await,
                    Ok(Err(Unread::TooLarge)) => {
                        Response::new(413, "application/json", r#"{"error": "the request is over 256 KiB"}"#)
                    }
                    Ok(Err(Unread::NoRequest)) | Err(_) => break,
                };
                if !shared.1() {
                    session.set_keepalive(None);
                }
                stream = timeout(ANSWER_TIMEOUT, write(session, response)).await.ok().and_then(Result::ok).flatten();
            }
            drop(place);
        });
    }
}

enum Unread {
    NoRequest,
    TooLarge,
}

/// Reads a request, and returns its body.
async fn read(session: &mut ServerSession) -> Result<Vec<u8>, Unread> {
    if !session.read_request().await.unwrap_or(false) {
        return Err(Unread::NoRequest);
    }
    let mut body = Vec::new();
    while let Some(chunk) = session.read_request_body().await.map_err(|_| Unread::NoRequest)? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_BODY_BYTES {
            return Err(Unread::TooLarge);
        }
    }
    Ok(body)
}

async fn write(mut session: ServerSession, response: Response) -> pingora::Result<Option<Stream>> {
    let mut head = ResponseHeader::build(response.status, None)?;
    for (name, value) in response.headers {
        head.append_header(name, value)?;
    }
    head.insert_header("Content-Length", response.body.len())?;
    session.write_response_header(Box::new(head)).await?;
    session.write_response_body(response.body, true).await?;
    Ok(session.finish().await?.map(|reusable| reusable.into_parts().0))
}
