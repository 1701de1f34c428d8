//! The two files in docs/from-nginx.md, side by side: real nginx, and its translation.

use std::net::SocketAddr;

use super::try_offline;
use crate::support::tls::{Authority, TlsClient};
use crate::support::{Node, Origin, Process, Request, Response, free_port};

const PAGE: &str = include_str!("../../../docs/from-nginx.md");
const SITE: &str = "www.news.example";
const FIREFOX: &str = "Mozilla/5.0 Firefox/140.0";
const OFFICE: [&str; 2] = ["192.0.2.7", "2001:db8:1::7"];
const BLOCKED: &str = "198.51.100.7";
const TARGETS: &str = "/ /articles/1?a=b /read/7 /read/7?from=x&y=%20 /read/7/ /read/x //read/7 /read/%37 /rss /rss?x=1 \
    /tag/banjir /tag/banjir/page/2?x=1 /forum/ /forum/topic/1 /ping /.env /.git/config /a/.htaccess /%2egit/HEAD \
    /.well-known/security.txt /xmlrpc.php //xmlrpc.php /%78mlrpc.php /a/../xmlrpc.php /wp-admin/ /wp-admin/users.php \
    /wp-admin/admin-ajax.php /wp-admin/admin-ajax.php/../users.php /wp-admin%2fusers.php /wp-login.php \
    /wp-content/uploads/a.jpg /wp-content/uploads/2026/a.php /wp-content/uploads/A.PHP /search?q=x /api/stories";

fn first_block(language: &str) -> &'static str {
    PAGE.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0
}

/// Each has a plain listener and one with TLS.
struct Pair {
    nginx: [SocketAddr; 2],
    node: Node,
    _running: (Process, Origin),
    requests: std::cell::Cell<u32>,
}

impl Pair {
    /// Only the ports are changed. Nothing listens on the API's.
    fn start() -> Self {
        let (origin, authority) = (Origin::ok(), Authority::create());
        let (folder, nginx) =
            (authority.folder.path(), [(); 2].map(|()| SocketAddr::from(([127, 0, 0, 1], free_port()))));
        let down = format!("127.0.0.1:{}", free_port());
        let local =
            |text: &str| text.replace("127.0.0.1:3000", &origin.address.to_string()).replace("127.0.0.1:4000", &down);
        let http = local(first_block("nginx")).replace("listen 80", &format!("listen {}", nginx[0]));
        let http = http.replace("listen 443", &format!("listen {}", nginx[1]));
        authority.issue("site", SITE);
        std::fs::create_dir(folder.join("pages")).unwrap();
        for (name, text) in [
            ("blocked.conf", "198.51.100.0/24 1;\n"),
            ("pages/down.html", "<h1>Down</h1>"),
            ("pages/closed.html", "<h1>Closed</h1>"),
        ] {
            std::fs::write(folder.join(name), text).unwrap();
        }
        let process = crate::support::nginx(folder, &http, nginx[1]);
        let yaml =
            local(first_block("yaml")).replace("0.0.0.0:80", "127.0.0.1:0").replace("0.0.0.0:443", "127.0.0.1:0");
        let node = Node::start_in(authority.folder.clone(), &origin, &yaml);
        Pair { nginx, node, _running: (process, origin), requests: 0.into() }
    }

    /// Asserts that both give the same status and Location, and returns Tanggul's answer and nginx's.
    #[track_caller]
    fn ask(&self, line: &str, client: Option<&str>, agent: &str) -> [Response; 2] {
        let (method, url) = line.split_once(' ').unwrap();
        let (scheme, rest) = url.split_once("://").unwrap();
        let (host, target) = rest.split_at(rest.find('/').unwrap());
        // A reader of its own for each request, so that no limit is met by chance.
        let number = self.requests.replace(self.requests.get() + 1);
        let client = client.map_or(std::net::Ipv4Addr::from_bits(10 << 24 | number).to_string(), str::to_owned);
        let answers = [&self.node.listeners[..], &self.nginx].map(|listeners| {
            let request = |to| {
                Request::new(to, method, target).header("Host", host).header("Accept", "text/html").for_client(&client)
            };
            let request = |to| if agent.is_empty() { request(to) } else { request(to).header("User-Agent", agent) };
            match scheme {
                "http" => request(listeners[0]).send(),
                _ => {
                    TlsClient::offering(&["http/1.1"]).connect(listeners[1], SITE).ask(&request(listeners[1])).unwrap()
                }
            }
        });
        // As a browser reads it, since nginx passes dot segments on.
        let resolved = |location| url::Url::parse(url).unwrap().join(location).unwrap();
        let [ours, theirs] = answers.each_ref().map(|answer| (answer.status, answer.header("location").map(resolved)));
        assert_eq!(ours, theirs, "{line} from {client} as {agent:?}");
        answers
    }
}

#[test]
fn the_translation_gives_the_statuses_and_locations_that_nginx_gives() {
    let (pair, mut statuses) = (Pair::start(), std::collections::BTreeSet::new());
    assert!(!try_offline(&pair.node, "check", &[]).contains("warning"));

    for target in TARGETS.split_whitespace() {
        let mut ask = |line: String, client, agent| statuses.insert(pair.ask(&line, client, agent)[0].status);
        for host in [SITE, "news.example", "shop.news.example"] {
            ask(format!("GET http://{host}{target}"), None, FIREFOX);
            for client in [None, Some(OFFICE[0]), Some(OFFICE[1]), Some(BLOCKED)] {
                ask(format!("GET https://{host}{target}"), client, FIREFOX);
            }
            ask(format!("POST https://{host}{target}"), None, FIREFOX);
        }
        for agent in ["", "sqlmap/1.8", "Mozilla/5.0 (compatible; GPTBot/1.2)", "curl/8.5"] {
            ask(format!("GET https://{SITE}{target}"), None, agent);
        }
    }

    assert_eq!(statuses.into_iter().collect::<Vec<_>>(), [200, 301, 302, 403, 410, 502, 503]);
}

#[test]
fn the_translation_gives_the_same_pages_and_refusals() {
    let pair = Pair::start();

    for (url, page) in [("www.news.example/api/a", "<h1>Down</h1>"), ("shop.news.example/", "<h1>Closed</h1>")] {
        assert_eq!(pair.ask(&format!("GET https://{url}"), None, FIREFOX).map(|answer| answer.text()), [page; 2]);
    }
    let search =
        |client| [(); 4].map(|()| pair.ask(&format!("GET https://{SITE}/search"), Some(client), FIREFOX)[0].status);
    assert_eq!([search("203.0.113.1"), search(OFFICE[0])], [[200, 200, 200, 429], [200; 4]]);
}

#[test]
fn with_the_guides_lines_nginx_behind_tanggul_names_no_inner_port_and_keeps_its_own_headers() {
    let (folder, inner) =
        (std::sync::Arc::new(tempfile::TempDir::new().unwrap()), SocketAddr::from(([127, 0, 0, 1], free_port())));
    let lines = PAGE.rsplit_once("```nginx\n").unwrap().1.split_once("```").unwrap().0;
    std::fs::create_dir(folder.path().join("archive")).unwrap();
    let http =
        format!("server {{ listen {inner}; {lines} root .; add_header Link own; add_header X-Client $remote_addr; }}");
    let _nginx = crate::support::nginx(folder.path(), &http, inner);
    let yaml = format!(
        "upstreams: {{site: 'http://{inner}'}}\nroutes: [{{upstream: site, response_headers: {{add: {{link: added}}}}}}]"
    );
    let node = Node::start_in(folder.clone(), &Origin::ok(), &yaml);

    let answer = node.get("/archive").header("Host", SITE).from("127.0.0.7").send();

    assert_eq!((answer.header("location"), answer.header("x-client")), (Some("/archive/"), Some("127.0.0.7")));
    assert_eq!(answer.all("link"), ["own", "added"]);
}
