//! The `pages` section.

use serde_json::{Value as Json, json};

use super::diagnostic::Fault;
use super::files::Page;
use super::reader::Reader;
use super::rules::Status;
use super::value::{Value, choice, describe_field};
use super::yaml::{Kind, Node};

/// Where Tanggul's own text, script or form goes in an operator's page.
pub const CONTENT: &str = "{{content}}";
const NAMED: [(&str, PageKind, &str); 3] = [
    ("layout", PageKind::Layout, "An HTML file around every page that has no file of its own. It holds {{content}}."),
    ("challenge", PageKind::Challenge, "The same for the challenge."),
    ("usage", PageKind::Usage, "The same for the page at `api_keys.usage_path`."),
];

choice! {
    pub enum Language {
        En,
        Id,
        Auto,
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PageKind {
    Status(u16),
    Challenge,
    Usage,
    Layout,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pages {
    pub language: Language,
    files: Vec<(PageKind, Page)>,
}

impl Pages {
    /// The operator's file.
    pub fn file(&self, kind: PageKind) -> Option<&str> {
        self.files.iter().find(|(own, _)| *own == kind).map(|(_, page)| &*page.0)
    }
}

impl Value for Pages {
    fn read(node: &Node, reader: &mut Reader<'_>) -> Option<Self> {
        let mut pages = Pages::absent()?;
        for entry in reader.entries(node)? {
            let value = &Node { at: if entry.value.is_null() { entry.at } else { entry.value.at }, ..entry.value };
            if &*entry.key == "language" {
                let written = (!value.is_null()).then(|| Language::read(value, reader)).flatten();
                pages.language = written.unwrap_or(pages.language);
                continue;
            }
            let Some((kind, page)) =
                kind(&Node { at: entry.at, kind: Kind::Scalar(entry.key) }, reader).zip(Page::read(value, reader))
            else {
                continue;
            };
            if !matches!(kind, PageKind::Status(_)) && !page.0.contains(CONTENT) {
                let help = format!("write {CONTENT} where Tanggul's own part of the page goes");
                reader.error(value.at, Fault::new(format!("this page has no {CONTENT}"), help));
            }
            pages.files.push((kind, page));
        }
        Some(pages)
    }

    fn schema() -> Json {
        let mut schema = json!({"type": "object", "additionalProperties": Page::schema()});
        describe_field::<Language>(&mut schema, "language", "en, id, or auto to follow Accept-Language.", Some("en"));
        for (key, _, doc) in NAMED {
            describe_field::<Option<Page>>(&mut schema, key, doc, None);
        }
        schema
    }

    fn absent() -> Option<Self> {
        Some(Pages { language: Language::En, files: Vec::new() })
    }
}

fn kind(key: &Node, reader: &mut Reader<'_>) -> Option<PageKind> {
    let name = String::read(key, reader)?;
    if let Some((_, kind, _)) = NAMED.iter().find(|(own, ..)| *own == name) {
        return Some(*kind);
    }
    if !name.starts_with(|c: char| c.is_ascii_digit()) {
        reader.error(key.at, Fault::unknown("key", &name, ["language", "layout", "challenge", "usage"]));
        return None;
    }
    let status = Status::read(key, reader)?.0;
    if status < 400 {
        reader.error(key.at, Fault::new("this status is no error", "a rule's `respond` can send any page"));
    }
    Some(PageKind::Status(status))
}
