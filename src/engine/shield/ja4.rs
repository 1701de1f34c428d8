//! A ClientHello's JA4 fingerprint, which real browsers share and so is only ever a trait.

use crate::engine::digest::sha256;
use crate::message::hello::{ALPN, Hello, is_grease};

const SERVER_NAME: u16 = 0;
const SIGNATURE_ALGORITHMS: u16 = 13;
const SUPPORTED_VERSIONS: u16 = 43;

pub fn ja4(hello: &Hello) -> Option<String> {
    let (mut version, ciphers, mut rest) = hello.parts()?;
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
