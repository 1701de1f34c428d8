//! TLS on the listeners.

use rustls::HandshakeKind;
use rustls::crypto::ring::kx_group::{SECP256R1, SECP384R1, X25519};
use rustls::version::{TLS12, TLS13};

use super::setup::{TLS, config, start};
use crate::support::tls::{Authority, Der, TlsClient};
use crate::support::{Node, Origin, eventually, tanggul};

const EXPIRY: &str = "tanggul_tls_certificate_expiry_timestamp_seconds";

fn serving(stems: &[&str]) -> String {
    let pairs: Vec<String> = stems.iter().map(|stem| format!("{{cert: {stem}.crt, key: {stem}.key}}")).collect();
    config(&format!("listeners: [127.0.0.1:0, {{address: 127.0.0.1:0, tls: {{certificates: [{}]}}}}]", pairs.join(",")))
}

fn shown_to(node: &Node, name: &str) -> Der {
    TlsClient::offering(&[]).connect(node.listeners[TLS], name).certificate()
}

#[test]
fn sni_picks_an_exact_name_then_a_wildcard_then_the_first() {
    let (origin, authority) = (Origin::ok(), Authority::create());
    let first = authority.issue("first", "first.test");
    let wildcard = authority.issue("wildcard", "*.news.test");
    let exact = authority.issue("exact", "www.news.test");
    let node = Node::start_in(authority.folder, &origin, &serving(&["first", "wildcard", "exact"]));

    for (name, expected) in [
        ("www.news.test", &exact),
        ("WWW.News.Test", &exact),
        ("sport.news.test", &wildcard),
        ("live.sport.news.test", &first),
        ("news.test", &first),
        ("127.0.0.1", &first),
    ] {
        assert!(shown_to(&node, name) == *expected, "{name}");
    }
}

#[test]
fn of_an_ecdsa_and_an_rsa_certificate_a_client_gets_the_first_that_it_can_use() {
    let (origin, authority) = (Origin::ok(), Authority::create());
    let (ecdsa, rsa) = (authority.issue("ecdsa", "news.test"), authority.issue_rsa("rsa", "news.test"));
    let node = Node::start_in(authority.folder, &origin, &serving(&["ecdsa", "rsa"]));

    for version in [&TLS12, &TLS13] {
        for (keys, expected) in [(&[TlsClient::RSA, TlsClient::ECDSA][..], &ecdsa), (&[TlsClient::RSA], &rsa)] {
            let mut connection = TlsClient::new(&[], &[version], keys).connect(node.listeners[TLS], "news.test");

            assert!(connection.certificate() == *expected, "{version:?} {keys:?}");
            assert_eq!(connection.ask(&node.get("/")).unwrap().status, 200);
        }
    }
    let without_p256 = TlsClient::with_groups(&TLS12, &[X25519]).connect(node.listeners[TLS], "news.test");
    assert!(without_p256.certificate() == rsa);
}

#[test]
fn a_browser_shakes_hands_in_one_round_trip_and_only_a_client_with_no_other_group_gets_p384() {
    let origin = Origin::ok();
    let node = start(&origin, "");

    for version in [&TLS12, &TLS13] {
        for groups in [&[X25519, SECP256R1, SECP384R1][..], &[SECP256R1, SECP384R1], &[SECP384R1]] {
            let mut connection = TlsClient::with_groups(version, groups).connect(node.listeners[TLS], "localhost");

            let group = connection.session().negotiated_key_exchange_group().map(|group| group.name());
            assert_eq!(
                (group, connection.session().handshake_kind()),
                (Some(groups[0].name()), Some(HandshakeKind::Full))
            );
            assert_eq!(connection.ask(&node.get("/")).unwrap().status, 200);
        }
    }
}

#[test]
fn a_returning_client_resumes_its_session_even_after_a_reload() {
    let origin = Origin::ok();
    let node = start(&origin, "");

    for version in [&TLS12, &TLS13] {
        let client = TlsClient::new(&[], &[version], &[TlsClient::ECDSA]);
        let visit = || {
            let mut connection = client.connect(node.listeners[TLS], "localhost");
            connection.ask(&node.get("/")).unwrap();
            connection.session().handshake_kind()
        };
        assert_eq!(visit(), Some(HandshakeKind::Full));
        node.reload(&config(""));
        assert_eq!(visit(), Some(HandshakeKind::Resumed));
    }
    assert_eq!(node.metric(r#"tanggul_tls_handshakes_total{kind="resumed"}"#), 2.0);
}

#[test]
fn alpn_prefers_http2_and_is_optional() {
    let origin = Origin::ok();
    let node = start(&origin, "");

    for (offers, chosen) in [(&["http/1.1", "h2"][..], Some("h2")), (&["http/1.1"], Some("http/1.1")), (&[], None)] {
        let connection = TlsClient::offering(offers).connect(node.listeners[TLS], "localhost");

        assert_eq!(connection.session().alpn_protocol(), chosen.map(str::as_bytes));
    }
}

#[test]
fn plain_requests_are_redirected_except_for_acme_challenges() {
    let origin = Origin::ok();
    let node = start(
        &origin,
        "listeners:
          - {address: 127.0.0.1:0, redirect_to_https: true}
          - {address: 127.0.0.1:0, tls: {certificates: [{cert: site.crt, key: site.key}]}}",
    );

    let moved = node.get("/a?b=1").header("Host", "news.test:80").send();

    let location = format!("https://news.test:{}/a?b=1", node.listeners[TLS].port());
    assert_eq!((moved.status, moved.header("location")), (301, Some(location.as_str())));
    assert_eq!(node.request("POST", "/a").body("x").status(), 308);
    assert_eq!(node.get("/").header("Host", "news.test/elsewhere").status(), 400);
    assert_eq!(node.get("/.well-known/acme-challenge/token").status(), 200);
    assert_eq!(origin.count(), 1);
}

#[test]
fn renewed_files_are_served_with_no_signal_and_move_the_expiry_metric() {
    let (origin, authority) = (Origin::ok(), Authority::create());
    authority.issue_until("site", "localhost", 2080);
    let node = Node::start_in(authority.folder.clone(), &origin, &config(""));
    let mut earlier = TlsClient::offering(&[]).connect(node.listeners[TLS], "localhost");
    assert_eq!(earlier.ask(&node.get("/")).unwrap().status, 200);
    assert_eq!(node.metric(EXPIRY), 3_471_292_800.0);

    let renewed = authority.issue_until("site", "localhost", 2081);

    eventually("the renewed certificate is served", || shown_to(&node, "localhost") == renewed);
    assert_eq!(node.metric(EXPIRY), 3_502_915_200.0);
    assert_eq!(earlier.ask(&node.get("/")).unwrap().status, 200);
}

#[test]
fn a_renewal_with_the_wrong_key_is_logged_and_the_old_pair_stays() {
    let (origin, authority) = (Origin::ok(), Authority::create());
    let old = authority.issue("site", "localhost");
    authority.issue("other", "localhost");
    let node = Node::start_in(authority.folder, &origin, &config(""));

    std::fs::rename(node.path("other.crt"), node.path("site.crt")).unwrap();

    node.await_log("site.key does not match the certificate");
    assert!(shown_to(&node, "localhost") == old);
}

#[test]
fn a_reload_adds_a_certificate() {
    let (origin, authority) = (Origin::ok(), Authority::create());
    authority.issue("site", "localhost");
    let added = authority.issue("added", "added.test");
    let node = Node::start_in(authority.folder, &origin, &serving(&["site"]));

    node.reload(&serving(&["site", "added"]));

    assert!(shown_to(&node, "added.test") == added);
}

#[test]
fn a_mismatched_or_unreadable_pair_is_an_error_that_names_the_file() {
    let authority = Authority::create();
    authority.issue("site", "localhost");
    authority.issue("other", "localhost");
    let path = authority.folder.path().join("tanggul.yaml");

    for (pair, complaint) in [
        ("{cert: site.crt, key: other.key}", "other.key does not match the certificate"),
        ("{cert: site.crt, key: ca.crt}", "ca.crt: it holds no unencrypted PEM private key"),
        ("{cert: absent.crt, key: site.key}", "absent.crt"),
    ] {
        let listeners = format!("listeners: [{{address: 127.0.0.1:0, tls: {{certificates: [{pair}]}}}}]");
        std::fs::write(&path, config(&format!("{listeners}\nupstreams: {{site: http://127.0.0.1:1}}"))).unwrap();

        let checked = tanggul().args(["check", "-c"]).arg(&path).output().unwrap();

        let said = String::from_utf8([checked.stdout, checked.stderr].concat()).unwrap();
        assert!(!checked.status.success() && said.contains(complaint), "{said}");
    }
}
