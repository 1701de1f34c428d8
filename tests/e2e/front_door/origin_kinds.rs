//! Origins on Unix sockets, origins that speak HTTP/2, and origins with home-made certificates.

use std::io;
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;
use test_case::test_matrix;

use super::setup::*;
use crate::support::http2::{self, Http2};
use crate::support::{Http2Origin, Node, Origin, Process, Via, eventually, free_port};

/// Joins each connection to the socket at `path` with one to `origin`.
fn serve_on_socket(path: &Path, origin: &Origin) {
    let (listener, address) = (UnixListener::bind(path).unwrap(), origin.address);
    std::thread::spawn(move || {
        for mut unix in listener.incoming().flatten() {
            let Ok(mut tcp) = TcpStream::connect(address) else { return };
            let (mut unix_too, mut tcp_too) = (unix.try_clone().unwrap(), tcp.try_clone().unwrap());
            std::thread::spawn(move || io::copy(&mut unix, &mut tcp).and(tcp.shutdown(Shutdown::Write)));
            std::thread::spawn(move || io::copy(&mut tcp_too, &mut unix_too).and(unix_too.shutdown(Shutdown::Write)));
        }
    });
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn an_origin_on_a_unix_socket_is_used_checked_and_passed_over_like_any_other(via: Via) {
    let (origin, folder) = (echo(), TempDir::new().unwrap());
    let (well, missing) = (folder.path().join("my app.sock"), folder.path().join("missing.sock"));
    serve_on_socket(&well, &origin);
    let servers = format!("['unix:{}', 'http://unix:{}:']", missing.display(), well.display());
    let node = start_via(
        via,
        &origin,
        &format!("upstreams: {{site: {{servers: {servers}, health_check: {{interval: 1s}}}}}}"),
    );

    for len in [10, 10, 10, 500_000] {
        assert!(node.request("POST", "/").body(pattern(len)).send().body == pattern(len));
    }

    node.await_metric(&format!(r#"tanggul_upstream_healthy{{server="unix:{}"}}"#, missing.display()), 0.0);
    assert_eq!(node.metric("tanggul_upstream_healthy"), 1.0);
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn a_socket_that_is_missing_gives_502_and_the_log_says_so(via: Via) {
    let node = start_via(via, &Origin::ok(), "upstreams: {site: {servers: ['unix:/nonexistent/app.sock']}}");

    assert_eq!(node.get("/").status(), 502);

    node.await_log("No such file or directory");
    node.await_log("unix:/nonexistent/app.sock");
}

fn before_http2(origin: &Http2Origin, more: &str) -> Node {
    let upstreams = format!("{{site: {{servers: ['http://{}'], protocol: http2{more}}}}}", origin.address);
    let routes = "[{match: {paths: [/cached]}, upstream: site, cache: true}, {upstream: site}]";
    start_via(Via::Pingora, &Origin::ok(), &format!("threads: 1\nupstreams: {upstreams}\nroutes: {routes}"))
}

#[test]
fn an_http2_origins_early_answer_reaches_the_client_and_a_post_outlasts_its_goaway() {
    let origin = Http2Origin::start();
    let node = before_http2(&origin, "");
    let client = Http2::open(node.listeners[TLS]);

    for _ in 0..20 {
        assert_eq!(client.send(http2::request("POST", "/early"), &pattern(200_000)).status, 413);
        assert_eq!(node.request("POST", "/last").body("a").statuses(2), [200; 2]);
    }
}

#[test]
fn an_http2_origin_serves_both_protocols_on_one_connection() {
    let origin = Http2Origin::start();
    let node = before_http2(&origin, "");
    let client = Http2::open(node.listeners[TLS]);

    for body in [pattern(0), pattern(10), pattern(3_000_000)] {
        let over_http1 = node.request("POST", "/a?b").body(body.clone()).send();

        for response in [over_http1, client.send(http2::request("POST", "/a?b"), &body)] {
            assert_eq!(
                [response.header("x-uri"), response.header("x-client")],
                [Some("http://localhost/a?b"), Some("127.0.0.1")]
            );
            assert!(response.body == body);
        }
    }
    assert_eq!(origin.connections(), 1);
}

#[test]
fn an_http2_origins_trailers_reach_the_clients_that_can_take_them() {
    let origin = Http2Origin::start();
    let node = before_http2(&origin, "");
    let ask = |version| format!("POST / HTTP/{version}\r\nHost: a\r\nConnection: close\r\nContent-Length: 2\r\n\r\nhi");

    let [new, old] = ["1.1", "1.0"].map(|version| until_closed(&mut send_raw(&node, ask(version)).0).to_lowercase());

    assert!(new.contains("trailer: x-sum\r\n") && new.ends_with("hi\r\n0\r\nx-sum: 2\r\n\r\n"), "{new}");
    assert!(!old.contains("x-sum") && old.ends_with("hi"), "{old}");
}

#[test]
fn an_http2_origin_fills_the_cache_and_is_checked_over_http2() {
    let origin = Http2Origin::start();
    let node = before_http2(&origin, ", health_check: {interval: 20ms, unhealthy_after: 1}");

    let results = [(); 2].map(|()| node.get("/cached").send().header("cache-status").unwrap().to_owned());

    assert!(results[0].contains("stored") && results[1].contains("hit"), "{results:?}");
    eventually("the origin has been checked often", || origin.requests() > 4);
    assert_eq!(node.metric("tanggul_upstream_healthy"), 1.0);
}

#[test]
fn an_http2_origin_is_found_by_alpn_and_one_that_lacks_it_gives_502() {
    let origin = echo();
    let inner = start(&origin, "");
    let upstreams =
        |url| format!("upstreams: {{site: {{servers: ['{url}'], protocol: http2, tls: {{verify: false}}}}}}");
    let node = start(&origin, &upstreams(format!("https://{}", inner.listeners[TLS])));

    assert_eq!(node.request("PUT", "/").body("hi").send().text(), "hi");

    let plain = Origin::saying("HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n");
    node.reload(&config(&upstreams(plain.url())));
    assert_eq!(node.get("/").status(), 502);
    node.await_log("does it speak HTTP/2?");
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn a_home_made_certificate_works_or_the_log_says_why_not(via: Via) {
    let folder = TempDir::new().unwrap();
    let openssl = |arguments: &str| {
        let mut command = Command::new("openssl");
        command.current_dir(folder.path()).args(arguments.split(' '));
        command
    };
    let request = "req -key key -subj /CN=localhost";
    let named = format!("{request} -x509 -addext subjectAltName=DNS:localhost -addext basicConstraints=critical,CA");
    for step in [
        "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out key".to_owned(),
        format!("{named}:FALSE -out leaf"),
        format!("{named}:TRUE -out authority"),
    ] {
        assert!(openssl(&step).output().unwrap().status.success(), "{step}");
    }
    // From 3.2 on OpenSSL makes version 1 only when told to, and before that it does not know the flag.
    let mut ways = ["-x509v1", "-x509"].into_iter().map(|flag| format!("{request} {flag} -config /dev/null -out v1"));
    assert!(ways.any(|step| openssl(&step).output().unwrap().status.success()));

    for (certificate, tls, outcome) in [
        ("leaf", "ca: CERT", Ok(())),
        ("leaf", "verify: false", Ok(())),
        ("leaf", "ca: ca.crt", Err("name the authority, or a self-signed certificate itself, in `tls.ca`")),
        ("authority", "verify: false", Ok(())),
        ("authority", "ca: CERT", Err("issue it again with basicConstraints=CA:FALSE")),
        ("v1", "ca: CERT", Err("X.509 version 1")),
        ("v1", "verify: false", Err("X.509 version 1")),
    ] {
        let address = format!("127.0.0.1:{}", free_port());
        let _server =
            Process::start(&mut openssl(&format!("s_server -www -accept {address} -key key -cert {certificate}")));
        eventually("openssl listens", || TcpStream::connect(&address).is_ok());
        let tls = tls.replace("CERT", &folder.path().join(certificate).display().to_string());
        let yaml =
            format!("upstreams: {{site: {{servers: ['https://{address}'], tls: {{server_name: localhost, {tls}}}}}}}");
        let node = start_via(via, &Origin::ok(), &yaml);

        assert_eq!(node.get("/").status(), if outcome.is_ok() { 200 } else { 502 }, "{certificate}: {tls}");
        if let Err(reason) = outcome {
            node.await_log(reason);
        }
    }
}
