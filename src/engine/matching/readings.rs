//! The ways in which an origin may read a path.

use std::borrow::Cow;

use smallvec::SmallVec;

use crate::config::{Match, values};
use crate::engine::request::Request;
use crate::message::path::{
    decoded, unescaped, unescaped_literally, without_dots, without_escaped_dots, without_parameters,
};

/// The usual reading comes first.
pub struct Readings<'a>(SmallVec<[Reading<'a>; 3]>);

pub struct Reading<'a> {
    pub kind: Kind,
    /// What patterns are compared with.
    pub path: Cow<'a, [u8]>,
    /// What regular expressions see, where that differs. It keeps a final slash.
    text: Option<Cow<'a, [u8]>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Decoded and in lower case, like the folded form of a pattern.
    Folded,
    /// The client's own bytes, in which letter case counts.
    Written,
    /// Without its final slash, which many frameworks ignore. Only a regular expression could tell.
    Slashless,
    /// Up to the end of a `.php` segment, after which PHP takes the rest for an argument.
    Script,
}

/// Which readings could make a difference to some matches.
#[derive(Clone, Copy, Default)]
pub struct Needs {
    pub has_regex: bool,
    /// Some pattern changes when it is folded.
    has_odd_pattern: bool,
}

impl Needs {
    pub fn of<'m>(matches: impl Iterator<Item = &'m Match>) -> Self {
        matches.fold(Needs::default(), |needs, it| Needs {
            has_regex: needs.has_regex || it.path_regex.is_some(),
            has_odd_pattern: needs.has_odd_pattern
                || values(&it.paths).chain(values(&it.exact)).any(|pattern| pattern.written != pattern.folded)
                || values(&it.path_regex).any(|regex| regex.as_str().contains(|c: char| c.is_ascii_uppercase())),
        })
    }
}

impl Reading<'_> {
    pub fn text(&self) -> &[u8] {
        self.text.as_deref().unwrap_or(&self.path)
    }
}

impl<'a> Readings<'a> {
    #[inline]
    pub fn of(request: &'a Request<'_>, needs: Needs) -> Self {
        let (mut all, written) = (Readings(SmallVec::new()), &request.path[..]);
        if request.is_folded {
            all.0.push(Reading { kind: Kind::Folded, path: written.into(), text: None });
        } else if is_plain(written) {
            all.add_plain(written, needs);
        } else {
            all.add_spellings(written, needs);
        }
        if needs.has_odd_pattern || (!request.is_folded && all.0[0].path != written) {
            all.0.push(Reading { kind: Kind::Written, path: written.into(), text: None });
        }
        all
    }

    /// All that clues are looked for in, without what the first already starts with in some letter case.
    pub fn texts(&self) -> impl Iterator<Item = &[u8]> {
        let first = self.0[0].text();
        let is_news = |text: &&[u8]| first.get(..text.len()).is_none_or(|start| !start.eq_ignore_ascii_case(text));
        let all = self.0.iter().flat_map(|reading| [&reading.path[..]].into_iter().chain(reading.text.as_deref()));
        [first].into_iter().chain(all.filter(is_news))
    }

    /// Routes go without these, since one path is served by one route whatever script runs.
    pub fn add_scripts(&mut self) {
        for at in 0..self.0.len() {
            let reading = &self.0[at];
            let end =
                reading.path.windows(5).position(|five| five == b".php/").filter(|_| reading.kind == Kind::Folded);
            if let Some(script) = end.map(|end| reading.path[..end + 4].to_vec()) {
                self.add(Kind::Script, script, None);
            }
        }
    }

    /// What `add_spellings` would add for such a path, for a fraction of the work.
    fn add_plain(&mut self, written: &'a [u8], needs: Needs) {
        let slashless = written.strip_suffix(b"/").filter(|rest| !rest.is_empty()).unwrap_or(written);
        let has_capitals = slashless.iter().any(u8::is_ascii_uppercase);
        let path = || if has_capitals { Cow::Owned(slashless.to_ascii_lowercase()) } else { slashless.into() };
        self.0.push(Reading { kind: Kind::Folded, path: path(), text: needs.has_regex.then_some(written.into()) });
        if needs.has_regex && slashless.len() < written.len() {
            self.0.push(Reading { kind: Kind::Slashless, path: path(), text: Some(slashless.into()) });
        }
    }

    fn add_spellings(&mut self, written: &[u8], needs: Needs) {
        let has_slash = written.ends_with(b"/");
        let slashed = |path: &[u8]| if has_slash && path != b"/" { [path, b"/"].concat() } else { path.to_vec() };
        let lower = unescaped(written);
        let text = needs.has_regex.then(|| slashed(&without_dots(&decoded(written))));
        self.add(Kind::Folded, without_dots(&lower).into_owned(), text);
        let mut also = |path: &[u8]| self.add(Kind::Folded, path.to_vec(), needs.has_regex.then(|| slashed(path)));
        // An origin may decode without resolving the dots that decoding brings out.
        if lower.contains(&b'.') {
            also(&lower);
        }
        // Or it may cut parameters or resolve dots first, so that an escaped slash in what goes counts for nothing.
        if written.contains(&b'%') {
            also(&without_dots(&unescaped(&without_parameters(written))));
            also(&unescaped(&without_escaped_dots(written)));
        }
        // To nginx and PHP a semicolon or a backslash is part of a file's name.
        also(&without_dots(&unescaped_literally(written)));
        for at in (0..self.0.len()).filter(|_| has_slash && needs.has_regex) {
            let (path, text) = (self.0[at].path.to_vec(), self.0[at].text());
            let text = text.strip_suffix(b"/").filter(|text| !text.is_empty()).map(<[u8]>::to_vec);
            self.add(Kind::Slashless, path, text);
        }
    }

    fn add(&mut self, kind: Kind, path: Vec<u8>, text: Option<Vec<u8>>) {
        if !self.0.iter().any(|known| known.kind == kind && *known.path == path) {
            self.0.push(Reading { kind, text: text.filter(|text| *text != path).map(Cow::Owned), path: path.into() });
        }
    }
}

impl<'a> std::ops::Deref for Readings<'a> {
    type Target = [Reading<'a>];

    fn deref(&self) -> &[Reading<'a>] {
        &self.0
    }
}

/// Whether only its letter case and a final slash keep it from being folded.
fn is_plain(path: &[u8]) -> bool {
    path.iter().all(|b| b.is_ascii() && !matches!(b, b'%' | b';' | b'\\'))
        && !path.windows(2).any(|pair| matches!(pair, b"//" | b"/."))
}
