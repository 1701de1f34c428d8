//! Lists from files and URLs.

use std::sync::{Arc, Mutex};

use super::{assert_says, config, node_with, try_offline};
use crate::support::tls::Authority;
use crate::support::{Node, Origin, Reply, eventually, tanggul};

const FOUR: &str = "192.0.2.1\n192.0.2.2\n192.0.2.3\n192.0.2.4\n";
const DENY: &str = "access: {deny_lists: [bad]}";

/// A publisher whose answer the test changes.
struct Publisher(Origin, Arc<Mutex<(u16, &'static str)>>);

impl Publisher {
    fn of(list: &'static str) -> Self {
        let answer = Arc::new(Mutex::new((200, list)));
        let shared = answer.clone();
        let origin = Origin::new(move |_| {
            let (status, body) = *shared.lock().unwrap();
            Reply::new(status, body)
        });
        Publisher(origin, answer)
    }

    fn answer(&self, status: u16, body: &'static str) {
        *self.1.lock().unwrap() = (status, body);
    }

    fn list(&self, refresh: &str) -> String {
        format!("lists: {{bad: {{url: '{}/drop?token=sesame', refresh: {refresh}}}}}", self.0.url())
    }
}

#[track_caller]
fn await_status(node: &Node, client: &str, status: u16) {
    eventually(&format!("{client} gets {status}"), || node.get("/").for_client(client).status() == status);
}

#[test]
fn a_file_is_read_again_when_it_changes_and_stands_when_it_breaks_or_goes() {
    let origin = Origin::ok();
    let node = node_with(&origin, &[("bad.txt", b"192.0.2.1")], &["lists: {bad: {file: bad.txt}}", DENY]);
    assert_eq!(node.get("/").for_client("192.0.2.1").status(), 403);

    std::fs::write(node.path("bad.txt"), "192.0.2.2\r\n127.0.0.0/8 # private\r\n").unwrap();
    await_status(&node, "192.0.2.1", 200);
    node.await_log("covers the trusted proxy 127.0.0.1");
    assert_eq!((node.get("/").status(), node.metric(r#"tanggul_list_networks{list="bad"}"#)), (200, 2.0));

    std::fs::write(node.path("bad.txt"), "<html>").unwrap();
    node.await_metric("tanggul_list_healthy", 0.0);
    std::fs::remove_file(node.path("bad.txt")).unwrap();
    node.await_log("No such file");
    std::fs::write(node.path("bad.txt"), "").unwrap();
    node.await_log("reload if that is meant");
    assert_eq!(node.get("/").for_client("192.0.2.2").status(), 403);

    std::fs::write(node.path("bad.txt"), "# nobody").unwrap();
    await_status(&node, "192.0.2.2", 200);
    node.await_metric("tanggul_list_healthy", 1.0);
}

#[test]
fn the_last_good_download_stands_through_each_kind_of_bad_one() {
    let (origin, publisher) = (Origin::ok(), Publisher::of(FOUR));
    let node = node_with(&origin, &[], &[&publisher.list("200ms"), DENY]);
    await_status(&node, "192.0.2.4", 403);

    for (status, body, cause) in [
        (503, FOUR, "answered 503"),
        (200, "", "it is empty"),
        (200, "192.0.2.1\n192.0.2.2", "shrunk from 4 networks to 2"),
        (200, "<html>Sign in</html>", "web page"),
        (200, "0.0.0.0/0\n1.1.1.1\n2.2.2.2", "covers every address"),
        (200, "192.0.0.0/2\n1.1.1.1\n2.2.2.2", "cover 25% of all"),
    ] {
        publisher.answer(status, body);
        node.await_log(cause);
        assert_eq!(["192.0.2.4", "192.0.2.5"].map(|client| node.get("/").for_client(client).status()), [403, 200]);
    }
    assert_eq!((node.metric("tanggul_list_healthy"), node.metric("tanggul_list_networks")), (0.0, 4.0));
    assert!(node.metric("tanggul_list_age_seconds") >= 1.0 && !node.process.output().contains("sesame"));

    publisher.answer(200, "192.0.2.1\n192.0.2.2\n192.0.2.5");
    await_status(&node, "192.0.2.5", 403);
    node.await_metric("tanggul_list_healthy", 1.0);
}

#[test]
fn the_copy_serves_a_reload_a_restart_and_explain_without_another_download() {
    let (origin, publisher) = (Origin::ok(), Publisher::of(FOUR));
    let yaml = config(&[&publisher.list("12h"), DENY, "state_dir: state"]);
    let node = Node::start(&origin, &yaml);
    await_status(&node, "192.0.2.1", 403);

    node.reload(&yaml);
    assert_eq!(node.get("/").for_client("192.0.2.1").status(), 403);
    assert_says(&try_offline(&node, "explain", &["GET", "/"]), &["Lists bad", "403"]);
    let folder = node.folder.clone();
    let copy = std::fs::read_dir(node.path("state/lists")).unwrap().next().unwrap().unwrap().path();
    drop(node);
    let node = Node::start_in(folder.clone(), &origin, &yaml);
    assert_eq!((node.get("/").for_client("192.0.2.1").status(), publisher.0.count()), (403, 1));

    drop((node, publisher));
    std::fs::write(copy, "# Tanggul list, version 1, downloaded 2020-01-02T03:04:05Z\n192.0.2.9/32\n").unwrap();
    let node = Node::start_in(folder, &origin, &yaml);
    node.await_log("its last good copy stands");
    assert_eq!(node.get("/").for_client("192.0.2.9").status(), 403);
}

#[test]
fn a_start_does_not_wait_for_a_publisher_and_check_asks_none() {
    let (origin, silent) = (Origin::ok(), Origin::raw(|_, _| Ok(())));
    let node = node_with(&origin, &[], &[&format!("lists: {{bad: {{url: '{}'}}}}", silent.url()), DENY]);

    eventually("the download has begun", || silent.count() == 1);

    assert_eq!((node.get("/").for_client("192.0.2.1").status(), node.metric("tanggul_list_healthy")), (200, 0.0));
    try_offline(&node, "check", &[]);
    assert_says(&try_offline(&node, "explain", &["GET", "/"]), &["no copy"]);
    assert_eq!(silent.count(), 1);
}

#[test]
fn a_download_over_https_needs_a_trusted_certificate() {
    let (list, authority) = (Publisher::of(FOUR), Authority::create());
    authority.issue("site", "localhost");
    let listener = "listeners: [{address: 127.0.0.1:0, tls: {certificates: [{cert: site.crt, key: site.key}]}}]";
    let publisher = Node::start_in(authority.folder.clone(), &list.0, &config(&[listener]));
    let yaml =
        config(&[&format!("lists: {{bad: {{url: 'https://localhost:{}/'}}}}", publisher.listeners[0].port()), DENY]);
    let mut trusting = tanggul();
    trusting.env("SSL_CERT_FILE", authority.folder.path().join("ca.crt"));

    Node::start(&list.0, &yaml).await_log("certificate");
    await_status(&Node::start_with(trusting, Arc::new(tempfile::tempdir().unwrap()), &list.0, &yaml), "192.0.2.1", 403);
}

#[test]
fn downloads_name_trusted_proxies_and_a_crawlers_ranges() {
    let (origin, proxies) = (Origin::ok(), Publisher::of("127.0.0.1"));
    let ranges = Publisher::of(r#"{"prefixes": [{"ipv4Prefix": "192.0.2.0/28"}]}"#);
    let lines = [
        &format!("lists: {{cdn: {{url: '{}'}}}}", proxies.0.url())[..],
        &format!("bots: {{verify: [{{name: gptbot, ranges: '{}'}}]}}", ranges.0.url()),
        "client_ip: {trusted_lists: [cdn]}",
        "rules: [{match: {bots: [gptbot], verified_bot: false}, action: deny}]",
    ];
    let node = node_with(&origin, &[], &lines);
    let claim = |address| node.get("/").header("User-Agent", "GPTBot/1.2").for_client(address).status();

    eventually("the crawler is verified", || claim("192.0.2.1") == 200);

    assert_eq!((claim("192.0.2.99"), node.metric(r#"tanggul_list_networks{list="bots/gptbot"}"#)), (403, 1.0));
}
