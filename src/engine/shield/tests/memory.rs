//! Version 1 of what the shield keeps and tells, which every later release must read.

use super::{START, Site};
use crate::config::ShieldMode;
use crate::engine::SECOND;
use crate::engine::shield::{Class, ConcurrencyLimiter, Report, Tier};

const USUAL: &str =
    r#"{"traits":[1,2,3,4,5],"looks":[1,2,3],"subnet":"0.0.1.0/24","familiarity":"returning","cohort":"returning"}"#;
const LEARNED: &str = r#"{"pace":{"sum":1.0,"weight":4.0,"samples":16},"is_measured":true,
    "capacity":{"rate":100.0,"usual_work":5.0,"calm_for":30.0,"saturated_for":500.0,"lateness":0.1,"on_pace_for":0.0},
    "ceiling":{"places":null,"evidence":0.0,"answers_since_cut":0.0},
    "demand":{"present":900.0,"usual":20.0,"calm_for":30.0,"quiet_for":0.0},
    "stragglers":{"pace":{"sum":0.0,"weight":0.0,"samples":0},"work":0.0,"calm_for":30.0},"set_aside":null}"#;

#[test]
fn a_saved_memory_restores_readers_pressure_and_the_budget() {
    let (site, mut budget, first) = (Site::new(""), ConcurrencyLimiter::<()>::default(), START - 600 * SECOND);
    let memory = format!(
        r#"{{"saved":{START},"was_under_pressure":true,"usual_demand":20.0,"floods":[[{START},{}]],"signatures":[],
        "baseline":[{USUAL}],"readers":[{{"reader":"0.0.1.1/32","first":{first},"last":{},"returns":9,"habit":2.0}}]}}"#,
        u64::MAX,
        START - SECOND
    );
    let routes = format!(r#"[{{"route":7,"load":0,"learned":{LEARNED}}}]"#);

    site.shield.restore(serde_json::from_str(&memory).unwrap(), START);
    budget.restore(serde_json::from_str(&routes).unwrap(), 1, START);

    assert!(site.shield.is_raised());
    assert_eq!([1, 2].map(|client| site.rank(client, &[], START).tier), [Tier::Reader, Tier::Newcomer]);
    assert_eq!((budget.usual_time(7), budget.limit(START)), (Some(0.25), 38));
}

#[test]
fn a_report_is_read_on_the_hearers_clock() {
    let site = Site::new("");
    let report = format!(
        r#"{{"sent":70000000,"flooded_since":69000000,"load":3,"visits":[["0.0.1.1/32",60000000,60000000]],
        "samples":[{USUAL}],"routes":[["site",7,{LEARNED}]]}}"#
    );

    site.shield.hear(1, &serde_json::from_str::<Report>(&report).unwrap(), START, START);
    site.set(ShieldMode::Auto, START);

    assert!(site.shield.is_raised());
    assert_eq!([1, 2].map(|client| site.class(client, &[], START)), [Class::Known, Class::Stranger]);
}

#[test]
fn an_address_is_forgotten_a_day_after_its_last_visit() {
    let site = Site::new("");
    site.visit(1, START);

    assert_eq!([86_399, 86_400].map(|later| site.shield.memory(START + later * SECOND).readers()), [1, 0]);
}
