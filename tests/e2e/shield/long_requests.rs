//! Long polls, hung servers and clients that hang up, none of which is overload.

use super::{ROUTES, Site, in_background, press};
use crate::support::{Node, Origin, Via, eventually};

#[test]
fn long_polls_on_an_ordinary_route_shed_nobody() {
    let site = Site::start();
    let node = site.node("shield: {mode: auto}");
    assert_eq!(node.get("/").statuses(20), [200; 20]);

    let polls: Vec<_> = (0..100).map(|n| in_background(node.get(&format!("/hold/{n}")))).collect();

    eventually("the origin has every poll", || {
        assert_eq!(node.get("/").status(), 200);
        site.origin.received().iter().filter(|seen| seen.target.starts_with("/hold")).count() == 100
    });
    site.open();
    assert!(polls.into_iter().all(|poll| poll.join().unwrap() == 200));
    assert!(!node.process.output().contains("the shield is raised"));
}

#[test]
fn a_long_lived_route_takes_no_place_and_is_bounded_for_each_client() {
    let site = Site::start();
    let yaml = format!(
        "upstreams: {{site: {{servers: [{}], max_concurrent: 1, max_wait: 0s}}}}
routes: [{{match: {{paths: [/hold]}}, upstream: site, long_lived: true}}, {{upstream: site}}]",
        site.origin.url()
    );
    let node = Node::start(&site.origin, &yaml);
    let poll = |from| node.get("/hold").from(from);

    let mut polls: Vec<_> = (0..64).map(|_| in_background(poll("127.0.0.2"))).collect();
    polls.push(in_background(poll("127.0.0.3")));

    eventually("the origin has every poll", || site.origin.count() == 65);
    assert_eq!([node.get("/").status(), poll("127.0.0.2").status()], [200, 503]);
    site.open();
    assert!(polls.into_iter().all(|poll| poll.join().unwrap() == 200));
    eventually("the client may poll again", || poll("127.0.0.2").status() == 200);
}

#[test]
fn in_a_flood_a_long_lived_route_is_no_way_around_the_budget() {
    let site = Site::start();
    let yaml = format!(
        "upstreams: {{site: {{servers: [{}], max_concurrent: 1, max_wait: 25s}}}}
routes: [{{match: {{paths: [/live]}}, upstream: site, long_lived: true}}, {{upstream: site}}]
access: {{allow: [127.0.0.7]}}
shield: {{mode: auto}}",
        site.origin.url()
    );
    let node = Node::start(&site.origin, &yaml);

    press(&node);

    assert_eq!(["127.0.0.7", "127.0.0.8"].map(|from| node.get("/live").from(from).status()), [200, 503]);
}

#[test]
fn fills_abandoned_on_a_hung_server_leave_the_budget_to_the_good_one() {
    let (hung, good) = (Site::start(), Origin::ok());
    let upstreams = format!("upstreams: {{site: {{servers: [{}, {}]}}}}", hung.origin.url(), good.url());
    let node = Node::start(&good, &format!("{ROUTES}\n{upstreams}\nshield: {{mode: auto}}"));

    for number in 0..300 {
        let request = node.get(&format!("/hold/{number}"));
        let mut connection = request.connect().unwrap();
        connection.write(request.bytes()).unwrap();
        eventually("a server has it", || hung.origin.count() + good.count() > number);
    }

    assert!(good.count() >= 150);
    node.await_metric("tanggul_origin_in_flight", 0.0);
    assert!(!node.process.output().contains("the shield is raised"));
}

#[test_case::test_matrix([Via::Relay, Via::Pingora])]
fn a_request_whose_client_hangs_up_keeps_its_place_until_the_origin_answers(via: Via) {
    let site = Site::start();
    let folder = tempfile::TempDir::new().unwrap().into();
    let node = Node::start_via(via, folder, &site.origin, "shield: {mode: auto}\nroutes: [{upstream: site}]");
    let request = node.get("/hold");
    let mut connection = request.connect().unwrap();
    connection.write(request.bytes()).unwrap();
    eventually("the origin has it", || site.origin.count() == 1);

    drop(connection);

    assert_eq!((node.get("/").status(), node.metric("tanggul_origin_in_flight") >= 1.0), (200, true));
    site.open();
    node.await_metric("tanggul_origin_in_flight", 0.0);
    assert!(node.access_log(2).iter().any(|line| line["status"] == 499));
}
