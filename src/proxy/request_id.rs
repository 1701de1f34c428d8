//! The id by which a request is found in every log.

use smallvec::SmallVec;

use crate::engine::Request;

const MAX_ID_BYTES: usize = 128;

/// Letters, digits and a few marks only, so it needs no escaping anywhere.
pub struct RequestId(SmallVec<[u8; 32]>);

impl RequestId {
    /// A trusted proxy's id is kept, so that one id follows the request through every log.
    pub fn of(request: &Request<'_>, trusted: bool) -> Self {
        let plain = |id: &&[u8]| {
            (1..=MAX_ID_BYTES).contains(&id.len())
                && id.iter().all(|b| b.is_ascii_alphanumeric() || b"-_.:=".contains(b))
        };
        if let Some(id) = trusted.then(|| request.header("x-request-id")).flatten().filter(plain) {
            return RequestId(SmallVec::from_slice(id));
        }
        RequestId::random()
    }

    pub fn random() -> Self {
        let random = fastrand::u128(..).to_be_bytes();
        let digit = |at: usize| (random[at % 16] >> (at / 16 * 4)) & 15;
        let id = std::array::from_fn(digit).map(|digit| digit + if digit < 10 { b'0' } else { b'a' - 10 });
        RequestId(SmallVec::from_buf(id))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }
}
