//! YAML text to a tree in which every node knows its place, within fixed bounds.

use std::collections::HashMap;
use std::rc::Rc;

use granit_parser::{Event, Parser, ScalarStyle, ScanError};
use serde_json::Value as Json;

use super::diagnostic::{Fault, Span};

/// The deepest nesting that is read.
pub const MAX_DEPTH: usize = 32;
/// The most that a document may hold once its aliases are followed: a node counts as its text
/// plus `NODE_WEIGHT`, which makes a million small values.
const MAX_WEIGHT: usize = 48 << 20;
const NODE_WEIGHT: usize = 32;

#[derive(Clone, Debug)]
pub struct Node {
    pub at: Span,
    pub kind: Kind,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Null,
    Scalar(Rc<str>),
    List(Rc<[Node]>),
    Map(Rc<[(Node, Node)]>),
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(self.kind, Kind::Null)
    }

    pub fn to_json(&self) -> Json {
        let key = |key: &Node| key.to_json().as_str().unwrap_or_default().to_owned();
        match &self.kind {
            Kind::Null => Json::Null,
            Kind::Scalar(text) => Json::from(&**text),
            Kind::List(items) => items.iter().map(Node::to_json).collect(),
            Kind::Map(pairs) => pairs.iter().map(|(name, value)| (key(name), value.to_json())).collect(),
        }
    }

    pub fn describe(&self) -> &'static str {
        match self.kind {
            Kind::Null => "nothing",
            Kind::Scalar(_) => "a single value",
            Kind::List(_) => "a list",
            Kind::Map(_) => "a map",
        }
    }
}

/// A list or map whose end has not been read yet.
struct Open {
    at: Span,
    anchor: usize,
    weight_before: usize,
    /// The levels below it, with aliases followed.
    below: usize,
    items: Vec<Node>,
}

pub fn parse(text: &str) -> Result<Node, (Span, Fault)> {
    let mut parser = Parser::new_from_str(text);
    let mut open: Vec<Open> = Vec::new();
    let mut anchors: HashMap<usize, (Node, usize, usize)> = HashMap::new();
    let mut root = Node { at: Span::START, kind: Kind::Null };
    let mut weight = 0;

    while let Some(event) = parser.next_event() {
        let (event, span) = event.map_err(|error| syntax_error(&error, text))?;
        let len = if span.start.line() == span.end.line() { span.len() } else { 1 };
        let at = Span { line: span.start.line(), column: span.start.col() + 1, len };
        let before = weight;
        let (node, anchor, before, levels) = match event {
            Event::Scalar { value, style, anchor_id, .. } => {
                weight += NODE_WEIGHT + value.len();
                let null = matches!(style, ScalarStyle::Plain { .. })
                    && matches!(&*value, "" | "~" | "null" | "Null" | "NULL");
                let kind = if null { Kind::Null } else { Kind::Scalar(value.as_ref().into()) };
                (Node { at, kind }, anchor_id, before, 0)
            }
            Event::Alias { anchor_id, .. } => {
                let (node, size, levels) = anchors.get(&anchor_id).ok_or_else(|| {
                    (at, Fault::new("this alias is inside the value that it names", "write the value out"))
                })?;
                if open.len() + levels > MAX_DEPTH {
                    return Err((at, too_deep()));
                }
                weight += size;
                (node.clone(), 0, before, *levels)
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                if open.len() == MAX_DEPTH {
                    return Err((at, too_deep()));
                }
                open.push(Open { at, anchor: anchor_id, weight_before: weight, below: 0, items: Vec::new() });
                weight += NODE_WEIGHT;
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Some(done) = open.pop() else { continue };
                let kind = if matches!(event, Event::SequenceEnd { .. }) {
                    Kind::List(done.items.into())
                } else {
                    Kind::Map(done.items.as_chunks::<2>().0.iter().map(|[k, v]| (k.clone(), v.clone())).collect())
                };
                (Node { at: done.at, kind }, done.anchor, done.weight_before, done.below + 1)
            }
            _ => continue,
        };
        if weight > MAX_WEIGHT {
            let help = "the limit is about a million values, counting each use of an alias";
            return Err((at, Fault::new("the file is too large", help)));
        }
        if anchor != 0 {
            anchors.insert(anchor, (node.clone(), weight - before, levels));
        }
        match open.last_mut() {
            Some(parent) => {
                parent.below = parent.below.max(levels);
                parent.items.push(node);
            }
            None if root.is_null() => root = node,
            None if node.is_null() => {}
            None => {
                return Err((node.at, Fault::new("a second YAML document starts here", "remove the `---` above it")));
            }
        }
    }
    Ok(root)
}

fn too_deep() -> Fault {
    Fault::new(format!("nesting is deeper than the limit of {MAX_DEPTH} levels"), "look for an unclosed `[` or `{`")
}

fn syntax_error(error: &ScanError, text: &str) -> (Span, Fault) {
    let at = Span { line: error.marker().line().max(1), column: error.marker().col() + 1, len: 1 };
    let line = text.lines().nth(at.line - 1).unwrap_or_default();
    let info = error.info();
    if info.contains("recursion") || info.contains("nesting") {
        return (at, too_deep());
    }
    let help = if line.contains('\t') {
        "indent with spaces: YAML does not allow tabs there"
    } else if line.starts_with("```") {
        "remove the code fence that was copied with the text"
    } else if line.contains("${") {
        "inside [ ] or { }, put a value with a variable in quotes: \"${NAME}\""
    } else if info.contains("anchor") || info.contains("alias") {
        "put a value that starts with `*` or `&` in quotes"
    } else {
        "check the indentation, the space after each colon, and the quotes and brackets up to here"
    };
    (at, Fault::new(format!("this is not valid YAML: {info}"), help))
}
