//! Hashes that are the same on every node.

/// Names a key in Redis: the same on every node, with none of the client's text in it.
pub type Digest = [u8; 16];

pub fn sha256(bytes: &[u8]) -> [u8; 32] {
    let mut digest = [0; 32];
    digest.copy_from_slice(ring::digest::digest(&ring::digest::SHA256, bytes).as_ref());
    digest
}
