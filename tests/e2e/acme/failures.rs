//! Failure is loud and harmless.

use std::fs;

use super::*;

#[test]
fn each_failure_names_its_likely_fix_and_holds_up_no_other_name() {
    let (pebble, origin) = (Pebble::start(), Origin::ok());
    pebble.dns.resolves("closed.test", "127.0.0.3");
    pebble.dns.resolves("elsewhere.test", "127.0.0.2");
    let _stranger =
        Node::start(&origin, &format!("listeners: ['127.0.0.2:{}']\nroutes: [{{upstream: site}}]", pebble.http_port));

    let node = Node::start(&origin, &pebble.config(HERE, "closed.test, elsewhere.test, unknown.test, news.test"));

    await_certificate(&node, NAME);
    for (name, reason, fix) in [
        ("closed.test", "connection refused", "port 80 is closed"),
        ("elsewhere.test", "key authorization", "DNS may point elsewhere"),
        ("unknown.test", "HTTP-01 failed", "an A or AAAA record"),
    ] {
        let failure = await_failure(&node, name);
        assert!(
            [("error", reason), ("fix", fix)].iter().all(|(key, it)| failure[key].as_str().unwrap().contains(it)),
            "{failure}"
        );
        let printed = String::from_utf8(node.command(&["status"]).stdout).unwrap();
        assert!(
            printed.contains(reason) && printed.contains(fix) && printed.contains("waiting for the first certificate")
        );
        node.await_log(fix);
        let gauges = ["acme_failures", "acme_certificate_ready"]
            .map(|it| node.metric(&format!("tanggul_{it}{{name=\"{name}\"}}")));
        assert_eq!(gauges, [1.0, 0.0]);
    }
}

#[test]
fn the_wait_that_a_rate_limit_asks_for_outlives_a_restart_until_an_operator_ends_it() {
    let (pebble, origin) = (Pebble::start(), Origin::ok());
    pebble.set("limited", true);
    let node = Node::start(&origin, &pebble.config(HERE, NAME));
    let failure = await_failure(&node, NAME);
    let retries_at: jiff::Timestamp = failure["retries_at"].as_str().unwrap().parse().unwrap();
    assert!(retries_at.as_second() - jiff::Timestamp::now().as_second() > 7000, "{failure}");
    assert!(failure["fix"].as_str().unwrap().contains("rate limited") && !node.process.output().contains('\x1b'));
    eventually("it is written", || {
        fs::read_to_string(records(&node).join("news.test.json")).unwrap().contains("too many")
    });
    pebble.set("limited", false);

    let node = Node::start_in(kill(node), &origin, &pebble.config(HERE, "news.test, www.news.test"));

    await_certificate(&node, "www.news.test");
    assert_eq!((status(&node, NAME), pebble.issued()), (failure, 1));
    node.await_log("the last order for news.test failed");
    assert!(node.command(&["acme", "retry"]).stdout.starts_with(b"Ordering news.test now"));
    await_certificate(&node, NAME);
}

#[test]
fn while_the_authority_is_down_the_old_certificate_stays_and_then_it_is_renewed_unasked() {
    let (pebble, origin) = (Pebble::with(json!({"certificateValidityPeriod": 9}), &[]), Origin::ok());
    let node = Node::start(&origin, &pebble.config(HERE, NAME));
    let first = await_certificate(&node, NAME);

    pebble.set("down", true);

    assert!(await_failure(&node, NAME)["error"].as_str().unwrap().contains("cannot be reached"));
    assert_eq!(shown(&node, NAME), Some(first.clone()));
    pebble.set("down", false);
    eventually("it is renewed", || shown(&node, NAME) != Some(first.clone()));
    assert_eq!(status(&node, NAME)["failures"], 0);
}

#[test]
fn an_authority_that_rejects_half_of_all_nonces_costs_no_attempt() {
    let (pebble, origin) = (Pebble::with(json!({}), &[("PEBBLE_WFE_NONCEREJECT", "50")]), Origin::ok());

    let node = Node::start(&origin, &pebble.config(HERE, "news.test, www.news.test"));

    await_certificate(&node, NAME);
    await_certificate(&node, "www.news.test");
    assert_eq!((node.metric(r#"tanggul_acme_orders_total{result="failed"}"#), pebble.issued()), (0.0, 2));
}

#[test]
fn a_crash_in_mid_order_costs_no_second_certificate() {
    let (pebble, origin) = (Pebble::start(), Origin::ok());
    pebble.set("stalled", true);
    let node = Node::start(&origin, &pebble.config(HERE, NAME));
    eventually("it is signed", || pebble.issued() == 1);

    let folder = kill(node);
    pebble.set("stalled", false);
    let node = Node::start_in(folder, &origin, &pebble.config(HERE, NAME));

    await_certificate(&node, NAME);
    assert_eq!(pebble.issued(), 1);
}

#[test]
fn nothing_is_ordered_that_could_not_be_kept() {
    let (pebble, origin, folder) = (Pebble::start(), Origin::ok(), Arc::new(TempDir::new().unwrap()));
    fs::create_dir(folder.path().join("state")).unwrap();
    fs::write(folder.path().join("state/acme"), "in the way").unwrap();
    let node = Node::start_in(folder, &origin, &pebble.config(HERE, NAME));

    assert!(await_failure(&node, NAME)["fix"].as_str().unwrap().contains("`state_dir`"));

    assert_eq!(pebble.requests("/"), 0);
    fs::remove_file(node.path("state/acme")).unwrap();
    await_certificate(&node, NAME);
    node.await_metric("tanggul_acme_unsaved", 0.0);
}

#[test]
fn a_damaged_record_and_an_account_that_the_authority_has_lost_are_replaced() {
    let (pebble, origin) = (Pebble::start(), Origin::ok());
    let node = Node::start(&origin, &pebble.config(HERE, NAME));
    node.await_log("obtained a certificate");
    let (records, folder) = (records(&node), kill(node));
    let account = fs::read_to_string(records.join("_account.json")).unwrap();
    fs::write(records.join("_account.json"), account.replace("/my-account/", "/my-account/ff")).unwrap();
    fs::write(records.join("news.test.json"), "{\"version\": 1, \"sta").unwrap();

    let node = Node::start_in(folder, &origin, &pebble.config(HERE, NAME));

    await_certificate(&node, NAME);
    assert!(records.join("news.test.json.damaged").exists());
    assert_eq!(node.metric(r#"tanggul_acme_orders_total{result="failed"}"#), 0.0);
}

#[test]
fn the_last_authoritys_certificate_stays_over_a_restart_while_the_new_one_fails() {
    let (pebble, origin) = (Pebble::start(), Origin::ok());
    let node = Node::start(&origin, &pebble.config(HERE, NAME));
    node.await_log("obtained a certificate");
    let first = await_certificate(&node, NAME);

    let node = Node::start_in(kill(node), &origin, &pebble.config(HERE, NAME).replace("/dir", "/nothing"));

    await_failure(&node, NAME);
    assert_eq!(shown(&node, NAME), Some(first));
}
