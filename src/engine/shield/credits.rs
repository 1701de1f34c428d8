//! What a pass or a ticket is worth: an amount of the origin's time, for a few addresses.

use ipnet::IpNet;

use super::tokens::{Kind, Token};
use crate::engine::table::{Entry, Table};
use crate::engine::time::Micros;

const MAX_CREDITS: usize = 262_144;
/// In seconds of the origin's time, for a pass and for a ticket.
const PASS_BUYS: f32 = 4.0;
const TICKET_BUYS: f32 = 0.5;
/// A request is charged its route's usual time, within these bounds.
const COSTS: (f32, f32) = (0.01, 1.0);
/// Enough for a phone that moves between Wi-Fi and a carrier's two addresses, and too few for a pool.
const MAX_ADDRESSES: usize = 3;

/// A pass or a ticket that has time left.
#[derive(Clone, Copy, Debug)]
pub struct Credit(u64);

struct Account {
    left: f32,
    addresses: [u32; MAX_ADDRESSES],
    until: Micros,
}

impl Entry for Account {
    /// One that is spent must be remembered longest, or it would be as good as new.
    fn worth(&self, now: Micros) -> f32 {
        self.until.saturating_sub(now) as f32 * if self.left > 0.0 { 1e-3 } else { 1.0 }
    }
}

pub struct Credits {
    accounts: Table<Account>,
    hasher: ahash::RandomState,
}

impl Credits {
    pub fn new() -> Self {
        Credits { accounts: Table::new(MAX_CREDITS), hasher: ahash::RandomState::new() }
    }

    /// `None` if it is spent, or has been shown from too many other addresses.
    pub fn show(&self, kind: Kind, token: Token, client: IpNet, now: Micros) -> Option<Credit> {
        let (key, address) =
            (self.hasher.hash_one((kind == Kind::Pass, token.id)), self.hasher.hash_one(client) as u32 | 1);
        let left = if kind == Kind::Pass { PASS_BUYS } else { TICKET_BUYS };
        let new = || Account { left, addresses: [0; MAX_ADDRESSES], until: token.issued + kind.lifetime() };
        self.accounts.upsert(key, now, new, |account| {
            *account.addresses.iter_mut().find(|known| [0, address].contains(known))? = address;
            (account.left > 0.0).then_some(Credit(key))
        })?
    }

    pub fn charge(&self, credit: Credit, seconds: f32) {
        self.accounts.with(credit.0, |account| account.left -= seconds.clamp(COSTS.0, COSTS.1));
    }
}
