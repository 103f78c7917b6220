// SPDX-License-Identifier: GPL-2.0

//! Which local address goes with which remote one.

use crate::{
    host::{Interface, Subnet},
    kernel::Pair,
};
use std::{collections::BTreeSet, net::IpAddr};

/// An interface, and those of its addresses from which one is taken for each remote address.
pub struct Source<'a> {
    pub interface: &'a Interface,
    pub addresses: Vec<Subnet>,
    /// Which word of `local` has named it.
    pub word: Option<usize>,
}

impl Source<'_> {
    fn on_link(&self, remote: IpAddr) -> Option<IpAddr> {
        let subnet = self.addresses.iter().find(|subnet| subnet.contains(remote));
        Some(subnet?.address)
    }

    fn routed(&self, remote: IpAddr, takes_default: bool) -> Option<IpAddr> {
        let mut subnets = self
            .interface
            .addresses
            .iter()
            .chain(&self.interface.routes);
        let is_allowed =
            |subnet: &Subnet| takes_default || self.word.is_some() || !subnet.is_default();
        let has_route = subnets.any(|subnet| subnet.contains(remote) && is_allowed(subnet));
        let mut addresses = self.addresses.iter().map(|subnet| subnet.address);
        addresses.find(|address| has_route && address.is_ipv4() == remote.is_ipv4())
    }
}

/// A path stays within a subnet if it can. It is routed only to reach an address that is in none of
/// ours, or to give work to an adapter that the section names.
///
/// A default route is often that of a management port, so one that is not named needs `takes_default`.
pub fn pair_up(
    sources: &[Source<'_>],
    remotes: &BTreeSet<IpAddr>,
    takes_default: bool,
) -> BTreeSet<Pair> {
    let is_idle = |source: &Source<'_>| {
        remotes
            .iter()
            .all(|&remote| source.on_link(remote).is_none())
    };
    let mut pairs = BTreeSet::new();
    for source in sources {
        let mut named_with_it = sources.iter().filter(|other| other.word == source.word);
        let needs_work = source.word.is_some() && named_with_it.all(is_idle);
        for &remote in remotes {
            let may_route =
                needs_work || sources.iter().all(|other| other.on_link(remote).is_none());
            let routed = source.routed(remote, takes_default).filter(|_| may_route);
            pairs.extend(
                source
                    .on_link(remote)
                    .or(routed)
                    .map(|local| Pair { local, remote }),
            );
        }
    }
    pairs
}
