//! The calling convention of `charge.lua`.

use redis::{ErrorKind, RedisResult};

use super::keys::Keys;
use super::link::{Link, Lua};
use crate::engine::{Micros, Mode, Reading, RedisCharge, RedisReply};

pub const SOURCE: &str = include_str!("charge.lua");
const ANSWER_BYTES: usize = 25;

/// One call: several requests, each with one or more asks.
#[derive(Default)]
pub struct Call {
    keys: Vec<String>,
    packed: Vec<u8>,
}

impl Call {
    pub fn add<'a>(&mut self, keys: &Keys, request: impl Iterator<Item = &'a RedisCharge>) {
        let mut request = request.peekable();
        while let Some(ask) = request.next() {
            let quota = &ask.size.quota;
            let (mode, at) = match ask.mode {
                Mode::Enforce => (0, 0),
                Mode::DryRun => (1, 0),
                Mode::Force => (2, 0),
                Mode::Refund(at) => (3, at),
            };
            self.keys.push(keys.budget(ask));
            self.packed.extend([
                u8::from(request.peek().is_none()),
                mode,
                quota.algorithm as u8,
                quota.months().unwrap_or(0) as u8,
            ]);
            for number in [quota.count.into(), quota.period as f64, quota.capacity.into(), ask.tokens.into(), at as f64]
            {
                self.packed.extend(f64::to_be_bytes(number));
            }
        }
    }

    /// One answer for each ask, in the order in which they were added.
    pub async fn send(self, link: &Link, script: &Lua) -> RedisResult<Vec<RedisReply>> {
        let reply: Vec<u8> = link.eval(script, &self.keys, &[self.packed]).await?;
        let (at, answers) = reply
            .split_first_chunk::<8>()
            .filter(|(_, answers)| answers.len() == self.keys.len() * ANSWER_BYTES)
            .ok_or((ErrorKind::UnexpectedReturnType, "the script's reply has the wrong length"))?;
        let at = f64::from_be_bytes(*at) as Micros;
        let answer = |packed: &[u8; ANSWER_BYTES]| {
            let number = |index: usize| f64::from_be_bytes(packed[1..].as_chunks().0[index]);
            RedisReply {
                reading: Reading {
                    allowed: packed[0] == 1,
                    remaining: number(0) as u32,
                    wait: number(1) as Micros,
                    hold: number(2) as Micros,
                },
                at,
            }
        };
        Ok(answers.as_chunks().0.iter().map(answer).collect())
    }
}
