//! Regular expressions. They run in time linear in their input, so they have no look-around or backreferences.

use regex::bytes::RegexBuilder;
use regex_syntax::hir::literal::{ExtractKind, Extractor};

use super::diagnostic::{Fault, quoted};
use super::value::scalar;

/// The size of the compiled form, which bounds the work for each byte of input.
const MAX_COMPILED_BYTES: usize = 64 << 10;

#[derive(Clone, Debug)]
pub struct Regex {
    pub any_case: regex::bytes::Regex,
    pub same_case: regex::bytes::Regex,
    /// Sets of texts. Whatever it matches holds one text of each set.
    pub literals: Vec<Vec<Vec<u8>>>,
}

impl Regex {
    pub fn as_str(&self) -> &str {
        self.same_case.as_str()
    }

    fn parse(text: &str) -> Result<Self, Fault> {
        let fault = |why: String| {
            let help = if why.contains("look-around") {
                "put what must not match under `not`"
            } else {
                "put it in single quotes, so that YAML keeps each backslash"
            };
            Fault::new(format!("{} is not a usable regular expression: {why}", quoted(text)), help)
        };
        if text.is_empty() {
            return Err(fault("it is empty, and would match everything".to_owned()));
        }
        // `.` matches a decoded line feed too, or `%0a` would be a way around it.
        let parsed = regex_syntax::ParserBuilder::new()
            .unicode(false)
            .utf8(false)
            .dot_matches_new_line(true)
            .build()
            .parse(text);
        let syntax = parsed.map_err(|error| match error {
            regex_syntax::Error::Parse(error) => fault(error.kind().to_string()),
            regex_syntax::Error::Translate(error) => fault(error.kind().to_string()),
            other => fault(other.to_string()),
        })?;
        let compile = |any_case: bool| {
            let mut builder = RegexBuilder::new(text);
            builder.unicode(false).dot_matches_new_line(true).case_insensitive(any_case);
            builder.size_limit(MAX_COMPILED_BYTES).build().map_err(|_| {
                Fault::new(
                    "this regular expression is too large",
                    "split it into several, and keep counts like {100} low",
                )
            })
        };
        let literals = [ExtractKind::Prefix, ExtractKind::Suffix].into_iter().filter_map(|kind| {
            let found = Extractor::new().kind(kind).limit_class(2).extract(&syntax);
            Some(found.literals()?.iter().map(|literal| literal.as_bytes().to_vec()).collect())
        });
        let any_case = compile(true)?;
        let has_empty_choice =
            text.starts_with('|') || text.ends_with('|') || ["||", "(|", "|)"].iter().any(|it| text.contains(it));
        if has_empty_choice && any_case.is_match(b"") && any_case.is_match(b"\x01") {
            return Err(Fault::new(
                format!("{} matches everything", quoted(text)),
                "remove the `|` that has nothing beside it",
            ));
        }
        Ok(Regex { any_case, same_case: compile(false)?, literals: literals.collect() })
    }
}

impl PartialEq for Regex {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

scalar!(Regex, Regex::parse);
