//! An origin server whose answers the test decides.

use std::io::{self, BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::Received;

pub struct Origin {
    pub address: SocketAddr,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    received: Mutex<Vec<Received>>,
    connections: Mutex<Vec<std::sync::Weak<TcpStream>>>,
    stopped: AtomicBool,
}

pub struct Reply {
    status: u16,
    headers: String,
    body: Vec<u8>,
}

impl Reply {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Reply { status, headers: String::new(), body: body.into() }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }
}

impl Origin {
    /// Answers 200 and `ok` to everything.
    pub fn ok() -> Self {
        Origin::new(|_| Reply::new(200, "ok"))
    }

    pub fn new(answer: impl Fn(&Received) -> Reply + Send + Sync + 'static) -> Self {
        Origin::start(move |mut request, stream, shared| {
            request.read_body(stream)?;
            shared.received.lock().unwrap().push(request.clone());
            let reply = answer(&request);
            let head = format!(
                "HTTP/1.1 {} Status\r\n{}Content-Length: {}\r\n\r\n",
                reply.status,
                reply.headers,
                reply.body.len()
            );
            stream
                .get_mut()
                .write_all(&[head.as_bytes(), if request.method == "HEAD" { &[] } else { &reply.body }].concat())
        })
    }

    /// Hands over the stream after each request's head. An error closes the connection.
    pub fn raw(serve: impl Fn(Received, &mut BufReader<TcpStream>) -> io::Result<()> + Send + Sync + 'static) -> Self {
        Origin::start(move |request, stream, shared| {
            shared.received.lock().unwrap().push(request.clone());
            serve(request, stream)
        })
    }

    /// Answers every request with these bytes, and keeps the connection.
    pub fn saying(response: &str) -> Self {
        let response = response.to_owned();
        Origin::raw(move |mut request, stream| {
            request.read_body(stream)?;
            stream.get_mut().write_all(response.as_bytes())
        })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn received(&self) -> Vec<Received> {
        self.shared.received.lock().unwrap().clone()
    }

    pub fn count(&self) -> usize {
        self.shared.received.lock().unwrap().len()
    }

    #[track_caller]
    pub fn last(&self) -> Received {
        self.shared.received.lock().unwrap().last().expect("the origin has had no request").clone()
    }

    /// Closes the listener and every connection.
    pub fn stop(&self) {
        if !self.shared.stopped.swap(true, Ordering::SeqCst) {
            super::eventually("the origin stops", || TcpStream::connect(self.address).is_err());
            self.close_connections();
        }
    }

    pub fn close_connections(&self) {
        for stream in self.shared.connections.lock().unwrap().drain(..).filter_map(|stream| stream.upgrade()) {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }

    /// The requests since the last call.
    pub fn take_received(&self) -> Vec<Received> {
        std::mem::take(&mut self.shared.received.lock().unwrap())
    }

    fn start(
        serve: impl Fn(Received, &mut BufReader<TcpStream>, &Shared) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind(("127.0.0.1", super::free_port())).unwrap();
        let origin = Origin { address: listener.local_addr().unwrap(), shared: Arc::default() };
        let (shared, serve) = (origin.shared.clone(), Arc::new(serve));
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !shared.stopped.load(Ordering::SeqCst)) {
                let _ = stream.set_nodelay(true);
                let handle = Arc::new(stream.try_clone().unwrap());
                shared.connections.lock().unwrap().push(Arc::downgrade(&handle));
                let (shared, serve) = (shared.clone(), serve.clone());
                std::thread::spawn(move || {
                    let mut stream = BufReader::new(stream);
                    while Received::read_head(&mut stream)
                        .and_then(|request| serve(request, &mut stream, &shared))
                        .is_ok()
                    {}
                    drop(handle);
                });
            }
        });
        origin
    }
}

impl Drop for Origin {
    fn drop(&mut self) {
        self.stop();
    }
}
