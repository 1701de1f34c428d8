//! Tries rules in order.

use std::sync::Arc;

use super::redirect;
use super::rule::{Ending, Fingerprint, Rule, Ruling};
use crate::config::{Config, Match};
use crate::engine::identity::Source;
use crate::engine::matching::{Matcher, Reading, Readings, Subject};
use crate::engine::time::Micros;
use crate::engine::who::Identity;

#[derive(Default)]
pub struct RuleSet {
    pub all: Vec<Arc<Rule>>,
    /// In the order of `all`.
    without_grants: Vec<Option<Arc<Rule>>>,
    pub matcher: Matcher,
    pub sets_challenges: bool,
}

/// What rules need to know beyond the request. The functions are called only for a rule that otherwise matches.
pub struct Circumstances<'a> {
    pub now: Micros,
    pub is_https: bool,
    /// Whether an anonymous client may go past a challenge.
    pub passes: &'a dyn Fn() -> bool,
    pub has_fingerprint: &'a dyn Fn(&Fingerprint) -> bool,
}

impl Circumstances<'_> {
    /// Of a request that is only known from a log or a command line.
    pub fn unknown(is_https: bool, now: Micros) -> Self {
        Circumstances { now, is_https, passes: &|| false, has_fingerprint: &|_| false }
    }
}

impl RuleSet {
    pub fn of_file(config: &Config) -> Self {
        let rules = config.rules.iter().enumerate();
        RuleSet::new(
            rules.map(|(at, rule)| (Rule::new(rule.label(at), rule, config), &*rule.r#match)).collect(),
            config,
        )
    }

    pub fn new(rules: Vec<(Rule, &Match)>, config: &Config) -> Self {
        let (all, matches): (Vec<Rule>, Vec<&Match>) = rules.into_iter().unzip();
        RuleSet {
            sets_challenges: all.iter().any(|rule| matches!(rule.ending, Some(Ending::Challenge)) && !rule.dry_run),
            matcher: Matcher::new(&matches, config),
            without_grants: all.iter().map(|rule| rule.without_grants().map(Arc::new)).collect(),
            all: all.into_iter().map(Arc::new).collect(),
        }
    }

    /// Adds the rules that match to `ruling`, until one ends the search.
    pub fn apply(
        &self,
        who: &Identity,
        subject: &Subject<'_>,
        circumstances: &Circumstances<'_>,
        ruling: &mut Option<Box<Ruling>>,
    ) {
        if self.all.is_empty() || ruling.as_ref().is_some_and(|ruling| ruling.is_ended) {
            return;
        }
        let readings = self.readings(subject);
        for index in self.matcher.candidates(subject, &readings).iter() {
            let holds = |rule: &&Arc<Rule>| self.mismatch_under(index, rule, subject, &readings).is_none();
            let Some(rule) =
                Some(&self.all[index]).filter(holds).or_else(|| self.without_grants[index].as_ref().filter(holds))
            else {
                continue;
            };
            if !rule.is_in_force(circumstances.now)
                // No block list shuts out a trusted proxy.
                || (rule.refuses && rule.reads_lists && who.source == Source::SilentProxy)
                || rule.fingerprint.as_ref().is_some_and(|wanted| !(circumstances.has_fingerprint)(wanted))
            {
                continue;
            }
            let (mut location, mut ends) = (Vec::new(), rule.ending.is_some() && !rule.dry_run);
            match &rule.ending {
                Some(Ending::Challenge) => ends &= who.is_anonymous() && !(circumstances.passes)(),
                Some(Ending::Redirect { to, .. }) => {
                    let (request, usual) = (subject.request, &readings[0]);
                    let regex = self.matcher.conditions[index].regex_for(usual);
                    let groups = regex.and_then(|regex| regex.any_case.captures(usual.text()));
                    match redirect::location(to, request, circumstances.is_https, groups.as_ref()) {
                        Some(url) if !redirect::leads_back(&url, request, circumstances.is_https, rule.reads_query) => {
                            location = url;
                        }
                        _ => continue,
                    }
                }
                _ => {}
            }
            let ruling = ruling.get_or_insert_default();
            ruling.matched.push(rule.clone());
            if ends {
                (ruling.is_ended, ruling.location) = (true, location);
                return;
            }
        }
    }

    /// The key of a rule's `match` that keeps it from taking the request.
    pub fn mismatch(&self, index: usize, subject: &Subject<'_>) -> Option<&'static str> {
        self.mismatch_under(index, &self.all[index], subject, &self.readings(subject))
    }

    fn readings<'a>(&self, subject: &Subject<'a>) -> Readings<'a> {
        let mut readings = Readings::of(subject.request, self.matcher.needs);
        readings.add_scripts();
        readings
    }

    fn mismatch_under(
        &self,
        index: usize,
        rule: &Rule,
        subject: &Subject<'_>,
        readings: &[Reading<'_>],
    ) -> Option<&'static str> {
        // A redirect often leads to another spelling of the same path, which must not then meet it again.
        let readings = if matches!(rule.ending, Some(Ending::Redirect { .. })) { &readings[..1] } else { readings };
        self.matcher.conditions[index].mismatch(subject, readings, rule.reach())
    }
}
