//! `tanggul demo`, in a terminal and in a browser.

use std::process::Command;
use std::sync::Arc;

use tempfile::TempDir;

use super::GOOGLEBOT;
use crate::support::{Browser, Node, tanggul};

fn demo() -> Node {
    let arguments = ["demo", "--quiet", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"];
    let node = Node::launch(tanggul().args(arguments), Arc::new(TempDir::new().unwrap()));
    node.await_log("Ctrl-C");
    node
}

/// The commands that the demo prints.
fn printed_commands(node: &Node) -> [String; 5] {
    let output = node.process.output();
    output.lines().filter(|line| line.contains("curl ")).map(str::to_owned).collect::<Vec<_>>().try_into().unwrap()
}

fn shell(line: &str) -> String {
    let output = Command::new("sh").args(["-c", line]).env("no_proxy", "*").output().unwrap();
    assert!(output.status.success(), "{line}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_printed_lines_show_an_article_and_a_429_on_search() {
    let node = demo();
    let [article, search, ..] = printed_commands(&node);

    assert!(shell(&article).contains("X-RateLimit-Remaining: 29"));
    let statuses = shell(&search);
    assert!(statuses.starts_with(&"200\n".repeat(10)) && statuses.contains("429"), "{statuses}");
    assert!(shell(&article).contains("The levee holds"));
}

/// A person may pause between lines, so this one starts with a full bucket.
#[test]
fn the_printed_lines_earn_a_ban_show_it_and_lift_it() {
    let node = demo();
    let [article, _, hammer, metrics, lift] = printed_commands(&node);

    assert!(shell(&hammer).contains(r#""error":"banned""#));
    assert!(shell(&metrics).contains("tanggul_bans_active 1"));
    shell(&lift);
    assert!(shell(&article).contains("The levee holds"));
}

#[test]
fn a_crawlers_claim_fails_at_the_demos_own_resolver() {
    let node = demo();

    assert_eq!(node.get("/").header("User-Agent", GOOGLEBOT).status(), 200);

    node.await_metric(r#"tanggul_bot_verifications_total{bot="google",result="failed"}"#, 1.0);
}

#[test]
fn a_reader_who_opens_a_page_with_sixty_images_sees_them_all_and_is_not_banned() {
    let node = demo();
    let mut browser = Browser::start();

    browser.open(&format!("http://{}/", node.listeners[0]));
    browser.screenshot("demo-front-page");
    browser.open(&format!("http://{}/articles/5", node.listeners[0]));

    browser.until("[...document.images].filter(image => image.naturalWidth > 0).length == 60");
    browser.screenshot("demo-gallery");
    assert_eq!(node.metric(r#"tanggul_requests_total{decision="limited"}"#), 0.0);
    assert_eq!(node.metric("tanggul_bans_total"), 0.0);
}
