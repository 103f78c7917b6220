// SPDX-License-Identifier: GPL-2.0

//! Whether a path carries RDMA: first by what the host shows, and then by having the module try it.

use crate::{
    configfs,
    host::{Host, Interface},
    kernel::Pair,
};
use nix::errno::Errno;
use std::path::Path;

fn port_fault(interface: &Interface) -> Option<String> {
    let name = &interface.name;
    let Some(port) = interface.ports.first() else {
        return Some(format!(
            "{name} has no RDMA device; load its RDMA driver, and see 'rdma link'"
        ));
    };
    let remedy = match (port.state.as_str(), port.physical_state.as_str()) {
        _ if interface.is_active() => return None,
        ("INIT" | "ARMED", _) => "check that a subnet manager is running".to_owned(),
        (_, "DISABLED") => {
            format!("run 'ip link set {name} up', and check the cable and the switch")
        }
        _ => "check the cable and the switch".to_owned(),
    };
    Some(format!(
        "port {} of {} is {}; {remedy}",
        port.port, port.device, port.state
    ))
}

/// `entry` is a directory in configfs. Returns the cause and the remedy of a fault.
pub fn check(host: &Host, entry: &Path, pair: Pair, port: u16) -> Result<(), String> {
    let Pair { local, remote } = pair;
    let interface = host.interface_with(local).ok_or_else(|| {
        format!("this host does not have the address {local}; give it to an interface, or correct the path")
    })?;
    let (name, mtu) = (&interface.name, interface.mtu);
    port_fault(interface).map_or(Ok(()), Err)?;
    let no_route =
        format!("{name} has no route to {remote}; add one, or use an address in its subnet");
    if !interface.has_route_to(remote) {
        return Err(no_route);
    }

    let Err(error) = configfs::write(&entry.join("check"), &format!("{pair} {port}")) else {
        return Ok(());
    };
    Err(match Errno::from_raw(error.raw_os_error().unwrap_or(0)) {
        Errno::EHOSTUNREACH => format!(
            "{remote} does not answer ARP or neighbour discovery; check the address, the cable and the VLAN"
        ),
        Errno::ETIMEDOUT => format!(
            "{remote} does not answer the connection request; \
             check its RDMA device, and that no firewall drops UDP port 4791"
        ),
        Errno::ECONNREFUSED => format!(
            "nothing listens on RDMA port {port}; on a Linux server, set rdma=y under [nfsd] in nfs.conf"
        ),
        Errno::EMSGSIZE => format!(
            "packets of full size are lost; {name} has MTU {mtu}, so give the switches and the server \
             as much, or lower it"
        ),
        _ => format!("the module cannot connect ({error}); the kernel's log has the cause and remedy"),
    })
}
