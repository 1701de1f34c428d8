//! The `connections` section.

use std::path::PathBuf;

use super::scalar::{Count, Period, Rate, Size};
use super::value::{At, section};

section! {
    pub struct Connections {
        /// Open connections in all. Default: what the descriptor limit allows, up to 100000.
        max: Option<Count>,
        /// What transfers that wait for their clients may hold in all. Default: a quarter of the machine's or the container's.
        memory: Option<At<Size>>,
        /// Where bodies wait for slow clients, so that the origin need not.
        spool: Spool = "{}",
        /// Open connections of one client, and again its stalled HTTP/2 streams. Trusted proxies and allowed networks are exempt.
        per_client: Count = "256",
        /// New connections of one client, with the same exemptions.
        new_per_client: Rate = "200/s",
        /// How many new connections a client may open at once.
        new_per_client_burst: Count<256> = "1024",
        /// Total time for the PROXY header and the TLS handshake, and again for the HTTP/2 preface.
        handshake_timeout: Period = "10s",
        /// Total time for the headers of one request.
        header_timeout: Period = "10s",
        /// How long a connection may wait for its next request.
        idle_timeout: Period = "60s",
        /// The largest request line and headers, from 1KiB to 512KiB.
        max_header_size: At<Size> = "32KiB",
        /// The largest request body.
        max_body_size: Size = "1GiB",
        /// The least bytes a second at which a request body must arrive.
        min_body_rate: Size = "100",
        /// The least bytes a second at which a client must read a response that is waiting for it.
        min_read_rate: Size = "1KiB",
        /// The time over which those two rates are measured.
        rate_window: Period = "20s",
        /// Uploads that may reach origins from their first byte, however slow. Further ones wait until they are whole, or arrive fast.
        streamed_uploads: Count<0> = "0",
        /// Concurrent streams on one HTTP/2 connection.
        h2_max_streams: Count<1, 10_000> = "100",
        /// Streams that a client may cancel in 10 s before its connection is closed.
        h2_max_resets: Count = "200",
        /// How long SIGTERM waits for requests in flight.
        drain_timeout: Period = "30s",
        /// How long the old process keeps its connections after an upgrade.
        upgrade_timeout: Period = "1h",
    }

    pub struct Spool {
        /// The folder of its unnamed files. Default: $TMPDIR, or else `state_dir`, or else /var/tmp.
        path: Option<At<PathBuf>>,
        /// The most that they hold in all. 0 keeps bodies off the disk.
        size: Size = "4GiB",
        /// The most that they hold for one client. Default: a quarter of `size`.
        per_client: Option<At<Size>>,
    }
}

impl Spool {
    pub fn per_client(&self) -> u64 {
        self.per_client.as_ref().map_or(self.size.0 / 4, |size| size.0)
    }
}
