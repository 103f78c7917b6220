// SPDX-License-Identifier: GPL-2.0

//! `apply`: makes the kernel's entries match the configuration.

use crate::{
    applied::Applied,
    check::{arp, screen},
    config::{self, Section},
    configfs::{self, Transaction},
    host::Host,
    kernel::{self, Status},
    notes,
    plan::{entries::Entry, Facts},
    text,
};
use anyhow::{ensure, Context, Result};
use std::{
    collections::BTreeSet,
    fmt::Write,
    fs,
    path::Path,
    thread,
    time::{Duration, Instant},
};

/// The default is written out, as a module of version 0.2 may still be loaded, and has `any` for its own.
fn resend(entry: &Entry) -> &'static str {
    if entry.options.resends_anywhere {
        "any"
    } else {
        "same-source"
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
        .map_or(entry.default_transports() as u64, u64::from);
    entry.servers.iter().eq(&old.server)
        && entry
            .paths
            .iter()
            .eq(old.paths.iter().map(|path| &path.pair))
        && (transports, resend(entry)) == (old.transports, &old.resend)
        && old.transports_set != Some(options.transports.is_none())
        && (options.tos, options.probe.map(u64::from)) == (old.tos.map(u32::from), old.probe)
}

fn stale<'a>(entries: &'a [Entry], kernel: &'a Status) -> impl Iterator<Item = &'a kernel::Entry> {
    let is_stale =
        |old: &&kernel::Entry| old.managed && entries.iter().all(|new| new.name != old.name);
    kernel.entries.iter().filter(is_stale)
}

/// Says what [`commit`] does. With `all`, that includes what it leaves as it is.
fn describe(entries: &[Entry], kernel: &Status, host: &Host, all: bool) -> Result<String> {
    let mut out = String::new();
    for entry in entries {
        let old = kernel.entries.iter().find(|old| old.name == entry.name);
        let change = match old {
            None => "new",
            Some(old) if !is_unchanged(entry, old) => "changed",
            Some(_) if all => "unchanged",
            Some(_) => continue,
        };
        let paths = match entry.paths.len() {
            0 => "the routing table's path".to_owned(),
            count => text::count(count, "path"),
        };
        let servers = text::join(&entry.servers, ", ");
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
        for path in old.iter().flat_map(|old| &old.paths) {
            if !entry.paths.contains(&path.pair) {
                writeln!(out, "  removed: {}", path.pair.arrow())?;
            }
        }
    }
    for old in stale(entries, kernel) {
        writeln!(out, "{}: removed", text::printable(&old.name))?;
    }
    Ok(out)
}

/// Makes all the changes or none, `save` included. The caller holds the lock.
fn commit(entries: &[Entry], kernel: &Status, save: impl FnOnce() -> Result<()>) -> Result<()> {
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
    let reach = facts.reach(section);
    let interfaces = reach
        .candidates
        .iter()
        .filter_map(|path| facts.host.interface_with(path.local));
    let active: Vec<_> = interfaces.map(|interface| interface.is_active()).collect();
    let needs_all = !section.local.items.is_empty() || !section.paths.items.is_empty();
    let is_up = active.contains(&true) && !(needs_all && active.contains(&false));
    is_up && reach.missing.is_empty() && !reach.needs_default_route
}

/// Looks until all sections are ready, or the time is over. A query can fail while devices come and go.
fn wait_for(sections: &[Section], time: Duration) -> Result<Facts> {
    let deadline = Instant::now() + time;
    loop {
        match Facts::gather(sections) {
            Ok(facts) if sections.iter().all(|section| is_ready(section, &facts)) => {
                return Ok(facts)
            }
            last if Instant::now() >= deadline => return last,
            _ => thread::sleep(Duration::from_millis(500)),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Manner {
    pub is_dry_run: bool,
    /// What the host lacks is no mistake, as at boot.
    pub is_lenient: bool,
    /// Nobody has asked for this run, so it does not ask the server again about paths that were left out.
    pub is_following: bool,
}

pub struct Outcome {
    pub changes: String,
    pub warnings: Vec<String>,
}

/// Brings the entries in line with `sections`, and calls `save` as part of that. The caller holds the lock.
pub fn update(
    sections: &[Section],
    facts: &Facts,
    manner: Manner,
    save: impl FnOnce() -> Result<()>,
) -> Result<Outcome> {
    let kernel = Status::read_if_loaded()?.unwrap_or_default();
    let mut applied = Applied::load().unwrap_or_else(|error| {
        text::warn(format_args!("{error:#}; every section counts as changed"));
        Applied::default()
    });
    let mut plan = facts.plan(sections, &applied.sections, &kernel)?;
    ensure!(
        manner.is_lenient || plan.missing.is_empty(),
        plan.missing.join("\n")
    );
    let mut warnings = [plan.missing, plan.warnings].concat();

    let is_unchanged = |name: &str| {
        let mut old = applied.sections.iter().filter(|old| old.is_called(name));
        old.any(|old| sections.iter().any(|new| new.asks_for_paths_of(old)))
    };
    applied.left_out.retain(|path| is_unchanged(&path.section));
    warnings.extend(screen::run(
        &mut plan.entries,
        facts,
        &kernel,
        &mut applied.left_out,
        !manner.is_following,
    ));
    let entries = plan.entries;

    applied.sections = sections.to_vec();
    applied.remember_adapters(&facts.host, &entries);
    applied.notes = sections
        .iter()
        .flat_map(|s| notes::on_section(s, facts))
        .collect();
    let changes = describe(&entries, &kernel, &facts.host, !manner.is_following)?;
    if !manner.is_dry_run {
        commit(&entries, &kernel, || save().and_then(|()| applied.save()))?;
    }

    let locals = entries
        .iter()
        .flat_map(|entry| &entry.paths)
        .map(|path| path.local);
    let faults: BTreeSet<_> = locals.filter_map(|l| arp::fault(&facts.host, l)).collect();
    let foreign = kernel.entries.iter().filter(|old| !old.managed);
    let all: Vec<_> = entries
        .into_iter()
        .chain(foreign.map(Entry::from))
        .collect();
    warnings.extend(faults);
    warnings.extend(applied.remarks());
    warnings.extend(notes::on_mounts(&all, &facts.mounts));
    Ok(Outcome { changes, warnings })
}

pub fn run(
    file: Option<&Path>,
    is_dry_run: bool,
    wait: Option<Duration>,
    out: &mut String,
) -> Result<()> {
    let sections = config::load(file)?;
    if !is_dry_run {
        configfs::need_root()?;
    }
    let facts = wait_for(&sections, wait.unwrap_or_default())?;
    if !is_dry_run && !sections.is_empty() {
        configfs::load_module()?;
    }
    let is_loaded = Status::read_if_loaded()?.is_some();
    let _lock = (is_loaded && !is_dry_run)
        .then(configfs::lock)
        .transpose()?;
    let manner = Manner {
        is_dry_run,
        is_lenient: wait.is_some(),
        is_following: false,
    };
    let outcome = update(&sections, &facts, manner, || Ok(()))?;
    *out += match outcome.changes.as_str() {
        "" => "No server is configured.\n",
        changes => changes,
    };
    text::warn(outcome.warnings.join("\n"));
    Ok(())
}
