// SPDX-License-Identifier: GPL-2.0

//! `check`: tries what a mount needs over each path, without disturbing one.

pub mod arp;
mod link;
mod nfs;
mod rpc;

use crate::{
    apply,
    config::{self, words, List, Section},
    configfs::{self, Transaction},
    follow::Applied,
    host::Host,
    kernel::{Pair, Status},
    mounts::{self, split_source, Mount},
    parallel,
    plan::{self, Facts},
    text,
};
use anyhow::{ensure, Result};
use nfs::{Answer, Export};
use std::{collections::BTreeSet, fmt::Write, net::IpAddr};

const DEFAULT_PORT: u16 = 20049;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Finding {
    /// A cause and its remedy.
    Fault(String),
    Unchecked(String),
}

/// An export, and what the mounted address says of it.
struct Reference {
    name: Option<String>,
    export: Option<Export>,
    answer: Answer,
}

fn addresses_of(host: &str) -> BTreeSet<IpAddr> {
    words::address(host).map_or_else(
        || plan::resolve(host).unwrap_or_default(),
        |address| [address].into(),
    )
}

/// The paths of the server's entry. Without one, those that it would get.
fn find_entry(server: &str, kernel: &Status) -> Result<(plan::Entry, Facts)> {
    let addresses = addresses_of(server);
    let is_it = |name: &str, servers: &[IpAddr]| {
        name.to_lowercase() == server || servers.iter().any(|server| addresses.contains(server))
    };
    let known = kernel
        .entries
        .iter()
        .find(|entry| is_it(&entry.name, &entry.server));
    let sections = match known {
        Some(_) => Applied::load()?
            .map(|applied| applied.sections)
            .unwrap_or_default(),
        None => config::load(None)?,
    };
    let mut facts = apply::gather(&sections)?;
    let mut planned = sections.iter().map(|section| facts.entry(section));

    if let Some(known) = known {
        let entry = plan::Entry {
            name: known.name.clone(),
            servers: known.server.iter().copied().collect(),
            paths: known.paths.iter().map(|path| path.pair).collect(),
            options: config::Options {
                tos: known.tos.map(u32::from),
                ..Default::default()
            },
            missing: planned
                .find(|entry| entry.name == known.name)
                .map(|e| e.missing)
                .unwrap_or_default(),
            needs_default_route: false,
        };
        if !entry.paths.is_empty() || !entry.missing.is_empty() {
            return Ok((entry, facts));
        }
    }
    if let Some(entry) =
        planned.find(|e| is_it(&e.name, &Vec::from_iter(e.servers.iter().copied())))
    {
        return Ok((entry, facts));
    }
    let mut items = match known {
        Some(known) => known
            .server
            .iter()
            .copied()
            .map(words::Remote::Address)
            .collect(),
        None => words::remotes(server)?,
    };
    ensure!(!items.is_empty(), "'{server}' names no server");
    items.dedup();
    let sections = [Section {
        server: List {
            items,
            ..List::default()
        },
        ..Section::default()
    }];
    facts.names = plan::resolve_all(&sections);
    Ok((facts.entry(&sections[0]), facts))
}

/// Asks the mounted address. A mount that names no version falls back to NFS 3, and so does this.
fn reference(server: IpAddr, name: Option<&str>, is_nfs3: bool) -> Result<Reference, Finding> {
    let ask = |export: Option<Export>| {
        let answer = nfs::ask(None, server, export.as_ref())?;
        let name = name.map(str::to_owned);
        anyhow::Ok(Some(Reference {
            name,
            export,
            answer,
        }))
    };
    let with_nfs3 = |name| nfs::mount(server, name)?.map_or(Ok(None), |handle| ask(Some(handle)));
    let with_nfs4 = |name| nfs::look_up(server, name)?.map_or(Ok(None), |handle| ask(Some(handle)));
    let asked = match name {
        Some(name) if is_nfs3 => with_nfs3(name),
        Some(name) => match with_nfs4(name) {
            Ok(Some(found)) if found.answer.access.is_some() => Ok(Some(found)),
            failed => with_nfs3(name)
                .ok()
                .flatten()
                .map_or(failed, |found| Ok(Some(found))),
        },
        None => ask(None),
    };
    let what = name.unwrap_or("anything");
    match asked {
        Ok(Some(reference)) if reference.answer.access.is_some() => Ok(reference),
        Ok(_) => Err(Finding::Fault(format!(
            "{server} does not export {what} to this host; check the server's exports"
        ))),
        Err(error) => Err(Finding::Unchecked(format!(
            "the server's identity and {}, as {server} cannot be asked: {error:#}",
            name.unwrap_or("exports")
        ))),
    }
}

fn compare(pair: Pair, server: IpAddr, reference: &Reference) -> Option<Finding> {
    let Pair { local, remote } = pair;
    let (wanted, what) = (
        &reference.answer,
        reference.name.as_deref().unwrap_or("any export"),
    );
    let answer = match nfs::ask(Some(local), remote, reference.export.as_ref()) {
        Ok(answer) => answer,
        Err(error) => {
            return Some(Finding::Unchecked(format!(
                "{what}, as {remote} cannot be asked: {error:#}"
            )));
        }
    };
    Some(Finding::Fault(match answer {
        _ if answer == *wanted => return None,
        Answer {
            identity: Some(_), ..
        } if answer.identity != wanted.identity => {
            format!("{remote} is another server than {server}; take it out of the remote addresses")
        }
        Answer {
            access: None,
            identity,
        } => {
            // A handle means nothing to another server either.
            let doubt = if identity.is_none() && remote != server {
                ", or this is another server"
            } else {
                ""
            };
            format!("the server does not admit {local} to {what}{doubt}; add that address to the export")
        }
        _ => format!(
            "the server exports {what} to {local} with other options; give all addresses the same"
        ),
    }))
}

/// Uses an entry of its own, which has no server and so applies to no mount.
fn check_links(entry: &plan::Entry, host: &Host, port: u16) -> Result<Vec<Result<(), String>>> {
    let _lock = configfs::lock()?;
    configfs::uninterrupted(|| {
        let mut undone = Transaction::default();
        let directory = undone.create(&format!("check-{}", std::process::id()))?;
        undone.set(directory.join("tos"), &text::join(entry.options.tos, ""))?;
        Ok(parallel::map(&entry.paths, |&pair| {
            link::check(host, &directory, pair, port)
        }))
    })
}

fn print(
    findings: impl IntoIterator<Item = Finding>,
    indent: &str,
    out: &mut String,
) -> Result<usize> {
    let mut faults = 0;
    for finding in findings {
        faults += usize::from(matches!(finding, Finding::Fault(_)));
        match finding {
            Finding::Fault(fault) => writeln!(out, "{indent}fault: {}", text::printable(&fault))?,
            Finding::Unchecked(what) => {
                writeln!(out, "{indent}not checked: {}", text::printable(&what))?
            }
        }
    }
    Ok(faults)
}

/// Returns 1 if there is a fault.
pub fn run(source: &str, port: Option<u16>, out: &mut String) -> Result<u8> {
    configfs::need_root()?;
    configfs::load_module()?;
    let (server, export) = split_source(source.trim());
    let kernel = Status::read()?;
    let (entry, facts) = find_entry(&server, &kernel)?;

    let is_ours = |mount: &Mount| match mount.server {
        Some(address) => entry.servers.contains(&address),
        None => !addresses_of(&split_source(&mount.source).0).is_disjoint(&entry.servers),
    };
    let mounts: Vec<_> = facts
        .mounts
        .iter()
        .cloned()
        .chain(mounts::in_fstab()?)
        .filter(is_ours)
        .collect();
    let port = port
        .or(mounts.iter().find_map(|mount| mount.port))
        .unwrap_or(DEFAULT_PORT);
    let mounted = mounts
        .iter()
        .map(|m| (split_source(&m.source).1, m.version.as_deref() == Some("3")));
    let mut exports: BTreeSet<_> = mounted
        .filter(|(name, _)| export.is_none() || *name == export)
        .collect();
    if exports.is_empty() {
        exports.insert((export, false));
    }

    let links = check_links(&entry, &facts.host, port)?;
    let mut general: BTreeSet<_> = entry.missing.iter().cloned().map(Finding::Fault).collect();
    let working = entry
        .paths
        .iter()
        .zip(&links)
        .filter(|(_, link)| link.is_ok());
    let working: BTreeSet<_> = working.map(|(pair, _)| *pair).collect();
    // The address that is mounted, or would be, unless its path is broken and another's is not.
    let candidates = mounts
        .iter()
        .filter_map(|mount| mount.server)
        .chain(addresses_of(&server));
    let candidates = candidates.chain(entry.servers.iter().copied());
    let address =
        candidates.min_by_key(|&address| working.iter().all(|pair| pair.remote != address));

    let mut references = Vec::new();
    if let Some(address) = address.filter(|_| !working.is_empty()) {
        for &(name, is_nfs3) in &exports {
            match reference(address, name, is_nfs3) {
                Ok(found) => references.push((address, found)),
                Err(finding) => _ = general.insert(finding),
            }
        }
        if exports.contains(&(None, false)) {
            general.insert(Finding::Unchecked(format!(
                "exports, as none is mounted; give {server}:/EXPORT"
            )));
        }
    }
    let compared = parallel::map(&entry.paths, |&pair| -> BTreeSet<_> {
        let references = references.iter().filter(|_| working.contains(&pair));
        references
            .filter_map(|(address, reference)| compare(pair, *address, reference))
            .collect()
    });

    let mut faults = 0;
    for ((pair, link), mut findings) in entry.paths.iter().zip(links).zip(compared) {
        findings.extend(
            link.err()
                .into_iter()
                .chain(arp::fault(&facts.host, pair.local))
                .map(Finding::Fault),
        );
        let is_faulty = findings
            .iter()
            .any(|finding| matches!(finding, Finding::Fault(_)));
        let (adapter, verdict) = (
            facts.host.describe(pair.local),
            if is_faulty { "FAULT" } else { "ok" },
        );
        writeln!(
            out,
            "{}  {} -> {}  {verdict}",
            text::printable(&adapter),
            pair.local,
            pair.remote
        )?;
        faults += print(findings, "  ", out)?;
    }
    faults += print(general, "", out)?;
    let tried = text::count(entry.paths.len(), "path");
    writeln!(
        out,
        "{tried} to port {port}, {}",
        text::count(faults, "fault")
    )?;
    Ok(u8::from(faults != 0))
}
