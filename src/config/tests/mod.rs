//! Reading configurations, good and bad.

mod bounds;
mod errors;
mod files;
mod origins;
mod rules;
mod values;

use std::path::Path;

use super::{Loaded, Report, parse};

/// Three lines that make a valid file. What a test adds starts on line 4.
const BASE: &str = "listeners: [127.0.0.1:0]\nupstreams: {site: http://127.0.0.1:1}\nroutes: [{upstream: site}]\n";

fn read(text: &str) -> Result<Loaded, Report> {
    parse("test.yaml", text, Path::new(""), &|_| None)
}

/// `yaml` after `BASE`. If it has routes, they replace those of `BASE`.
fn completed(yaml: &str) -> String {
    let base = if yaml.contains("routes:") { BASE.replace("routes: [{upstream: site}]", "") } else { BASE.to_owned() };
    base + yaml
}

#[track_caller]
fn errors(yaml: &str) -> String {
    read(&completed(yaml)).err().unwrap_or_else(|| panic!("accepted: {yaml}")).to_string()
}

#[track_caller]
fn loaded(yaml: &str) -> Loaded {
    read(&completed(yaml)).unwrap_or_else(|report| panic!("{report}"))
}

#[track_caller]
fn assert_says(report: &str, parts: &[&str]) {
    for part in parts {
        assert!(report.contains(part), "no {part:?} in:\n{report}");
    }
}

const NEWS_POLICY: &str = include_str!("../../../conf/tanggul.yaml");
