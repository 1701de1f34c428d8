//! Readers behind one address, what requests cost, the shipped policies on real sites' URLs, and Tanggul's own pages.

mod costs;
mod pages;
mod readers;
mod wordpress;

use crate::support::{Node, Origin, Received, Reply, Request, tanggul};

const CARRIER: &str = "127.0.9.9";

/// It answers as WordPress does: a page for whatever it lacks, and a 200 for a wrong password.
fn site() -> Origin {
    Origin::new(answer)
}

fn answer(request: &Received) -> Reply {
    let (path, cookie) = (request.target.split('?').next().unwrap(), request.header("cookie").unwrap_or_default());
    let page = |status| Reply::new(status, format!("<h1>News</h1>{cookie}")).header("Content-Type", "text/html");
    match path {
        _ if request.method == "OPTIONS" => {
            Reply::new(204, "").header("Access-Control-Allow-Origin", "*").header("Access-Control-Allow-Headers", "*")
        }
        _ if path.contains("missing") => page(404).header("Cache-Control", "no-cache"),
        _ if path.ends_with(".jpg") || path == "/_next/image" => {
            Reply::new(200, "JFIF").header("Content-Type", "image/jpeg")
        }
        _ if path.starts_with("/v1") => Reply::new(200, "{}")
            .header("Access-Control-Allow-Origin", "*")
            .header("Access-Control-Expose-Headers", "X-Total"),
        _ if request.body == b"pwd=right" => page(302).header("Set-Cookie", "wordpress_logged_in_1=editor; path=/"),
        _ if request.body == b"reauth=1" => page(200).header("Set-Cookie", "wordpress_logged_in_1=%20; Max-Age=0"),
        _ if path == "/" || path.contains("cached") => page(200).header("Cache-Control", "max-age=3600"),
        _ => page(200),
    }
}

/// The file that `tanggul init` prints, on loopback and with an easy challenge. Each rate is slowed to an hour, so that
/// only the bursts count.
fn shipped(policy: &str, origin: &Origin, more: &str) -> Node {
    let printed = tanggul().args(["init", "--policy", policy, "--upstream", &origin.url()]).output().unwrap();
    let changes = [
        ("0.0.0.0:8080", "127.0.0.1:0"),
        ("127.0.0.1:9480", "127.0.0.1:0"),
        ("path: \"-\"", "path: access.log"),
        ("{mode: auto}", "{mode: auto, challenge_bits: 8}"),
        ("rate: 5/s", "rate: 5/h"),
        ("/m\n", "/h\n"),
        ("/m,", "/h,"),
        ("delay: 5s", "delay: 1ms"),
        ("sustained_for: 3s", "sustained_for: 0s"),
    ];
    let file =
        changes.iter().fold(String::from_utf8(printed.stdout).unwrap(), |file, (old, new)| file.replace(old, new));
    Node::start(origin, &(file + more))
}

/// How many of `times` requests in a row are not turned away.
fn served(request: &Request, times: usize) -> usize {
    request.statuses(times).into_iter().filter(|status| ![429, 503].contains(status)).count()
}

fn bans(node: &Node) -> f64 {
    node.metric("tanggul_bans_total")
}
