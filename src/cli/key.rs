//! `tanggul key new`.

use ring::rand::{SecureRandom, SystemRandom};

use super::failure::Failure;
use crate::config::{Name, VERIFIED_BOT};
use crate::engine::sha256;
use crate::state::StateError;

pub fn new(name: &Name, tier: Option<&Name>) -> Result<String, Failure> {
    if tier.is_some_and(|tier| tier.as_str() == VERIFIED_BOT) {
        return Err(Failure::ReservedTier);
    }
    let mut secret = [0; 24];
    SystemRandom::new().fill(&mut secret).map_err(|_| StateError::NoRandomness)?;
    let key = format!("tg_{}", hex::encode(secret));
    let tier = tier.map(|tier| format!(", tier: {}", as_yaml(tier))).unwrap_or_default();
    Ok(format!(
        "# The key, shown only this once:\n#\n#   {key}\n#\n\
         # Add this entry to the configuration and reload. It holds only the key's hash.\n\
         api_keys:\n  keys:\n    - {{name: {}, sha256: \"{}\"{tier}}}",
        as_yaml(name),
        hex::encode(sha256(key.as_bytes())),
    ))
}

/// In quotes, unless it reads as text without them.
fn as_yaml(name: &Name) -> String {
    let plain =
        name.as_str().starts_with(|c: char| c.is_ascii_alphabetic()) && !name.as_str().eq_ignore_ascii_case("null");
    if plain { name.to_string() } else { format!("\"{name}\"") }
}
