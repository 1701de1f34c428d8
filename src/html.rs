//! Puts text into pages as text.

pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;").replace('\'', "&#39;")
}

/// Replaces each `{{name}}` with its escaped value, in one pass, so that no value is read as a template.
pub fn fill(template: &str, values: &[(&str, &str)]) -> String {
    let mut pieces = template.split("{{");
    let mut page = String::with_capacity(template.len() + 128) + pieces.next().unwrap_or_default();
    for piece in pieces {
        let known = piece
            .split_once("}}")
            .and_then(|(name, rest)| Some((values.iter().find(|(own, _)| *own == name.trim())?.1, rest)));
        match known {
            Some((value, rest)) => page.extend([&escape(value), rest]),
            None => page.extend(["{{", piece]),
        }
    }
    page
}
