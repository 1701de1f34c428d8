//! Finds the few of many matches that are worth trying.

use smallvec::SmallVec;

use super::clues::{self, Clues, Counts, Field};
use super::condition::Condition;
use super::readings::{Needs, Readings};
use super::subject::Subject;
use crate::config::{Config, Match};

/// Each match is filed under a piece of text that its requests must hold. One pass over each such field of a
/// request then finds the few that are worth trying, however many there are.
#[derive(Default)]
pub struct Matcher {
    pub conditions: Vec<Condition>,
    filed: Vec<(Field, Clues)>,
    /// Those with no such text, in order.
    unfiled: Vec<u32>,
    pub needs: Needs,
    /// Whether any of them asks if a crawler's claim was confirmed.
    pub reads_verdict: bool,
}

impl Matcher {
    pub fn new(matches: &[&Match], config: &Config) -> Self {
        let conditions: Vec<Condition> = matches.iter().map(|it| Condition::new(it, config)).collect();
        let keys: Vec<_> = matches.iter().map(|it| clues::keys(it, config)).collect();
        let counts = Counts::of(keys.iter().flatten().flat_map(|(_, values)| values));
        let (mut filed, mut unfiled) = (Field::ALL.map(|field| (field, Vec::new())), Vec::new());
        for (owner, keys) in (0..).zip(&keys) {
            let choices = keys.iter().filter_map(|(field, values)| Some((counts.choose(values)?, *field)));
            match choices.min_by_key(|(choice, _)| choice.cost) {
                Some((choice, field)) => {
                    filed[field as usize].1.extend(choice.clues.into_iter().map(|clue| (clue, owner)))
                }
                None => unfiled.push(owner),
            }
        }
        let index = |(field, clues): (Field, Vec<(&[u8], u32)>)| {
            let built = Clues::new(&clues);
            if built.is_none() {
                unfiled.extend(clues.iter().map(|(_, owner)| *owner));
            }
            Some((field, built?))
        };
        let filed = filed.into_iter().filter_map(index).collect();
        unfiled.sort_unstable();
        unfiled.dedup();
        let every = || matches.iter().flat_map(|it| it.with_exceptions());
        Matcher {
            needs: Needs::of(every()),
            reads_verdict: every().any(|it| it.verified_bot.is_some()),
            conditions,
            filed,
            unfiled,
        }
    }

    /// The matches that may hold.
    pub fn candidates(&self, Subject { request, geo, .. }: &Subject<'_>, readings: &Readings<'_>) -> Candidates<'_> {
        let mut found = SmallVec::new();
        for (field, clues) in &self.filed {
            match field {
                Field::Host => clues.find([request.host()], &mut found),
                Field::Path => clues.find(readings.texts(), &mut found),
                Field::Agent => clues.find(request.header_lines("user-agent"), &mut found),
                Field::Cookie => clues.find(request.header_lines("cookie"), &mut found),
                Field::HeaderNames => clues.find(request.headers.iter().map(|field| field.name.as_bytes()), &mut found),
                Field::Country => clues.find(geo.country.as_ref().map(|code| code.as_str().as_bytes()), &mut found),
                Field::Asn => clues.find(geo.asn.map(u32::to_be_bytes).as_ref().map(|asn| &asn[..]), &mut found),
            }
        }
        Candidates { found, unfiled: &self.unfiled }
    }
}

pub struct Candidates<'m> {
    /// Sorted.
    found: SmallVec<[u32; 8]>,
    unfiled: &'m [u32],
}

impl Candidates<'_> {
    /// Their indexes, in order.
    pub fn iter(&self) -> impl Iterator<Item = usize> {
        let (mut found, mut unfiled) = (&self.found[..], self.unfiled);
        std::iter::from_fn(move || {
            let is_found_next = unfiled.first().is_none_or(|other| found.first().is_some_and(|own| own < other));
            let next = if is_found_next { found.split_off_first() } else { unfiled.split_off_first() };
            next.map(|index| *index as usize)
        })
    }
}
