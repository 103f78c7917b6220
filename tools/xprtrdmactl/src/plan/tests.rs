// SPDX-License-Identifier: GPL-2.0

use super::*;
use crate::{config, follow::Applied, host::tests::host, mounts};

const BOTH: &str = "192.0.2.2 192.0.2.1, 198.51.100.2 198.51.100.1";

fn facts() -> Facts {
    let addresses = |list: &str| Ok(list.split(' ').map(|a| a.parse().unwrap()).collect());
    let names = [
        (
            "filer",
            addresses("198.51.100.1 192.0.2.1 10.0.0.1 2001:db8:1::1"),
        ),
        ("six", addresses("10.0.0.1 2001:db8:1::1")),
        ("typo", Err("not known".to_owned())),
    ];
    Facts {
        host: host(),
        names: names
            .into_iter()
            .map(|(name, found)| (name.to_owned(), found))
            .collect(),
        mounts: Vec::new(),
    }
}

fn sections(settings: &str) -> Vec<Section> {
    config::parse(&format!("[filer]\n{settings}")).unwrap()
}

fn paths(facts: &Facts, settings: &str) -> String {
    let entry = facts.entry(&sections(settings)[0]);
    assert_eq!(entry.missing, [""; 0], "{settings}");
    text::join(entry.paths, ", ")
}

#[test]
fn adapters_are_paired_with_the_addresses_that_they_reach() {
    for (settings, expected) in [
        ("server = filer", BOTH),
        ("server = filer\nlocal = RDMA0 eth1", BOTH),
        (
            "server = filer\nlocal = 192.0.2.0/24, 198.51.100.1-200",
            BOTH,
        ),
        (
            "server = filer\nlocal = rdma1/1",
            "198.51.100.2 198.51.100.1",
        ),
        ("server = six", "2001:db8:1::2 2001:db8:1::1"),
        ("server = 10.9.0.1", "198.51.100.2 10.9.0.1"),
        (
            "server = 10.0.0.1\nremote = 203.0.113.7-8",
            "203.0.113.2 203.0.113.7, 203.0.113.2 203.0.113.8",
        ),
    ] {
        assert_eq!(paths(&facts(), settings), expected, "{settings}");
    }
}

#[test]
fn what_the_host_lacks_is_named_with_its_line() {
    for (settings, message) in [
        (
            "server = typo",
            "conf:2: cannot resolve 'typo' (not known);",
        ),
        (
            "server = 10.8.0.1",
            "conf:2: no adapter has a route to 10.8.0.1;",
        ),
        (
            "server = filer\nremote = 192.0.2.1 10.0.0.1",
            "conf:3: no adapter has a route to 10.0.0.1;",
        ),
        (
            "server = filer\nlocal = eth9",
            "conf:3: there is no interface or RDMA device 'eth9'; RDMA is on eth0",
        ),
        (
            "server = filer\nlocal = mgmt",
            "conf:3: mgmt has no RDMA device;",
        ),
        (
            "server = filer\nlocal = eth3",
            "conf:3: eth3 has no address;",
        ),
        (
            "server = filer\nlocal = 192.0.2.3",
            "conf:3: this host has no address 192.0.2.3;",
        ),
        (
            "server = filer\nlocal = eth0 dual",
            "conf:3: dual has no route to any address",
        ),
    ] {
        let missing = facts().entry(&sections(settings)[0]).missing;
        assert!(
            missing.len() == 1 && missing[0].starts_with(message),
            "{missing:?}"
        );
    }
}

#[test]
fn a_server_has_one_entry_and_an_entry_64_paths() {
    let kernel = "entry name=hand server=192.0.2.9 transports=1 resend=any managed=0";
    let kernel = Status::parse(kernel).unwrap();
    let mut facts = facts();
    facts.host.interfaces[1].addresses = vec!["192.0.2.3/24".parse().unwrap()];
    for (settings, message) in [
        (
            "server = 192.0.2.9",
            "conf:2: the entry 'hand', which was made by other means, has",
        ),
        (
            "server = filer\n[b]\nserver = 192.0.2.1",
            "conf:4: [filer] has the server 192.0.2.1",
        ),
        (
            "server = filer\n[hand]\nserver = 192.0.2.8",
            "conf:3: an entry 'hand' was made by other",
        ),
        (
            "server = filer\nremote = 192.0.2.101-133",
            "conf:1: [filer] gives 66 paths",
        ),
    ] {
        let error = facts
            .plan(&sections(settings), &kernel)
            .unwrap_err()
            .to_string();
        assert!(error.starts_with(message), "{error}");
    }
    let entries = facts
        .plan(
            &sections("server = 192.0.2.1\nremote = 192.0.2.8-9"),
            &kernel,
        )
        .unwrap();
    assert_eq!(text::join(&entries[0].servers, " "), "192.0.2.1 192.0.2.8");
}

#[test]
fn a_mount_that_dns_no_longer_names_gets_only_paths_that_dns_has_not_chosen() {
    let mut facts = facts();
    facts.mounts = mounts::parse(b"Filer:/a /a nfs4 rw,proto=rdma,addr=192.0.2.77 0 0\n");
    for (settings, applies) in [
        ("server = filer\nremote = 192.0.2.1", true),
        ("server = filer", false),
    ] {
        let entries = facts.plan(&sections(settings), &Status::default()).unwrap();
        assert_eq!(
            entries[0].servers.contains(&[192, 0, 2, 77].into()),
            applies
        );
    }
}

#[test]
fn a_default_route_is_the_last_resort() {
    // The management interface becomes a VLAN on rdma0.
    let mut facts = facts();
    let mgmt = &mut facts.host.interfaces[2];
    (mgmt.ports, mgmt.addresses) = (
        host().interfaces.remove(0).ports,
        vec!["10.1.0.2/24".parse().unwrap()],
    );
    for (settings, expected, needs_default_route) in [
        ("server = filer", BOTH, false),
        (
            "server = 192.0.2.1\nlocal = rdma0",
            "192.0.2.2 192.0.2.1",
            false,
        ),
        ("server = 10.0.0.1", "10.1.0.2 10.0.0.1", true),
        (
            "server = 10.0.0.1\nlocal = mgmt",
            "10.1.0.2 10.0.0.1",
            false,
        ),
    ] {
        assert_eq!(paths(&facts, settings), expected, "{settings}");
        assert_eq!(
            facts.entry(&sections(settings)[0]).needs_default_route,
            needs_default_route
        );
    }
}

#[test]
fn following_keeps_what_has_failed_and_drops_what_was_renumbered() {
    let after = |change: fn(&mut Facts)| {
        let mut now = facts();
        change(&mut now);
        Applied::new(Vec::new(), &facts()).fill_gaps(&mut now);
        paths(&now, "server = filer")
    };
    assert_eq!(
        after(|facts| facts.host.interfaces[1].addresses.clear()),
        BOTH
    );
    assert_eq!(after(|facts| facts.host.interfaces[1].ports.clear()), BOTH);
    assert_eq!(after(|facts| _ = facts.host.interfaces.remove(1)), BOTH);
    assert_eq!(
        after(|facts| _ = facts.names.insert("filer".into(), Err("timed out".into()))),
        BOTH
    );
    assert_eq!(
        after(|facts| facts.host.interfaces[1].addresses = vec!["198.51.100.5/24".parse().unwrap()]),
        "192.0.2.2 192.0.2.1, 198.51.100.5 198.51.100.1"
    );
}
