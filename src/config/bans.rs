//! The `bans` section.

use std::time::Duration;

use super::scalar::{Count, Period};
use super::value::{Several, choice, section};

section! {
    pub struct Bans {
        /// Whether violations earn bans.
        enabled: bool = "true",
        /// A ban takes more than this many consecutive violations.
        after: Count<0> = "5",
        /// They must span at least this long, so that one page load bans nobody.
        sustained_for: Duration = "3s",
        /// The length of the first ban, the second and so on. The last repeats.
        durations: Several<Period> = r#"["1m", "5m", "1h"]"#,
        /// This long after a ban's end, the client's next ban is the shortest again.
        forget_after: Duration = "24h",
        /// What a banned client gets.
        action: BanAction = "tarpit",
        /// Whether the kernel drops banned and denied peers that keep connecting.
        kernel: Kernel = "none",
        /// How the tarpit holds requests.
        tarpit: Tarpit = "{}",
        /// How many banned and formerly banned clients are remembered.
        max_tracked: Count = "100000",
    }

    pub struct Tarpit {
        /// How long a request is held before its 429.
        delay: Duration = "5s",
        /// How many requests are held at once. Further ones are answered at once and closed.
        max_held: Count<0> = "4096",
    }
}

choice! {
    pub enum Kernel {
        None,
        Nftables,
    }

    pub enum BanAction {
        Tarpit,
        Reject,
        Drop,
    }
}
