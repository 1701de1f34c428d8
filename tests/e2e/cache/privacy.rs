//! What must never pass from one client to another.

use super::*;

#[test]
fn what_is_private_or_sets_a_cookie_is_never_stored() {
    for headers in [
        "Cache-Control: private, max-age=600",
        "Cache-Control: no-store, max-age=600",
        "Cache-Control: public, max-age=600\nSet-Cookie: id=1",
        "Cache-Control: max-age=600\nVary: *",
        "Cache-Control: max-age=600\nVary: X-Forwarded-For",
        "Cache-Control: private\nSurrogate-Control: max-age=600",
    ] {
        let origin = numbering(headers);
        let node = Node::start(&origin, "routes: [{upstream: site, cache: {ttl: 1h}}]");

        assert_eq!([(); 3].map(|()| body(node.get("/"))), ["1", "2", "3"], "{headers}");
    }
}

#[test]
fn a_cookie_on_a_304_reaches_its_own_client_alone() {
    let origin = scripted(|number, _| match number {
        2 => reply(304, &format!("{FRESH}\nSet-Cookie: id=1"), ""),
        _ => reply(200, "Cache-Control: no-cache\nETag: \"a\"", "page"),
    });
    let node = Node::start(&origin, CACHING);

    let answers = [(); 3].map(|()| node.get("/").send());

    assert_eq!(answers.each_ref().map(|answer| answer.header("set-cookie")), [None, Some("id=1"), None]);
    assert_eq!(answers.each_ref().map(Response::text), ["page"; 3]);
}

#[test]
fn an_authorised_request_neither_fills_nor_reads_the_cache() {
    for name in ["Authorization", "X-Api-Key"] {
        let origin = numbering(FRESH);
        let node = Node::start(&origin, CACHING);
        let (member, guest) = (node.get("/").header(name, "secret"), node.get("/"));

        assert_eq!([&member, &guest, &member, &guest].map(|request| request.send().text()), ["1", "2", "3", "2"]);
    }
}

#[test]
fn an_answer_to_an_authorised_request_is_shared_when_the_origin_allows_it() {
    let origin = numbering("Cache-Control: public, max-age=600");
    let node = Node::start(&origin, CACHING);
    let member = node.get("/").header("Authorization", "secret");

    assert_eq!([member.clone(), node.get("/"), member].map(body), ["1"; 3]);
}

#[test]
fn a_named_cookie_skips_the_cache_in_both_directions() {
    let origin = numbering(FRESH);
    let node = Node::start(&origin, "routes: [{upstream: site, cache: {bypass_cookies: ['login_*']}}]");
    let with = |cookies| body(node.get("/").header("Cookie", cookies));

    assert_eq!(["a=1; login_7=x", "a=1", "login_8=y", "b=login_7"].map(with), ["1", "2", "3", "2"]);
}

#[test]
fn a_ttl_does_not_keep_an_answer_to_cookies_until_the_route_names_those_that_matter() {
    let origin = numbering("");
    let node = Node::start(
        &origin,
        "
        routes:
          - {match: {paths: [/named]}, upstream: site, cache: {ttl: 1h, bypass_cookies: [login]}}
          - {upstream: site, cache: {ttl: 1h}}",
    );
    let with_cookie = |path| body(node.get(path).header("Cookie", "id=1"));

    assert_eq!(["/", "/", "/named", "/named"].map(with_cookie), ["1", "2", "3", "3"]);
}

#[test]
fn hosts_ports_and_a_trusted_proxys_schemes_stay_apart() {
    let origin = numbering(FRESH);
    let node = Node::start(&origin, &format!("client_ip: {{trusted_proxies: [127.0.0.1]}}\n{CACHING}"));
    let at = |(host, scheme)| {
        body(node.get("/").for_client("192.0.2.1").header("Host", host).header("X-Forwarded-Proto", scheme))
    };
    let sites = [("a.example", "http"), ("b.example", "http"), ("a.example:81", "http"), ("a.example", "https")];

    assert_eq!(sites.map(at), ["1", "2", "3", "4"]);
    assert_eq!(sites.map(at), ["1", "2", "3", "4"]);
}

#[test]
fn routes_stay_apart_when_a_dropped_parameter_chooses_between_them() {
    let origin = numbering(FRESH);
    let node = Node::start(
        &origin,
        "
        routes:
          - {match: {query: [preview]}, upstream: site, cache: {keep_query: [page]}}
          - {upstream: site, cache: true}",
    );

    assert_eq!(["/?preview=1", "/"].map(|target| body(node.get(target))), ["1", "2"]);
}

#[test]
fn the_origin_is_not_sent_what_the_key_leaves_out() {
    let origin = numbering(FRESH);
    let node = Node::start(&origin, "routes: [{upstream: site, cache: {drop_query: ['utm_*']}}]");
    let names = [
        "X-Forwarded-Host",
        "X-Forwarded-Scheme",
        "X-Original-URL",
        "X_Rewrite_URL",
        "X-HTTP-Method-Override",
        "Forwarded",
        "Accept-Encoding",
        "Accept_Encoding",
    ];

    names.iter().fold(node.get("/?utm_source=poison"), |request, name| request.header(name, "poison")).send();

    let seen = format!("{:?}", origin.last());
    assert!(!seen.contains("poison"), "{seen}");
}

#[test]
fn a_header_in_disguise_does_not_fill_another_clients_variant() {
    let origin = numbering("Cache-Control: max-age=600\nVary: Accept-Language, Accept-Encoding");
    let node = Node::start(&origin, CACHING);
    let (english, gzip) =
        (node.get("/").header("Accept-Language", "en"), node.get("/").header("Accept-Encoding", "gzip"));

    assert_eq!([node.get("/").header("Accept_Language", "en"), node.get("/")].map(body), ["1", "2"]);
    assert_eq!([english.clone().header("Connection", "accept-language"), english].map(body), ["2", "3"]);
    gzip.header("Connection", "accept-encoding").send();
    assert_eq!(origin.last().header("accept-encoding"), Some("gzip"));
}

#[test]
fn a_get_with_a_body_and_an_answer_to_a_bad_request_are_not_stored() {
    let origin = scripted(|number, request| {
        reply(if request.header("x-bad").is_some() { 400 } else { 200 }, FRESH, number.to_string())
    });
    let node = Node::start(&origin, CACHING);

    assert_eq!(
        [node.get("/").body("q=1"), node.get("/").header("X-Bad", "1"), node.get("/")].map(body),
        ["1", "2", "3"]
    );
}

#[test]
fn each_client_gets_its_own_quota_and_request_id_on_a_hit() {
    let origin =
        Origin::new(|request| reply(200, FRESH, "").header("X-Request-Id", request.header("x-request-id").unwrap()));
    let node =
        Node::start(&origin, "limits: {all: {rate: 10/d}}\nroutes: [{upstream: site, limits: [all], cache: true}]");

    let answers = ["127.0.0.2", "127.0.0.2", "127.0.0.3"].map(|client| node.get("/").from(client).send());

    assert_eq!(answers.each_ref().map(|answer| answer.number("x-ratelimit-remaining")), [9, 8, 9]);
    assert_ne!(answers[0].header("x-request-id"), answers[2].header("x-request-id"));
    for name in ["x-request-id", "x-ratelimit-remaining", "cache-status"] {
        assert_eq!(answers[2].headers.iter().filter(|(own, _)| own == name).count(), 1, "{name}");
    }
    assert_eq!(origin.count(), 1);
}

#[test]
fn a_routes_header_edits_apply_to_hits_and_are_not_stored() {
    let origin = numbering("Cache-Control: max-age=600\nServer: origin");
    let edits = "response_headers: {set: {X-Edge: one}, remove: [Server]}";
    let node = Node::start(&origin, &format!("routes: [{{upstream: site, cache: true, {edits}}}]"));
    node.get("/").send();

    let edited = node.get("/").send();
    node.reload(CACHING);
    let plain = node.get("/").send();

    assert_eq!((edited.header("x-edge"), edited.header("server")), (Some("one"), None));
    assert_eq!((plain.header("x-edge"), plain.header("server")), (None, Some("origin")));
    assert_eq!(origin.count(), 1);
}
