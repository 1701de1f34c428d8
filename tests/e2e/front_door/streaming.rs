//! WebSocket, server-sent events and large bodies.

use std::io::{self, BufRead, Read, Write};
use std::sync::{Mutex, mpsc};

use bytes::Bytes;

use test_case::test_matrix;

use super::setup::*;
use crate::support::http2::{self, Http2};
use crate::support::tls::TlsClient;
use crate::support::{Node, Origin, Request, Response, Via};

/// Answers 101 and `hi` in one write, and then echoes.
fn websocket_origin() -> Origin {
    Origin::raw(|_, stream| {
        let mut output = stream.get_ref().try_clone()?;
        output.write_all(b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nhi")?;
        io::copy(stream, &mut output).and(Err(io::ErrorKind::Other.into()))
    })
}

fn upgrade(node: &Node) -> Request {
    node.get("/live").header("Connection", "Upgrade").header("Upgrade", "websocket")
}

#[track_caller]
fn expect(stream: &mut impl Read, text: &str) {
    let mut bytes = vec![0; text.len()];
    stream.read_exact(&mut bytes).unwrap();
    assert_eq!(String::from_utf8_lossy(&bytes), text);
}

#[test]
fn two_hundred_websockets_that_the_origin_accepts_at_once_all_stay_open() {
    let origin = websocket_origin();
    let node = start(&origin, "");

    for _ in 0..10 {
        let mut sockets = [(); 20].map(|()| send_raw(&node, upgrade(&node).bytes()));
        for socket in &mut sockets {
            let response = socket.response().unwrap();
            assert_eq!((response.status, response.header("upgrade")), (101, Some("websocket")));
            socket.write("ping").unwrap();
        }
        sockets.iter_mut().for_each(|socket| expect(&mut socket.0, "hiping"));
    }

    node.await_metric("tanggul_connections_open", 0.0);
}

#[test]
fn a_websocket_over_tls_is_free_of_the_limits_on_requests() {
    let origin = websocket_origin();
    let node = start(&origin, "connections: {idle_timeout: 300ms, rate_window: 300ms, max_body_size: 10}");
    let mut socket = TlsClient::offering(&["http/1.1"]).connect(node.listeners[TLS], "localhost");
    assert_eq!(socket.ask(&upgrade(&node)).unwrap().status, 101);
    expect(&mut socket.0, "hi");

    pause(1000);
    socket.write("x".repeat(50_000)).unwrap();

    expect(&mut socket.0, &"x".repeat(50_000));
}

#[test]
fn an_upgrade_that_the_origin_declines_opens_no_tunnel() {
    let origin = Origin::ok();
    let node = start(&origin, "routes: [{match: {paths: [/live]}, upstream: site}]");
    let mut connection = connect(&node, PLAIN, "127.0.0.1");

    assert_eq!(connection.ask(&upgrade(&node)).unwrap().status, 200);

    assert!(connection.ask(&node.get("/private")).ok().is_none_or(|response| response.status == 404));
    assert_eq!(origin.count(), 1);
}

/// An origin that sends each event only when it is told to.
fn event_origin() -> (Origin, mpsc::Sender<&'static str>) {
    let (sender, events) = mpsc::channel::<&str>();
    let events = Mutex::new(events);
    let origin = Origin::raw(move |_, stream| {
        let output = stream.get_mut();
        output
            .write_all(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")?;
        let events = events.lock().unwrap();
        events.iter().try_for_each(|event| output.write_all(format!("{:x}\r\n{event}\r\n", event.len()).as_bytes()))
    });
    (origin, sender)
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn each_server_sent_event_arrives_before_the_next_is_sent(via: Via) {
    let (origin, events) = event_origin();
    let node = start_via(via, &origin, "connections: {idle_timeout: 300ms, rate_window: 300ms}");
    let mut connection = send_raw(&node, node.get("/").bytes());
    assert_eq!(Response::read_head(&mut connection.0).unwrap().status, 200);

    for event in ["data: 1\n\n", "data: 2\n\n"] {
        pause(1000);
        events.send(event).unwrap();

        assert!((&mut connection.0).lines().any(|line| line.unwrap() == event.trim()));
    }
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn each_server_sent_event_arrives_before_the_next_is_sent_on_http2(via: Via) {
    let (origin, events) = event_origin();
    let node = start_via(via, &origin, "connections: {idle_timeout: 1s, rate_window: 300ms}");
    let client = Http2::open(node.listeners[TLS]);
    let mut body = client.wait(client.begin(http2::request("GET", "/"), true).0).unwrap().into_body();

    for event in ["data: 1\n\n", "data: 2\n\n"] {
        pause(1000);
        events.send(event).unwrap();

        assert_eq!(client.wait(body.data()).unwrap().unwrap(), event);
    }
}

#[test]
fn a_steady_upload_outlasts_every_timeout() {
    let origin = echo();
    let yaml = "
        connections: {handshake_timeout: 2s, header_timeout: 2s, idle_timeout: 2s, rate_window: 2s}
        upstreams: {site: {servers: [URL], connect_timeout: 2s, read_timeout: 2s, write_timeout: 2s, idle_timeout: 2s}}
    ";
    let node = start(&origin, &yaml.replace("URL", &origin.url()));
    let mut plain = send_raw(&node, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 4000\r\n\r\n");
    let client = Http2::open(node.listeners[TLS]);
    let (response, mut stream) = client.begin(http2::request("POST", "/"), false);

    for (index, piece) in pattern(4000).chunks(100).enumerate() {
        pause(100);
        plain.write(piece).unwrap();
        stream.send_data(Bytes::copy_from_slice(piece), index == 39).unwrap();
    }

    assert!(plain.response().unwrap().body == pattern(4000));
    assert!(client.response(response).unwrap().body == pattern(4000));
}

#[test]
fn large_bodies_pass_both_ways_unchanged_whether_streamed_or_held_back() {
    let (origin, body) = (echo(), pattern(12 << 20));

    for streamed in [8, 0] {
        let node = start(&origin, &format!("connections: {{streamed_uploads: {streamed}}}"));
        let upload = node.request("POST", "/").body(body.clone());

        assert!(upload.send().body == body);
        assert!(TlsClient::offering(&[]).connect(node.listeners[TLS], "localhost").ask(&upload).unwrap().body == body);
        assert!(Http2::open(node.listeners[TLS]).send(http2::request("POST", "/"), &body).body == body);
    }
}

#[test_matrix(["spool: false", "long_lived: true"])]
fn the_origin_can_answer_while_the_upload_is_still_coming(option: &str) {
    let origin = Origin::raw(|_, stream| {
        let mut output = stream.get_ref().try_clone()?;
        output.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\n")?;
        io::copy(&mut stream.take(6), &mut output).map(drop)
    });
    let node = start(&origin, &format!("routes: [{{upstream: site, {option}}}]"));
    let mut connection = send_raw(&node, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 6\r\n\r\none");

    Response::read_head(&mut connection.0).unwrap();
    expect(&mut connection.0, "one");
    connection.write("two").unwrap();
    expect(&mut connection.0, "two");
}

#[test]
fn an_origins_early_refusal_reaches_the_uploader() {
    let origin = Origin::raw(|_, stream| {
        stream.get_mut().write_all(b"HTTP/1.1 401 No\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")?;
        io::copy(&mut stream.take(1 << 20), &mut io::sink())?;
        pause(200);
        Err(io::ErrorKind::Other.into())
    });
    let node = start(&origin, "");

    assert_eq!(node.request("POST", "/").body(pattern(16 << 20)).status(), 401);
}

#[test]
fn a_route_lets_only_the_upgrades_that_it_lists_pass() {
    let origin = Origin::raw(|request, stream| {
        let mut output = stream.get_ref().try_clone()?;
        let Some(protocol) = request.header("upgrade") else {
            return output.write_all(b"HTTP/1.1 204 No Content\r\n\r\n");
        };
        write!(output, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: {protocol}\r\n\r\n")?;
        io::copy(stream, &mut output).and(Err(io::ErrorKind::Other.into()))
    });
    let node = start(
        &origin,
        "routes: [{match: {paths: [/control]}, upstream: site, upgrades: [example-control]}, {upstream: site}]",
    );
    let offer = |path, protocol| node.get(path).header("Connection", "Upgrade").header("Upgrade", protocol);

    let mut tunnel = send_raw(&node, offer("/control", "h2c, Example-Control/2").bytes());

    assert_eq!(tunnel.response().unwrap().header("upgrade"), Some("Example-Control/2"));
    tunnel.write("ping").unwrap();
    expect(&mut tunnel.0, "ping");
    let refused = [("/", "example-control"), ("/", "h2c"), ("/control", "h2c"), ("/control", "websocket")];
    assert_eq!(refused.map(|(path, protocol)| offer(path, protocol).status()), [204; 4]);
}

#[test]
fn an_origin_that_switches_to_a_protocol_that_it_was_not_offered_opens_no_tunnel() {
    let origin = Origin::saying("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n");
    let node = start(&origin, "");

    assert_eq!([upgrade(&node).status(), node.get("/").status()], [502; 2]);
}
