//! Tanggul's own pages, on a phone.

use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use serde_json::json;
use tempfile::TempDir;
use test_case::test_case;

use super::{answer, site};
use crate::support::{Browser, Node, Origin, Reader, free_port, tanggul};

const STRICT: &str = "default-src 'none'; frame-ancestors 'none'";

/// Each path gives one of Tanggul's answers, under a strict content security policy.
fn troubled(origin: &Origin, folder: Arc<TempDir>, pages: &str) -> Node {
    let (url, dead, key) =
        (origin.url(), free_port(), hex::encode(ring::digest::digest(&ring::digest::SHA256, b"key")));
    let yaml = format!(
        "pages: {pages}
upstreams: {{site: {{servers: [{url}], read_timeout: 200ms}}, dead: '127.0.0.1:{dead}'}}
api_keys: {{usage_path: /usage, keys: [{{name: wire-service, sha256: '{key}'}}]}}
limits:
  hourly: 1/h
  soon: {{rate: 1/3s, ban: false}}
  closing: {{rate: 1/h, ban: route}}
  plan: {{rate: 1000000/month, algorithm: fixed_window}}
  trial: {{rate: 1/h, dry_run: true}}
bans: {{sustained_for: 0s, action: reject}}
rules:
  - {{match: {{paths: [/closed]}}, action: deny}}
  - {{match: {{paths: [/hard]}}, action: challenge}}
shield: {{challenge_bits: 24}}
routes:
  - match: {{paths: [/limited]}}
    upstream: site
    limits: [hourly, plan, trial]
    response_headers: &headers
      set: {{Content-Security-Policy: \"{STRICT}\", Strict-Transport-Security: max-age=9, Cache-Control: max-age=9}}
  - {{match: {{paths: [/soon]}}, upstream: site, limits: [soon], response_headers: *headers}}
  - {{match: {{paths: [/closing]}}, upstream: site, limits: [closing], response_headers: *headers}}
  - {{match: {{paths: [/down]}}, upstream: dead, response_headers: *headers}}
  - {{match: {{not: {{paths: [/nowhere]}}}}, upstream: site, max_body_size: 1KiB, response_headers: *headers}}"
    );
    Node::start_in(folder, origin, &yaml)
}

fn hanging_site() -> Origin {
    Origin::new(|request| {
        sleep(Duration::from_secs(if request.target == "/slow" { 2 } else { 0 }));
        answer(request)
    })
}

fn submit(browser: &mut Browser, from: &Origin, url: &str, bytes: usize) {
    browser.open(&from.url());
    browser.evaluate(&format!(
        "document.body.innerHTML = `<form method=post action={url}><input name=a value=${{'a'.repeat({bytes})}}></form>`; document.forms[0].submit()"
    ));
}

#[test_case("en", 0)]
#[test_case("id", 1)]
fn every_answer_says_what_happened_and_fits_a_phone(language: &str, column: usize) {
    let (origin, mut browser) = (hanging_site(), Browser::phone());
    let node = troubled(&origin, Arc::new(TempDir::new().unwrap()), &format!("{{language: {language}}}"));
    let url = |path: &str| format!("http://{}{path}", node.listeners[0]);
    let look = |browser: &mut Browser, name: &str, says: [&str; 2]| {
        browser.until(&format!("document.body?.innerText.includes({:?})", says[column]));
        let layout = "[document.documentElement.lang, document.documentElement.scrollWidth, getComputedStyle(document.body).maxWidth]";
        assert_eq!(browser.evaluate(layout), json!([language, 360, "544px"]), "{name}");
        browser.screenshot(&format!("page-{language}-{name}"));
    };
    node.get("/limited").send();
    node.get("/limited").header("X-Api-Key", "key").statuses(2);
    node.get("/closing").statuses(9);

    for (path, says) in [
        ("closed", ["closed to you", "tertutup"]),
        ("nowhere", ["no such page", "tidak ditemukan"]),
        ("limited", ["will pause your access", "akses Anda dijeda"]),
        ("closing", ["go on reading", "tetap dapat membaca"]),
        ("down", ["try again by itself in 0:", "sendiri dalam 0:"]),
        ("slow", ["too long to answer", "terlalu lama menjawab"]),
        ("hard", ["short calculation", "perhitungan singkat"]),
    ] {
        browser.open(&url(&format!("/{path}")));
        look(&mut browser, path, says);
    }
    for (name, path, bytes, says) in [
        ("form-refused", "/limited", 1, ["Your form was not sent", "Formulir Anda belum terkirim"]),
        ("form-large", "/", 2000, ["up to 1.0 KiB", "paling banyak 1.0 KiB"]),
        ("form-lost", "/slow", 1, ["may not have been sent", "mungkin belum terkirim"]),
    ] {
        submit(&mut browser, &origin, &url(path), bytes);
        look(&mut browser, name, says);
    }
    node.get("/limited").statuses(9);
    browser.open(&url("/story"));
    look(&mut browser, "banned", ["will not shorten the wait", "tidak akan mempersingkat"]);
    browser.open(&url("/usage"));
    browser.evaluate("document.querySelector('input').value = 'key'; document.forms[0].requestSubmit()");
    look(&mut browser, "usage", ["0 of 1 left. More in 60 minutes", "Sisa 0 dari 1. Bertambah dalam 60 menit"]);
    look(&mut browser, "usage", ["refuses nothing", "tidak menolak"]);
    assert!(node.command(&["bans", "add", "127.0.0.1", "--for", "30d"]).status.success());
    browser.open(&url("/story"));
    look(&mut browser, "blocked", ["30 days", "30 hari"]);
    look(&mut browser, "blocked", ["operator has blocked", "Pengelola situs memblokir"]);
}

#[test]
fn the_page_counts_down_and_then_tries_again() {
    let (origin, mut browser) = (site(), Browser::phone());
    let node = troubled(&origin, Arc::new(TempDir::new().unwrap()), "{}");
    node.get("/soon").send();

    browser.open(&format!("http://{}/soon", node.listeners[0]));

    browser.until("document.querySelector('h1')?.textContent == 'News'");
    assert!(node.metric(r#"tanggul_requests_total{decision="limited"}"#) <= 1.0);
}

#[test]
fn own_answers_carry_the_routes_security_headers_and_no_other() {
    let origin = site();
    let node = troubled(&origin, Arc::new(TempDir::new().unwrap()), "{}");

    for path in ["/closed", "/down", "/hard", "/usage"] {
        let (page, plain) = (Reader::at("127.0.0.1").send(node.get(path)), node.get(path).send());

        assert_eq!(
            (page.all("strict-transport-security"), page.all("cache-control")),
            (vec!["max-age=9"], vec!["no-store"])
        );
        assert!(page.header("content-security-policy").unwrap().starts_with(STRICT), "{path}");
        assert_eq!(plain.all("content-security-policy"), [STRICT]);
    }
}

#[test_case("id-ID,id;q=0.9,en;q=0.8", "id")]
#[test_case("en-US, id", "en")]
#[test_case("jv, ID ; Q=0.5, en;q=0.2", "id")]
#[test_case("id;q=0", "en")]
#[test_case("fr, id;q=NaN, ;;", "en")]
fn auto_follows_the_browsers_languages(accepted: &str, language: &str) {
    let origin = site();
    let node = troubled(&origin, Arc::new(TempDir::new().unwrap()), "{language: auto}");

    let page = Reader::at("127.0.0.1").send(node.get("/closed").header("Accept-Language", accepted));

    assert!(page.text().contains(&format!("<html lang=\"{language}\">")));
}

#[test]
fn the_operators_files_replace_one_page_or_frame_them_all() {
    let (origin, folder) = (site(), Arc::new(TempDir::new().unwrap()));
    let files = [
        ("frame", "<b>Kabar</b>{{content}}{{language}}"),
        ("down", "{{status}} {{wait}}"),
        ("wait", "Wait{{content}}"),
    ];
    for (name, text) in files {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let node = troubled(&origin, folder, "{layout: frame, 502: down, challenge: wait}");
    let page = |path| Reader::at("127.0.0.1").send(node.get(path)).text();

    assert!(page("/closed").starts_with("<b>Kabar</b><h1>This page is closed") && page("/usage").ends_with("</p>en"));
    assert!(page("/hard").starts_with("Wait<h1>") && page("/hard").contains("const challenge"));
    assert_eq!(page("/down"), "502 30 seconds");
    node.write_config("pages: {challenge: down, langauge: id}\nroutes: [{upstream: site}]");
    let checked = tanggul().args(["check", "-c"]).arg(node.path("tanggul.yaml")).output().unwrap();
    let errors = String::from_utf8_lossy(&checked.stderr);
    assert!(errors.contains("has no {{content}}") && errors.contains("did you mean `language`"), "{errors}");
}
