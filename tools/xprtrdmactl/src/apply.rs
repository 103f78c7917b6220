// SPDX-License-Identifier: GPL-2.0

//! `apply`: makes the kernel's entries match the configuration.

use crate::{
    check::arp,
    config::{self, Section},
    configfs::{self, Transaction},
    follow::Applied,
    host::Host,
    kernel::{self, Status},
    mounts,
    plan::{self, Entry, Facts},
    text,
};
use anyhow::{bail, Context, Result};
use std::{
    collections::BTreeSet,
    fmt::Write,
    fs,
    path::Path,
    thread,
    time::{Duration, Instant},
};

pub fn gather(sections: &[Section]) -> Result<Facts> {
    Ok(Facts {
        host: Host::read()?,
        names: plan::resolve_all(sections),
        mounts: mounts::mounted()?,
    })
}

fn resend(entry: &Entry) -> &'static str {
    if entry.options.is_same_source {
        "same-source"
    } else {
        "any"
    }
}

/// The entry's files. `server` comes last, as it puts the others into effect.
fn values(entry: &Entry) -> [(&'static str, String); 6] {
    [
        ("resend", resend(entry).to_owned()),
        ("tos", text::join(entry.options.tos, "")),
        ("probe", text::join(entry.options.probe, "")),
        ("transports", text::join(entry.options.transports, "")),
        ("paths", text::join(&entry.paths, "\n")),
        ("server", text::join(&entry.servers, "\n")),
    ]
}

fn is_unchanged(entry: &Entry, old: &kernel::Entry) -> bool {
    let options = &entry.options;
    let transports = options
        .transports
        .map_or(entry.paths.len().clamp(1, 16) as u64, u64::from);
    entry.servers.iter().eq(&old.server)
        && entry
            .paths
            .iter()
            .eq(old.paths.iter().map(|path| &path.pair))
        && (transports, resend(entry)) == (old.transports, &old.resend)
        && (options.tos, options.probe.map(u64::from)) == (old.tos.map(u32::from), old.probe)
}

fn stale<'a>(entries: &'a [Entry], kernel: &'a Status) -> impl Iterator<Item = &'a kernel::Entry> {
    let is_stale =
        |old: &&kernel::Entry| old.managed && entries.iter().all(|new| new.name != old.name);
    kernel.entries.iter().filter(is_stale)
}

/// Says what [`commit`] does. With `all`, that includes what it leaves as it is.
pub fn describe(entries: &[Entry], kernel: &Status, host: &Host, all: bool) -> Result<String> {
    let mut out = String::new();
    for entry in entries {
        let change = match kernel.entries.iter().find(|old| old.name == entry.name) {
            None => "new",
            Some(old) if !is_unchanged(entry, old) => "changed",
            Some(_) if all => "unchanged",
            Some(_) => continue,
        };
        let (paths, servers) = (
            text::count(entry.paths.len(), "path"),
            text::join(&entry.servers, ", "),
        );
        writeln!(
            out,
            "{}: {change}, {paths} for mounts of {servers}",
            entry.name
        )?;
        let row = |p: &kernel::Pair| {
            [
                host.describe(p.local),
                p.local.to_string(),
                format!("-> {}", p.remote),
            ]
        };
        out += &text::table(&entry.paths.iter().map(row).collect::<Vec<_>>());
    }
    for old in stale(entries, kernel) {
        writeln!(out, "{}: removed", text::printable(&old.name))?;
    }
    Ok(out)
}

/// Makes all the changes or none, `save` included. The caller holds the lock.
pub fn commit(entries: &[Entry], kernel: &Status, save: impl FnOnce() -> Result<()>) -> Result<()> {
    configfs::uninterrupted(|| {
        let mut transaction = Transaction::default();
        // An address that goes to another entry has to be free first.
        for old in kernel.entries.iter().filter(|old| old.managed) {
            let new = entries.iter().find(|new| new.name == old.name);
            let kept = old
                .server
                .iter()
                .filter(|&s| new.is_some_and(|new| new.servers.contains(s)));
            let file = configfs::directory(&old.directory).join("server");
            transaction.set(file, &text::join(kept, "\n"))?;
        }
        let drained: BTreeSet<_> = kernel.entries.iter().flat_map(|old| &old.drain).collect();
        for entry in entries {
            if kernel.entries.iter().all(|old| old.name != entry.name) {
                let directory = transaction.create(&entry.name)?;
                transaction.set(directory.join("drain"), &text::join(&drained, "\n"))?;
            }
            for (file, value) in values(entry) {
                transaction.set(configfs::directory(&entry.name).join(file), &value)?;
            }
        }
        save()?;
        transaction.keep();
        // Last, as their counters could not be brought back.
        stale(entries, kernel).try_for_each(|old| {
            let directory = configfs::directory(&old.directory);
            fs::remove_dir(&directory).with_context(|| directory.display().to_string())
        })
    })
}

/// Whether a mount could go ahead, with every adapter that the section names.
fn is_ready(section: &Section, facts: &Facts) -> bool {
    let entry = facts.entry(section);
    let interfaces = entry
        .paths
        .iter()
        .filter_map(|path| facts.host.interface_with(path.local));
    let active: Vec<_> = interfaces.map(|interface| interface.is_active()).collect();
    let needs_all = !section.local.items.is_empty();
    let is_up = active.contains(&true) && !(needs_all && active.contains(&false));
    is_up && entry.missing.is_empty() && !entry.needs_default_route
}

/// Looks until all sections are ready, or the time is over. A query can fail while devices come and go.
fn wait_for(sections: &[Section], time: Duration) -> Result<Facts> {
    let deadline = Instant::now() + time;
    let mut facts = loop {
        match gather(sections) {
            Ok(facts) if sections.iter().all(|section| is_ready(section, &facts)) => break facts,
            last if Instant::now() >= deadline => break last?,
            _ => thread::sleep(Duration::from_millis(500)),
        }
    };
    // A restart of the service must not drop what `follow` has kept.
    if let Some(applied) = Applied::load()?.filter(|applied| !applied.sections.is_empty()) {
        applied.fill_gaps(&mut facts);
    }
    Ok(facts)
}

pub fn run(
    file: Option<&Path>,
    dry_run: bool,
    wait: Option<Duration>,
    out: &mut String,
) -> Result<()> {
    let sections = config::load(file)?;
    if !dry_run {
        configfs::need_root()?;
    }
    let facts = wait.map_or_else(|| gather(&sections), |time| wait_for(&sections, time))?;
    let missing = text::join(
        sections
            .iter()
            .flat_map(|section| facts.entry(section).missing),
        "\n",
    );
    if !missing.is_empty() && wait.is_none() {
        bail!(missing);
    }
    text::warn(missing);

    if !dry_run && !sections.is_empty() {
        configfs::load_module()?;
    }
    let is_loaded = Status::read_if_loaded()?.is_some();
    let lock = (is_loaded && !dry_run).then(configfs::lock).transpose()?;
    let kernel = Status::read_if_loaded()?.unwrap_or_default();
    let entries = facts.plan(&sections, &kernel)?;
    let changes = describe(&entries, &kernel, &facts.host, true)?;
    if !dry_run {
        commit(&entries, &kernel, || Applied::new(sections, &facts).save())?;
    }
    drop(lock);

    *out += if changes.is_empty() {
        "No server is configured.\n"
    } else {
        &changes
    };
    let locals = entries
        .iter()
        .flat_map(|entry| &entry.paths)
        .map(|path| path.local);
    let faults = locals.filter_map(|local| arp::fault(&facts.host, local));
    text::warn(text::join(faults.collect::<BTreeSet<_>>(), "\n"));
    Ok(())
}
