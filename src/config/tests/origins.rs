//! Where origins are, how they are spoken to, and what a route lets through to them.

use super::{assert_says, errors, loaded, read};
use crate::config::{Protocol, ServerUrl};

fn with_upstream(upstream: &str) -> String {
    format!("listeners: [127.0.0.1:0]\nupstreams: {{site: {upstream}}}\nroutes: [{{upstream: site}}]\n")
}

#[test]
fn a_unix_socket_is_read_as_nginx_and_systemd_spell_it() {
    for written in ["unix:/run/a.sock", "UNIX: /run/a.sock", "unix:///run/a.sock", "http://unix:/run/a.sock:"] {
        assert_eq!(ServerUrl::parse(written).ok(), Some(ServerUrl::Unix("/run/a.sock".into())), "{written}");
    }
}

#[test]
fn a_host_that_is_called_unix_is_still_a_host() {
    assert_eq!(ServerUrl::parse("http://unix:8080").ok().map(|url| url.authority()).as_deref(), Some("unix:8080"));
}

#[test]
fn a_socket_path_that_cannot_work_is_an_error_with_its_cause() {
    let long = format!("unix:/{}", "a".repeat(107));
    for (written, cause) in [("unix:run/a.sock", "start with one slash"), (&long, "107 bytes")] {
        assert_says(&read(&with_upstream(&format!("'{written}'"))).unwrap_err().to_string(), &["test.yaml:2:", cause]);
    }
}

#[test]
fn an_upstream_speaks_http1_through_the_relay_unless_it_says_otherwise() {
    let settings = |upstream| {
        let config = read(&with_upstream(upstream)).unwrap().config;
        config.upstreams.iter().map(|(_, upstream)| (upstream.protocol, upstream.relay)).next().unwrap()
    };
    assert_eq!(settings("http://127.0.0.1:1"), (Protocol::Http1, true));
    assert_eq!(settings("{servers: [http://127.0.0.1:1], protocol: HTTP2, relay: false}"), (Protocol::Http2, false));
}

#[test]
fn no_route_may_upgrade_to_a_protocol_that_carries_requests() {
    for protocol in ["h2c", "H2C", "HTTP/2.0", "TLS/1.3"] {
        let report = errors(&format!("routes: [{{upstream: site, upgrades: [{protocol}]}}]"));
        assert_says(&report, &["past every limit", "protocol: http2"]);
    }
    assert_says(&errors("routes: [{upstream: site, upgrades: ['a b']}]"), &["is not a protocol's name"]);
    assert_eq!(loaded("routes: [{upstream: site, upgrades: [derp, irc/6.9]}]").config.routes[0].upgrades.len(), 2);
}

#[test]
fn a_second_host_is_an_error() {
    let report = errors("routes: [{upstream: site, request_headers: {add: {host: inner.test}}}]");
    assert_says(&report, &["only one `Host`", "from `add` to `set`"]);
}

#[test]
fn a_redirect_port_without_a_redirect_is_an_error() {
    let text =
        with_upstream("http://127.0.0.1:1").replace("[127.0.0.1:0]", "[{address: 127.0.0.1:0, redirect_port: 443}]");
    assert_says(&read(&text).unwrap_err().to_string(), &["test.yaml:1:", "add `redirect_to_https: true`"]);
}
