//! What a line of an access log says, whatever its format.

use std::net::IpAddr;

use crate::engine::{Micros, Request};
use crate::message::split_absolute;

/// No more of a field is kept while its line waits to be put in order.
const MAX_FIELD: usize = 2048;

/// What a log says of one request.
#[derive(Debug, PartialEq)]
pub struct Logged {
    pub at: Micros,
    pub peer: IpAddr,
    pub status: u16,
    /// The fields, end to end.
    text: Box<[u8]>,
    ends: [u16; Field::Bot as usize + 1],
}

#[derive(Clone, Copy)]
pub enum Field {
    Method,
    Target,
    Host,
    UserAgent,
    /// The quoted field after the User-Agent, where nginx's usual format has X-Forwarded-For.
    Forwarded,
    /// These two are only in Tanggul's own log.
    ApiKey,
    Bot,
}

/// What every format has to say.
#[derive(Default)]
pub struct Fields<'a> {
    pub method: &'a [u8],
    /// A path with its query, or a whole URL.
    pub target: &'a [u8],
    pub host: &'a [u8],
    pub user_agent: &'a [u8],
    pub forwarded: &'a [u8],
    pub api_key: &'a [u8],
    pub bot: &'a [u8],
}

impl<'a> Fields<'a> {
    /// From a line such as `GET / HTTP/1.1`.
    pub fn of_request(line: &'a [u8]) -> Self {
        let (method, target) = line.split_at(memchr::memchr(b' ', line).unwrap_or(line.len()));
        let target = memchr::memmem::rfind(target, b" HTTP/").map_or(target, |version| &target[..version]).trim_ascii();
        Fields { method, target, ..Fields::default() }
    }
}

impl Logged {
    pub fn field(&self, field: Field) -> &[u8] {
        let start = (field as usize).checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.text[start.into()..self.ends[field as usize].into()]
    }

    pub fn method(&self) -> &str {
        str::from_utf8(self.field(Field::Method)).unwrap_or_default()
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.text.len()
    }

    /// The error says what was expected.
    pub fn new(at: Micros, peer: IpAddr, status: u16, fields: Fields<'_>) -> Result<Self, &'static str> {
        let Fields { method, target, host, user_agent, forwarded, api_key, bot } = fields;
        let (host, target) =
            split_absolute(target).filter(|(_, path)| path.starts_with(b"/")).unwrap_or((host, target));
        let fields = [method, target, host, user_agent, forwarded, api_key, bot];
        let fields = fields.map(|field| &field[..field.len().min(MAX_FIELD)]);
        let mut end = 0;
        let ends = fields.map(|field| {
            end += field.len() as u16;
            end
        });
        let logged = Logged { at, peer, status, text: fields.concat().into(), ends };
        let is_request = !method.is_empty()
            && method.iter().all(|b| b.is_ascii_alphabetic() || b"-_".contains(b))
            && Request::new(peer, logged.method(), logged.field(Field::Target), &[]).is_some();
        if is_request { Ok(logged) } else { Err("what the client sent was not a request for a path") }
    }
}
