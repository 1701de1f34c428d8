//! The `wordpress` policy on WordPress's URLs and cookies, and `init`.

use std::sync::Arc;

use tempfile::TempDir;
use test_case::test_case;

use super::{shipped, site};
use crate::support::{Node, tanggul};

const LOGIN: u64 = 5;
const COMMENT: u64 = 3;
const SEARCH: u64 = 10;
const PAGE: u64 = 30;

/// The size of the tightest quota that each request meets, from a subnet of its own.
fn assert_quotas(policy: &str, table: &[(&str, u64)]) {
    let origin = site();
    let node = shipped(policy, &origin, "");
    for (number, (line, quota)) in table.iter().enumerate() {
        let words: Vec<&str> = line.split(' ').collect();
        let request = node.request(words[0], words[1]).from(&format!("127.1.{number}.1"));
        let request = words[2..].chunks(2).fold(request, |request, header| request.header(header[0], header[1]));
        assert_eq!(request.send().number("x-ratelimit-limit"), *quota, "{line}");
    }
}

#[test]
fn every_form_of_login_comment_and_search_meets_its_quota() {
    assert_quotas(
        "wordpress",
        &[
            ("POST /wp-login.php", LOGIN),
            ("POST /wp-login.php?action=lostpassword", LOGIN),
            ("POST //WP-LOGIN.PHP/x.css", LOGIN),
            ("POST /xmlrpc.php", LOGIN),
            ("POST /blog/xmlrpc%2ephp", LOGIN),
            ("POST /wp-signup.php", LOGIN),
            ("GET /wp-json/wp/v2/users/me Authorization Basic", 20),
            ("GET /?rest_route=/wp/v2/users/me Authorization Basic", 20),
            ("POST /wp-comments-post.php", COMMENT),
            ("POST /wp-trackback.php?p=1", COMMENT),
            ("POST /2027/01/story/trackback/", COMMENT),
            ("POST /index.php/story/trackback", COMMENT),
            ("POST /?p=1&tb=1", COMMENT),
            ("POST /wp-json/wp/v2/comments", COMMENT),
            ("POST /?rest_route=%2Fwp%2Fv2%2Fcomments", COMMENT),
            ("GET /?s=x", SEARCH),
            ("GET /page/2/?s=x", SEARCH),
            ("GET /category/news/?paged=2&s=x", SEARCH),
            ("GET /?+s=x", SEARCH),
            ("GET /?%73%00x=x", SEARCH),
            ("GET /?s[]=x", SEARCH),
            ("GET /feed/?s=x", SEARCH),
            ("GET /robots.txt?s=x", SEARCH),
            ("GET /wp-content/uploads/missing.jpg?s=x Accept image/*", SEARCH),
            ("HEAD /?s=x", SEARCH),
            ("OPTIONS /?s=x Access-Control-Request-Method GET", SEARCH),
            ("GET /?s=x Sec-Purpose prefetch", SEARCH),
            ("GET /search/x/feed/rss2/", SEARCH),
            ("GET /index.php/search/x", SEARCH),
            ("POST /", SEARCH),
            ("POST /story/", SEARCH),
            ("POST /wp-admin/missing/", SEARCH),
            ("POST /x/wp-admin", SEARCH),
            ("POST /index.php/wp-cron.php", SEARCH),
            ("POST /index.php/wp-admin/admin-ajax.php", SEARCH),
            ("POST /blog/wp-admin/admin-ajax.php", PAGE),
            ("GET /wp-json/wp/v2/users/me Content-Type application/json", PAGE),
            ("GET /wp-json/wp/v2/users/me Content-Type application/json Authorization Basic", 20),
            ("GET /wp-json/wp/v2/search?search=x", SEARCH),
            ("GET /wp-json/wp/v2/posts?search=x", SEARCH),
            ("GET /?rest_route=/wp/v2/search", SEARCH),
            ("GET /?rest.route=/WP/v2/Search/", SEARCH),
            ("POST /wp-json/wp/v2/posts?_method=GET", SEARCH),
            ("POST /wp-json/wp/v2/posts X-HTTP-Method-Override get", SEARCH),
            ("GET /", PAGE),
            ("GET /story/", PAGE),
            ("GET /wp-login.php", PAGE),
            ("GET /wp-json/wp/v2/posts", PAGE),
            ("POST /wp-json/wp/v2/posts/1 X-HTTP-Method-Override PUT", PAGE),
            ("POST /wp-admin/admin-ajax.php", PAGE),
            ("POST /wp-cron.php", PAGE),
        ],
    );
}

#[test]
fn the_news_policy_knows_wordpresss_own_urls() {
    assert_quotas(
        "news",
        &[
            ("POST /xmlrpc.php", LOGIN),
            ("POST /wp-trackback.php", COMMENT),
            ("GET /page/2/?s=x", SEARCH),
            ("GET /wp-json/wp/v2/search?search=x", SEARCH),
            ("GET /?rest_route=/wp/v2/search", SEARCH),
        ],
    );
}

#[test]
fn a_search_in_the_body_of_a_get_does_not_reach_the_api() {
    let origin = site();
    let node = shipped("wordpress", &origin, "");
    let read = node.get("/wp-json/wp/v2/posts").header("Content-Type", "application/json");
    let mut chunked = read.connect().unwrap();

    chunked
        .write([read.clone().header("Transfer-Encoding", "chunked").bytes(), b"2\r\n{}\r\n0\r\n\r\n".into()].concat())
        .unwrap();

    assert_eq!([chunked.response().unwrap().status, read.clone().body("{}").status(), read.status()], [413, 413, 200]);
    assert_eq!(origin.count(), 1);
}

#[test]
fn pages_and_images_are_cached_and_nothing_personal_is() {
    let origin = site();
    let node = shipped("wordpress", &origin, "");
    let table = [
        ("/story/", "_ga=1; wordpress_test_cookie=1", true),
        ("/feed/", "", true),
        ("/index.php/story/", "", true),
        ("/?p=1", "", true),
        ("/wp-content/uploads/a.jpg", "wordpress_logged_in_1=secret", true),
        ("/wp-includes/page.js?p=1", "comment_author_1=secret", true),
        ("/a/", "wordpress_logged_in_1=secret", false),
        ("/b/", "wp-postpass_1=secret", false),
        ("/c/", "comment.author.email.1=secret", false),
        ("/d/", "comment author_1=secret", false),
        ("/e/", "comment[author_1=secret", false),
        ("/f/", "comment%5Fauthor_1[]=secret", false),
        ("/g/", "PHPSESSID=secret", false),
        ("/h/?preview=true", "", false),
        ("/i/?unapproved=1&moderation-hash=1", "", false),
        ("/wp-login.php", "", false),
        ("/wp-admin/", "", false),
        ("/wp-json/wp/v2/posts", "", false),
    ];
    for (number, (target, cookie, is_stored)) in table.into_iter().enumerate() {
        let request = node.get(target).from(&format!("127.1.{number}.1"));
        request.clone().header("Cookie", cookie).send();

        let next = request.send();

        assert_eq!(next.header("cache-status").is_some_and(|status| status.contains("hit")), is_stored, "{target}");
        assert!(!next.text().contains("secret"), "{target}");
    }
}

#[test_case("news", 30)]
#[test_case("WordPress", 30)]
#[test_case("api", 60)]
fn each_policy_runs_without_a_file_and_prints_one_that_has_no_warning(policy: &str, quota: u64) {
    let (origin, folder) = (site(), Arc::new(TempDir::new().unwrap()));
    let printed = tanggul().args(["init", "--policy", policy]).output().unwrap();
    std::fs::write(folder.path().join("printed.yaml"), printed.stdout).unwrap();
    let checked = tanggul().args(["check", "-c"]).arg(folder.path().join("printed.yaml")).output().unwrap();
    let arguments = ["--upstream", &origin.url(), "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"];

    let node = Node::launch(tanggul().args(["run", "--policy", policy]).args(arguments), folder);

    assert!(checked.status.success() && checked.stderr.is_empty(), "{checked:?}");
    assert_eq!(node.get("/story").send().number("x-ratelimit-limit"), quota);
}

#[test]
fn an_unknown_policy_is_told_the_known_ones() {
    let output = tanggul().args(["init", "--policy", "wordpres"]).output().unwrap();

    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("wordpress"), "{output:?}");
}
