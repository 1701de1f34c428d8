//! `require_key`.

use super::{assert_says, node_with, why};
use crate::support::{Node, Origin, Reply};

/// The keys are `test` and `a`.
const KEYS: &str = "api_keys: {keys: [
  {name: acme, tier: partner, sha256: 9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08},
  {name: solo, sha256: ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb}]}";

fn api(origin: &Origin, options: &str) -> Node {
    let routes = format!(
        "routes: [{{match: {{paths: [/v1]}}, upstream: site, require_key: true, {options}}}, {{upstream: site}}]"
    );
    node_with(origin, &[], &[KEYS, &routes])
}

#[test]
fn without_a_listed_key_there_is_a_401_and_with_one_the_origin_learns_only_the_truth() {
    let origin = Origin::ok();
    let node = api(&origin, "");

    for request in [node.get("/v1/a"), node.get("/v1/a").header("X-Api-Key", "guess"), node.get("/v1/..%2fa")] {
        let response = request.send();
        assert_eq!((response.status, &response.json()["error"]), (401, &"key_required".into()));
        assert!(response.header("www-authenticate").is_some());
        assert_says(&why(&node, &response), &["require_key"]);
    }
    assert_eq!(origin.count(), 0);

    let told = |target, key| {
        let forged = node
            .get(target)
            .header("X-Key-Name", "root")
            .header("X_Key_Tier", "gold")
            .header("Connection", "x-key-name");
        forged.header("X-Api-Key", key).send();
        let about_keys =
            origin.last().headers.into_iter().filter(|(name, _)| name.replace('_', "-").starts_with("x-key-"));
        about_keys.map(|(_, value)| value).collect::<Vec<_>>()
    };
    assert_eq!(told("/v1", "test"), ["acme", "partner"]);
    assert_eq!(told("/v1", "a"), ["solo"]);
    assert_eq!(told("/open", "test"), ["gold"], "other routes are as they were");
}

#[test]
fn what_is_cached_for_one_key_is_given_to_no_other() {
    let origin = Origin::new(|seen| {
        Reply::new(200, seen.header("x-key-name").unwrap()).header("Cache-Control", "public, max-age=60")
    });
    let node = api(&origin, "cache: true");

    let bodies = ["test", "a", "test"].map(|key| node.get("/v1").header("X-Api-Key", key).send().text());

    assert_eq!(
        (bodies, origin.count(), node.get("/v1").status()),
        (["acme", "solo", "acme"].map(String::from), 2, 401)
    );
}

#[test]
fn a_browsers_preflight_needs_no_key_where_its_origin_is_listed() {
    let origin = Origin::ok();
    let node = api(&origin, "cors_origins: ['https://app.example']");
    let preflight =
        |from| node.request("OPTIONS", "/v1").header("Origin", from).header("Access-Control-Request-Method", "GET");

    assert_eq!([preflight("https://app.example").status(), preflight("https://other.example").status()], [200, 401]);
    assert_eq!(origin.count(), 0);
}
