//! Files as editors save them, files that a configuration names, the shipped files and the schema.

use std::path::Path;

use tempfile::TempDir;

use super::NEWS_POLICY;
use super::{BASE, assert_says, completed, read};
use crate::config::{Loaded, Report, load, parse, schema};

/// Saves the files in a new folder, and loads the first.
fn load_files(files: &[(&str, &[u8])]) -> Result<Loaded, Report> {
    let folder = TempDir::new().unwrap();
    files.iter().for_each(|(name, bytes)| std::fs::write(folder.path().join(name), bytes).unwrap());
    load(&folder.path().join(files[0].0))
}

#[test]
fn every_encoding_and_line_end_gives_the_same_configuration() {
    let text = completed("refusal:\n  message: Pelan-pelan, ya… 🌊\n");
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
    for bytes in [
        windows.clone().into_bytes(),
        text.replace('\n', "\r").into_bytes(),
        text.trim_end().into(),
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
        utf16(&text, u16::to_le_bytes),
    ] {
        assert_eq!(load_files(&[("a.yaml", &bytes)]).unwrap().config, read(&text).unwrap().config);
    }
}

#[test]
fn windows_line_ends_do_not_move_an_error() {
    let text = completed("threads: many\n").replace('\n', "\r\n");
    assert_says(&load_files(&[("a.yaml", text.as_bytes())]).unwrap_err().to_string(), &["a.yaml:4:10"]);
}

#[test]
fn a_file_that_cannot_be_read_is_refused_with_the_cause() {
    let cause = |bytes: &[u8]| load_files(&[("a.yaml", bytes)]).unwrap_err().to_string();
    assert_says(&cause(b"threads: 2\n# caf\xe9\n"), &["line 2 is not UTF-8"]);
    assert_says(&cause(b"\x7fELF\0\0\0\0"), &["not text"]);
    assert_says(&cause(&vec![b'#'; (32 << 20) + 1]), &["larger than the limit of 32 MiB"]);
    assert_says(&load(Path::new("absent.yaml")).unwrap_err().to_string(), &["cannot read absent.yaml"]);
}

#[test]
fn a_key_file_is_found_beside_the_configuration_and_has_errors_of_its_own() {
    let main = completed("api_keys: {file: keys.yaml}");
    let entry = format!("- {{name: acme, sha256: '{}'}}\n", "AB".repeat(32));
    let with = |keys: &str| load_files(&[("a.yaml", main.as_bytes()), ("keys.yaml", keys.as_bytes())]);

    assert_eq!(with(&entry).unwrap().config.api_keys.all().count(), 1);
    assert_eq!(with(&format!("keys:\n{entry}")).unwrap().config.api_keys.all().count(), 1);
    assert_says(&with(&entry.repeat(2)).unwrap_err().to_string(), &["keys.yaml:2:", "listed twice"]);
}

#[test]
fn a_broken_range_file_is_an_error_at_the_line_that_names_it() {
    let main = completed("bots: {verify: [{name: duckduckgo, ranges: duck.json}]}");
    let report = load_files(&[("a.yaml", main.as_bytes()), ("duck.json", b"{\"prefixes\": [")]).unwrap_err();
    assert_says(&report.to_string(), &["a.yaml:4:", "duck.json", "broken JSON"]);
}

#[test]
fn a_hundred_thousand_keys_load() {
    let entry = |n: u32| format!("- name: customer-{n}@example.com\n  sha256: \"{n:064x}\"\n  tier: partner\n");
    let (main, keys) = (completed("api_keys: {file: keys.yaml}"), (0..100_000).map(entry).collect::<String>());
    let loaded = load_files(&[("a.yaml", main.as_bytes()), ("keys.yaml", keys.as_bytes())]).unwrap();
    assert_eq!(loaded.config.api_keys.all().count(), 100_000);
}

#[test]
fn every_shipped_configuration_is_valid_and_earns_no_warning() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("conf");
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let paths: Vec<_> = paths.filter(|path| path.extension().is_some_and(|extension| extension == "yaml")).collect();
    assert!(paths.len() >= 2);
    for path in paths {
        let text = std::fs::read_to_string(&path).unwrap();
        let loaded = parse(&path.display().to_string(), &text, &folder, &|_| None);
        assert_eq!(loaded.unwrap_or_else(|report| panic!("{report}")).warnings.to_string(), "");
    }
}

#[test]
fn the_redis_line_of_the_news_policy_works_once_it_is_uncommented() {
    assert!(read(&NEWS_POLICY.replace("# redis:", "redis:")).unwrap().config.redis.is_some());
}

#[test]
fn the_schema_describes_the_keys_that_the_reader_takes() {
    let schema = schema();
    assert_eq!(schema["required"], serde_json::json!(["listeners", "upstreams", "routes"]));
    assert_eq!(schema["additionalProperties"], false);
    assert_eq!(schema["properties"]["bans"]["properties"]["after"]["default"], 5);
    for (key, property) in schema["properties"].as_object().unwrap() {
        assert_ne!(property["description"], "", "{key}");
        assert!(BASE.contains(key) || read(&format!("{BASE}{key}:")).is_ok(), "{key}");
    }
}
