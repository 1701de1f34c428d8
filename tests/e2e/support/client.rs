//! An HTTP/1 client that sends exactly what it is told to.

use std::io::{self, BufReader, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use super::Response;

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Request {
    to: SocketAddr,
    from: Option<IpAddr>,
    method: String,
    target: String,
    headers: Vec<(String, String)>,
    body: Vec<u8>,
}

pub struct Connection(pub BufReader<TcpStream>);

impl Request {
    pub fn new(to: SocketAddr, method: &str, target: &str) -> Self {
        Request {
            to,
            from: None,
            method: method.to_owned(),
            target: target.to_owned(),
            headers: Vec::new(),
            body: Vec::new(),
        }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Connects from another loopback address.
    pub fn from(self, address: &str) -> Self {
        Request { from: Some(address.parse().unwrap()), ..self }
    }

    /// Names the client as a trusted proxy would.
    pub fn for_client(self, address: &str) -> Self {
        self.header("X-Forwarded-For", address)
    }

    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Request { body: body.into(), ..self }
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut head = format!("{} {} HTTP/1.1\r\n", self.method, self.target);
        if !self.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("host")) {
            head += "Host: localhost\r\n";
        }
        if !self.body.is_empty() {
            head += &format!("Content-Length: {}\r\n", self.body.len());
        }
        head.extend(self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        [head.as_bytes(), b"\r\n", &self.body].concat()
    }

    pub fn connect(&self) -> io::Result<Connection> {
        Connection::open(self.to, self.from)
    }

    /// On a connection of its own.
    pub fn try_send(&self) -> io::Result<Response> {
        self.connect()?.ask(self)
    }

    #[track_caller]
    pub fn send(&self) -> Response {
        self.try_send().unwrap_or_else(|error| panic!("{} {}: {error}", self.method, self.target))
    }

    #[track_caller]
    pub fn status(&self) -> u16 {
        self.send().status
    }

    /// The statuses of sending it `times` times in a row.
    pub fn statuses(&self, times: usize) -> Vec<u16> {
        (0..times).map(|_| self.status()).collect()
    }
}

impl Connection {
    pub fn open(to: SocketAddr, from: Option<IpAddr>) -> io::Result<Self> {
        assert!(to.ip().is_loopback());
        let socket = Socket::new(Domain::for_address(to), Type::STREAM, None)?;
        if let Some(from) = from {
            socket.bind(&SocketAddr::new(from, 0).into())?;
        }
        socket.connect_timeout(&to.into(), PATIENCE)?;
        socket.set_tcp_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        Ok(Connection(BufReader::new(socket.into())))
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.0.get_mut().write_all(bytes.as_ref())
    }

    pub fn response(&mut self) -> io::Result<Response> {
        Response::read(&mut self.0, false)
    }

    pub fn ask(&mut self, request: &Request) -> io::Result<Response> {
        self.write(request.bytes())?;
        Response::read(&mut self.0, request.method == "HEAD")
    }
}
