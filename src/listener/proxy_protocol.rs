//! The PROXY protocol header, v1 or v2, that a load balancer sends before a client's bytes.

use std::net::IpAddr;

use bytes::{Buf, BytesMut};
use ppp::{v1, v2};
use tokio::io::AsyncReadExt;

use crate::downstream::Socket;

const V1_START: &[u8] = b"PROXY ";
const V1_MAX_BYTES: usize = 107;
const V2_START: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
const V2_FIXED_BYTES: usize = 16;

#[derive(Debug, PartialEq)]
pub enum Parsed {
    Incomplete,
    Invalid,
    /// Its length, and the client. A balancer's own health check names none.
    Header(usize, Option<IpAddr>),
}

/// Reads the header and leaves what follows it in the socket. Returns the client that it names, or
/// else `peer`. `None` if there is no valid header.
pub async fn read(socket: &mut Socket, peer: IpAddr) -> Option<IpAddr> {
    let mut bytes = BytesMut::with_capacity(256);
    loop {
        socket.tcp.read_buf(&mut bytes).await.ok().filter(|read| *read > 0)?;
        match parse(&bytes) {
            Parsed::Incomplete => {}
            Parsed::Invalid => return None,
            Parsed::Header(len, client) => {
                bytes.advance(len);
                if !bytes.is_empty() {
                    socket.replay = bytes.freeze();
                }
                return Some(client.unwrap_or(peer).to_canonical());
            }
        }
    }
}

pub fn parse(bytes: &[u8]) -> Parsed {
    let starts_like = |start: &[u8]| bytes.iter().zip(start).all(|(a, b)| a == b);
    if starts_like(V2_START) {
        let Some([.., high, low]) = bytes.first_chunk::<V2_FIXED_BYTES>() else { return Parsed::Incomplete };
        let Some(whole) = bytes.get(..V2_FIXED_BYTES + usize::from(u16::from_be_bytes([*high, *low]))) else {
            return Parsed::Incomplete;
        };
        // With LOCAL the rest is to be skipped, whatever it says.
        if whole[V2_START.len()] == 0x20 {
            return Parsed::Header(whole.len(), None);
        }
        return v2::Header::try_from(whole).map_or(Parsed::Invalid, |header| match header.addresses {
            v2::Addresses::IPv4(pair) => Parsed::Header(whole.len(), Some(pair.source_address.into())),
            v2::Addresses::IPv6(pair) => Parsed::Header(whole.len(), Some(pair.source_address.into())),
            _ => Parsed::Header(whole.len(), None),
        });
    }
    if !starts_like(V1_START) {
        return Parsed::Invalid;
    }
    let Some(end) = memchr::memchr(b'\n', &bytes[..bytes.len().min(V1_MAX_BYTES)]) else {
        return if bytes.len() < V1_MAX_BYTES { Parsed::Incomplete } else { Parsed::Invalid };
    };
    let line = &bytes[..=end];
    match Some(line)
        .filter(|line| line.is_ascii() && line.ends_with(b"\r\n"))
        .and_then(|line| v1::Header::try_from(line).ok())
        .map(|header| header.addresses)
    {
        Some(v1::Addresses::Tcp4(pair)) => Parsed::Header(line.len(), Some(pair.source_address.into())),
        Some(v1::Addresses::Tcp6(pair)) => Parsed::Header(line.len(), Some(pair.source_address.into())),
        Some(v1::Addresses::Unknown) => Parsed::Header(line.len(), None),
        None => Parsed::Invalid,
    }
}
