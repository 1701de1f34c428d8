//! `tanggul key`.

use ring::rand::{SecureRandom, SystemRandom};

use super::arguments::Admin;
use super::client::segment;
use super::failure::Failure;
use super::reach;
use crate::admin::KeyChange;
use crate::config::{Name, VERIFIED_BOT, printable};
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

/// `verb` is `revoke` or `restore`.
pub fn change(admin: &Admin, name: &str, verb: &str) -> Result<(), Failure> {
    admin.show("POST", &format!("keys/{}/{verb}", segment(name)), None, |change: KeyChange| {
        let (name, reach) = (printable(&change.name), reach(change.fleet));
        match (change.revoked, change.stored) {
            (false, _) => format!("The key of {name} works again {reach}."),
            (true, true) => format!("The key of {name} is revoked {reach}. Take it out of the configuration too."),
            (true, false) => format!("The key of {name} is revoked {reach}. With no `state_dir`, a restart ends that."),
        }
    })
}

/// In quotes, unless it reads as text without them.
fn as_yaml(name: &Name) -> String {
    let plain =
        name.as_str().starts_with(|c: char| c.is_ascii_alphabetic()) && !name.as_str().eq_ignore_ascii_case("null");
    if plain { name.to_string() } else { format!("\"{name}\"") }
}
