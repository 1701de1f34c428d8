//! Path patterns.

use percent_encoding::{CONTROLS, utf8_percent_encode};

use super::diagnostic::{Fault, quoted};
use super::value::scalar;
use crate::message::path::{unescaped, without_dots};

/// A pattern in `paths` or `exact`, as written and as folded.
#[derive(Clone, Debug, PartialEq)]
pub struct PathPattern {
    pub written: Vec<u8>,
    pub folded: Vec<u8>,
}

impl PathPattern {
    pub fn parse(text: &str) -> Result<Self, Fault> {
        let fault = |why: &str, help: String| Err(Fault::new(format!("the path {} {why}", quoted(text)), help));
        if !text.starts_with('/') {
            let help = if text.contains("://") {
                "write only the path, and put the host in `hosts`".into()
            } else if text.starts_with(['~', '^', '=']) || text.contains(['\\', '$']) {
                "nginx's `location =` is `exact`, `^~` is `paths`, and `~` is `path_regex`, each without the sign"
                    .into()
            } else {
                format!("write {}", quoted(&format!("/{text}")))
            };
            return fault("does not start with a slash", help);
        }
        if text.contains(['?', '#']) {
            return fault("holds a query", "match a parameter with `query: [name]`".into());
        }
        if text.contains("**") {
            return fault(
                "holds `**`",
                "a pattern already covers everything below it; `*` stands for text within one segment".into(),
            );
        }
        // Read literally, these would match nothing and leave the route unprotected.
        if text.contains(" /") || text.contains(",/") {
            return fault("looks like several paths", "write them as [/a, /b]".into());
        }
        if text.split('/').any(|segment| segment.starts_with([':', '{', '<'])) {
            return fault("names a parameter", "write `*` for a segment that varies".into());
        }
        if text.len() > 1024 {
            return fault("is too long", "keep it within 1024 bytes".into());
        }
        const UNSENDABLE: &percent_encoding::AsciiSet = &CONTROLS.add(b' ');
        let written = utf8_percent_encode(text, UNSENDABLE).to_string().into_bytes();
        let folded = without_dots(&unescaped(&written)).into_owned();
        Ok(PathPattern { written, folded })
    }
}

scalar!(PathPattern, PathPattern::parse);
