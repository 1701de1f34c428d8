//! How often the whole fleet has allowed and refused each API key.

use std::sync::LazyLock;

use super::Fleet;
use super::link::{Lua, within};
use super::publish::PATIENCE;

const COUNTS: &str = "key-use";
const ORDER: &str = "key-use:order";
const KEPT_FOR_MS: u64 = 35 * 86_400_000;

impl Fleet {
    /// Adds allowed and refused requests by key name, and returns the fleet's counts in the same order.
    pub async fn add_key_use(&self, uses: &[(&str, [u64; 2])]) -> Option<Vec<[u64; 2]>> {
        static SCRIPT: LazyLock<Lua> = LazyLock::new(|| Lua::new(include_str!("key_use.lua")));
        let mut arguments = vec![KEPT_FOR_MS.to_string().into_bytes()];
        for (name, [allowed, refused]) in uses {
            arguments.extend([name.to_string(), allowed.to_string(), refused.to_string()].map(String::into_bytes));
        }
        let (link, keys) = (self.link()?, [COUNTS, ORDER].map(|name| self.keys.shared(name)));
        let counts: Vec<u64> = within(PATIENCE, link.eval(&SCRIPT, &keys, &arguments)).await.ok()?;
        Some(counts.as_chunks().0.to_vec())
    }

    /// The names of the most used keys.
    pub async fn busiest_keys(&self, count: usize) -> Option<Vec<String>> {
        let question = redis::cmd("ZRANGE").arg(self.keys.shared(ORDER)).arg(format!("-{count}")).arg(-1).clone();
        within(PATIENCE, self.link()?.run(&question)).await.ok()
    }
}
