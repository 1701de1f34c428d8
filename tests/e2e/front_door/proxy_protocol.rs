//! Listeners behind a balancer that speaks the PROXY protocol.

use super::setup::{PLAIN, TLS, connect, defence, pause, send_raw, start, until_closed};
use crate::support::Origin;
use crate::support::tls::TlsClient;

const BEHIND_A_BALANCER: &str = "
listeners:
  - {address: 127.0.0.1:0, proxy_protocol: true}
  - {address: 127.0.0.1:0, proxy_protocol: true, tls: {certificates: [{cert: site.crt, key: site.key}]}}
client_ip: {trusted_proxies: [127.0.0.1]}
";
const V1: &[u8] = b"PROXY TCP4 203.0.113.7 192.0.2.1 50000 443\r\n";
/// From 203.0.113.8, with a TLV behind the addresses.
const V2: &[u8] = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x10\xcb\0\x71\x08\xc0\0\x02\x01\xc3\x50\x01\xbb\x04\0\x01\0";
const V2_LOCAL: &[u8] = b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\x03abc";

#[test]
fn the_header_names_the_client_on_plain_and_tls_listeners() {
    let origin = Origin::ok();
    let node = start(&origin, BEHIND_A_BALANCER);

    for (header, client) in [
        (V1, "203.0.113.7"),
        (b"PROXY TCP6 2001:db8::7 2001:db8::1 50000 443\r\n", "2001:db8::7"),
        (b"PROXY UNKNOWN\r\n", "127.0.0.1"),
        (V2, "203.0.113.8"),
        (V2_LOCAL, "127.0.0.1"),
    ] {
        send_raw(&node, [header, &node.get("/plain").bytes()].concat()).response().unwrap();
        let mut tcp = connect(&node, TLS, "127.0.0.1");
        tcp.write(header).unwrap();
        TlsClient::offering(&[]).over(tcp, "localhost").unwrap().ask(&node.get("/tls")).unwrap();

        let seen = origin.received();
        let seen: Vec<_> = seen.iter().rev().take(2).map(|seen| (&*seen.target, seen.header("x-real-ip"))).collect();
        assert_eq!(seen, [("/tls", Some(client)), ("/plain", Some(client))]);
    }
}

#[test]
fn a_header_may_arrive_in_pieces_and_its_client_cannot_name_another() {
    let origin = Origin::ok();
    let node = start(&origin, BEHIND_A_BALANCER);
    let mut connection = connect(&node, PLAIN, "127.0.0.1");

    for piece in V2.chunks(5) {
        connection.write(piece).unwrap();
        pause(10);
    }
    connection.ask(&node.get("/").for_client("198.51.100.9")).unwrap();

    assert_eq!(origin.last().header("x-forwarded-for"), Some("203.0.113.8"));
}

#[test]
fn an_untrusted_peer_or_a_missing_or_bad_header_is_closed_unanswered() {
    let origin = Origin::ok();
    let node = start(&origin, BEHIND_A_BALANCER);

    for (peer, header) in [("127.0.0.9", V1), ("127.0.0.1", b""), ("127.0.0.1", b"PROXY TCP4 nowhere\r\n")] {
        let mut connection = connect(&node, PLAIN, peer);
        let _ = connection.write([header, &node.get("/").bytes()].concat());

        assert_eq!(until_closed(&mut connection.0), "");
    }
    node.await_metric(&defence("proxy_header"), 3.0);
    assert_eq!(origin.count(), 0);
}

#[test]
fn an_ordinary_listener_does_not_take_the_header() {
    let origin = Origin::ok();
    let node = start(&origin, "client_ip: {trusted_proxies: [127.0.0.1]}");

    assert_eq!(send_raw(&node, [V1, &node.get("/").bytes()].concat()).response().unwrap().status, 400);
}

#[test]
fn connection_limits_fall_on_the_named_client_and_not_on_the_balancer() {
    let origin = Origin::ok();
    let node = start(&origin, &format!("{BEHIND_A_BALANCER}connections: {{per_client: 1}}"));
    let mut first = send_raw(&node, V1);
    first.ask(&node.get("/")).unwrap();

    assert_eq!(until_closed(&mut send_raw(&node, V1).0), "");
    assert_eq!(send_raw(&node, V2).ask(&node.get("/")).unwrap().status, 200);
    node.await_metric(&defence("per_client"), 1.0);
}

#[test]
fn an_unfinished_header_runs_into_the_handshake_timeout() {
    let origin = Origin::ok();
    let node = start(&origin, &format!("{BEHIND_A_BALANCER}connections: {{handshake_timeout: 300ms}}"));

    assert_eq!(until_closed(&mut send_raw(&node, "PROXY TCP4 203.").0), "");
    node.await_metric(&defence("handshake_timeout"), 1.0);
}
