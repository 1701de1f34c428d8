//! Sets, the forms of lists, and databases.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};

use ipnet::IpNet;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value as Json, json};
use test_case::test_case;

use super::{AsnDatabase, CountryDatabase, FromFile, NetworkSet, read_list};

pub fn write_database(path: &Path, records: &[(&str, Json)]) {
    let mut writer = mmdb_writer::Writer::new("Test");
    for (net, record) in records {
        writer.insert(net.parse::<IpNet>().unwrap(), record).unwrap();
    }
    std::fs::write(path, writer.to_bytes().unwrap()).unwrap();
}

fn networks(text: impl AsRef<[u8]>) -> String {
    let set = read_list(text.as_ref()).unwrap();
    assert_eq!(set.skipped, None);
    set.iter().map(|net| net.to_string()).collect::<Vec<_>>().join(" ")
}

#[test_case("# FireHOL\n#\n192.0.2.0/24\n\n2001:DB8::/32"; "netset")]
#[test_case("; Spamhaus DROP\n192.0.2.0/24 ; SBL1 198.51.100.1\n2001:db8::/32 ; SBL2\n"; "old DROP")]
#[test_case("{\"cidr\":\"192.0.2.0/24\",\"sblid\":\"SBL1\"}\n{\"cidr\":\"2001:db8::/32\"}\n{\"type\":\"metadata\",\"size\":2,\"terms\":\"https://x.example/a\"}\n"; "JSON lines")]
#[test_case(r#"{"creationTime":"2026-01-02T03:04:05.000","prefixes":[{"ipv4Prefix":"192.0.2.0\/24"},{"ipv6Prefix":"2001:db8::/32"}]}"#; "crawler ranges")]
#[test_case(r#" ["192.0.2.0/24", "2001:db8::/32", null, 1.5, true]"#; "JSON array")]
#[test_case("network,reason\r\n\"192.0.2.9/24\",\"scanner, noisy\"\r\n2001:db8::/32,spam\r\n"; "CSV")]
#[test_case("192.0.2.0,192.0.2.255,ID\n2001:db8::,2001:db8:ffff:ffff:ffff:ffff:ffff:ffff,SG"; "CSV of ranges")]
#[test_case("Start\tEnd\tNetblock\n192.000.002.000\t192.000.002.255\t24\t99\n2001:db8::/32"; "DShield")]
#[test_case("192.0.2.0-192.0.2.255\n2001:db8::/32 // lab"; "range")]
#[test_case("192.0.2.0 - 192.0.2.255 # lab\r2001:db8::/32\r"; "spaced range and old line ends")]
#[test_case("192.0.2.0/255.255.255.0\n192.0.2.0 255.255.255.0\n2001:db8::/32"; "netmask")]
#[test_case("allow 192.0.2.0/24; allow 2001:db8::/32;\ndeny all;"; "nginx")]
#[test_case("192.0.2.0 /24 1;\n2001:db8::/32 1;"; "geo")]
#[test_case("create bad hash:net hashsize 1024\nadd bad 192.0.2.0/24\nadd bad 2001:db8::/32"; "ipset")]
#[test_case("\u{feff}  ::ffff:192.0.2.0/120,\u{a0}2001:db8::/32  "; "BOM and odd spacing")]
fn each_form_gives_the_same_networks(text: &str) {
    assert_eq!(networks(text), "192.0.2.0/24 2001:db8::/32");
    let utf16: Vec<u8> = "\u{feff}"
        .encode_utf16()
        .chain(text.trim_start_matches('\u{feff}').encode_utf16())
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_eq!(networks(utf16), "192.0.2.0/24 2001:db8::/32");
}

#[test]
fn addresses_side_by_side_are_no_range() {
    assert_eq!(networks("10.0.0.0 192.0.2.255"), "10.0.0.0/32 192.0.2.255/32");
    assert_eq!(networks("10.0.0.1,192.0.2.7,ssh"), "10.0.0.1/32 192.0.2.7/32");
    assert_eq!(networks("192.0.2.7:3128\n192.0.2.9\t5"), "192.0.2.7/32 192.0.2.9/32");
}

#[test_case("\n<!doctype html>192.0.2.1", "web page")]
#[test_case(r#"{"prefixes": [{"ipv4Prefix": "192.0.2.0/24"}"#, "broken JSON")]
#[test_case("\u{1f}\u{8b}\0\0", "unpack it")]
#[test_case("allow 192.0.2.1;\ndeny 192.0.2.0/24;", "exceptions")]
#[test_case("192.0.2.0/24 1;\n192.0.2.7 0;", "exceptions")]
#[test_case("Error 429\nRetry in 60 s\nYour address is 192.0.2.1", "no list")]
fn what_is_no_list_is_refused_with_its_cause(text: &str, cause: &str) {
    let error = read_list(text.as_bytes()).err().unwrap().to_string();
    assert!(error.contains(cause), "{error}");
}

#[test]
fn a_mistyped_entry_is_named_and_the_rest_counts() {
    let set = read_list(&b"192.0.2.1\n192.0.2.300\n192.0.2.3\n"[..]).unwrap();
    assert_eq!(set.len(), 2);
    assert!(set.warning().unwrap().contains("`192.0.2.300`"));
    let cut_short = read_list(&b"192.0.2.0/24\n100.80.198.0/2"[..]).unwrap();
    assert!(cut_short.len() == 1 && cut_short.warning().unwrap().contains("`100.80.198.0/2`"));
}

#[test]
fn input_without_end_is_refused() {
    let error = read_list(std::io::repeat(b'1')).err().unwrap();
    assert!(error.to_string().contains("128 MiB"));
}

fn database(records: &[(&str, Json)]) -> (tempfile::TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("test.mmdb");
    write_database(&path, records);
    (folder, path)
}

#[test_case(json!({"continent": {"code": "AS"}, "country": {"iso_code": "ID"}}); "MaxMind and DB-IP")]
#[test_case(json!({"country_code": "id"}); "ip-location-db")]
fn a_country_is_found_in_either_layout(record: Json) {
    let (_folder, path) = database(&[("192.0.2.0/24", record.clone()), ("2a00:db8::/32", record)]);
    let countries = CountryDatabase::from_file(&path).unwrap().0;
    for (address, country) in [("192.0.2.7", Some("ID")), ("2a00:db8::1", Some("ID")), ("198.51.100.1", None)] {
        assert_eq!(countries.country(address.parse().unwrap()).as_ref().map(|found| found.as_str()), country);
    }
    assert_eq!(AsnDatabase::from_file(&path).err().unwrap().to_string(), "it holds no ASNs");
}

#[test]
fn large_tables_agree_with_the_database_that_they_came_from() {
    let mut random = fastrand::Rng::with_seed(1);
    let net = |n: u32| IpNet::new(Ipv4Addr::from_bits((n * 3) << 9 | 20 << 24).into(), random.u8(23..=26)).unwrap();
    let networks: Vec<IpNet> = (0..6000).map(net).chain(["255.255.255.0/24".parse().unwrap()]).collect();
    let names: Vec<String> = networks.iter().map(IpNet::to_string).collect();
    let records = names.iter().zip(0..).map(|(net, n)| (&net[..], json!({"autonomous_system_number": 1 + n / 3})));
    let (_folder, path) = database(&records.collect::<Vec<_>>());
    let (asns, file) = (AsnDatabase::from_file(&path).unwrap().0, maxminddb::Reader::open_readfile(&path).unwrap());
    let set: NetworkSet = networks.iter().copied().collect();

    for address in (20 << 24..21 << 24).step_by(127).chain([0, u32::MAX]).map(|bits| IpAddr::V4(bits.into())) {
        let record: Option<Json> = file.lookup(address).unwrap().decode().unwrap();
        let expected = record.map(|record| record["autonomous_system_number"].as_u64().unwrap() as u32);
        assert_eq!((asns.asn(address), set.contains(address)), (expected, expected.is_some()), "{address}");
    }
}

fn network() -> impl Strategy<Value = IpNet> {
    (any::<u8>(), 0..=8u8, any::<bool>()).prop_map(|(bits, length, is_v4)| {
        let address = match is_v4 {
            true => IpAddr::from(Ipv4Addr::from_bits(u32::from(bits) << 24)),
            false => Ipv6Addr::from_bits(u128::from(bits) << 120).into(),
        };
        IpNet::new(address, length).unwrap().trunc()
    })
}

proptest! {
    #![proptest_config(Config { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_set_agrees_with_a_look_at_each_network(all in prop::collection::vec(network(), 0..40), asked in network()) {
        let set: NetworkSet = all.iter().copied().collect();
        for address in [asked.network(), asked.broadcast()] {
            let longest = all.iter().filter(|net| net.contains(&address)).map(IpNet::prefix_len).max();
            prop_assert_eq!(set.longest_prefix(address), longest);
        }
        prop_assert_eq!(set.has_within(asked), all.iter().any(|net| asked.contains(net) && *net != asked));
    }

    #[test]
    fn no_text_makes_the_reader_panic(text in r#"([0-9a-f]{1,3}|255\.|\.0|[./:;#,"\[\]{} \n-]|allow|é){0,30}"#) {
        let _ = read_list(text.as_bytes());
    }

    #[test]
    fn a_damaged_database_is_refused_or_read_without_a_panic(at in any::<usize>(), byte in any::<u8>()) {
        let (_folder, path) = database(&[("192.0.2.0/24", json!({"autonomous_system_number": 64500u32}))]);
        let mut bytes = std::fs::read(&path).unwrap();
        let at = at % bytes.len();
        bytes[at] = byte;
        std::fs::write(&path, bytes).unwrap();
        let _ = AsnDatabase::from_file(&path).map(|(asns, _)| asns.asn([192, 0, 2, 1].into()));
    }
}
