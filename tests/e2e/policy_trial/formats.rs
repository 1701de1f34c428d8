//! Logs that other servers have really written.

use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use serde_json::{Value as Json, json};

use super::Trial;
use crate::support::{Process, Request, eventually, free_port, nginx};

const POLICY: &str = "
    rules: [{name: tool, match: {user_agents: ['tool/1']}, action: deny}]
    limits: {search: 2/h}
    routes: [{match: {query: [q]}, upstream: site, limits: [search]}, {upstream: site}]";

/// Six requests, of which `POLICY` limits one and denies one.
fn visit(address: SocketAddr) {
    let get = |target| Request::new(address, "GET", target).header("User-Agent", r#"reader/1 "a\b""#);
    get("/search?q=a").from("127.0.0.2").statuses(3);
    get("/search?q=a").from("127.0.0.3").send();
    get("/story").from("127.0.0.2").send();
    Request::new(address, "GET", "/").header("User-Agent", "tool/1").send();
}

#[track_caller]
fn assert_replayed(trial: &Trial, log: impl Fn() -> String, options: &[&str]) {
    eventually("the log is written", || log().matches("/search").count() == 4 && log().contains("tool/1"));
    let report: Json = serde_json::from_str(&trial.replay(log(), &[options, &["--json"]].concat())).unwrap();
    let decisions = ["allowed", "limited", "denied"].map(|decision| &report["decisions"][decision]);
    assert_eq!(json!(decisions), json!([4, 1, 1]), "{}\n{report}", log());
}

#[test]
fn nginxs_own_formats_are_read_with_its_directive() {
    for directive in [
        r#"log_format own '$msec|$remote_addr|$request_method|$uri$is_args$args|$status|$http_user_agent';"#,
        r#"log_format own escape=json '{"at":"$time_iso8601","ua":"$http_user_agent",'
            '"ip":"$remote_addr","request":"$request","status":$status}';"#,
    ] {
        let (trial, address) = (Trial::new(POLICY), SocketAddr::from(([127, 0, 0, 1], free_port())));
        let http = format!("{directive} server {{ listen {address}; access_log nginx.log own; return 200; }}");
        let _nginx = nginx(trial.0.path(), &http, address);

        visit(address);

        let log = || std::fs::read_to_string(trial.0.path().join("nginx.log")).unwrap();
        assert_replayed(&trial, log, &["--format", directive]);
    }
}

#[test]
fn haproxys_http_log_is_read() {
    let (trial, address) = (Trial::new(POLICY), SocketAddr::from(([127, 0, 0, 1], free_port())));
    let frontend = "mode http\noption httplog\nlog stdout local0\ntimeout client 30s\ncapture request header Host len 32\n\
        capture request header User-Agent len 64\nhttp-request return status 200";
    trial.write("haproxy.cfg", format!("global\nmaxconn 50\nfrontend web\nbind {address}\n{frontend}\n"));
    let haproxy = Process::start(Command::new("haproxy").args(["-db", "-f"]).arg(trial.0.path().join("haproxy.cfg")));
    eventually("HAProxy listens", || TcpStream::connect(address).is_ok());

    visit(address);

    assert_replayed(&trial, || haproxy.output(), &[]);
}

#[test]
fn a_log_with_no_readable_line_is_an_error_and_an_empty_one_is_not() {
    let trial = Trial::new(POLICY);
    trial.write("other.log", "{\"remote\": \"192.0.2.1\"}\n");

    let output = trial.command("replay", &["other.log"]).output().unwrap();

    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("no line could be read"), "{output:?}");
    assert!(trial.replay("", &[]).starts_with("0 requests"));
}
