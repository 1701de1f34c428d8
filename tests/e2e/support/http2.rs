//! HTTP/2: a well-behaved client, and frames for one that is not.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use h2::SendStream;
use h2::client::{ResponseFuture, SendRequest};
use http::request::Builder;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio_rustls::TlsConnector;

use super::tls::{TlsClient, TlsConnection};
use super::{Connection, Response};

pub const HEADERS: u8 = 1;
pub const RST_STREAM: u8 = 3;
pub const END_STREAM_AND_HEADERS: u8 = 5;
/// `GET https://a/` in HPACK.
pub const GET_ROOT: &[u8] = b"\x82\x87\x84\x01\x01a";

pub struct Http2 {
    sender: SendRequest<Bytes>,
    runtime: Runtime,
}

pub fn request(method: &str, target: &str) -> Builder {
    http::Request::builder().method(method).uri(format!("https://localhost{target}"))
}

fn asynchronous(connection: Connection) -> TcpStream {
    let tcp = connection.0.into_inner();
    tcp.set_nonblocking(true).unwrap();
    TcpStream::from_std(tcp).unwrap()
}

impl Http2 {
    pub fn open(to: SocketAddr) -> Self {
        Http2::over(async {
            let connector = TlsConnector::from(TlsClient::offering(&["h2"]).0);
            connector
                .connect("localhost".try_into().unwrap(), asynchronous(Connection::open(to, None).unwrap()))
                .await
                .unwrap()
        })
    }

    /// By prior knowledge.
    pub fn open_plain(connection: Connection) -> Self {
        Http2::over(async { asynchronous(connection) })
    }

    fn over(stream: impl Future<Output = impl AsyncRead + AsyncWrite + Unpin + Send + 'static>) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let sender = runtime.block_on(async {
            let (sender, connection) = h2::client::handshake(stream.await).await.unwrap();
            tokio::spawn(connection);
            sender
        });
        Http2 { sender, runtime }
    }

    /// Sends the head, and leaves the body to the caller unless the request `ends` there.
    pub fn begin(&self, request: Builder, ends: bool) -> (ResponseFuture, SendStream<Bytes>) {
        let mut sender = self.wait(self.sender.clone().ready()).unwrap();
        sender.send_request(request.body(()).unwrap(), ends).unwrap()
    }

    /// The next 1xx response, or `None` if the final one comes first.
    pub fn interim(&self, response: &mut ResponseFuture) -> Option<http::Response<()>> {
        self.wait(std::future::poll_fn(|cx| response.poll_informational(cx))).and_then(Result::ok)
    }

    pub fn response(&self, response: ResponseFuture) -> Result<Response, h2::Error> {
        self.wait(async {
            let (head, mut stream) = response.await?.into_parts();
            let mut body = Vec::new();
            while let Some(data) = stream.data().await.transpose()? {
                stream.flow_control().release_capacity(data.len())?;
                body.extend_from_slice(&data);
            }
            let headers = head
                .headers
                .iter()
                .map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()));
            Ok(Response { status: head.status.as_u16(), headers: headers.collect(), body })
        })
    }

    #[track_caller]
    pub fn send(&self, request: Builder, body: &[u8]) -> Response {
        let (response, mut stream) = self.begin(request, body.is_empty());
        if !body.is_empty() {
            // The answer may have ended the stream already.
            let _ = stream.send_data(Bytes::copy_from_slice(body), true);
        }
        self.response(response).unwrap()
    }

    #[track_caller]
    pub fn get(&self, target: &str) -> Response {
        self.send(request("GET", target), b"")
    }

    pub fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(async { tokio::time::timeout(Duration::from_secs(30), work).await.unwrap() })
    }
}

/// A connection that has sent its preface and is ready for frames.
pub fn raw(to: SocketAddr) -> TlsConnection {
    let mut connection = TlsClient::offering(&["h2"]).connect(to, "localhost");
    connection.write([b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(), frame(4, 0, 0, b"")].concat()).unwrap();
    connection
}

/// A request for `/`, with both windows opened so wide that they never hold the answer back.
pub fn get_root_with_wide_windows() -> Vec<u8> {
    let wide = (1_u32 << 30).to_be_bytes();
    [frame(HEADERS, END_STREAM_AND_HEADERS, 1, GET_ROOT), frame(8, 0, 0, &wide), frame(8, 0, 1, &wide)].concat()
}

pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}
