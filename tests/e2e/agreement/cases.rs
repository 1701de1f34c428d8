//! Generates sequences of requests, each with what the origin answers to it.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

type Field = (&'static str, &'static str);

#[derive(Clone, Debug)]
pub struct Case {
    pub client: Client,
    pub is_from_proxy: bool,
    pub steps: Vec<(Ask, Script)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Client {
    Pipelining,
    InTurn,
    Http10,
    Http2,
}

#[derive(Clone, Debug)]
pub struct Ask {
    pub method: &'static str,
    pub target: &'static str,
    pub fields: Vec<Field>,
    /// Small, so that it arrives with its head, as the relay needs. HTTP/2 leaves it out.
    pub body: &'static str,
    /// What an HTTP/1 client sends after the request.
    pub then: &'static str,
}

/// Text stands for its Latin-1 bytes.
#[derive(Clone, Debug)]
pub struct Script {
    pub head: String,
    /// It is not sent to a HEAD.
    pub body: String,
    /// How many times each `~` of the body is repeated.
    pub filler: usize,
    /// The origin closes its connection after this, which it must if the response may be incomplete.
    pub closes: bool,
}

const METHODS: &[&str] = &["GET", "GET", "GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS", "PROPFIND"];
const TARGETS: &[&str] = &[
    "/",
    "/",
    "/a/../b?q=%20",
    "/A%2fb;c",
    "//a?",
    "/edited",
    "/edited/a",
    "/once",
    "/none",
    "/?q=caf\u{e9}",
    "/<a>?\"`",
    "http://other.test/a",
    "*",
];
const ASKED: &[Field] = &[
    ("Accept", "text/html"),
    ("accept-encoding", "br, gzip;q=0"),
    ("Origin", "https://app.example"),
    ("Access-Control-Request-Method", "PUT"),
    ("Authorization", "Basic YQ=="),
    ("Cookie", "a=1; tanggul_reader=2"),
    ("Cookie", "b=2"),
    ("X-Forwarded-For", "192.0.2.1"),
    ("X_Forwarded_For", "192.0.2.2"),
    ("X-Forwarded-Proto", "https"),
    ("X-Forwarded-Host", "other.example"),
    ("Forwarded", "for=192.0.2.3;proto=https"),
    ("X-Real-IP", "192.0.2.4"),
    ("Proxy-Authorization", "Basic YQ=="),
    ("TE", "trailers"),
    ("Trailer", "Digest"),
    ("X-Empty", ""),
    ("X-Text", "caf\u{e9}\tb"),
    ("Range", "bytes=0-0"),
    ("If-None-Match", "\"1\""),
    ("Expect", "100-continue"),
    ("Connection", "Accept, X-Forwarded-For"),
    ("Upgrade", "h2c"),
];
const ANSWERED: &[&str] = &[
    "Server: origin",
    "set-cookie: a=1",
    "Set-Cookie: b=2",
    "Date: Sun, 13 Sep 2020 12:26:40 GMT",
    "ETag: \"1\"",
    "Connection: X-Hop",
    "X-Hop: 1",
    "Keep-Alive: timeout=500",
    "Proxy-Connection: keep-alive",
    "Upgrade: h2",
    "Trailer: X-Sum",
    "X-Request-Id: theirs",
    "X-RateLimit-Remaining: 0",
    "X-RateLimit-Limit: 1",
    "RateLimit-Policy: theirs",
    "Cache-Status: Inner; hit",
    "Location: http://inner.test/a",
    "X-Empty:",
    "X-Text: \t caf\u{e9} \t",
];
const ODD_FIELDS: &[&str] = &[
    "Content-Length: 2",
    "Content-Length: 2",
    "Content-Length: 0",
    "Content-Length: 02",
    "Content-Length: 2, 2",
    "Content-Length: 2,",
    "Content-Length: 2, 3",
    "Content-Length: 900",
    "Content-Length: +2",
    "Content-Length: -1",
    "Content-Length:",
    "Content-Length: 9223372036854775808",
    "Content-Length: 99999999999999999999",
    "Content-Length : 2",
    "Transfer-Encoding: chunked",
    "Transfer-Encoding: chunked",
    "Transfer-Encoding: chunked",
    "transfer-encoding: CHUNKED",
    "Transfer-Encoding: identity",
    "Transfer-Encoding: identity, chunked",
    "Transfer-Encoding: chunked, identity",
    "Transfer-Encoding: chunked,",
    "Transfer-Encoding: gzip, chunked",
    "Transfer-Encoding:",
    "Transfer-Encoding:\r\n chunked",
    "Connection: close",
    "Connection: keep-alive",
    "Connection: Content-Length, Transfer-Encoding, Date",
    "Connection: upgrade",
    "Keep-Alive: timeout=0",
    "X-Folded: a\r\n\tb",
    "X-Bare: a\nX-Line: b",
    " X-Indented: a",
    "No colon",
    ": nameless",
    "X-Null: a\0b",
];
const ODD_STATUS_LINES: &[&str] = &[
    "HTTP/1.1 200 OK",
    "HTTP/1.1 200 OK",
    "HTTP/1.1 200 OK",
    "HTTP/1.1 200 OK",
    "HTTP/1.0 200 OK",
    "HTTP/1.1 200",
    "HTTP/1.1 200 ",
    "HTTP/1.1 200 Tr\u{e8}s bien",
    "\r\nHTTP/1.1 200 OK",
    "HTTP/1.1 204 No Content",
    "HTTP/1.1 205 Reset Content",
    "HTTP/1.1 304 Not Modified",
    "HTTP/1.1 101 Switching Protocols",
    "HTTP/1.1 103 Early Hints",
    "HTTP/1.1 099 Low",
    "HTTP/1.1 999",
    "HTTP/2.0 200 OK",
    "",
];
const ODD_BODIES: &[&str] = &[
    "",
    "ok",
    "ok",
    "okHTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nstray",
    "2\r\nok\r\n0\r\n\r\n",
    "2\r\nok\r\n0\r\n\r\n",
    "02;a=\"b\"\r\nok\r\n1 \r\n!\r\n00;z\r\nX-Sum: 1\r\nX-More: 2\r\n\r\n",
    "2\r\nok\r\n0\r\n\r\nstray",
    "2\r\nok\r\n0\r\n\n",
    "2\r\nok\r\n0\r\nX-Sum: 1\n\n",
    "2\r\nok\r\n0\r\n",
    "2\r\nok\r\n",
    "2\r\nokk\r\n0\r\n\r\n",
    "2\nok\n0\n\n",
    "5\r\nok",
    "\r\n\r\n",
    "ffffffffffffffff\r\nok",
];
const INTERIM: &[&str] = &[
    "HTTP/1.1 100 Continue\r\n\r\n",
    "HTTP/1.1 102 Processing\r\n\r\n",
    "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\nServer: origin\r\nConnection: X-Hop\r\nX-Hop: 1\r\n\r\n",
    "HTTP/1.1 199 Other\r\nContent-Length: 0\r\n\r\n",
];

pub fn case(script: impl Strategy<Value = Script>) -> impl Strategy<Value = Case> {
    let clients = select(&[Client::Pipelining, Client::InTurn, Client::Http10, Client::Http2][..]);
    (clients, any::<bool>(), vec((ask(), script), 1..5)).prop_map(|(client, is_from_proxy, steps)| Case {
        client,
        is_from_proxy,
        steps,
    })
}

/// Requests that no origin is asked about.
pub fn refused() -> impl Strategy<Value = Case> {
    (case(well_formed()), select(&["/once", "/none"][..])).prop_map(|(mut case, target)| {
        for (ask, _) in &mut case.steps {
            (ask.target, ask.body, ask.then) = (target, "", "");
        }
        case
    })
}

fn ask() -> impl Strategy<Value = Ask> {
    let then = select(&["", "", "", "", "", "", "", "\r\n", "\r\n", "GET / HTTP/1.1\r\n\r\n"][..]);
    (select(METHODS), select(TARGETS), vec(select(ASKED), 0..5), select(&["", "", "body"][..]), then)
        .prop_map(|(method, target, fields, body, then)| Ask { method, target, fields, body, then })
}

fn interim() -> impl Strategy<Value = String> {
    prop_oneof![3 => Just(String::new()), 1 => vec(select(INTERIM), 1..4).prop_map(|heads| heads.concat())]
}

fn head(interim: &str, status_line: &str, fields: &[&str]) -> String {
    let lines: String = [status_line].iter().chain(fields).flat_map(|line| [line, "\r\n"]).collect();
    format!("{interim}{lines}\r\n")
}

pub fn well_formed() -> impl Strategy<Value = Script> {
    let statuses = select(&[200, 200, 200, 204, 206, 301, 304, 404, 429, 503][..]);
    (interim(), statuses, vec(select(ANSWERED), 0..5), 0..3, select(&[0, 1, 900, 70_000][..])).prop_map(
        |(interim, status, fields, framing, filler)| {
            let (line, body) = match framing {
                _ if matches!(status, 204 | 304) => ("X-Body: none".to_owned(), String::new()),
                0 => (format!("Content-Length: {filler}"), "~".to_owned()),
                1 => {
                    ("Transfer-Encoding: chunked".to_owned(), format!("1\r\na\r\n{:x}\r\nb~\r\n0\r\n\r\n", filler + 1))
                }
                _ => ("Connection: close".to_owned(), "~".to_owned()),
            };
            let head = head(&interim, &format!("HTTP/1.1 {status} Fine"), &[&fields[..], &[&line]].concat());
            Script { head, body, filler, closes: framing == 2 }
        },
    )
}

fn odd() -> impl Strategy<Value = Script> {
    let field = prop_oneof![3 => select(ODD_FIELDS), 1 => select(ANSWERED)];
    (interim(), select(ODD_STATUS_LINES), vec(field, 0..4), select(ODD_BODIES)).prop_map(
        |(interim, line, fields, body)| Script {
            head: head(&interim, line, &fields),
            body: body.to_owned(),
            filler: 0,
            closes: true,
        },
    )
}

/// A byte is replaced, added or lost, or the response stops short.
fn damaged() -> impl Strategy<Value = Script> {
    let byte = prop_oneof![select(&b"\r\n \t:,;0f"[..]), any::<u8>()];
    (prop_oneof![well_formed(), odd()], vec((any::<bool>(), any::<Index>(), 0..4, byte), 1..3)).prop_map(
        |(mut script, damage)| {
            for (in_head, at, kind, byte) in damage {
                let text = if in_head { &mut script.head } else { &mut script.body };
                let mut bytes: Vec<char> = text.chars().collect();
                let at = at.index(bytes.len() + 1);
                let end = if kind == 3 { bytes.len() } else { bytes.len().min(at + usize::from(kind > 0)) };
                bytes.splice(at..end, (kind < 2).then_some(char::from(byte)));
                *text = bytes.into_iter().collect();
            }
            Script { filler: script.filler.min(900), closes: true, ..script }
        },
    )
}

pub fn any_response() -> impl Strategy<Value = Script> {
    prop_oneof![2 => well_formed(), 2 => odd(), 1 => damaged()]
}

pub fn latin_1(text: &str) -> Vec<u8> {
    text.chars().map(|character| character as u8).collect()
}

impl Script {
    pub fn bytes(&self, to_head_request: bool) -> Vec<u8> {
        let mut bytes = latin_1(&self.head);
        if !to_head_request {
            bytes.extend(self.body.split('~').map(latin_1).collect::<Vec<_>>().join(&vec![b'~'; self.filler][..]));
        }
        bytes
    }
}
