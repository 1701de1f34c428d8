//! The `shield` section.

use super::scalar::{Count, Rate, Secret};
use super::value::{At, choice, section};

pub const MIN_SECRET_BYTES: usize = 16;

section! {
    pub struct Shield or mode {
        /// auto raises it under pressure, observe only reports, always challenges every new browser.
        mode: ShieldMode = "disabled",
        /// What cookies are signed with: the first signs, and all are accepted. Default: one shared through Redis, or kept in `state_dir`.
        secrets: Vec<At<Secret>>,
        /// In an overload, the rate up to which one cookie or address ranks ahead of newcomers.
        reader_rate: Rate = "5/s",
        /// How many such requests it may make at once.
        reader_burst: Count = "100",
        /// The reader cookies that one address is handed.
        cookies_per_address: Rate = "8/h",
        /// The passes that one address may earn. Default: no cap, since the work rises with a network's excess.
        passes_per_address: Option<Rate>,
        /// The least work of a challenge. Each step doubles it.
        challenge_bits: Count<4, 24> = "17",
    }
}

choice! {
    pub enum ShieldMode {
        Disabled,
        Observe,
        Auto,
        Always,
    }
}

impl ShieldMode {
    /// Whether clients can tell that it is on.
    pub fn acts(self) -> bool {
        matches!(self, ShieldMode::Auto | ShieldMode::Always)
    }
}
