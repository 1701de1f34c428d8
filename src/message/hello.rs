//! Reads what a TLS ClientHello offers, before any state is made for its handshake.

/// No real ClientHello is longer, so no more is gathered.
const MAX_HELLO_BYTES: usize = 16 << 10;
const HANDSHAKE: u8 = 22;
const SUPPORTED_GROUPS: u16 = 10;
pub const ALPN: u16 = 16;
const SESSION_TICKET: u16 = 35;
const PRE_SHARED_KEY: u16 = 41;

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
    /// The first ticket that it offers, in TLS 1.3 (RFC 8446 §4.2.11) or 1.2 (RFC 5077 §3.2).
    pub fn ticket(&self) -> Option<&[u8]> {
        self.extensions().find_map(|(kind, mut body)| match kind {
            PRE_SHARED_KEY => Some(body.vector(2)?.vector(2)?.0),
            SESSION_TICKET if !body.0.is_empty() => Some(body.0),
            _ => None,
        })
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
        self.extensions().find_map(|(kind, body)| (kind == wanted).then_some(body))
    }

    fn extensions(&self) -> impl Iterator<Item = (u16, Cursor<'_>)> {
        let mut rest = self.parts().map_or(Cursor(&[]), |(.., extensions)| extensions);
        std::iter::from_fn(move || Some((rest.number(2)? as u16, rest.vector(2)?)))
    }

    /// Its version, its ciphers and its extensions.
    pub fn parts(&self) -> Option<(u16, Cursor<'_>, Cursor<'_>)> {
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

/// Values that clients throw in at random to keep servers tolerant.
pub fn is_grease(code: u16) -> bool {
    code & 0x0f0f == 0x0a0a && code >> 8 == code & 0xff
}

/// What is left to read of a message.
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    pub fn number(&mut self, width: usize) -> Option<usize> {
        Some(self.take(width)?.iter().fold(0, |number, byte| number << 8 | usize::from(*byte)))
    }

    /// Bytes that follow their own length.
    pub fn vector(&mut self, width: usize) -> Option<Cursor<'a>> {
        let len = self.number(width)?;
        self.take(len).map(Cursor)
    }

    pub fn codes(self) -> Vec<u16> {
        self.0.as_chunks().0.iter().map(|pair| u16::from_be_bytes(*pair)).filter(|code| !is_grease(*code)).collect()
    }
}
