//! Puts text into pages as text. A flood gets a page for each request, so this makes one pass and no copies.

use std::sync::LazyLock;

use memchr::memmem::Finder;

static OPENING: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("{{"));

pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    push_text(&mut escaped, text);
    escaped
}

pub fn push_text(page: &mut String, text: &str) {
    // With no early exit, it looks at many bytes at once.
    if !text.bytes().fold(false, |found, b| found | (b | 1 == b'\'') | (b | 2 == b'>') | (b == b'"')) {
        return page.push_str(text);
    }
    for c in text.chars() {
        match c {
            '&' => page.push_str("&amp;"),
            '<' => page.push_str("&lt;"),
            '>' => page.push_str("&gt;"),
            '"' => page.push_str("&quot;"),
            '\'' => page.push_str("&#39;"),
            _ => page.push(c),
        }
    }
}

/// Appends `template` with each `{{name}}` replaced by its escaped value. No value is read as a template.
pub fn push_filled(page: &mut String, template: &str, values: &[(&str, &str)]) {
    push_with(page, template, |page, name| push_value(page, name, values));
}

/// False if no value has this name.
pub fn push_value(page: &mut String, name: &str, values: &[(&str, &str)]) -> bool {
    values.iter().find(|(own, _)| *own == name.trim_ascii()).map(|(_, value)| push_text(page, value)).is_some()
}

/// Appends `template`, and has `replace` write each `{{name}}`. One for which that returns false stays as it is.
pub fn push_with(page: &mut String, template: &str, mut replace: impl FnMut(&mut String, &str) -> bool) {
    let mut rest = template;
    while let Some(at) = OPENING.find(rest.as_bytes()) {
        page.push_str(&rest[..at]);
        rest = &rest[at + 2..];
        let len = memchr::memchr2(b'{', b'}', rest.as_bytes()).unwrap_or(0);
        match rest[len..].strip_prefix("}}").filter(|_| replace(page, &rest[..len])) {
            Some(after) => rest = after,
            None => page.push_str("{{"),
        }
    }
    page.push_str(rest);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_special_character_is_escaped_alone_too() {
        let escaped = ["&", "<", ">", "\"", "'", "é=%"].map(escape);

        assert_eq!(escaped, ["&amp;", "&lt;", "&gt;", "&quot;", "&#39;", "é=%"]);
    }

    #[test]
    fn only_known_names_are_filled_and_values_stay_text() {
        let mut page = String::new();

        push_filled(&mut page, "{{a}} {{ b }} {{c}} {{ {{a}} {{a} é{{", &[("a", "<{{b}}>"), ("b", "é")]);

        assert_eq!(page, "&lt;{{b}}&gt; é {{c}} {{ &lt;{{b}}&gt; {{a} é{{");
    }
}
