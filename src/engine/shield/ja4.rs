//! Reads a TLS ClientHello: for its JA4 fingerprint, which real browsers share and so is only ever a trait, and for
//! what it offers.

use crate::engine::digest::sha256;

/// No real ClientHello is longer, so no more is gathered.
const MAX_HELLO_BYTES: usize = 16 << 10;
const HANDSHAKE: u8 = 22;
const SERVER_NAME: u16 = 0;
const SUPPORTED_GROUPS: u16 = 10;
const SIGNATURE_ALGORITHMS: u16 = 13;
const ALPN: u16 = 16;
const SESSION_TICKET: u16 = 35;
const PRE_SHARED_KEY: u16 = 41;
const SUPPORTED_VERSIONS: u16 = 43;

#[derive(Debug, PartialEq)]
pub enum Hello {
    Incomplete,
    Unreadable,
    /// The message, without its type and length.
    Whole(Vec<u8>),
}

/// Reads the first bytes of a connection. The hello may be spread over several records.
pub fn read_hello(bytes: &[u8]) -> Hello {
    let (mut records, mut message) = (Cursor(bytes), Vec::new());
    loop {
        if records.0.first().is_some_and(|kind| *kind != HANDSHAKE) {
            return Hello::Unreadable;
        }
        let Some(fragment) = records.take(3).and_then(|_| records.vector(2)) else {
            return if bytes.len() < MAX_HELLO_BYTES { Hello::Incomplete } else { Hello::Unreadable };
        };
        message.extend_from_slice(fragment.0);
        let mut whole = Cursor(&message);
        if let Some(hello) = whole.take(1).and_then(|_| whole.vector(3)) {
            return if message[0] == 1 { Hello::Whole(hello.0.to_vec()) } else { Hello::Unreadable };
        }
    }
}

impl Hello {
    pub fn fingerprint(&self) -> Option<String> {
        fingerprint(self.parts()?)
    }

    /// The first ticket that it offers, in TLS 1.3 (RFC 8446 §4.2.11) or 1.2 (RFC 5077 §3.2).
    pub fn ticket(&self) -> Option<&[u8]> {
        let (.., mut rest) = self.parts()?;
        loop {
            match (rest.number(2)? as u16, rest.vector(2)?) {
                (PRE_SHARED_KEY, mut body) => return Some(body.vector(2)?.vector(2)?.0),
                (SESSION_TICKET, body) if !body.0.is_empty() => return Some(body.0),
                _ => {}
            }
        }
    }

    /// The first that it offers in ALPN.
    pub fn first_protocol(&self) -> Option<&[u8]> {
        Some(self.extension(ALPN)?.vector(2)?.vector(1)?.0)
    }

    /// Those that it can exchange keys in.
    pub fn groups(&self) -> Vec<u16> {
        self.extension(SUPPORTED_GROUPS).and_then(|mut body| body.vector(2)).map(Cursor::codes).unwrap_or_default()
    }

    fn extension(&self, wanted: u16) -> Option<Cursor<'_>> {
        let (.., mut rest) = self.parts()?;
        std::iter::from_fn(|| rest.number(2).zip(rest.vector(2)))
            .find(|(kind, _)| *kind == usize::from(wanted))
            .map(|it| it.1)
    }

    /// Its version, its ciphers and its extensions.
    fn parts(&self) -> Option<(u16, Cursor<'_>, Cursor<'_>)> {
        let Hello::Whole(message) = self else { return None };
        let mut hello = Cursor(message);
        let version = hello.number(2)? as u16;
        hello.take(32)?;
        hello.vector(1)?;
        let ciphers = hello.vector(2)?;
        hello.vector(1)?;
        Some((version, ciphers, hello.vector(2).unwrap_or(Cursor(&[]))))
    }
}

fn fingerprint((mut version, ciphers, mut rest): (u16, Cursor<'_>, Cursor<'_>)) -> Option<String> {
    let (mut ciphers, mut extensions, mut algorithms, mut alpn) =
        (ciphers.codes(), Vec::new(), Vec::new(), "00".to_owned());
    while !rest.0.is_empty() {
        let (kind, mut body) = (rest.number(2)? as u16, rest.vector(2)?);
        match kind {
            _ if is_grease(kind) => continue,
            SUPPORTED_VERSIONS => version = body.vector(1)?.codes().into_iter().max().unwrap_or(version),
            SIGNATURE_ALGORITHMS => algorithms = body.vector(2)?.codes(),
            ALPN => alpn = body.vector(2)?.vector(1).and_then(|first| ends_of(first.0)).unwrap_or(alpn),
            _ => {}
        }
        extensions.push(kind);
    }
    let version = match version {
        0x0304 => "13",
        0x0303 => "12",
        0x0302 => "11",
        0x0301 => "10",
        0x0300 => "s3",
        _ => "00",
    };
    let named = if extensions.contains(&SERVER_NAME) { 'd' } else { 'i' };
    let start = format!("t{version}{named}{:02}{:02}{alpn}", ciphers.len().min(99), extensions.len().min(99));
    extensions.retain(|kind| ![SERVER_NAME, ALPN].contains(kind));
    ciphers.sort_unstable();
    extensions.sort_unstable();
    let signed = if algorithms.is_empty() || extensions.is_empty() {
        String::new()
    } else {
        format!("_{}", listed(&algorithms))
    };
    Some(format!("{start}_{}_{}", digest(&listed(&ciphers)), digest(&(listed(&extensions) + &signed))))
}

/// The first and last characters of a protocol's name, or of its hex if they are not alphanumeric.
fn ends_of(name: &[u8]) -> Option<String> {
    let (first, last) = (*name.first()?, *name.last()?);
    Some(match first.is_ascii_alphanumeric() && last.is_ascii_alphanumeric() {
        true => format!("{}{}", char::from(first), char::from(last)),
        false => format!("{:x}{:x}", first >> 4, last & 15),
    })
}

fn listed(codes: &[u16]) -> String {
    codes.iter().map(|code| format!("{code:04x}")).collect::<Vec<_>>().join(",")
}

fn digest(text: &str) -> String {
    if text.is_empty() { "0".repeat(12) } else { hex::encode(&sha256(text.as_bytes())[..6]) }
}

/// Values that clients throw in at random to keep servers tolerant.
fn is_grease(code: u16) -> bool {
    code & 0x0f0f == 0x0a0a && code >> 8 == code & 0xff
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    fn number(&mut self, width: usize) -> Option<usize> {
        Some(self.take(width)?.iter().fold(0, |number, byte| number << 8 | usize::from(*byte)))
    }

    /// Bytes that follow their own length.
    fn vector(&mut self, width: usize) -> Option<Cursor<'a>> {
        let len = self.number(width)?;
        self.take(len).map(Cursor)
    }

    fn codes(self) -> Vec<u16> {
        self.0.as_chunks().0.iter().map(|pair| u16::from_be_bytes(*pair)).filter(|code| !is_grease(*code)).collect()
    }
}
