//! The reader's cookie.

use super::{Site, cookie_of, page};

#[test]
fn a_new_reader_is_handed_one_cookie_that_scripts_cannot_read() {
    let site = Site::start();
    let node = site.node("shield: {mode: auto}");

    let first = page(&node, "/", "127.0.0.2").send();

    let cookie = cookie_of(&first);
    assert_eq!(cookie.strip_prefix("tanggul_reader=01").map(str::len), Some(62));
    assert_eq!(
        first.header("set-cookie").unwrap(),
        format!("{cookie}; Max-Age=2592000; Path=/; HttpOnly; SameSite=Lax")
    );
    assert_eq!(page(&node, "/", "127.0.0.2").header("Cookie", &cookie).send().header("set-cookie"), None);
    assert_eq!(node.get("/").send().header("set-cookie"), None);
}

#[test]
fn it_is_secure_where_a_trusted_proxy_says_that_the_client_used_https() {
    let site = Site::start();
    let node = site.node("shield: {mode: auto}\nclient_ip: {trusted_proxies: [127.0.0.2/32]}");
    let is_secure = |from| {
        let response = page(&node, "/", from).for_client("192.0.2.1").header("X-Forwarded-Proto", "https").send();
        response.header("set-cookie").unwrap().ends_with("; Secure")
    };

    assert_eq!(["127.0.0.2", "127.0.0.3"].map(is_secure), [true, false]);
}

#[test]
fn an_address_that_has_had_its_cookies_still_gets_its_pages() {
    let site = Site::start();
    let node = site.node("shield: {mode: auto, cookies_per_address: 2/h}");

    let answers = ["127.0.0.2", "127.0.0.2", "127.0.0.2", "127.0.0.3"].map(|from| page(&node, "/", from).send());

    assert!(answers.iter().all(|answer| answer.status == 200));
    assert_eq!(answers.map(|answer| answer.header("set-cookie").is_some()), [true, true, false, true]);
}

#[test]
fn the_origin_never_sees_it() {
    let site = Site::start();
    let node = site.node("shield: {mode: auto}");
    let cookie = cookie_of(&page(&node, "/", "127.0.0.2").send());

    node.get("/").header("Cookie", &format!("a=1; {cookie}; tanggul_pass=x; b=2")).send();
    assert_eq!(site.origin.last().header("cookie"), Some("a=1; b=2"));

    node.get("/").header("Cookie", &cookie).send();
    assert_eq!(site.origin.last().header("cookie"), None);
}

#[test]
fn it_is_not_stored_with_a_page_and_does_not_keep_its_holder_from_the_cache() {
    let site = Site::start();
    let node = site.node("shield: {mode: auto}");

    let [first, second] = ["127.0.0.2", "127.0.0.3"].map(|from| page(&node, "/cached", from).send());
    let holder = page(&node, "/cached", "127.0.0.2").header("Cookie", &cookie_of(&first)).send();

    assert_ne!(cookie_of(&first), cookie_of(&second));
    assert_eq!(second.headers.iter().filter(|(name, _)| name == "set-cookie").count(), 1);
    assert_eq!((holder.status, holder.header("set-cookie")), (200, None));
    assert_eq!(site.origin.count(), 1);
}

#[test]
fn a_reader_whom_the_origin_vouches_for_is_known_at_once_and_the_page_is_not_shared() {
    let site = Site::start();
    let node = site.node("shield: {mode: always}");

    let [first, second] = ["127.0.0.2", "127.0.0.3"].map(|from| node.get("/account").from(from).send());

    assert_eq!((first.header("tanggul-vouch"), site.origin.count()), (None, 2));
    assert!(first.headers.iter().any(|(name, value)| name.eq_ignore_ascii_case("cache-control") && value == "private"));
    assert!(cookie_of(&first).starts_with("tanggul_vouched=") && second.header("set-cookie").is_some());
    assert_eq!(page(&node, "/", "127.0.0.4").header("Cookie", &cookie_of(&first)).status(), 200);
    assert_eq!(node.metric(r#"tanggul_shield_requests_total{class="known"}"#), 1.0);
    assert_eq!(page(&node, "/", "127.0.0.4").header("Tanggul-Vouch", "1").status(), 503);
}
