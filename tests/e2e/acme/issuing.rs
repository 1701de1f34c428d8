//! First certificates, renewals, and what outlives a restart.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use super::*;
use crate::support::tls::Authority;
use crate::support::{Browser, Reply, tanggul};

#[test]
fn one_command_ends_with_chromium_showing_the_site_over_a_trusted_connection_and_a_restart_orders_nothing() {
    let page = "<title>Kabar</title><h1>The river is falling</h1>";
    let (pebble, origin) =
        (Pebble::start(), Origin::new(move |_| Reply::new(200, page).header("Content-Type", "text/html")));
    let home = Arc::new(TempDir::new().unwrap());
    let start = || {
        let mut run = tanggul();
        run.args(["run", "--upstream", &origin.url(), "--domain", "News.Test", "--admin", "127.0.0.1:0"]);
        run.args([
            "--listen",
            &format!("{HERE}:{}", pebble.tls_port),
            "--listen-http",
            &format!("{HERE}:{}", pebble.http_port),
        ]);
        run.args(["--acme-directory", &pebble.directory(), "--acme-ca"]).arg(pebble.path("ca.crt"));
        Node::launch(
            run.env("HOME", home.path()).env_remove("XDG_STATE_HOME").env_remove("STATE_DIRECTORY"),
            home.clone(),
        )
    };

    let node = start();

    node.await_log("waiting for the first certificate for news.test");
    node.await_log("/.local/state/tanggul/acme/localhost-");
    node.await_log("obtained a certificate for news.test");
    let mut browser = Browser::trusting(&pebble.root());
    browser.open(&format!("https://www.news.test:{}/", pebble.tls_port));
    assert_ne!(browser.evaluate("document.title"), "Kabar", "a name that is not listed must not be trusted");
    kill(node);
    let _node = start();
    browser.open(&format!("http://{NAME}:{}/", pebble.http_port));
    browser.until("document.title == 'Kabar' && location.protocol == 'https:' && isSecureContext");
    browser.screenshot("automatic-https");
    assert_eq!(pebble.issued(), 1);
}

#[test]
fn renewals_under_load_fail_no_request() {
    let (pebble, origin) = (Pebble::with(json!({"certificateValidityPeriod": 9}), &[]), Origin::ok());
    let node = Node::start(&origin, &pebble.config(HERE, NAME));
    let mut seen = HashSet::from([await_certificate(&node, NAME)]);
    let mut lasting = TlsClient::offering(&[]).connect(node.listeners[1], NAME);

    eventually("it has been renewed twice", || {
        let mut new = TlsClient::offering(&[]).connect(node.listeners[1], NAME);
        assert_eq!([&mut new, &mut lasting].map(|tls| tls.ask(&node.get("/")).unwrap().status), [200; 2]);
        seen.insert(new.certificate());
        seen.len() == 3
    });

    assert_eq!(node.metric(r#"tanggul_acme_orders_total{result="failed"}"#), 0.0);
    let [start, end] = ["start", "expiry"]
        .map(|it| node.metric(&format!(r#"tanggul_tls_certificate_{it}_timestamp_seconds{{cert="news.test"}}"#)));
    assert!((8.0..=9.0).contains(&(end - start)));
}

#[test]
fn the_authoritys_advice_brings_a_renewal_forward() {
    let (pebble, origin) = (Pebble::start(), Origin::ok());
    let advise = |start: &str, end: &str| {
        fs::write(pebble.path("advice"), json!({"suggestedWindow": {"start": start, "end": end}}).to_string()).unwrap();
    };
    let soon = jiff::Timestamp::from_second(jiff::Timestamp::now().as_second() + 86_400).unwrap();
    advise(&soon.to_string(), &(soon + jiff::SignedDuration::from_secs(1)).to_string());
    let node = Node::start(&origin, &pebble.config(HERE, NAME).replace("/dir", "/advising"));
    let first = await_certificate(&node, NAME);
    eventually("the advice is taken", || status(&node, NAME)["renews_at"] == soon.to_string());
    assert_eq!(pebble.issued(), 1);

    advise("2020-01-01T00:00:00Z", "2020-01-02T00:00:00Z");

    eventually("it is renewed", || shown(&node, NAME) != Some(first.clone()));
    let serial = BASE64_URL_SAFE_NO_PAD.encode(x509_parser::parse_x509_certificate(&first).unwrap().1.raw_serial());
    assert!(fs::read_to_string(pebble.path("requests.log")).unwrap().contains(&format!(".{serial} HTTP")));
}

#[test]
fn a_reload_adds_and_removes_names_and_no_handshake_causes_an_order() {
    let (pebble, origin) = (Pebble::start(), Origin::ok());
    let node = Node::start(&origin, &pebble.config(HERE, NAME));
    let first = await_certificate(&node, NAME);
    assert_eq!(shown(&node, "www.news.test"), Some(first.clone()));
    pebble.dns.resolves("stranger.test", HERE);
    shown(&node, "stranger.test");

    node.reload(&pebble.config(HERE, "WWW.news.test."));
    let second = await_certificate(&node, "www.news.test");
    assert_eq!((shown(&node, NAME), status(&node, NAME)), (Some(second), Json::Null));
    node.reload(&pebble.config(HERE, "www.news.test, news.test"));

    assert_eq!((await_certificate(&node, NAME), pebble.issued()), (first, 2));
}

#[test]
fn files_serve_a_name_until_its_own_certificate_has_come() {
    let (pebble, origin, files) = (Pebble::start(), Origin::ok(), Authority::create());
    let old = files.issue("old", NAME);
    pebble.set("down", true);
    let yaml = pebble.config(HERE, NAME).replace("tls: {", "tls: {certificates: [{cert: old.crt, key: old.key}], ");
    let node = Node::start_in(files.folder, &origin, &yaml);
    assert_eq!(shown(&node, NAME), Some(old.clone()));

    pebble.set("down", false);

    eventually("its own is shown", || shown(&node, NAME) != Some(old.clone()));
}

#[test]
fn keys_are_for_their_owner_alone_and_an_upgrade_serves_them_at_once() {
    let (pebble, origin) = (Pebble::start(), Origin::ok());
    let node = Node::start(&origin, &pebble.config(HERE, NAME));
    let first = await_certificate(&node, NAME);
    node.await_log("obtained a certificate");

    node.upgrade();
    node.process.wait();

    assert_eq!((shown(&node, NAME), pebble.issued()), (Some(first), 1));
    for path in fs::read_dir(records(&node)).unwrap().map(|entry| entry.unwrap().path()).chain([records(&node)]) {
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
}

#[test]
fn an_authority_that_wants_an_external_account_says_so_and_takes_one() {
    let key = "c2VjcmV0LXNlY3JldC1zZWNyZXQtc2VjcmV0LXNlY3JldA";
    let settings = json!({"externalAccountBindingRequired": true, "externalAccountMACKeys": {"newsroom": key}});
    let (pebble, origin) = (Pebble::with(settings, &[]), Origin::ok());
    let yaml = pebble.config(HERE, NAME);
    let node = Node::start(&origin, &yaml);
    assert!(await_failure(&node, NAME)["fix"].as_str().unwrap().contains("`acme.eab`"));

    node.reload(&yaml.replace("email:", &format!("eab: {{key_id: newsroom, secret: '{key}=='}}, email:")));

    await_certificate(&node, NAME);
}

#[test]
fn init_prints_a_valid_file_for_a_domain_and_check_says_what_cannot_be_obtained() {
    let folder = TempDir::new().unwrap();
    let check = |text: &str| {
        fs::write(folder.path().join("t.yaml"), text).unwrap();
        let output = tanggul().args(["check", "-c", "t.yaml"]).current_dir(folder.path()).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    for policy in ["news", "wordpress", "api"] {
        let init = tanggul().args(["init", "--policy", policy, "--domain", "bücher.example"]).output().unwrap();
        let file = String::from_utf8(init.stdout).unwrap();
        assert!(file.contains(":443}") && check(&file).starts_with("t.yaml is valid"), "{}", check(&file));

        for (names, said) in [
            ("'*.news.example'", ["DNS-01", "`tls.certificates`"]),
            ("192.0.2.1", ["for an address", "1 error"]),
            ("https://news.example/", ["not a host name", "1 error"]),
            ("true", ["the site's names", "1 error"]),
            ("", ["no certificate", "`acme`"]),
        ] {
            let report = check(&file.replace("\"xn--bcher-kva.example\"", names));
            assert!(said.iter().all(|words| report.contains(words)), "{report}");
        }
    }
}
