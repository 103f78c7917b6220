// SPDX-License-Identifier: GPL-2.0

//! Where a configuration gets fewer paths or transports than in version 0.2, and the line that gives them back.

use crate::{
    config::Section,
    configfs,
    kernel::Pair,
    mounts::Mount,
    plan::{entries::Entry, Facts, Reach},
    text,
};
use std::collections::BTreeSet;

pub fn on_section(section: &Section, facts: &Facts) -> Vec<String> {
    let (
        name,
        Reach {
            servers,
            candidates,
            ..
        },
    ) = (&section.name, facts.reach(section));
    let mut notes = Vec::new();
    let remotes: BTreeSet<_> = candidates.iter().map(|pair| pair.remote).collect();
    let mounted = facts.mounts_of(&servers).filter_map(|mount| mount.server);
    let ends: BTreeSet<_> = remotes.iter().copied().chain(mounted).collect();
    if !section.has_remotes() && !remotes.is_empty() && ends.len() > 1 {
        notes.push(section.origin.says(format_args!(
            "[{name}] has no remote, so each mount keeps to its own address; if all are one server, \
             add 'remote = {}', or have 'xprtrdmactl add {}:/EXPORT' check them",
            text::join(&remotes, ", "),
            text::join(section.server.items.first(), ""),
        )));
    }
    let is_unused = |pair: Pair| facts.routed(pair.remote) != Some(pair);
    let names_adapters = !section.local.items.is_empty() || !section.paths.items.is_empty();
    if !names_adapters && candidates.iter().copied().any(is_unused) {
        let adapters = candidates
            .iter()
            .filter_map(|pair| facts.host.interface_with(pair.local));
        let adapters: BTreeSet<_> = adapters.map(|interface| &interface.name).collect();
        notes.push(section.origin.says(format_args!(
            "[{name}] has no local, so only the routing table's source is used; \
             if the exports admit all of these adapters, add 'local = {}'",
            text::join(adapters, ", ")
        )));
    }
    notes
}

pub fn on_mounts(entries: &[Entry], mounts: &[Mount]) -> BTreeSet<String> {
    let note = |mount: &Mount| {
        let server = mount.server?;
        let Some(entry) = entries.iter().find(|entry| entry.servers.contains(&server)) else {
            let leads_there = |entry: &&Entry| entry.paths.iter().any(|path| path.remote == server);
            let section = entries
                .iter()
                .filter(leads_there)
                .find_map(|e| e.section.as_ref())?;
            return Some(format!(
                "mounts of {server} have no entry, as [{section}] has that address only as the end of \
                 a path; add ', {server}' to its line 'server ='"
            ));
        };
        let count = entry.default_transports();
        if !mount.lacks_sessions() || entry.options.transports.is_some() || count == 1 {
            return None;
        }
        let remedy = match &entry.section {
            Some(section) => format!("add 'transports = {count}' to [{section}]"),
            None => {
                let file = configfs::directory(&entry.name).join("transports");
                format!("write {count} to {}", file.display())
            }
        };
        Some(format!(
            "NFS 3 and 4.0 mounts of {server} use one path at a time; to spread them, {remedy}, \
             but then a failure of any path holds up the changes that are on it"
        ))
    };
    mounts.iter().filter_map(note).collect()
}
