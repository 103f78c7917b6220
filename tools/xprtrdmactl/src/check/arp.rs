// SPDX-License-Identifier: GPL-2.0

//! Two ports in one subnet.
//!
//! Linux answers ARP for any of its addresses on any port. The server then sends one port's packets
//! to the other, whose RDMA device drops them.

use crate::{host::Host, text};
use std::{fs, net::IpAddr};

/// The kernel goes by the larger of an interface's value and that for all.
fn setting(interface: &str, name: &str) -> u32 {
    let read = |directory| {
        let text = fs::read_to_string(format!("/proc/sys/net/ipv4/conf/{directory}/{name}"));
        text.ok()?.trim().parse().ok()
    };
    read("all").max(read(interface)).unwrap_or(0)
}

pub fn fault(host: &Host, local: IpAddr) -> Option<String> {
    let sharing = host
        .interfaces
        .iter()
        .filter(|i| i.addresses.iter().any(|subnet| subnet.contains(local)));
    let names: Vec<_> = sharing.map(|interface| interface.name.as_str()).collect();
    let is_safe = |name: &&str| {
        matches!(setting(name, "arp_ignore"), 1 | 2)
            && setting(name, "arp_announce") == 2
            && setting(name, "rp_filter") != 1
    };
    (local.is_ipv4() && names.len() > 1 && !names.iter().all(is_safe)).then(|| {
        format!(
            "{} are in one subnet, so ARP mixes them up; \
             under net.ipv4.conf.all, set arp_ignore=1, arp_announce=2 and rp_filter=2",
            text::join(names, " and ")
        )
    })
}
