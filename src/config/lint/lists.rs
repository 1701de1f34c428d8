//! Warnings about lists.

use crate::config::diagnostic::Fault;
use crate::config::reader::Reader;
use crate::config::root::Config;

const SPARED: &str = "the proxy's own requests are let in all the same, and its clients are judged by their addresses";

pub fn lint(config: &Config, reader: &mut Reader<'_>) {
    for name in config.block_lists() {
        if let Some(proxy) = config.proxy_within(name) {
            reader.warn(
                name.at,
                Fault::new(format!("the list `{}` covers the trusted proxy {proxy}", name.value), SPARED),
            );
        }
    }
    let trusted = config.trusted_proxies();
    for net in config.access.deny.iter().filter(|net| trusted.any(|proxies| proxies.overlaps(net.value))) {
        reader.warn(net.at, Fault::new(format!("{} covers a trusted proxy", net.value), SPARED));
    }
}
