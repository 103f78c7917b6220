// SPDX-License-Identifier: GPL-2.0

//! Turns sections into entries: resolves the names, and pairs adapters with the server's addresses.

mod pairing;
#[cfg(test)]
mod tests;

use crate::{
    config::{
        words::{self, Local, Remote, MAX_PATHS},
        List, Options, Section,
    },
    host::{Host, Interface},
    kernel::{Pair, Status},
    mounts::{split_source, Mount},
    parallel, text,
};
use anyhow::{bail, Result};
use pairing::{pair_up, Source};
use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, ToSocketAddrs},
};

/// The module's limits for `server`, and for the text of any file.
const MAX_SERVERS: usize = 96;
const MAX_TEXT_LEN: usize = 4000;

/// The addresses of each name, or why it has none.
pub type Names = BTreeMap<String, Result<BTreeSet<IpAddr>, String>>;

#[derive(Debug)]
pub struct Entry {
    pub name: String,
    pub servers: BTreeSet<IpAddr>,
    pub paths: BTreeSet<Pair>,
    pub options: Options,
    /// What the section names and the host lacks. It may yet come.
    pub missing: Vec<String>,
    /// Its paths may only stand in for those of an adapter that has yet to come.
    pub needs_default_route: bool,
}

/// What a plan goes by.
pub struct Facts {
    pub host: Host,
    pub names: Names,
    pub mounts: Vec<Mount>,
}

pub fn resolve(name: &str) -> Result<BTreeSet<IpAddr>, String> {
    let found = (name, 0)
        .to_socket_addrs()
        .map_err(|error| error.to_string())?;
    let addresses = found.map(|socket| socket.ip().to_canonical());
    Ok(addresses
        .filter(|&address| words::is_usable(address))
        .collect())
}

/// Asks for all at once, so that a name server that does not answer is waited for only once.
pub fn resolve_all(sections: &[Section]) -> Names {
    let remotes = sections
        .iter()
        .flat_map(|s| s.server.items.iter().chain(&s.remote.items));
    let names: BTreeSet<_> = remotes.filter_map(Remote::name).collect();
    let found = parallel::map(names.iter().copied(), resolve);
    names.into_iter().map(str::to_owned).zip(found).collect()
}

impl Facts {
    fn addresses(&self, list: &List<Remote>, missing: &mut Vec<String>) -> BTreeSet<IpAddr> {
        let mut addresses = BTreeSet::new();
        for remote in &list.items {
            match remote {
                Remote::Address(address) => _ = addresses.insert(*address),
                Remote::Name(name) => match &self.names[name] {
                    Ok(found) => addresses.extend(found),
                    Err(why) => missing.push(list.origin.says(format_args!(
                        "cannot resolve '{name}' ({why}); check its spelling with 'getent ahosts {name}'"
                    ))),
                },
            }
        }
        addresses
    }

    fn usable(&self) -> impl Iterator<Item = &Interface> {
        self.host
            .interfaces
            .iter()
            .filter(|interface| interface.is_usable())
    }

    fn adapters(&self) -> String {
        let describe = |i: &Interface| format!("{} ({})", i.name, text::join(&i.addresses, ", "));
        match text::join(self.usable().map(describe), ", ") {
            none if none.is_empty() => {
                "no interface has both RDMA and an address: see 'rdma link'".into()
            }
            some => format!("RDMA is on {some}"),
        }
    }

    fn sources(&self, word: usize, local: &Local) -> Result<Vec<Source<'_>>, String> {
        let mut sources = Vec::new();
        for interface in &self.host.interfaces {
            let addresses = interface.addresses.iter();
            let groups: Vec<_> = match local {
                Local::Name(name) if interface.answers_to(name) => {
                    vec![addresses.copied().collect()]
                }
                Local::Name(_) => continue,
                Local::Subnet(subnet) => addresses
                    .filter(|a| subnet.contains(a.address))
                    .map(|a| vec![*a])
                    .collect(),
                Local::Addresses(first, last) => {
                    let chosen = addresses.filter(|a| (*first..=*last).contains(&a.address));
                    chosen.map(|a| vec![*a]).collect()
                }
            };
            sources.extend(groups.into_iter().map(|addresses| Source {
                interface,
                addresses,
                word: Some(word),
            }));
        }
        let cause = match (sources.first(), local) {
            (None, Local::Name(_)) => format!("there is no interface or RDMA device '{local}'"),
            (None, _) => format!("this host has no address {local}"),
            (Some(first), _) if first.interface.ports.is_empty() => {
                format!("{} has no RDMA device", first.interface.name)
            }
            (Some(first), _) => format!("{} has no address", first.interface.name),
        };
        sources.retain(|source| source.interface.is_usable());
        if sources.is_empty() {
            return Err(format!("{cause}; {}", self.adapters()));
        }
        Ok(sources)
    }

    pub fn entry(&self, section: &Section) -> Entry {
        let mut missing = Vec::new();
        let servers = self.addresses(&section.server, &mut missing);
        let (locals, mut sources, mut named) = (&section.local, Vec::new(), Vec::new());
        for (word, local) in locals.items.iter().enumerate() {
            match self.sources(word, local) {
                Ok(found) => {
                    named.push((
                        local,
                        found
                            .iter()
                            .flat_map(|s| s.addresses.clone())
                            .collect::<Vec<_>>(),
                    ));
                    sources.extend(found);
                }
                Err(why) => missing.push(locals.origin.says(why)),
            }
        }
        if locals.items.is_empty() {
            sources.extend(self.usable().map(|interface| Source {
                interface,
                addresses: interface.addresses.clone(),
                word: None,
            }));
        }

        let (list, remotes) = match section.remote.items[..] {
            [] => (&section.server, servers.clone()),
            _ => (
                &section.remote,
                self.addresses(&section.remote, &mut missing),
            ),
        };
        let pair_with = |takes_default| {
            // Both families would give each link twice, and exports would have to admit both.
            let is_first = |remote: &IpAddr| remote.is_ipv4() || !section.remote.items.is_empty();
            let (first, second) = remotes.iter().copied().partition(is_first);
            let paths = pair_up(&sources, &first, takes_default);
            if paths.is_empty() {
                pair_up(&sources, &second, takes_default)
            } else {
                paths
            }
        };
        // A server's name may also have an address that is not for RDMA.
        let needed = |paths: &BTreeSet<Pair>| -> Vec<_> {
            let is_unreached = |remote: &&IpAddr| paths.iter().all(|path| path.remote != **remote);
            let needs_all = paths.is_empty() || !section.remote.items.is_empty();
            remotes
                .iter()
                .filter(|_| needs_all)
                .filter(is_unreached)
                .collect()
        };
        let needs_default_route = !needed(&pair_with(false)).is_empty();
        let paths = pair_with(needs_default_route);

        // What follows from another cause is not worth a line.
        if missing.is_empty() {
            let unreached = text::join(needed(&paths), ", ");
            if !unreached.is_empty() || paths.is_empty() {
                missing.push(list.origin.says(format_args!(
                    "no adapter has a route to {unreached}; correct it or add a route; {}",
                    self.adapters()
                )));
            }
            for (local, addresses) in named.into_iter().filter(|_| !paths.is_empty()) {
                if !paths
                    .iter()
                    .any(|path| addresses.iter().any(|a| a.address == path.local))
                {
                    missing.push(locals.origin.says(format_args!(
                        "{local} has no route to any address of the server; \
                         add one in its subnet to remote, or add a route"
                    )));
                }
            }
        }
        Entry {
            name: section.name.clone(),
            servers,
            paths,
            options: section.options.clone(),
            missing,
            needs_default_route,
        }
    }

    /// Other addresses by which the server of `section` is mounted, or may be.
    fn aliases(&self, section: &Section, entry: &Entry) -> Vec<IpAddr> {
        // DNS may give each caller another address of the server. But if the paths come from DNS
        // too, they may by now lead to another machine than the one that is mounted.
        let remotes = &section.remote.items;
        let has_fixed_paths = !remotes.is_empty() && remotes.iter().all(|r| r.name().is_none());
        let is_ours = |mount: &&Mount| {
            let name = Remote::Name(split_source(&mount.source).0);
            has_fixed_paths && section.server.items.contains(&name)
        };
        let mounted = self
            .mounts
            .iter()
            .filter(is_ours)
            .filter_map(|mount| mount.server);
        let mounted = mounted.filter(|&address| words::is_usable(address));
        mounted
            .chain(entry.paths.iter().map(|path| path.remote))
            .collect()
    }

    /// The entries for `sections`, beside those of `kernel` that were made by hand.
    pub fn plan(&self, sections: &[Section], kernel: &Status) -> Result<Vec<Entry>> {
        let mut entries: Vec<_> = sections.iter().map(|section| self.entry(section)).collect();
        // A change of case in a section's name must not cost the entry its counters.
        for entry in &mut entries {
            let mut known = kernel.entries.iter().filter(|old| old.managed);
            if let Some(old) =
                known.find(|old| old.name.to_lowercase() == entry.name.to_lowercase())
            {
                entry.name.clone_from(&old.name);
            }
        }
        let (mut mistakes, mut owners) = (Vec::new(), BTreeMap::new());
        let foreign = || kernel.entries.iter().filter(|entry| !entry.managed);
        for entry in foreign() {
            let owner = format!("the entry '{}', which was made by other means,", entry.name);
            owners.extend(entry.server.iter().map(|&server| (server, owner.clone())));
        }

        for (section, entry) in sections.iter().zip(&entries) {
            if foreign().any(|other| other.name == entry.name) {
                mistakes.push(section.origin.says(format_args!(
                    "an entry '{}' was made by other means; remove that, or rename the section",
                    entry.name
                )));
                continue;
            }
            for &server in &entry.servers {
                if let Some(owner) = owners.insert(server, format!("[{}]", entry.name)) {
                    mistakes.push(section.server.origin.says(format_args!(
                        "{owner} has the server {server} already; keep only one of the two"
                    )));
                }
            }
            let (paths, servers) = (entry.paths.len(), entry.servers.len());
            let excess = match text::join(&entry.paths, "\n").len() {
                _ if paths > MAX_PATHS => format!("{paths} paths, and the most is {MAX_PATHS}"),
                _ if servers > MAX_SERVERS => {
                    format!("{servers} servers, and the most is {MAX_SERVERS}")
                }
                len if len >= MAX_TEXT_LEN => {
                    format!("paths that take over {MAX_TEXT_LEN} bytes to write")
                }
                _ => continue,
            };
            mistakes.push(section.origin.says(format_args!(
                "[{}] gives {excess}; list fewer addresses or adapters",
                entry.name
            )));
        }
        if !mistakes.is_empty() {
            bail!(mistakes.join("\n"));
        }

        for (section, entry) in sections.iter().zip(&mut entries) {
            for alias in self.aliases(section, entry) {
                if entry.servers.len() < MAX_SERVERS && !owners.contains_key(&alias) {
                    owners.insert(alias, String::new());
                    entry.servers.insert(alias);
                }
            }
        }
        Ok(entries)
    }
}
