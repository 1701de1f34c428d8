//! Who the kernel is to drop, and for how long.

use super::Site;
use crate::engine::{DropList, SECOND, Sighting};

const PEER: &str = "203.0.113.7";

fn banned_for(seconds: u64) -> (Site, DropList) {
    let site = Site::limited("{rate: 1/s}", "");
    site.engine.bans.decree("203.0.113.0/24".parse().unwrap(), seconds * SECOND, "test", site.now.get());
    (site, DropList::default())
}

/// The seconds for which it is then newly dropped.
fn knock(site: &Site, list: &DropList, times: usize) -> Option<u64> {
    for _ in 0..times {
        list.note_connection(&site.engine, &site.policy, PEER.parse().unwrap(), site.now.get());
    }
    list.review(&site.engine, &site.policy, site.now.get()).added.first().map(|(_, seconds)| *seconds)
}

#[test]
fn it_takes_ten_connections_in_ten_seconds() {
    let (site, list) = banned_for(3600);

    assert_eq!(knock(&site, &list, 9), None);
    site.wait(10.0);
    assert_eq!(knock(&site, &list, 9), None);
    assert_eq!(knock(&site, &list, 1), Some(299));
}

#[test]
fn a_drop_ends_before_its_ban() {
    let dropped_for = [1, 2, 60].map(banned_for).map(|(site, list)| knock(&site, &list, 10));

    assert_eq!(dropped_for, [None, Some(1), Some(59)]);
}

#[test]
fn a_reader_on_an_open_connection_ends_the_drop_for_ten_minutes() {
    let (site, list) = banned_for(3600);
    knock(&site, &list, 10).unwrap();

    site.engine.addresses.note(format!("{PEER}/32").parse().unwrap(), Sighting::Reader, site.now.get());

    assert_eq!((knock(&site, &list, 10), list.len()), (None, 0));
    site.wait(600.0);
    assert!(knock(&site, &list, 10).is_some());
}
