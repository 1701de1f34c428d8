//! The parts of HTTP messages that every other module shares: fields, bodies, cookies and targets. Also TLS's first message.

mod body;
mod coding;
pub mod cookies;
mod fields;
pub mod hello;
mod names;
pub mod path;
#[cfg(test)]
pub mod strategies;
mod target;

pub use body::{BodyDecoder, Chunk, FramingError};
pub use coding::{Accepted, Coding, weight};
pub use fields::{
    FieldSink, Header, decimal, field_lines, fields_of, header_items, header_lines, is_any_of, is_forwarding,
    is_hop_by_hop, is_token, reads_as, split_all, split_once, strip_prefix_any_case, with_http_date,
};
pub use target::{is_loopback_host, is_plain_host, is_valid_host, split_absolute, split_port};

/// By this response header an origin tells the shield that a reader is logged in.
pub const VOUCH_HEADER: &str = "tanggul-vouch";
pub use names::php_name;
