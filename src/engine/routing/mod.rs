//! Finds the route of a request, and the other routes that a spelling of its path could mean.

use std::collections::HashMap;

use smallvec::SmallVec;

use crate::config::Match;
use crate::config::PathPattern;
use crate::engine::request::Request;
use crate::message::path::{
    glob, matches_prefix, segments, unescaped, without_dots, without_escaped_dots, without_parameters,
};

/// Route indexes: the chosen one first, then those whose limits apply too.
pub type Matched = SmallVec<[usize; 3]>;

pub struct Router {
    matches: Vec<Match>,
    folded: Index,
    written: Index,
    /// Every pattern reads the same folded or not, so a plain path needs only one search.
    plain_patterns: bool,
}

/// Routes by the literal segments that their patterns start with, so that the number of routes
/// hardly changes the time to find one.
struct Index {
    routes: HashMap<Vec<u8>, Vec<usize>, ahash::RandomState>,
    /// Those with no such segment.
    anywhere: Vec<usize>,
    depth: usize,
    form: fn(&PathPattern) -> &[u8],
}

impl Router {
    pub fn new(matches: Vec<Match>) -> Self {
        let plain_patterns = matches.iter().flat_map(patterns).all(|pattern| pattern.written == pattern.folded);
        Router {
            folded: Index::new(&matches, |pattern| &pattern.folded),
            written: Index::new(&matches, |pattern| &pattern.written),
            plain_patterns,
            matches,
        }
    }

    /// Empty when no route takes the folded path.
    pub fn find(&self, request: &Request<'_>) -> Matched {
        if request.is_folded && self.plain_patterns {
            let first = self.first(&self.folded, &request.path, request);
            return Matched::from_buf_and_len([first.unwrap_or(0); 3], first.is_some().into());
        }
        let decoded = unescaped(&request.path);
        let folded = without_dots(&decoded);
        let mut found: Matched = self.first(&self.folded, &folded, request).into_iter().collect();
        if found.is_empty() || (self.plain_patterns && folded == request.path) {
            return found;
        }
        // An origin may route on the bytes as they are, or decode them without resolving the dots
        // that decoding brings out.
        let mut also = |index: &Index, path: &[u8]| {
            let other = self.first(index, path, request).filter(|other| !found.contains(other));
            found.extend(other);
        };
        also(&self.written, &request.path);
        also(&self.folded, &decoded);
        // Or it may cut parameters or resolve dots first, so that an escaped slash in what goes counts for nothing.
        if request.path.contains(&b'%') {
            also(&self.folded, &without_dots(&unescaped(&without_parameters(&request.path))));
            also(&self.folded, &unescaped(&without_escaped_dots(&request.path)));
        }
        found
    }

    /// The key of a route's `match` that keeps it from taking the request.
    pub fn mismatch(&self, route: usize, request: &Request<'_>) -> Option<&'static str> {
        mismatch(&self.matches[route], self.folded.form, &without_dots(&unescaped(&request.path)), request)
    }

    fn first(&self, index: &Index, path: &[u8], request: &Request<'_>) -> Option<usize> {
        let first_of = |candidates: &[usize], before: usize| {
            let mut earlier = candidates.iter().copied().take_while(|route| *route < before);
            earlier.find(|route| mismatch(&self.matches[*route], index.form, path, request).is_none()).unwrap_or(before)
        };
        let (mut best, mut end) = (usize::MAX, 0);
        for _ in 0..index.depth {
            let Some(rest) = path.get(end + 1..) else { break };
            end += 1 + rest.iter().position(|b| *b == b'/').unwrap_or(rest.len());
            best = index.routes.get(&path[..end]).map_or(best, |candidates| first_of(candidates, best));
        }
        best = first_of(&index.anywhere, best);
        (best != usize::MAX).then_some(best)
    }
}

impl Index {
    fn new(matches: &[Match], form: fn(&PathPattern) -> &[u8]) -> Self {
        let mut index = Index { routes: HashMap::default(), anywhere: Vec::new(), depth: 0, form };
        for (route, rule) in matches.iter().enumerate() {
            let mut starts: Vec<&[u8]> = patterns(rule).map(form).collect();
            if starts.is_empty() {
                starts.push(b"/");
            }
            for pattern in starts {
                let literal: Vec<&[u8]> =
                    segments(pattern).take_while(|s| !s.is_empty() && !s.contains(&b'*')).collect();
                index.depth = index.depth.max(literal.len());
                let routes = match literal.iter().flat_map(|s| [b"/", *s]).flatten().copied().collect::<Vec<u8>>() {
                    start if start.is_empty() => &mut index.anywhere,
                    start => index.routes.entry(start).or_default(),
                };
                if routes.last() != Some(&route) {
                    routes.push(route);
                }
            }
        }
        index
    }
}

fn patterns(rule: &Match) -> impl Iterator<Item = &PathPattern> {
    rule.paths.iter().chain(&rule.exact).flat_map(|patterns| patterns.iter())
}

fn mismatch(rule: &Match, form: fn(&PathPattern) -> &[u8], path: &[u8], request: &Request<'_>) -> Option<&'static str> {
    fn unless<T>(key: &'static str, given: Option<&[T]>, matches: impl Fn(&T) -> bool) -> Option<&'static str> {
        given.is_some_and(|values| !values.iter().any(matches)).then_some(key)
    }
    let whole = |pattern: &[u8]| {
        segments(pattern).count() == segments(path).count()
            && segments(pattern).zip(segments(path)).all(|(p, s)| glob(p, s))
    };
    let ends_with =
        |suffix: &[u8]| path.len().checked_sub(suffix.len()).is_some_and(|at| path[at..].eq_ignore_ascii_case(suffix));
    unless("paths", rule.paths.as_deref(), |pattern| matches_prefix(form(pattern), path))
        .or_else(|| unless("exact", rule.exact.as_deref(), |pattern| whole(form(pattern))))
        .or_else(|| unless("methods", rule.methods.as_deref(), |method| method.matches(request.method)))
        .or_else(|| unless("extensions", rule.extensions.as_deref(), |extension| ends_with(extension.0.as_bytes())))
        .or_else(|| unless("hosts", rule.hosts.as_deref(), |host| host.matches(request.host())))
        .or_else(|| unless("query", rule.query.as_deref(), |name| request.parameter(name).is_some()))
}
