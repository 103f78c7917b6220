// SPDX-License-Identifier: GPL-2.0

//! Turns sections into the module's entries.
//!
//! Taking a path from an entry releases the changes that wait for it, which may then run twice. So a
//! section keeps all that its entries have, until the administrator changes its addresses or adapters.

use super::{Facts, Reach};
use crate::{
    config::{words::MAX_PATHS, Options, Section},
    kernel::{self, Pair, Status},
    text,
};
use anyhow::{ensure, Result};
use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

/// The module's limits for `server`, for the text of any file, and for its own number of transports.
const MAX_SERVERS: usize = 96;
const MAX_TEXT_LEN: usize = 4000;
const MOST_DEFAULT_TRANSPORTS: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub name: String,
    /// An entry that was made by other means has none.
    pub section: Option<String>,
    pub servers: BTreeSet<IpAddr>,
    pub paths: BTreeSet<Pair>,
    pub exports: Vec<String>,
    pub options: Options,
}

/// A section's further entries are called `SECTION@ADDRESS`.
fn section_of(entry: &str) -> &str {
    match entry.rsplit_once('@') {
        Some((section, address)) if address.parse::<IpAddr>().is_ok() => section,
        _ => entry,
    }
}

impl From<&kernel::Entry> for Entry {
    fn from(old: &kernel::Entry) -> Self {
        Self {
            name: old.name.clone(),
            section: old.managed.then(|| section_of(&old.name).to_owned()),
            servers: old.server.iter().copied().collect(),
            paths: old.paths.iter().map(|path| path.pair).collect(),
            exports: Vec::new(),
            options: Options {
                tos: old.tos.map(u32::from),
                transports: (old.transports_set != Some(false)).then_some(old.transports as u32),
                ..Options::default()
            },
        }
    }
}

impl Entry {
    pub fn default_transports(&self) -> usize {
        self.paths.len().clamp(1, MOST_DEFAULT_TRANSPORTS)
    }

    /// What it has more of than the module takes.
    pub fn excess(&self) -> Option<String> {
        let (paths, servers) = (self.paths.len(), self.servers.len());
        Some(match text::join(&self.paths, "\n").len() {
            _ if paths > MAX_PATHS => format!("{paths} paths, and the most is {MAX_PATHS}"),
            _ if servers > MAX_SERVERS => {
                format!("{servers} servers, and the most is {MAX_SERVERS}")
            }
            len if len >= MAX_TEXT_LEN => {
                format!("paths that take over {MAX_TEXT_LEN} bytes to write")
            }
            _ => return None,
        })
    }
}

#[derive(Debug, Default)]
pub struct Plan {
    pub entries: Vec<Entry>,
    /// What the host lacks for sections that are not in effect yet.
    pub missing: Vec<String>,
    pub warnings: Vec<String>,
}

/// Adds what `reach` has to the entries that `section` keeps.
fn extend(section: &Section, reach: &Reach, mut entries: Vec<Entry>) -> Vec<Entry> {
    for &server in &reach.servers {
        // Without `remote`, an address must not share an entry with paths to another one.
        let is_allowed = |path: &Pair| section.has_remotes() || path.remote == server;
        let paths: Vec<_> = reach.paths.iter().copied().filter(is_allowed).collect();
        let may_join =
            |e: &Entry| section.has_remotes() || (paths.is_empty() && e.paths.is_empty());
        if !section.has_remotes() && !paths.is_empty() {
            // Its adapter may have come late.
            let is_shared = |e: &&mut Entry| e.paths.is_empty() && e.servers.len() > 1;
            for entry in entries.iter_mut().filter(is_shared) {
                entry.servers.remove(&server);
            }
        }
        let own = entries.iter().position(|e| e.servers.contains(&server));
        let at = own
            .or(entries.iter().position(may_join))
            .unwrap_or_else(|| {
                let name = match entries.iter().any(|e| section.is_called(&e.name)) {
                    true => format!("{}@{server}", section.name),
                    false => section.name.clone(),
                };
                entries.push(Entry {
                    name,
                    ..Entry::default()
                });
                entries.len() - 1
            });
        entries[at].servers.insert(server);
        entries[at].paths.extend(paths);
    }
    entries
}

/// Which section has which address. Those of entries that were made by other means have `None`.
type Owners = BTreeMap<IpAddr, Option<usize>>;

fn claim(sections: &[Section], reaches: &[Reach], kernel: &Status) -> Result<Owners> {
    let foreign = || kernel.entries.iter().filter(|entry| !entry.managed);
    let mut owners: Owners = foreign()
        .flat_map(|e| &e.server)
        .map(|&a| (a, None))
        .collect();
    let mut mistakes = Vec::new();
    for (index, (section, reach)) in sections.iter().zip(reaches).enumerate() {
        if foreign().any(|other| other.name == section.name) {
            mistakes.push(section.origin.says(format_args!(
                "an entry '{}' was made by other means; remove that, or rename the section",
                section.name
            )));
            continue;
        }
        for &server in &reach.servers {
            let owner = match (owners.insert(server, Some(index)), kernel.entry_for(server)) {
                (Some(Some(other)), _) => format!("[{}]", sections[other].name),
                (Some(None), Some(entry)) => {
                    format!("the entry '{}', which was made by other means,", entry.name)
                }
                _ => continue,
            };
            mistakes.push(section.server.origin.says(format_args!(
                "{owner} has the server {server} already; keep only one of the two"
            )));
        }
    }
    ensure!(mistakes.is_empty(), mistakes.join("\n"));
    Ok(owners)
}

impl Facts {
    /// The entries for `sections`, beside those of `kernel` that were made by hand. `before` has the
    /// sections that were last applied.
    pub fn plan(&self, sections: &[Section], before: &[Section], kernel: &Status) -> Result<Plan> {
        let mut reaches: Vec<_> = sections.iter().map(|section| self.reach(section)).collect();
        let mut owners = claim(sections, &reaches, kernel)?;
        let is_unchanged = |index: usize| {
            before
                .iter()
                .any(|old| sections[index].asks_for_paths_of(old))
        };
        let managed = || kernel.entries.iter().filter(|old| old.managed);

        let mut kept = vec![Vec::new(); sections.len()];
        for old in managed() {
            let called = |name| sections.iter().position(|section| section.is_called(name));
            let index = called(&old.name).or_else(|| called(section_of(&old.name)));
            let Some(index) = index.filter(|&index| is_unchanged(index)) else {
                continue;
            };
            for &server in &old.server {
                // DNS may have given the address to another section, which must wait for the unmount.
                let is_mounted = kernel.transports.iter().any(|t| t.server == server);
                let stays = |owner: &Option<usize>| is_mounted && owner.is_some_and(is_unchanged);
                if owners.get(&server).is_none_or(stays) {
                    owners.insert(server, Some(index));
                }
            }
            let mut entry = Entry::from(old);
            entry.servers.retain(|server| owners[server] == Some(index));
            kept[index].push(entry);
        }

        let (mut plan, mut mistakes) = (Plan::default(), Vec::new());
        for (index, (section, kept)) in sections.iter().zip(kept).enumerate() {
            let reach = &mut reaches[index];
            reach.servers.extend(self.mounted_by_name(section));
            reach
                .servers
                .retain(|&server| *owners.entry(server).or_insert(Some(index)) == Some(index));
            let mut entries = extend(section, reach, kept.clone());
            let excess = entries.iter().find_map(Entry::excess);
            let excess = excess.map(|what| {
                section
                    .origin
                    .says(format_args!("[{}] gives {what}", section.name))
            });
            if kept.is_empty() {
                plan.missing.append(&mut reach.missing);
                mistakes.extend(excess.map(|excess| excess + "; list fewer addresses or adapters"));
            } else {
                plan.warnings.append(&mut reach.missing);
                if let Some(excess) = excess {
                    plan.warnings
                        .push(excess + "; it gets no more until its addresses are edited");
                    entries = kept;
                }
            }
            for mut entry in entries {
                // A change of case in a section's name must not cost the entry its counters.
                let is_it = |name: &str| name.to_lowercase() == entry.name.to_lowercase();
                if plan.entries.iter().any(|other| is_it(&other.name)) {
                    mistakes.push(section.origin.says(format_args!(
                        "another section has an entry '{}'; rename one of the two",
                        entry.name
                    )));
                }
                if let Some(old) = managed().find(|old| is_it(&old.name)) {
                    entry.name.clone_from(&old.name);
                }
                plan.entries.push(Entry {
                    section: Some(section.name.clone()),
                    exports: section.exports.clone(),
                    options: section.options.clone(),
                    ..entry
                });
            }
        }
        ensure!(mistakes.is_empty(), mistakes.join("\n"));
        Ok(plan)
    }
}
