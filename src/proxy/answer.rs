//! What a step yields when the request goes no further.

use std::ops::ControlFlow;

use bytes::Bytes;
use http::{HeaderName, HeaderValue};

use crate::cache::Stored;

/// A step either passes the request on, with what it found, or answers it.
pub type Step<T = ()> = ControlFlow<Answer, T>;

pub enum Answer {
    /// The 429 or 503 that the verdict calls for.
    Refusal,
    /// A status with a line of plain text.
    Status(u16),
    Redirect {
        status: u16,
        location: Vec<u8>,
    },
    Page {
        status: u16,
        html: String,
    },
    Json {
        status: u16,
        json: String,
    },
    /// As the operator wrote it.
    Written(Box<Written>),
    /// Leave to send the request that a CORS preflight asks about.
    Preflight,
    Stored(Stored),
    /// The client has gone or is dropped, or its response has been sent or has broken off.
    Nothing,
}

pub struct Written {
    pub status: u16,
    pub fields: Vec<(HeaderName, HeaderValue)>,
    pub body: Bytes,
}
