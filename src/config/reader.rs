//! Walks a YAML tree and notes every fault in it, where serde would stop at the first.

use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;

use super::diagnostic::{Fault, Report, SECRET_KEYS, Span, nearest, quoted};
use super::value::Value;
use super::yaml::{self, Kind, Node};

/// Looks up an environment variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// One file being read.
pub struct Reader<'a> {
    pub name: &'a str,
    pub text: &'a str,
    /// Where relative paths start. `None` for text that may name no file.
    pub folder: Option<&'a Path>,
    pub environment: Environment<'a>,
    pub report: &'a mut Report,
}

/// One `key: value` of a map.
pub struct Entry {
    pub key: Rc<str>,
    pub at: Span,
    pub value: Node,
}

impl Reader<'_> {
    pub fn tree(&mut self) -> Option<Node> {
        yaml::parse(self.text).map_err(|(at, fault)| self.error(at, fault)).ok()
    }

    pub fn error(&mut self, at: Span, fault: Fault) {
        self.report.error(self.name, self.text, at, &fault);
    }

    pub fn warn(&mut self, at: Span, fault: Fault) {
        self.report.warning(self.name, self.text, at, &fault);
    }

    /// Reads a single value: expands its variables, trims it and hands it to `parse`.
    pub fn scalar<T>(&mut self, node: &Node, parse: impl FnOnce(&str) -> Result<T, Fault>) -> Option<T> {
        let result = match &node.kind {
            Kind::Scalar(text) if text.contains("${") => self.expand(text).and_then(|text| parse(text.trim())),
            Kind::Scalar(text) => parse(text.trim()),
            _ => Err(Fault::new(
                format!("expected a single value, found {}", node.describe()),
                "write one value; put it in quotes if it holds `[`, `{` or `: `",
            )),
        };
        result.map_err(|fault| self.error(node.at, fault)).ok()
    }

    /// The entries of a map, with `<<` merged in and duplicates reported.
    pub fn entries(&mut self, node: &Node) -> Option<Vec<Entry>> {
        let pairs = match &node.kind {
            Kind::Map(pairs) => &pairs[..],
            Kind::Null => &[],
            _ => {
                let help = "write `key: value` lines, with a space after each colon and no `-` before them";
                self.error(node.at, Fault::new(format!("expected a map, found {}", node.describe()), help));
                return None;
            }
        };
        let mut seen: HashMap<Rc<str>, Span> = HashMap::new();
        let mut entries = Vec::new();
        let mut merged = Vec::new();
        for (key, value) in pairs {
            let Kind::Scalar(name) = &key.kind else {
                self.error(key.at, Fault::new("a key must be a word", "write `key: value`"));
                continue;
            };
            if let Some(first) = seen.insert(name.clone(), key.at) {
                let help = format!("it is first defined on line {}; keep one of them", first.line);
                self.error(key.at, Fault::new(format!("duplicate key {}", quoted(name)), help));
            } else if &**name == "<<" {
                merged = match &value.kind {
                    Kind::List(maps) => maps.to_vec(),
                    _ => vec![value.clone()],
                };
            } else {
                entries.push(Entry { key: name.clone(), at: key.at, value: value.clone() });
            }
        }
        for entry in merged.iter().filter_map(|map| self.entries(map)).flatten() {
            if seen.insert(entry.key.clone(), entry.at).is_none() {
                entries.push(entry);
            }
        }
        Some(entries)
    }

    /// Opens a section whose keys are `known`. A single value stands for the key `shorthand`.
    pub fn section(&mut self, node: &Node, known: &[&str], shorthand: Option<&str>) -> Option<Section> {
        let entries = match (shorthand, &node.kind) {
            (Some(key), Kind::Scalar(_)) => vec![Entry { key: key.into(), at: node.at, value: node.clone() }],
            _ => self.entries(node)?,
        };
        let mut suggested = Vec::new();
        for entry in entries.iter().filter(|entry| !known.contains(&&*entry.key)) {
            let mut fault = Fault::unknown("key", &entry.key, known.iter().copied());
            let meant = nearest(&entry.key, known);
            fault.secret = meant.is_some_and(|key| SECRET_KEYS.contains(&key) || key == "purge_token");
            suggested.extend(meant.map(str::to_owned));
            if entry.key.contains(':') {
                fault.help = "put a space after the colon".to_owned();
            }
            self.error(entry.at, fault);
        }
        Some(Section { at: node.at, entries, suggested })
    }

    /// Replaces `${NAME}` and `${NAME:-default}`. `$${` stands for a literal `${`.
    pub fn expand(&self, text: &str) -> Result<String, Fault> {
        let mut out = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("${") {
            out.push_str(before);
            if before.ends_with('$') {
                out.push('{');
                rest = after;
                continue;
            }
            let (inside, after) = after
                .split_once('}')
                .ok_or_else(|| Fault::new("`${` is never closed", "write ${NAME}, or $${ for the text itself"))?;
            let (name, default) = inside.split_once(":-").map_or((inside, None), |(n, d)| (n, Some(d)));
            match ((self.environment)(name.trim()), default) {
                (Some(value), None) => out.push_str(&value),
                (Some(value), Some(_)) if !value.is_empty() => out.push_str(&value),
                (_, Some(default)) => out.push_str(default),
                (None, None) if self.folder.is_none() => {
                    return Err(Fault::new(
                        "only the configuration file reads variables",
                        "write the value, or $${ for the text",
                    ));
                }
                (None, None) => {
                    return Err(Fault::new(
                        format!("the environment variable {} is not set", quoted(name)),
                        "set it, or give a default as in ${NAME:-default}",
                    ));
                }
            }
            rest = after;
        }
        Ok(out + rest)
    }
}

/// The entries of a map with fixed keys.
pub struct Section {
    at: Span,
    entries: Vec<Entry>,
    /// What unknown keys are taken for, so that a misspelt key is not also reported as missing.
    suggested: Vec<String>,
}

impl Section {
    /// The value of `key`. A faulty one is reported and the default stands in for it, so that the
    /// rest of the file still gets checked.
    pub fn field<T: Value>(&self, reader: &mut Reader<'_>, key: &str, default: Option<&str>) -> Option<T> {
        let entry = self.entries.iter().find(|entry| &*entry.key == key);
        // Taken as left out, an empty `paths:` would match every request.
        if let Some(entry) = entry.filter(|entry| entry.value.is_null() && T::NEEDS_ITEMS && T::absent().is_some()) {
            reader.error(entry.at, Fault::new("this list is empty", "give it at least one item, or leave the key out"));
        }
        if let Some(entry) = entry.filter(|entry| entry.value.is_null() && T::NEEDS_VALUE) {
            let help = "indent its keys below it; for every request, leave it out";
            reader.error(entry.at, Fault::new(format!("`{key}` is empty"), help));
        }
        let written = entry.filter(|entry| !entry.value.is_null());
        if let Some(value) = written.and_then(|entry| T::read(&entry.value, reader)) {
            return Some(value);
        }
        let value = match default {
            Some(text) => {
                yaml::parse(text).ok().and_then(|node| T::read(&Node { at: Span::default(), ..node }, reader))
            }
            None => T::absent(),
        };
        let misspelt = self.suggested.iter().any(|meant| meant == key);
        if value.is_none() && written.is_none() && !misspelt {
            reader.error(self.at, Fault::new(format!("`{key}` is missing"), format!("add `{key}:` with a value here")));
        }
        value
    }
}
