//! A DNS server over UDP on loopback, whose records the test decides.

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hickory_resolver::proto::op::{Message, ResponseCode};
use hickory_resolver::proto::rr::rdata::PTR;
use hickory_resolver::proto::rr::{Name, RData, Record};

pub struct DnsServer {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    records: Vec<Record>,
    /// Each query once, however often it was sent again.
    queries: Vec<(u16, Name)>,
    silent: bool,
    failure: Option<ResponseCode>,
    unanswered: Vec<(Message, SocketAddr)>,
}

impl DnsServer {
    /// A name without records does not exist.
    pub fn start() -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_read_timeout(Some(Duration::from_millis(20))).unwrap();
        let server = DnsServer { address: socket.local_addr().unwrap(), state: Arc::default() };
        let state = Arc::downgrade(&server.state);
        std::thread::spawn(move || {
            let mut packet = [0; 1500];
            while let Some(state) = state.upgrade() {
                let received = socket.recv_from(&mut packet);
                let mut state = state.lock().unwrap();
                if let Ok((len, asker)) = received {
                    state.note(Message::from_vec(&packet[..len]).unwrap(), asker);
                }
                while !state.silent
                    && let Some((query, asker)) = state.unanswered.pop()
                {
                    let _ = socket.send_to(&state.answer(&query), asker);
                }
            }
        });
        server
    }

    /// `address` has the PTR name `name`, and `name` resolves back to it.
    pub fn host(&self, address: &str, name: &str) {
        self.pointer(address, name);
        self.resolves(name, address);
    }

    pub fn pointer(&self, address: &str, name: &str) {
        self.add(address.parse::<IpAddr>().unwrap().into(), RData::PTR(PTR(absolute(name))));
    }

    pub fn resolves(&self, name: &str, address: &str) {
        self.add(absolute(name), address.parse::<IpAddr>().unwrap().into());
    }

    /// While silent, it keeps the queries, and answers them when it speaks again.
    pub fn set_silent(&self, silent: bool) {
        self.state.lock().unwrap().silent = silent;
    }

    /// While failing, it answers SERVFAIL.
    pub fn set_failing(&self, failing: bool) {
        self.state.lock().unwrap().failure = failing.then_some(ResponseCode::ServFail);
    }

    /// From now on it answers REFUSED, as a resolver does that serves other networks.
    pub fn refuse(&self) {
        self.state.lock().unwrap().failure = Some(ResponseCode::Refused);
    }

    /// The names that it has been asked about, in order.
    pub fn queries(&self) -> Vec<String> {
        self.state.lock().unwrap().queries.iter().map(|(_, name)| name.to_string()).collect()
    }

    fn add(&self, name: Name, data: RData) {
        self.state.lock().unwrap().records.push(Record::from_rdata(name, 60, data));
    }
}

impl State {
    fn note(&mut self, query: Message, asker: SocketAddr) {
        let identity = (query.metadata.id, query.queries[0].name().clone());
        if !self.queries.contains(&identity) {
            self.queries.push(identity);
        }
        self.unanswered.push((query, asker));
    }

    fn answer(&self, query: &Message) -> Vec<u8> {
        let question = &query.queries[0];
        let mut answer = Message::response(query.metadata.id, query.metadata.op_code);
        answer.metadata.recursion_available = true;
        answer.queries.push(question.clone());
        let named: Vec<&Record> = self.records.iter().filter(|record| record.name == *question.name()).collect();
        if let Some(failure) = self.failure {
            answer.metadata.response_code = failure;
        } else if named.is_empty() {
            answer.metadata.response_code = ResponseCode::NXDomain;
        } else {
            answer
                .answers
                .extend(named.into_iter().filter(|record| record.record_type() == question.query_type()).cloned());
        }
        answer.to_vec().unwrap()
    }
}

fn absolute(name: &str) -> Name {
    Name::from_ascii(format!("{name}.")).unwrap()
}
