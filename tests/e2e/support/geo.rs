//! Geo databases.

use serde_json::json;

/// Has 192.0.2.0/24 in this country, in MaxMind's layout.
pub fn geo_database(country: &str) -> Vec<u8> {
    let mut writer = mmdb_writer::Writer::new("Test");
    let record = json!({"country": {"iso_code": country}, "autonomous_system_number": 64500u32});
    writer.insert("192.0.2.0/24".parse::<ipnet::IpNet>().unwrap(), &record).unwrap();
    writer.to_bytes().unwrap()
}
