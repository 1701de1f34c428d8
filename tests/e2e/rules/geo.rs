//! Countries and ASNs.

use serde_json::json;

use super::{assert_says, node_with, try_offline, why};
use crate::support::{Browser, Origin, eventually, geo_database};

const ONLY_INDONESIA: [&str; 2] =
    ["geo: {country: geo.mmdb, asn: geo.mmdb}", "rules: [{match: {not: {countries: [ID]}}, action: deny}]"];

#[test]
fn the_country_and_the_asn_show_wherever_a_client_does() {
    let origin = Origin::ok();
    let node = node_with(&origin, &[("geo.mmdb", &geo_database("SG"))], &ONLY_INDONESIA);

    let denied = node.get("/").for_client("192.0.2.1").send();

    let top = node.admin("GET", "/api/v1/clients").send().json();
    for entry in [&node.access_log(1)[0], &top[0]] {
        assert_eq!(json!([entry["country"], entry["asn"]]), json!(["SG", 64500]));
    }
    assert_says(&why(&node, &denied), &["From SG, AS64500"]);
    assert_says(&try_offline(&node, "explain", &["GET", "/"]), &["From SG, AS64500"]);
    assert!(node.metric(r#"tanggul_geo_age_seconds{database="asn"}"#) >= 0.0);
    let mut browser = Browser::start();
    browser.open(&format!("http://{}/", node.admin));
    browser.until("document.getElementById('clients').textContent.includes('SG, AS64500')");
    browser.screenshot("dashboard-with-countries");
}

#[test]
fn a_changed_database_is_picked_up_and_a_broken_one_is_not() {
    let origin = Origin::ok();
    let node = node_with(&origin, &[("geo.mmdb", &geo_database("SG"))], &ONLY_INDONESIA);
    let request = node.get("/").for_client("192.0.2.1");

    std::fs::write(node.path("geo.mmdb"), geo_database("ID")).unwrap();
    eventually("the new database is used", || request.status() == 200);

    std::fs::write(node.path("geo.mmdb"), &geo_database("SG")[..100]).unwrap();
    node.await_log("what it last held stands");
    assert_eq!(request.status(), 200);
}
