//! Real clients, over TLS.

use std::process::Command;

use test_case::test_matrix;

use super::setup::*;
use crate::support::{Browser, Origin, Reply, Via};

#[track_caller]
fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn curl_verifies_the_certificate_and_gets_its_upload_back_on_both_protocols() {
    let origin = echo();
    let node = start(&origin, "");
    std::fs::write(node.path("sent"), pattern(500_000)).unwrap();

    for (flag, expected) in [("--http1.1", "200 1.1"), ("--http2", "200 2")] {
        let said = output_of(
            Command::new("curl")
                .current_dir(node.folder.path())
                .args(["-q", "-sS", flag, "--noproxy", "*", "--max-time", "30", "--cacert", "ca.crt"])
                .args(["--data-binary", "@sent", "-o", "received", "-w", "%{http_code} %{http_version}"])
                .arg(format!("https://localhost:{}/", node.listeners[TLS].port())),
        );

        assert_eq!(said, expected);
        assert!(std::fs::read(node.path("received")).unwrap() == pattern(500_000));
        assert_eq!(origin.last().header("x-forwarded-proto"), Some("https"));
    }
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn h2load_has_every_request_answered(via: Via) {
    let origin = Origin::ok();
    let node = start_via(via, &origin, "");

    let url = format!("https://{}/", node.listeners[TLS]);
    let said = output_of(Command::new("h2load").args(["-n", "1000", "-c", "4", "-m", "10", "-T", "60", &url]));

    assert!(said.contains("Application protocol: h2") && said.contains("status codes: 1000 2xx"), "{said}");
}

#[test_matrix([Via::Relay, Via::Pingora])]
fn chromium_loads_a_page_and_sixty_images_over_http2(via: Via) {
    let origin = Origin::new(|request| match request.target.as_str() {
        "/" => Reply::new(200, (0..60).map(|n| format!("<img src=/{n}.svg>")).collect::<String>())
            .header("Content-Type", "text/html"),
        _ => Reply::new(200, r#"<svg xmlns="http://www.w3.org/2000/svg" width="8" height="8"/>"#)
            .header("Content-Type", "image/svg+xml"),
    });
    let node = start_via(via, &origin, "");
    let mut browser = Browser::start();

    browser.open(&format!("https://localhost:{}/", node.listeners[TLS].port()));

    browser.until("[...document.images].filter(image => image.naturalWidth == 8).length == 60");
    assert_eq!(browser.evaluate("performance.getEntriesByType('navigation')[0].nextHopProtocol"), "h2");
}
