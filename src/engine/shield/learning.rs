//! What the shield learns from requests in calm and from other nodes, and the cookies that it hands out.

use std::sync::atomic::Ordering::Relaxed;

use ipnet::IpNet;

use super::allowances::Allowance;
use super::baseline::Usual;
use super::browsers::is_page_request;
use super::readers::{Familiarity, Reader};
use super::report::Report;
use super::shares::Cohort;
use super::tokens::{Kind, Token};
use super::{Shield, Visitor};
use crate::engine::time::Micros;
use crate::engine::who::{Browser, Proof};

/// The cookies that only a reader is given, the best first.
const PROOFS: [(Kind, Proof); 4] = [
    (Kind::Vouched, Proof::Login),
    (Kind::Browser, Proof::Challenge),
    (Kind::Pass, Proof::Challenge),
    (Kind::Reader, Proof::FreeCookie),
];

impl Shield {
    /// Learns from an allowed request, and returns a reader's cookie for a page request that lacks a good one.
    /// `new_id` is any number that is not used twice, or `None` where no cookie is to be set.
    pub fn observe(&self, visitor: &Visitor<'_>, new_id: Option<u64>, now: Micros) -> Option<String> {
        if self.is_raised() {
            return None;
        }
        let (Visitor { policy, request, who, .. }, keys) = (visitor, self.keys.load());
        let is_page = who.key.is_none() && who.bot.is_none() && is_page_request(request);
        let held = is_page.then(|| visitor.token(&keys, Kind::Reader, now)).flatten();
        let held = held.filter(|(token, _)| !self.readers.floods.contain(token.issued));
        if !self.is_contended.load(Relaxed) {
            let by_address = self.see(Reader::Address(who.client), now, now);
            let by_cookie = held.map(|(token, _)| self.see(Reader::Cookie(token.id), token.issued, now));
            let familiarity = by_cookie.filter(|kind| *kind != Familiarity::Fresh).unwrap_or(by_address);
            for cohort in [Cohort::Everyone, Cohort::Returning] {
                if (cohort == Cohort::Everyone || familiarity == Familiarity::Returning) && self.wants_sample(cohort) {
                    let sample = Usual::of(visitor, familiarity, cohort);
                    self.state.lock().baseline.note(sample, now);
                }
            }
        }
        let (id, rate) = (new_id.filter(|_| is_page)?, policy.shield.cookies_per_address);
        let token = match held {
            Some((_, true)) => return None,
            // Signed anew after a rotation, with its age kept.
            Some((token, false)) => token,
            // It gets the same id however often it asks, so it can hoard nothing.
            None if let Some(id) = who.proved_browser() => Token { id, issued: now },
            None if self.allowances.take(&Allowance::CookiesFor(who.client), rate, rate.count, now) => {
                Token { id, issued: now }
            }
            None => return None,
        };
        Some(keys.sign(Kind::Reader, token))
    }

    /// The browser that its best cookie names.
    pub fn browser(&self, visitor: &Visitor<'_>, now: Micros) -> Option<Browser> {
        let keys = self.keys.load();
        PROOFS.into_iter().find_map(|(kind, proof)| Some(Browser { id: visitor.token(&keys, kind, now)?.0.id, proof }))
    }

    /// Whether it shows any cookie that only a reader is given.
    pub fn has_cookie(&self, visitor: &Visitor<'_>, now: Micros) -> bool {
        visitor.who.browser.is_some() || self.browser(visitor, now).is_some()
    }

    /// Whether it has been here before, by its cookies or by its address.
    pub fn has_history(&self, visitor: &Visitor<'_>, now: Micros) -> bool {
        self.has_regulars_at(visitor.who.client, now)
            || PROOFS.into_iter().any(|(kind, _)| self.shows(kind, visitor, now))
    }

    /// Whether it has a good cookie of this kind, which no pool of addresses shares.
    pub fn shows(&self, kind: Kind, visitor: &Visitor<'_>, now: Micros) -> bool {
        let token = visitor.token(&self.keys.load(), kind, now);
        token.is_some_and(|(token, _)| self.roaming.allows(token.id, visitor.who.client, now))
    }

    /// Whether readers have come back from this address in calm, to any node.
    pub fn has_regulars_at(&self, client: IpNet, now: Micros) -> bool {
        self.readers.familiarity(Reader::Address(client), now) == Some(Familiarity::Returning)
    }

    /// The cookie for a reader whom the origin vouches for, unless it holds one that is recent. All browsers of
    /// one `account` get the same id, and so share one standing.
    pub fn vouch(&self, visitor: &Visitor<'_>, account: Option<&[u8]>, new_id: u64, now: Micros) -> Option<String> {
        let keys = self.keys.load();
        let held = visitor.token(&keys, Kind::Vouched, now).map(|(token, _)| token);
        let id = account
            .map(|account| keys.pseudonym(account))
            .or(held.map(|held| held.id))
            .or(visitor.who.browser.map(|browser| browser.id))
            .unwrap_or(new_id);
        let is_recent = held.is_some_and(|held| held.id == id && now < held.issued + Kind::Vouched.lifetime() / 2);
        (!is_recent).then(|| keys.sign(Kind::Vouched, Token { id, issued: now }))
    }

    /// What the other nodes should learn from this one.
    pub fn report(&self, now: Micros) -> Report {
        let is_pressed = self.state.lock().pressure.is_raised();
        self.outbox.take(self.readers.floods.last_onset().filter(|_| is_pressed), now)
    }

    /// Takes in another node's report, which was `sent` at this time on this node's clock.
    pub fn hear(&self, node: u64, report: &Report, sent: Micros, now: Micros) {
        let sent = sent.min(now);
        for (reader, first, at) in report.visits(sent) {
            self.readers.hear(reader, first, at, now);
        }
        let mut state = self.state.lock();
        state.peers.hear(node, report, sent, now);
        // A full baseline is renewed slowly, so that it is hard to poison.
        for sample in report.samples() {
            if !state.baseline.is_full(sample.cohort) {
                state.baseline.keep(sample.clone(), &self.shares);
            }
        }
    }

    fn see(&self, reader: Reader, first: Micros, now: Micros) -> Familiarity {
        let (familiarity, is_news) = self.readers.see(reader, first, now);
        if is_news {
            self.outbox.note_visit((reader, first, now), familiarity);
        }
        familiarity
    }
}
