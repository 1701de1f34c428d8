//! One `match`, compiled.

use aho_corasick::AhoCorasick;
use http::HeaderName;
use strum::IntoStaticStr;

use super::clues::{Pattern, Values};
use super::readings::{Kind, Reading};
use super::subject::Subject;
use crate::config::{At, Config, CookiePattern, HostPattern, Match, Method, PathPattern, Regex, Several, values};
use crate::message::path::{glob, matches_prefix, segments};
use crate::networks::{Country, NetworkList, NetworkSet};

/// A regular expression sees this much of a User-Agent, which bounds its work. No browser sends more.
const AGENT_BYTES: usize = 1024;

pub struct Condition {
    path_tests: Vec<PathTest>,
    /// The cheapest first.
    tests: Vec<Test>,
    exceptions: Vec<Condition>,
    /// It speaks of what follows a PHP script's name, which the script alone could never meet.
    names_path_info: bool,
}

/// Under which readings of the path a match must hold.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// For what restricts, so that no spelling escapes it.
    AnyReading,
    /// For what grants, so that no spelling of another path meets it.
    EveryReading,
}

/// Here and in `Test`, each is named after its key.
#[derive(IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum PathTest {
    Paths(Values<PathPattern>),
    Exact(Values<PathPattern>),
    Extensions(Vec<Vec<u8>>),
    PathRegex(Values<Regex>),
}

#[derive(IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum Test {
    Methods(Vec<Method>),
    VerifiedBot(bool),
    Countries(Vec<Country>),
    Asns(Vec<u32>),
    Hosts(Values<HostPattern>),
    Networks(NetworkSet),
    Lists(NetworkList),
    Headers(Vec<(HeaderName, Vec<String>)>),
    Query(Vec<String>),
    /// With the length of the shortest name that could match.
    Cookies(Values<CookiePattern>, usize),
    UserAgents(Option<AhoCorasick>),
    Bots(Option<AhoCorasick>),
    UserAgentRegex(Values<Regex>),
}

impl Condition {
    pub fn new(it: &Match, config: &Config) -> Self {
        fn patterns<T: Pattern + Clone>(key: &Option<Several<At<T>>>) -> Option<Values<T>> {
            key.as_ref().map(|all| Values::new(plain(all)))
        }
        let tokens = |name: &At<crate::config::Name>| {
            config.bots.called(name.as_str()).into_iter().flat_map(|bot| bot.user_agents)
        };
        let path_tests = [
            patterns(&it.paths).map(PathTest::Paths),
            patterns(&it.exact).map(PathTest::Exact),
            it.extensions.as_ref().map(|all| PathTest::Extensions(all.iter().map(|it| it.0.clone().into()).collect())),
            patterns(&it.path_regex).map(PathTest::PathRegex),
        ];
        let shortest_cookie = values(&it.cookies).map(|cookie| cookie.name.replace('*', "").len()).min();
        let tests = [
            it.methods.as_ref().map(|all| Test::Methods(all.to_vec())),
            it.verified_bot.as_ref().map(|wanted| Test::VerifiedBot(wanted.value)),
            it.countries.as_ref().map(|all| Test::Countries(sorted(all.iter().copied()))),
            it.asns.as_ref().map(|all| Test::Asns(sorted(all.iter().map(|asn| asn.0)))),
            patterns(&it.hosts).map(Test::Hosts),
            it.networks.as_ref().map(|all| Test::Networks(all.iter().copied().collect())),
            it.lists.as_ref().map(|names| Test::Lists(config.networks_of(names))),
            it.headers
                .as_ref()
                .map(|all| Test::Headers(all.0.iter().map(|(name, all)| (name.value.clone(), plain(all))).collect())),
            it.query.as_ref().map(|all| Test::Query(all.iter().map(|name| name.to_ascii_lowercase()).collect())),
            patterns(&it.cookies).map(|all| Test::Cookies(all, shortest_cookie.unwrap_or(0))),
            it.user_agents.as_ref().map(|all| Test::UserAgents(dictionary(all.iter().map(|text| &text.0)))),
            it.bots.as_ref().map(|names| Test::Bots(dictionary(names.iter().flat_map(tokens).map(|token| token.0)))),
            patterns(&it.user_agent_regex).map(Test::UserAgentRegex),
        ];
        let texts = values(&it.paths).chain(values(&it.exact)).map(|path| &path.folded[..]);
        let mut texts = texts.chain(values(&it.path_regex).map(|regex| regex.as_str().as_bytes()));
        Condition {
            path_tests: path_tests.into_iter().flatten().collect(),
            tests: tests.into_iter().flatten().collect(),
            exceptions: values(&it.not).map(|not| Condition::new(not, config)).collect(),
            names_path_info: texts.any(|text| text.windows(4).any(|four| four == b"php/")),
        }
    }

    #[inline]
    fn holds(&self, subject: &Subject<'_>, readings: &[Reading<'_>], reach: Reach) -> bool {
        self.mismatch(subject, readings, reach).is_none()
    }

    /// The key that keeps it from holding.
    pub fn mismatch(&self, subject: &Subject<'_>, readings: &[Reading<'_>], reach: Reach) -> Option<&'static str> {
        // An exception to what restricts is a grant, and the other way round.
        let opposite = if reach == Reach::AnyReading { Reach::EveryReading } else { Reach::AnyReading };
        self.path_mismatch(readings, reach)
            .or_else(|| self.tests.iter().find(|test| !test.holds(subject)).map(Into::into))
            .or_else(|| self.exceptions.iter().any(|not| not.holds(subject, readings, opposite)).then_some("not"))
    }

    /// The first of its `path_regex` that matches.
    pub fn regex_for(&self, reading: &Reading<'_>) -> Option<&Regex> {
        self.path_tests.iter().find_map(|test| match test {
            PathTest::PathRegex(all) => matching_regex(all, reading),
            _ => None,
        })
    }

    fn path_mismatch(&self, readings: &[Reading<'_>], reach: Reach) -> Option<&'static str> {
        if self.path_tests.is_empty() {
            return None;
        }
        let counts = |reading: &&Reading<'_>| match reading.kind {
            Kind::Slashless => reach == Reach::AnyReading || readings.len() == 1,
            Kind::Script => reach == Reach::AnyReading || !self.names_path_info,
            Kind::Folded | Kind::Written => true,
        };
        let mut first = None;
        for reading in readings.iter().filter(counts) {
            match (self.path_tests.iter().find(|test| !test.holds(reading)), reach) {
                (None, Reach::AnyReading) => return None,
                (Some(test), Reach::EveryReading) => return Some(test.into()),
                (failed, _) => first = first.or(failed),
            }
        }
        first.map(Into::into)
    }
}

impl PathTest {
    fn holds(&self, reading: &Reading<'_>) -> bool {
        fn form<'p>(pattern: &'p PathPattern, reading: &Reading<'_>) -> &'p [u8] {
            if reading.kind == Kind::Written { &pattern.written } else { &pattern.folded }
        }
        let path = &reading.path[..];
        let is_whole = |pattern: &[u8]| {
            segments(pattern).count() == segments(path).count()
                && segments(pattern).zip(segments(path)).all(|(wanted, found)| glob(wanted, found))
        };
        match self {
            PathTest::Paths(all) => all.any(path, |pattern| matches_prefix(form(pattern, reading), path)),
            PathTest::Exact(all) => all.any(path, |pattern| is_whole(form(pattern, reading))),
            PathTest::Extensions(all) => all.iter().any(|ending| {
                path.len().checked_sub(ending.len()).is_some_and(|at| path[at..].eq_ignore_ascii_case(ending))
            }),
            PathTest::PathRegex(all) => matching_regex(all, reading).is_some(),
        }
    }
}

fn matching_regex<'r>(all: &'r Values<Regex>, reading: &Reading<'_>) -> Option<&'r Regex> {
    let (text, is_written) = (reading.text(), reading.kind == Kind::Written);
    all.find(text, |regex| if is_written { &regex.same_case } else { &regex.any_case }.is_match(text))
}

impl Test {
    fn holds(&self, subject: &Subject<'_>) -> bool {
        let request = subject.request;
        let agents = || request.header_lines("user-agent");
        match self {
            Test::Methods(all) => all.iter().any(|method| method.matches(request.method)),
            Test::VerifiedBot(wanted) => subject.is_verified_bot == *wanted,
            Test::Countries(all) => subject.geo.country.is_some_and(|country| all.binary_search(&country).is_ok()),
            Test::Asns(all) => subject.geo.asn.is_some_and(|asn| all.binary_search(&asn).is_ok()),
            Test::Hosts(all) => all.any(request.host(), |host| host.matches(request.host())),
            Test::Networks(set) => set.contains(subject.address),
            Test::Lists(list) => list.contains(subject.address),
            Test::Headers(all) => all.iter().all(|(name, patterns)| {
                let is_wanted =
                    |value: &[u8]| patterns.iter().any(|pattern| glob(pattern.as_bytes(), value.trim_ascii()));
                request.header_lines(name.as_str()).any(is_wanted)
            }),
            Test::Query(names) => names.iter().any(|name| subject.has_parameter(name)),
            Test::Cookies(all, shortest) => {
                subject.cookies().iter().take_while(|(name, _)| name.len() >= *shortest).any(|(name, value)| {
                    all.any(name, |wanted| {
                        glob(wanted.name.as_bytes(), name)
                            && wanted.value.as_ref().is_none_or(|wanted| glob(wanted.as_bytes(), value))
                    })
                })
            }
            Test::UserAgents(texts) | Test::Bots(texts) => {
                texts.as_ref().is_some_and(|texts| agents().any(|agent| texts.is_match(agent)))
            }
            Test::UserAgentRegex(all) => {
                let missing = agents().next().is_none().then_some(&b""[..]);
                let mut agents = agents().chain(missing).map(|agent| &agent[..agent.len().min(AGENT_BYTES)]);
                agents.any(|agent| all.any(agent, |regex| regex.any_case.is_match(agent)))
            }
        }
    }
}

fn plain<T: Clone>(all: &[At<T>]) -> Vec<T> {
    all.iter().map(|one| one.value.clone()).collect()
}

fn sorted<T: Ord>(all: impl Iterator<Item = T>) -> Vec<T> {
    let mut all: Vec<T> = all.collect();
    all.sort_unstable();
    all
}

fn dictionary(texts: impl Iterator<Item = impl AsRef<[u8]>>) -> Option<AhoCorasick> {
    AhoCorasick::builder().ascii_case_insensitive(true).build(texts).ok()
}
