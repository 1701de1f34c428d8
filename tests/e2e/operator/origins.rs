//! What real traffic shows of an origin: statuses, latency, and servers that fail or hang.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use tempfile::TempDir;
use test_case::test_case;

use crate::support::{Node, Origin, Reply, Via, eventually};

/// Answers nothing until its client leaves.
pub fn hung() -> Origin {
    Origin::raw(|_, stream| stream.read_to_end(&mut Vec::new()).map(drop))
}

fn in_front_of(via: Via, first: &Origin, second: &Origin) -> Node {
    let servers = format!("upstreams: {{site: {{servers: [{}, {}]}}}}", first.url(), second.url());
    Node::start_via(via, Arc::new(TempDir::new().unwrap()), first, &format!("{servers}\nroutes: [{{upstream: site}}]"))
}

fn health(origin: &Origin) -> String {
    format!(r#"tanggul_upstream_healthy{{server="{}"}}"#, origin.url())
}

#[test_case(Via::Relay)]
#[test_case(Via::Pingora)]
fn statuses_and_times_are_counted_and_logged_with_the_server_and_the_referer(via: Via) {
    let origin = Origin::new(|request| Reply::new(request.target[1..].parse().unwrap(), ""));
    let yaml = "limits: {four: 4/h}\nroutes: [{name: site, upstream: site, limits: [four]}]";
    let node = Node::start_via(via, Arc::new(TempDir::new().unwrap()), &origin, yaml);

    for target in ["/200", "/302", "/500", "/503", "/200"] {
        node.get(target).header("Referer", "https://me:secret@news.example/a@b?token=secret#secret").send();
    }

    let classes = |name: &str| [2, 3, 4, 5].map(|class| node.metric(&format!(r#"tanggul_{name},class="{class}xx"}}"#)));
    assert_eq!(classes(r#"responses_total{route="site""#), [1.0, 1.0, 1.0, 2.0]);
    assert_eq!(classes(r#"upstream_responses_total{upstream="site""#), [1.0, 1.0, 0.0, 2.0]);
    assert_eq!(
        [node.metric("tanggul_upstream_duration_seconds_count"), node.metric("tanggul_upstream_backlog")],
        [4.0, 0.0]
    );
    assert!(node.metric("process_resident_memory_bytes") > 0.0 && node.metric("process_open_fds") > 0.0);
    let log = node.access_log(5);
    assert_eq!(
        [&log[0]["upstream_server"], &log[0]["referer"]],
        [&origin.address.to_string(), "https://news.example/a@b"]
    );
    assert!(log[0]["upstream_ms"].as_f64().unwrap() <= log[0]["duration_ms"].as_f64().unwrap());
    assert!(log[4]["upstream_ms"].is_null() && log[4]["upstream_server"].is_null());
}

#[test_case(Via::Relay)]
#[test_case(Via::Pingora)]
fn a_server_that_fails_is_set_aside_while_another_is_well_and_returns_by_itself(via: Via) {
    let status = Arc::new(AtomicU16::new(500));
    let own = status.clone();
    let (sick, well) = (Origin::new(move |_| Reply::new(own.load(Relaxed), "")), Origin::ok());
    let node = in_front_of(via, &sick, &well);

    let statuses = node.get("/").statuses(100);

    assert!(statuses.iter().filter(|status| **status == 500).count() < 10, "{statuses:?}");
    assert_eq!([node.metric(&health(&sick)), node.metric(&health(&well))], [0.0, 1.0]);
    status.store(200, Relaxed);
    eventually("it is back", || node.get("/").status() == 200 && node.metric(&health(&sick)) == 1.0);
}

#[test]
fn when_all_servers_fail_all_are_still_asked() {
    let [first, second] = [(); 2].map(|()| Origin::new(|_| Reply::new(500, "")));
    let node = in_front_of(Via::Relay, &first, &second);

    assert_eq!(node.get("/").statuses(40), [500; 40]);

    assert_eq!(node.metric("tanggul_upstream_healthy"), 0.0);
    assert!(first.count() > 10 && second.count() > 10);
}

#[test_case(Via::Relay)]
#[test_case(Via::Pingora)]
fn a_server_that_hangs_is_set_aside_long_before_any_timeout(via: Via) {
    let (stuck, well) = (hung(), Origin::ok());
    let node = in_front_of(via, &stuck, &well);
    let send = |_| {
        let mut connection = node.get("/").connect().unwrap();
        connection.write(node.get("/").bytes()).unwrap();
        connection
    };

    let mut waiting: Vec<_> = (0..6).map(send).collect();
    node.await_metric("tanggul_upstream_backlog", 3.0);
    node.await_metric(&health(&stuck), 0.0);
    waiting.extend((0..20).map(send));

    eventually("all are sent", || stuck.count() + well.count() == 26);
    assert!(stuck.count() <= 5 && node.metric("tanggul_upstream_hung_seconds") >= 3.0);
}
