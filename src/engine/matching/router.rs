//! Finds the route of a request, and the other routes that a spelling of its path could mean.

use smallvec::SmallVec;

use super::condition::Reach;
use super::matcher::Matcher;
use super::readings::{Reading, Readings};
use super::subject::Subject;
use crate::config::Config;

/// Route indexes: the chosen one first, then those whose limits apply too.
pub type Matched = SmallVec<[usize; 3]>;

pub struct Router(pub Matcher);

impl Router {
    pub fn new(config: &Config) -> Self {
        Router(Matcher::new(&config.routes.iter().map(|route| &route.r#match).collect::<Vec<_>>(), config))
    }

    /// Empty when no route takes the usual reading.
    pub fn find(&self, subject: &Subject<'_>) -> Matched {
        let readings = Readings::of(subject.request, self.0.needs);
        let (candidates, mut found) = (self.0.candidates(subject, &readings), Matched::new());
        for reading in readings.chunks(1) {
            match candidates.iter().find(|route| self.mismatch_under(*route, subject, reading).is_none()) {
                Some(route) if !found.contains(&route) => found.push(route),
                None if found.is_empty() => break,
                _ => {}
            }
        }
        found
    }

    /// The key of a route's `match` that keeps it from taking the request.
    pub fn mismatch(&self, route: usize, subject: &Subject<'_>) -> Option<&'static str> {
        self.mismatch_under(route, subject, &Readings::of(subject.request, self.0.needs)[..1])
    }

    fn mismatch_under(&self, route: usize, subject: &Subject<'_>, reading: &[Reading<'_>]) -> Option<&'static str> {
        self.0.conditions[route].mismatch(subject, reading, Reach::AnyReading)
    }
}
