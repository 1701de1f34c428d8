//! Clues: pieces of text without which a pattern cannot match, and a dictionary of them.

use std::cmp::Reverse;
use std::collections::HashMap;

use aho_corasick::{AhoCorasick, AhoCorasickKind, packed};
use smallvec::SmallVec;

use crate::config::{Config, CookiePattern, HostPattern, Match, PathPattern, Regex, values};

/// Fewer patterns than this are tried one by one, which is quicker.
const MIN_CLUES: usize = 4;
/// Up to this much text the dictionary is a DFA, which is quicker and much larger.
const MAX_DFA_BYTES: usize = 4096;

#[derive(Clone, Copy)]
pub enum Field {
    Host,
    Path,
    Agent,
    Cookie,
    HeaderNames,
    Country,
    Asn,
}

/// Sets of clues for one pattern, in lower case. Whatever it matches holds one clue of each set.
pub type Hints = Vec<Vec<Vec<u8>>>;

/// How many patterns have each clue.
pub struct Counts<'h>(HashMap<&'h [u8], usize, ahash::RandomState>);

/// Clues of which any request that meets one of some patterns holds one.
pub struct Choice<'h> {
    /// Rare clues are best, and then long ones.
    pub cost: (usize, Reverse<usize>),
    pub clues: Vec<&'h [u8]>,
}

pub struct Clues {
    dictionary: AhoCorasick,
    /// For a few clues, it tells several times as fast that a long text in lower case holds none.
    sieve: Option<packed::Searcher>,
    /// For each clue.
    owners: Vec<Vec<u32>>,
}

/// The values of one key. Of a long list, only those whose clue is present are tried.
pub struct Values<T> {
    all: Vec<T>,
    clues: Option<Clues>,
}

pub trait Pattern {
    /// One for each of its forms.
    fn hints(&self) -> Vec<Hints>;
}

impl Field {
    pub const ALL: [Field; 7] =
        [Field::Host, Field::Path, Field::Agent, Field::Cookie, Field::HeaderNames, Field::Country, Field::Asn];
}

/// The keys under which a match could be filed, each with the hints of all its values.
pub fn keys(it: &Match, config: &Config) -> Vec<(Field, Vec<Hints>)> {
    fn all<'p, P: Pattern + 'p>(patterns: impl Iterator<Item = &'p P>) -> Vec<Hints> {
        patterns.flat_map(Pattern::hints).collect()
    }
    let crawlers = values(&it.bots).flat_map(|name| config.bots.called(name.as_str()));
    let header = it.headers.as_ref().and_then(|all| all.0.iter().next());
    let keys = [
        (Field::Host, all(values(&it.hosts).map(|host| &host.value))),
        (Field::Path, all(values(&it.paths).map(|path| &path.value))),
        (Field::Path, all(values(&it.exact).map(|path| &path.value))),
        (Field::Path, all(values(&it.path_regex).map(|regex| &regex.value))),
        (Field::Path, values(&it.extensions).map(|extension| pieces(extension.0.as_bytes())).collect()),
        (Field::Agent, values(&it.user_agents).map(|text| whole(&text.0)).collect()),
        (Field::Agent, crawlers.flat_map(|bot| bot.user_agents).map(|token| whole(&token.0)).collect()),
        (Field::Agent, all(values(&it.user_agent_regex).map(|regex| &regex.value))),
        (Field::Cookie, all(values(&it.cookies).map(|cookie| &cookie.value))),
        (Field::HeaderNames, header.into_iter().map(|(name, _)| whole(name.as_str())).collect()),
        (Field::Country, it.countries.iter().flat_map(|all| all.iter()).map(|code| whole(code.as_str())).collect()),
        (Field::Asn, it.asns.iter().flat_map(|all| all.iter()).map(|asn| whole(asn.0.to_be_bytes())).collect()),
    ];
    keys.into_iter().filter(|(_, hints)| !hints.is_empty()).collect()
}

fn whole(text: impl AsRef<[u8]>) -> Hints {
    vec![vec![text.as_ref().to_ascii_lowercase()]]
}

/// The text between the stars.
fn pieces(pattern: &[u8]) -> Hints {
    pattern.split(|b| *b == b'*').map(|piece| vec![piece.to_ascii_lowercase()]).collect()
}

impl Pattern for HostPattern {
    fn hints(&self) -> Vec<Hints> {
        vec![pieces(self.0.as_bytes())]
    }
}

impl Pattern for CookiePattern {
    fn hints(&self) -> Vec<Hints> {
        // A client may spell each `_` another way.
        vec![pieces(self.name.replace('_', "*").as_bytes())]
    }
}

impl Pattern for PathPattern {
    fn hints(&self) -> Vec<Hints> {
        let mut forms = vec![pieces(&self.folded), pieces(self.written.strip_suffix(b"/").unwrap_or(&self.written))];
        forms.dedup();
        forms
    }
}

impl Pattern for Regex {
    fn hints(&self) -> Vec<Hints> {
        let lower = |set: &Vec<Vec<u8>>| {
            let mut set: Vec<Vec<u8>> = set.iter().map(|literal| literal.to_ascii_lowercase()).collect();
            set.sort_unstable();
            set.dedup();
            set
        };
        vec![self.literals.iter().map(lower).collect()]
    }
}

impl<'h> Counts<'h> {
    pub fn of(patterns: impl Iterator<Item = &'h Hints>) -> Self {
        let mut counts = HashMap::default();
        for clue in patterns.flatten().flatten() {
            *counts.entry(&clue[..]).or_default() += 1;
        }
        Counts(counts)
    }

    /// `None` if one of the patterns has no clue.
    pub fn choose(&self, patterns: &'h [Hints]) -> Option<Choice<'h>> {
        let cost = |set: &[Vec<u8>]| {
            let count = set.iter().filter_map(|clue| self.0.get(&clue[..]).copied()).max()?;
            Some((count, Reverse(set.iter().map(Vec::len).min().filter(|len| *len > 1)?)))
        };
        let mut choice = Choice { cost: (0, Reverse(usize::MAX)), clues: Vec::new() };
        for hints in patterns {
            let (cost, set) = hints.iter().filter_map(|set| Some((cost(set)?, set))).min_by_key(|(cost, _)| *cost)?;
            choice.cost = choice.cost.max(cost);
            choice.clues.extend(set.iter().map(Vec::as_slice));
        }
        Some(choice)
    }
}

impl Clues {
    /// `None` where trying every owner is the better way.
    pub fn new(clues: &[(&[u8], u32)]) -> Option<Self> {
        if clues.len() < MIN_CLUES {
            return None;
        }
        let mut owners: HashMap<&[u8], Vec<u32>, ahash::RandomState> = HashMap::default();
        for (clue, owner) in clues {
            owners.entry(clue).or_default().push(*owner);
        }
        let (clues, owners): (Vec<&[u8]>, _) = owners.into_iter().unzip();
        let is_small = clues.iter().map(|clue| clue.len()).sum::<usize>() <= MAX_DFA_BYTES;
        let mut builder = AhoCorasick::builder();
        builder.ascii_case_insensitive(true).prefilter(false).kind(is_small.then_some(AhoCorasickKind::DFA));
        Some(Clues { sieve: packed::Searcher::new(&clues), dictionary: builder.build(clues).ok()?, owners })
    }

    /// Adds the owners of the clues in `texts`, and leaves `found` sorted.
    pub fn find<'t>(&self, texts: impl IntoIterator<Item = &'t [u8]>, found: &mut SmallVec<[u32; 8]>) {
        // Each clue once, so that a text that repeats one does not multiply its owners.
        let mut seen = SmallVec::<[u32; 8]>::new();
        let texts = texts.into_iter().filter(|text| self.may_be_in(text));
        for hit in texts.flat_map(|text| self.dictionary.find_overlapping_iter(text)) {
            if let Err(at) = seen.binary_search(&hit.pattern().as_u32()) {
                seen.insert(at, hit.pattern().as_u32());
                found.extend_from_slice(&self.owners[hit.pattern()]);
            }
        }
        if found.len() > 1 {
            found.sort_unstable();
            found.dedup();
        }
    }

    fn may_be_in(&self, text: &[u8]) -> bool {
        if text.len() < self.dictionary.min_pattern_len() {
            return false;
        }
        self.sieve.as_ref().filter(|sieve| text.len() >= sieve.minimum_len()).is_none_or(|sieve| {
            let mut lower = SmallVec::<[u8; 256]>::from_slice(text);
            lower.make_ascii_lowercase();
            sieve.find(&lower).is_some()
        })
    }
}

impl<T: Pattern> Values<T> {
    pub fn new(all: Vec<T>) -> Self {
        const LONG: usize = 16;
        let index = || {
            let hints: Vec<Vec<Hints>> = all.iter().map(Pattern::hints).collect();
            let (counts, mut clues) = (Counts::of(hints.iter().flatten()), Vec::new());
            for (owner, forms) in (0..).zip(&hints) {
                clues.extend(counts.choose(forms)?.clues.into_iter().map(|clue| (clue, owner)));
            }
            Clues::new(&clues)
        };
        Values { clues: (all.len() > LONG).then(index).flatten(), all }
    }

    /// The first value that `matches`, which it can only if `text` holds its clue.
    #[inline]
    pub fn find(&self, text: &[u8], matches: impl Fn(&T) -> bool) -> Option<&T> {
        let Some(clues) = &self.clues else { return self.all.iter().find(|value| matches(value)) };
        let mut found = SmallVec::new();
        clues.find([text], &mut found);
        found.into_iter().map(|at| &self.all[at as usize]).find(|value| matches(value))
    }

    #[inline]
    pub fn any(&self, text: &[u8], matches: impl Fn(&T) -> bool) -> bool {
        self.find(text, matches).is_some()
    }
}
