//! docs/configuration.md keeps up with the binary.

use std::collections::BTreeSet;

use serde_json::Value as Json;

use super::printed;
use crate::support::tanggul;

const REFERENCE: &str = include_str!("../../../docs/configuration.md");

/// Adds the path of every key at or below `schema`, like `listeners.tls.certificates`.
fn collect_keys(schema: &Json, path: &str, keys: &mut BTreeSet<String>) {
    for (key, inner) in schema["properties"].as_object().into_iter().flatten() {
        let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
        collect_keys(inner, &path, keys);
        keys.insert(path);
    }
    // Short forms come before the full one.
    let full_form = schema["anyOf"].as_array().and_then(|forms| forms.last());
    let inner = full_form.into_iter().chain([&schema["items"], &schema["additionalProperties"]]);
    inner.filter(|inner| inner.is_object()).for_each(|inner| collect_keys(inner, path, keys));
}

/// The same paths, from the headings and rows of the reference.
fn documented_keys() -> BTreeSet<String> {
    let name = |line: &str| Some(line.split('`').nth(1)?.replace("[]", "").replace(".NAME", ""));
    let (mut keys, mut section) = (BTreeSet::new(), None);
    for line in REFERENCE.split_once("\n## Reference\n").unwrap().1.lines() {
        if line.starts_with("### ") {
            section = name(line);
            keys.extend(section.clone());
        } else if line.starts_with("| `") {
            keys.insert(section.iter().cloned().chain(name(line)).collect::<Vec<_>>().join("."));
        }
    }
    keys
}

#[test]
fn the_reference_names_every_key_of_the_schema_and_no_other() {
    let mut keys = BTreeSet::new();
    collect_keys(&serde_json::from_str(&printed(tanggul().arg("schema"))).unwrap(), "", &mut keys);
    let differing: Vec<String> = keys.symmetric_difference(&documented_keys()).cloned().collect();
    assert!(keys.contains("listeners.tls.certificates.cert") && differing.is_empty(), "{differing:?}");
}

#[test]
fn the_reference_names_every_command() {
    let help = printed(tanggul().arg("--help"));
    let listed = help.split_once("Commands:\n").unwrap().1.lines().map_while(|line| line.split_whitespace().next());
    let missing: Vec<&str> = listed.filter(|command| !REFERENCE.contains(&format!("`tanggul {command}"))).collect();
    assert!(missing.is_empty(), "{missing:?}");
}
